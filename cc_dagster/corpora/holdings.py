"""The corpora that a destination holds, version by version, for status, verify and remove."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import cached_property

from cc_dagster.core.errors import InputError
from cc_dagster.corpora.versions import RECORDS, Record, Versions, recorded_versions
from cc_dagster.store.base import Store
from cc_dagster.store.holdings import Holding, StoredFile, Summary, Target


class CorpusVersion(Holding):
    def __init__(self, store: Store, name: str, version: str) -> None:
        self._store, self._versions, self._version = store, Versions(store, name), version
        self.target, self.folder = (
            Target("corpus", name=name, version=version),
            self._versions.folder(version),
        )

    @cached_property
    def record(self) -> Record:
        if record := self._versions.read(self._version):
            return record
        raise InputError(
            f"{self._store.location(self._versions.record_path(self._version))} is damaged. Build that "
            "version again, which rewrites it, or delete it together with the version's folder."
        )

    def summary(self) -> Summary:
        return Summary(
            description=("" if self.record.is_published else "unfinished; ") + self.record.description,
            rows=self.record.rows,
            details={"is_latest": self._is_latest(), "location": self._store.location(self.folder)},
        )

    def files(self) -> Iterable[StoredFile]:
        """The files that an unfinished version lacks are no damage."""
        record = self.record
        return record.files if record.is_published else self._versions.sound_files(record).values()

    def mark_damaged(self, problems: Mapping[str, str]) -> None:
        files = [file._replace(damage=problems.get(file.path, file.damage)) for file in self.record.files]
        self.record = replace(self.record, files=files)
        self._store.prepare()
        self._versions.write(self._version, self.record)

    def records(self) -> Iterable[str]:
        of_latest = [self._versions.sample, self._versions.latest_path] if self._is_latest() else []
        return [*of_latest, self._versions.record_path(self._version)]

    def built_from(self) -> Collection[str]:
        return self.record.built_from

    def _is_latest(self) -> bool:
        latest = self._versions.latest()
        return bool(latest and latest.version == self._version)


class UnfinishedBuild(Holding):
    """What a build that was stopped has left for the next one."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._versions = store, Versions(store, name)
        self.target, self.folder = Target("corpus", name=name), self._versions.work

    def summary(self) -> Summary:
        return Summary(description="an unfinished build, which running it again continues", rows=0)

    def files(self) -> Iterable[StoredFile]:
        return ()

    def mark_damaged(self, problems: Mapping[str, str]) -> None:
        """It has no files to mark."""

    def records(self) -> Iterable[str]:
        return [self._versions.sample, *self._store.list(self.folder)]


def find_versions(store: Store) -> list[CorpusVersion]:
    return [CorpusVersion(store, *found) for found in recorded_versions(store.list(RECORDS))]


def find_holdings(store: Store) -> list[Holding]:
    paths = list(store.list(RECORDS))
    unfinished = {parts[2] for path in paths if (parts := path.split("/"))[3:4] == ["work"]}
    return [
        *(CorpusVersion(store, *found) for found in recorded_versions(paths)),
        *(UnfinishedBuild(store, name) for name in sorted(unfinished)),
    ]
