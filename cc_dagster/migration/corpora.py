"""Giving the note of each corpus's last build its exclusion files and its opt-outs."""

import contextlib
import zipfile
from typing import Any

from cc_dagster.core.errors import InputError
from cc_dagster.corpora.safeguards import UNNAMED, Safeguards
from cc_dagster.corpora.versions import LOCK, NOTHING, RECORDS, Latest, Versions, recorded_versions
from cc_dagster.store.base import Store
from cc_dagster.store.formats import Format

_FORMAT = Format(version=2)


def convert_last_builds(store: Store) -> None:
    for path in store.list(RECORDS):
        name, _, file = path.removeprefix(f"{RECORDS}/").partition("/")
        old = (
            _FORMAT.from_checked_json(store.read(path), store.location(path))
            if file == "latest.json"
            else None
        )
        if old and "exclusions" in old:
            versions = Versions(store, name)
            steps = _steps_in_lock(store, f"{versions.folder(old['version'])}/{LOCK}")
            files = [(UNNAMED, "")] if old["exclusions"] else []
            safeguards = Safeguards(files, steps.get("opt_outs"), steps.get("opt_out_agents", ()))
            is_the_only_one = recorded_versions(store.list(f"{RECORDS}/{name}")) == [(name, old["version"])]
            versions.mark_latest(
                Latest(old["version"], old["picks"], [NOTHING] * is_the_only_one, safeguards)
            )


def _steps_in_lock(store: Store, path: str) -> dict[str, Any]:
    """Only a lock file with optional steps has that member."""
    problems = (OSError, KeyError, InputError, zipfile.BadZipFile)
    with contextlib.suppress(*problems), store.local_copy(path) as file, zipfile.ZipFile(file) as archive:
        return dict(_FORMAT.from_parquet(archive.read("steps.parquet"), path, "")[1]["steps"])
    return {}
