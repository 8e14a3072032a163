"""Where a corpus's versions lie, how one comes to be there, and what is recorded of it."""

import contextlib
import errno
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

from cc_dagster.core.files import move_into_place
from cc_dagster.corpora.safeguards import Safeguards
from cc_dagster.inventory.holding import StoredFile
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.folder import remove_abandoned
from cc_dagster.store.formats import Format

CARD = "README.md"
LOCK = "corpus.lock"
RECORDS = f"{PRIVATE}/corpora"
NOTHING = ""  # in the place of a version: what there was before the first build

_FORMAT = Format(version=1)
_LATEST_FORMAT = Format(version=2)
_LEDGER = re.compile(r"corpora/[^/]+/dropped-[0-9]{5}\.parquet")
_RECORD = re.compile(rf"{re.escape(RECORDS)}/([^/]+)/([0-9a-f]{{64}})\.json")


@dataclass(frozen=True, kw_only=True)
class VersionRecord:
    """It is written before the version's files, and marked as published after them."""

    files: Sequence[StoredFile]
    rows: int
    description: str
    built_from: Sequence[str]  # folders of documents
    is_published: bool = False

    @property
    def data_files(self) -> list[StoredFile]:
        return [file for file in self.files if file.path.endswith(".parquet")]


@dataclass(frozen=True)
class Latest:
    """The last build of a corpus. It tells no URL, so it stays when a takedown deletes its version.

    `picks` is the digest of what it kept. `earlier` has the versions of the builds before it, oldest first,
    and starts with `NOTHING` if they are all known.
    """

    version: str
    picks: str
    earlier: Sequence[str]
    safeguards: Safeguards

    def version_before(self, version: str) -> str | None:
        """That of the build before the last one that gave this version. None if it is not known."""
        builds = [*self.earlier, self.version]
        return next((before for before, own in reversed([*pairwise(builds)]) if own == version), None)


class Versions:
    """One corpus in a destination. Methods block, and raise OSError."""

    def __init__(self, store: Store, name: str) -> None:
        self._store = store
        self.name = name
        self.sample = f"corpora/{name}/dropped-sample.jsonl"
        self.work = f"{RECORDS}/{name}/work"  # what a build needs until it has ended
        self.latest_path = f"{RECORDS}/{name}/latest.json"
        self.local_work = store.scratch / "corpora" / name / "work"  # in a folder, the same place

    def folder(self, version: str) -> str:
        return f"corpora/{self.name}/{version}"

    def ledger_path(self, number: int) -> str:
        return f"corpora/{self.name}/dropped-{number:05}.parquet"

    def ledger_paths(self) -> list[str]:
        return list(filter(_LEDGER.fullmatch, self._store.list(f"corpora/{self.name}")))

    def files_of_last_build(self) -> list[str]:
        """The files beside the versions, which each build replaces or deletes."""
        return [self.sample, f"corpora/{self.name}/robots-urls.txt", *self.ledger_paths()]

    def mark_begun(self) -> None:
        """So that `remove` finds those files, should this build end without a version."""
        self._write(f"{self.work}/begun.json", {})

    @contextlib.contextmanager
    def temporary_file(self) -> Iterator[Path]:
        """On local disk, to be published."""
        folder = self.local_work / "staged"
        folder.mkdir(parents=True, exist_ok=True)
        remove_abandoned(folder)
        path = folder / f"{uuid.uuid4().hex}.tmp"
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)

    def staged(self, picks: str) -> str:
        """Where a version is written before its name is known. `picks` is the digest of what it keeps."""
        return f"{self.work}/staged/{picks[:32]}"

    def clear_other_staged(self, own: str) -> None:
        """A killed build can have left temporary files, and the files of another choice of rows."""
        left = self._store.list(f"{self.work}/staged")
        self._store.delete([path for path in left if not path.startswith(f"{own}/data/")])

    def outline_path(self, version: str) -> str:
        return f"{RECORDS}/{self.name}/outlines/{version}.parquet"

    def history(self) -> list[str]:
        """The files that outlast a version which a takedown deletes."""
        outlines = self._store.list(f"{RECORDS}/{self.name}/outlines")
        return [*outlines, self.latest_path]

    def known(self) -> set[str]:
        """Every version that is there or was built."""
        latest = self.latest()
        recorded = recorded_versions(self._store.list(f"{RECORDS}/{self.name}"))
        built = {latest.version, *latest.earlier} if latest else set()
        return (built | {version for _, version in recorded}) - {NOTHING}

    def record_path(self, version: str) -> str:
        return f"{RECORDS}/{self.name}/{version}.json"

    def read(self, version: str) -> VersionRecord | None:
        """None if the record is absent or damaged."""
        values = self._read(self.record_path(version))
        if not values:
            return None
        return VersionRecord(files=[StoredFile(*file) for file in values.pop("files")], **values)

    def write(self, version: str, record: VersionRecord) -> None:
        self._write(self.record_path(version), asdict(record))

    def latest(self) -> Latest | None:
        path = self.latest_path
        values = _LATEST_FORMAT.from_checked_json(self._store.read(path), self._store.location(path))
        if not values or "safeguards" not in values:
            return None
        return Latest(safeguards=Safeguards(*values.pop("safeguards")), **values)

    def builds_so_far(self) -> list[str]:
        """What `Latest.earlier` is for the next build. Call it before that one's version is published."""
        latest = self.latest()
        if latest:
            return [version for version, _ in groupby([*latest.earlier, latest.version])]
        return [] if any(map(self.is_whole, self.known())) else [NOTHING]

    def mark_latest(self, latest: Latest) -> None:
        self._store.write(self.latest_path, _LATEST_FORMAT.to_checked_json(asdict(latest)))

    def sound_files(self, record: VersionRecord | None) -> dict[str, StoredFile]:
        """The recorded files that are there with their size, and that `verify` has not marked."""
        files = record.files if record else ()
        sizes = self._store.sizes([file.path for file in files])
        return {file.path: file for file in files if not file.damage and sizes.get(file.path) == file.size}

    def is_whole(self, version: str) -> bool:
        record = self.read(version)
        return bool(record and record.is_published and len(self.sound_files(record)) == len(record.files))

    def whole_version_of(self, picks: str) -> str | None:
        """That of the last build, if it kept the same rows and is still whole."""
        latest = self.latest()
        return latest.version if latest and latest.picks == picks and self.is_whole(latest.version) else None

    def publish(self, version: str, staged: str, record: VersionRecord, on_file: Callable[[], None]) -> None:
        """Move the staged folder into place. Of a version that is there, only damaged files are replaced.

        `record` lists the staged files in the order in which a bucket is to get them.
        """
        store = self._store
        folder = self.folder(version)
        earlier = self.read(version)
        present = store.list(folder)
        if not present:
            self.write(version, record)
            if store.is_local:
                _move_folder(Path(store.location(staged)), Path(store.location(folder)))
                return self.write(version, replace(record, is_published=True))
        sound = self.sound_files(earlier) or self._identical(record.files, present)
        if earlier and {f"{folder}/{CARD}", f"{folder}/{LOCK}"} <= sound.keys():
            record = replace(earlier, files=record.files)
        else:  # the card and the lock file must describe the same build
            sound = {
                path: file
                for path, file in sound.items()
                if file in record.files or "/data/" in path[len(folder) :]
            }
        for file in record.files:
            if file.path not in sound:
                store.move(staged + file.path.removeprefix(folder), file.path)
            on_file()
        files = [sound.get(file.path, file) for file in record.files]
        return self.write(version, replace(record, files=files, is_published=True))

    def clear_other_runs(self, own: str) -> None:
        """What another run computed for itself is never used. `own` starts the paths that stay."""
        left = self._store.list(self.work)
        self._store.delete([path for path in left if "/work/run-" in path and not path.startswith(own)])

    def clear_work(self) -> None:
        """Edited texts and staged rows must not outlast the build, as a takedown would miss them."""
        self._store.delete(self._store.list(self.work))
        shutil.rmtree(self.local_work, ignore_errors=True)

    def _identical(self, files: Iterable[StoredFile], present: Mapping[str, int]) -> dict[str, StoredFile]:
        """For a version that has lost its record, as in a copy that left hidden folders behind."""
        same_size = (file for file in files if present.get(file.path) == file.size)
        return {file.path: file for file in same_size if self._store.sha256(file.path) == file.sha256}

    def _read(self, path: str) -> dict[str, Any] | None:
        return _FORMAT.from_checked_json(self._store.read(path), self._store.location(path))

    def _write(self, path: str, values: Mapping[str, object]) -> None:
        self._store.write(path, _FORMAT.to_checked_json(values))


def recorded_versions(paths: Iterable[str]) -> list[tuple[str, str]]:
    """The name and the version of each record among the paths below `RECORDS`."""
    return sorted((found[1], found[2]) for found in map(_RECORD.fullmatch, paths) if found)


def _move_folder(staged: Path, target: Path) -> None:
    """One rename, so that the version appears whole."""
    if target.is_dir():
        shutil.rmtree(target)  # it holds no file, only the folders that a deletion left
    try:
        move_into_place(staged, target, durable=False)
    except OSError as error:
        if error.errno != errno.EXDEV:  # corpora/ is on another disk
            raise
        beside = target.with_name(".incoming")
        shutil.rmtree(beside, ignore_errors=True)
        os.replace(shutil.copytree(staged, beside), target)
