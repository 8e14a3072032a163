"""Extracting the keys of a user's list, and rebuilding the documents of a snapshot."""

import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.reports.extraction import Extraction
from cc_dagster.core.settings import Settings
from cc_dagster.core.wording import printable
from cc_dagster.crawls.keys import CrawlSubset, crawl_subset_of, key_problem
from cc_dagster.crawls.selection import Selection, select, selection_record
from cc_dagster.documents.downloaded_sources import DownloadedSources
from cc_dagster.documents.extraction import Part, run_extraction
from cc_dagster.documents.filters import FilterOptions
from cc_dagster.documents.index import Output, Source
from cc_dagster.documents.outputs import folder_parts
from cc_dagster.documents.recipe import Recipe, make_recipe, require_extractor
from cc_dagster.store.base import Store
from cc_dagster.store.snapshot_files import recipe_records


@dataclass(frozen=True, kw_only=True)
class ListExtraction:
    """Both kinds of run download what they need, and write one snapshot however many crawls they span."""

    store: Store
    settings: Settings
    discard_sources: bool = False
    allow_missing: bool = False
    dry_run: bool = False
    run_id: str = field(default_factory=lambda: str(uuid.uuid4()))

    async def extract(
        self,
        keys: Sequence[str],
        pinned: Mapping[str, str],
        selection: Selection,
        filters: FilterOptions,
        emit: OnEvent,
    ) -> Extraction:
        """Extract the selected keys. `pinned` gives the sha256 that a key must have."""
        filters, parts = filters.checked(emit), []
        for crawl_subset, its_keys in _by_crawl_subset(select(keys, selection)).items():
            if crawl_subset.subset not in ("wet", "warc"):
                raise InputError(
                    f"The list has {its_keys[0]}, which is not a WET or WARC file of a crawl, so it holds no "
                    "documents. Take such keys out of the list."
                )
            parts.append(
                Part(crawl_subset, make_recipe(crawl_subset, filters), self._sources(its_keys, pinned))
            )
        if not parts:
            raise InputError("The selection takes none of the list's files. Choose another.")
        about = {"selection": selection_record(selection), "files_listed": len(keys)}
        return replace(await self._run(parts, about, emit), files_listed=len(keys))

    async def rebuild(self, files: pa.Table, about: Mapping[str, Any], emit: OnEvent) -> Extraction:
        """Make the destination hold the rows of a documents snapshot, by each crawl's own recipe.

        `files` needs the columns `path` and `sources`, and `row_digest` for the rows to be compared. `about`
        needs what `recipes_metadata` gives.

        Raises:
            InputError: The installed extractor gives other rows. The message names the one to install.
        """
        parts, checks = [], []
        for (crawl_subset, recipe_hash), digests in _by_folder(files).items():
            recorded = _recorded_recipe(about, crawl_subset, recipe_hash)
            recipe = recorded.as_installed()
            refusal = _other_extractor(recorded, recipe, about)
            can_compare = all(digests.values())
            if recipe != recorded and not (can_compare and _number(recipe) == _number(recorded)):
                raise refusal
            if not can_compare:
                emit(Notice(f"The snapshot has no digests of {crawl_subset.crawl}'s rows to compare with."))
            checks.append(check := _RowCheck(digests, refusal))
            pinned = {source.key: source.sha256 for source in digests}
            parts.append(Part(crawl_subset, recipe, self._sources(list(pinned), pinned), check.check_output))
        if not parts:
            raise InputError("The snapshot lists no documents.")

        def check_all(rebuilt: pa.Table) -> None:
            for sources, digest in zip(
                *(rebuilt[n].to_pylist() for n in ("sources", "row_digest")), strict=True
            ):
                for check in checks:
                    check.check_digest(Source(sources[0]["path"], sources[0]["sha256"]), digest)

        kept = {
            name: about[name] for name in ("crawl", "subset", "selection", "files_listed") if name in about
        }
        return await self._run(parts, kept, emit, check_all)

    def _sources(self, keys: Sequence[str], pinned: Mapping[str, str]) -> DownloadedSources:
        return DownloadedSources(
            settings=self.settings,
            run_id=self.run_id,
            discard=self.discard_sources,
            allow_missing=self.allow_missing,
            listed=keys,
            is_own_list=True,
            pinned=pinned,
        )

    async def _run(
        self,
        parts: Sequence[Part],
        about: Mapping[str, Any],
        emit: OnEvent,
        check: Callable[[pa.Table], None] | None = None,
    ) -> Extraction:
        if len(parts) > 1:
            about = {**about, "source_data_version": None}
        options: dict[str, Any] = {
            "dry_run": self.dry_run,
            "run_id": self.run_id,
            "about": about,
            "check": check,
        }
        return await run_extraction(self.store, parts, self.settings, emit, **options)


@dataclass(frozen=True)
class _RowCheck:
    digests: Mapping[Source, str | None]
    refusal: InputError

    def check_output(self, source: Source, output: Output) -> None:
        """The first file that differs stops the run, before the rest is downloaded in vain."""
        self.check_digest(source, output.facts["row_digest"])

    def check_digest(self, source: Source, digest: str) -> None:
        if self.digests.get(source) not in (None, digest):
            raise InputError(f"The documents of {source.key} differ from the snapshot's. {self.refusal}")


def _by_crawl_subset(keys: Iterable[str]) -> dict[CrawlSubset, list[str]]:
    groups = defaultdict(list)
    for key in keys:
        groups[crawl_subset_of(key)].append(key)
    return groups


def _by_folder(files: pa.Table) -> dict[tuple[CrawlSubset, str], dict[Source, str | None]]:
    """The row digest of each source, by crawl, subset and recipe."""
    groups: dict[tuple[CrawlSubset, str], dict[Source, str | None]] = defaultdict(dict)
    for batch in files.to_batches(1000):
        for file in batch.to_pylist():
            folder = folder_parts(file["path"])
            if folder and folder[0].subset == "pages":
                raise InputError(
                    "These are the documents of single pages. To rebuild them, run "
                    "`cc-dagster pages --extract` with the same query and filters."
                )
            for entry in file["sources"]:
                key = entry["path"]
                if not folder or key_problem(key) or crawl_subset_of(key) != folder[0]:
                    raise InputError(
                        f"The snapshot's entry for '{printable(key)}' is not valid. Do not use it."
                    )
                groups[folder][Source(key, entry["sha256"])] = file.get("row_digest")
    return groups


def _recorded_recipe(about: Mapping[str, Any], crawl_subset: CrawlSubset, recipe_hash: str) -> Recipe:
    record = recipe_records(about).get(recipe_hash)
    if not record or (recipe := Recipe.from_record(record)).hash != recipe_hash:
        raise InputError(
            f"The snapshot does not record the recipe of {crawl_subset.crawl}: older unions of crawls "
            "have only the first one's. Rebuild from each crawl's own snapshot."
        )
    require_extractor(crawl_subset.subset)
    return recipe


def _number(recipe: Recipe) -> str:
    """Our own part of the extractor's name, such as html/2. Its libraries' versions follow that."""
    return recipe.extractor.split()[0]


def _other_extractor(recorded: Recipe, installed: Recipe, about: Mapping[str, Any]) -> InputError:
    release = printable(about.get("written_by", "the release that wrote the snapshot"))
    libraries = [printable(word).replace("/", "==") for word in recorded.extractor.split()[1:]]
    return InputError(
        f"The snapshot was made by the extractor {printable(recorded.extractor)}, and the installed "
        f"one, {installed.extractor}, cannot give the same rows. These versions can: "
        f"{' '.join([f'cc-dagster=={release}', *libraries])}. To get new documents from the same sources "
        "instead, `cc-dagster download` the snapshot and then extract its crawl."
    )
