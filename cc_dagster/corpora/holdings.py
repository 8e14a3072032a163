"""The corpora that a destination holds, version by version, as nodes of the inventory."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import cached_property

from cc_dagster.core.errors import InputError
from cc_dagster.corpora.versions import RECORDS, VersionRecord, Versions, recorded_versions
from cc_dagster.documents.holdings import find_documents
from cc_dagster.inventory.erasure import Erasure, Search, Sighting
from cc_dagster.inventory.graph import Finder
from cc_dagster.inventory.holding import Holding, StoredFile, Summary
from cc_dagster.mirror.holdings import find_downloads
from cc_dagster.queries.holdings import find_pages
from cc_dagster.sources.outputs import target_of
from cc_dagster.store.base import Store
from cc_dagster.store.layout import Layout
from cc_dagster.store.targets import Kind, Target

_LATEST = re.compile(rf"{re.escape(RECORDS)}/([^/]+)/latest\.json")
_WORK = re.compile(
    rf"{re.escape(RECORDS)}/([^/]+)/work/"
    r"(begun\.json$|run-[0-9a-f]{32}-[a-z]+/|verdicts-[0-9a-f]{32}/|staged/)"
)
_IN_A_VERSION = re.compile(r"corpora/([^/]+)/([0-9a-f]{64})/")


class CorpusVersion(Holding):
    how_to_repair = "Run the build of the corpus again to repair them."

    def __init__(self, store: Store, name: str, version: str) -> None:
        self.store = store
        self.target = Target("corpus", name=name, version=version)
        self._versions = Versions(store, name)
        self._version = version
        self.folder = self._versions.folder(version)

    @cached_property
    def record(self) -> VersionRecord:
        record = self._versions.read(self._version)
        if record:
            return record
        raise InputError(
            f"{self.store.location(self._versions.record_path(self._version))} is damaged. Build that "
            "version again, which rewrites it, or delete it together with the version's folder."
        )

    def summary(self) -> Summary:
        state = "the last build; " if self._is_latest() else ""
        state = state if self.record.is_published else "unfinished; "
        return Summary(
            description=state + self.record.description,
            rows=self.record.rows,
            details={"is_latest": self._is_latest(), "location": self.store.location(self.folder)},
        )

    def files(self) -> Iterable[StoredFile]:
        """The files that an unfinished version lacks are no damage."""
        record = self.record
        return record.files if record.is_published else self._versions.sound_files(record).values()

    def mark_damaged(self, problems: Mapping[str, str]) -> None:
        files = [file._replace(damage=problems.get(file.path, file.damage)) for file in self.record.files]
        self.record = replace(self.record, files=files)
        self.store.prepare()
        self._versions.write(self._version, self.record)

    def records(self) -> Iterable[str]:
        versions = self._versions
        of_latest = [*versions.files_of_last_build(), *versions.history()] if self._is_latest() else []
        return [*of_latest, versions.outline_path(self._version), versions.record_path(self._version)]

    def made_from(self) -> Collection[Target]:
        return set(filter(None, map(target_of, self.record.built_from)))

    def find(self, search: Search) -> Iterable[Sighting]:
        from cc_dagster.corpora.erasing import sightings  # `status` need not load what compares texts

        return sightings(self.store, self.folder, search)

    def erase(self, erasure: Erasure, sighted: Collection[str]) -> Mapping[str, str]:
        from cc_dagster.corpora.erasing import erase_from_last_build, erase_version

        erase_from_last_build(self._versions, erasure)
        erase_version(self._versions, self._version, erasure, holds_a_page=bool(sighted))
        return {}

    def _is_latest(self) -> bool:
        latest = self._versions.latest()
        return bool(latest and latest.version == self._version)


class UnfinishedBuild(Holding):
    """What a build that was stopped has left for the next one."""

    def __init__(self, store: Store, name: str) -> None:
        self.store = store
        self.target = Target("corpus", name=name)
        self._versions = Versions(store, name)
        self.folder = self._versions.work

    def summary(self) -> Summary:
        return Summary(description="an unfinished build, which running it again continues", rows=0)

    def files(self) -> Iterable[StoredFile]:
        return ()

    def records(self) -> Iterable[str]:
        return [*self._versions.files_of_last_build(), *filter(_WORK.match, self.store.list(self.folder))]

    def erase(self, erasure: Erasure, sighted: Collection[str]) -> Mapping[str, str]:
        """Its work holds texts without their URLs, so all of it goes."""
        from cc_dagster.corpora.erasing import erase_from_last_build

        erase_from_last_build(self._versions, erasure)
        self._versions.clear_work()
        self._versions.mark_begun()
        return {}


class DeletedBuild(Holding):
    """What is kept of a corpus whose last version a takedown has deleted."""

    def __init__(self, store: Store, name: str) -> None:
        self.store = store
        self.target = Target("corpus", name=name)
        self._versions = Versions(store, name)
        self.folder = f"{RECORDS}/{name}"

    def summary(self) -> Summary:
        return Summary(description="the last build was deleted, so build it again", rows=0)

    def files(self) -> Iterable[StoredFile]:
        return ()

    def records(self) -> Iterable[str]:
        return [*self._versions.files_of_last_build(), *self._versions.history()]


def find_corpora(store: Store, layout: Layout = "tree", crawl: str | None = None) -> list[Holding]:
    paths = list(store.list(RECORDS))
    unfinished = {found[1] for found in map(_WORK.match, paths) if found}
    recorded = recorded_versions(paths)
    last_builds = {
        found[1]: Versions(store, found[1]).latest() for found in map(_LATEST.fullmatch, paths) if found
    }
    deleted = [name for name, last in last_builds.items() if last and (name, last.version) not in recorded]
    return [
        *(CorpusVersion(store, *found) for found in recorded),
        *(DeletedBuild(store, name) for name in sorted(deleted)),
        *(UnfinishedBuild(store, name) for name in sorted(unfinished)),
    ]


def unrecorded_versions(store: Store) -> list[CorpusVersion]:
    """The versions that have lost their records, as in a copy that left the hidden folder behind."""
    present = {found.groups() for found in map(_IN_A_VERSION.match, store.list("corpora")) if found}
    lacking = present.difference(recorded_versions(store.list(RECORDS)))
    return [CorpusVersion(store, *found) for found in sorted(lacking)]


FINDERS: Mapping[Kind, Finder] = {
    "download": find_downloads,
    "extract": find_documents,
    "pages": find_pages,
    "corpus": find_corpora,
}
"""Corpora, and all that they are made from."""
