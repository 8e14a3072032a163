"""Getting from a lock file back to the documents and the steps of its corpus."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from cc_dagster.core.errors import InputError
from cc_dagster.core.events import OnEvent
from cc_dagster.core.settings import Settings
from cc_dagster.core.wording import printable
from cc_dagster.corpora.inputs import Inputs
from cc_dagster.corpora.lock import Lock
from cc_dagster.corpora.minhash import ALGORITHM
from cc_dagster.corpora.steps import Steps
from cc_dagster.documents.lists import ListExtraction
from cc_dagster.store.base import Store
from cc_dagster.store.snapshot_files import recipes_metadata


def steps_of(lock: Lock, filters: Mapping[str, Any]) -> Steps:
    """Raises InputError, before anything is downloaded, if the same rows cannot come out."""
    if lacking := [printable(name) for name in lock.filters if name not in filters]:
        named = ", ".join(f'"{name}": ...' for name in lacking)
        raise InputError(
            f"The corpus was built with filters, which a lock file cannot hold. Supply {', '.join(lacking)} "
            f"from Python: cc_dagster.corpus(DEST, NAME, from_lock=LOCK, filters={{{named}}})."
        )
    if extra := [name for name in filters if name not in lock.filters]:
        raise InputError(f"The corpus was built without the filter {extra[0]}. Leave it out.")
    if lock.minhash != ALGORITHM and (lock.dedup in ("near", "crawl") or len(lock.exclusions)):
        raise InputError(
            f"The corpus's duplicates were found by {printable(lock.minhash)}, and this machine has "
            f"{ALGORITHM}. Install {_packages(lock)}."
        )
    return Steps(where=lock.where, filters={name: filters[name] for name in lock.filters}, dedup=lock.dedup)


def other_version(lock: Lock, version: str) -> InputError:
    filters = "Supply the very filters that it was built with, and use" if lock.filters else "Use"
    return InputError(
        f"The rebuilt corpus has the version {version}, and the lock file {printable(lock.version)}, so it "
        f"was not written. {filters} {_packages(lock)}. The documents are kept."
    )


def lists_of_pages(store: Store, inputs: Inputs) -> dict[str, bytes]:
    return {}


async def rebuild_documents(
    store: Store, settings: Settings, lock: Lock, discard_sources: bool, run_id: str, emit: OnEvent
) -> list[str]:
    """Returns the data versions of snapshots that together hold the lock's documents."""
    versions, whole = [], [file for file in lock.inputs.files if file.subset != "pages"]
    job = ListExtraction(store=store, settings=settings, discard_sources=discard_sources, run_id=run_id)
    for recipe_hash, recipe in lock.inputs.recipes.items():
        if files := [file for file in whole if file.recipe == recipe_hash]:
            rows = {
                "path": [file.path for file in files],
                "sources": [[{"path": file.source, "sha256": file.source_sha256}] for file in files],
                "row_digest": pa.array([file.row_digest for file in files], pa.string()),
            }
            places = sorted({(file.crawl, file.subset) for file in files})
            about = recipes_metadata([(*place, recipe.record()) for place in places])
            about["written_by"] = lock.written_by["cc-dagster"]
            versions.append(str((await job.rebuild(pa.table(rows), about, emit)).data_version))
    return versions


def _packages(lock: Lock) -> str:
    return printable(" ".join(f"{name}=={version}" for name, version in lock.written_by.items()))
