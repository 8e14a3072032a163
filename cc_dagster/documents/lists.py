"""Extracting the keys of a user's list, and rebuilding the documents of a snapshot."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice, OnEvent, ignore
from cc_dagster.core.settings import Settings
from cc_dagster.core.user_files import open_user_file
from cc_dagster.core.version import release_name
from cc_dagster.core.wording import printable
from cc_dagster.crawls.keys import CrawlSubset, crawl_subset_of, key_problem
from cc_dagster.crawls.selection import Selection, select, selection_record
from cc_dagster.documents.extraction import ExpectedRows, ExtractionJob, extraction_job
from cc_dagster.documents.options import ExtractionOptions
from cc_dagster.documents.recipe import Recipe
from cc_dagster.documents.stored_sites import with_sites_of_snapshot
from cc_dagster.origin.user_lists import (
    LIST_REMEDY,
    ListedKeys,
    Paths,
    is_file,
    kind_of_snapshot_file,
    read_file_of_keys,
    read_given_keys,
)
from cc_dagster.sources.downloaded import DownloadedSources
from cc_dagster.sources.manifest import Source
from cc_dagster.sources.outputs import folder_parts
from cc_dagster.sources.withholding import Withheld
from cc_dagster.store.base import Store
from cc_dagster.store.snapshot_files import Contents, parse_snapshot, recipe_records


def read_list_or_snapshot(paths: Paths, settings: Settings) -> ListedKeys | Contents:
    """The keys that a user brought, or else the contents of a snapshot of documents."""
    if not is_file(paths):
        return read_given_keys(paths, settings)
    with open_user_file(paths, LIST_REMEDY) as file:
        if kind_of_snapshot_file(file) == "extract":
            return parse_snapshot(file.read(), file.name)
        return read_file_of_keys(file, settings)


@dataclass(frozen=True, kw_only=True)
class ListExtraction:
    """Makes a job for each crawl and subset. They download what they need, and share one snapshot."""

    store: Store
    settings: Settings
    discard_sources: bool = False
    allow_missing: bool = False

    def of_keys(
        self, listed: ListedKeys, selection: Selection, options: ExtractionOptions, emit: OnEvent
    ) -> list[ExtractionJob]:
        jobs: list[ExtractionJob] = []
        for crawl_subset, keys in _by_crawl_subset(select(listed.keys, selection)).items():
            if crawl_subset.subset not in ("wet", "warc"):
                raise InputError(
                    f"The list has {keys[0]}, which is not a WET or WARC file of a crawl, so it holds no "
                    "documents. Take such keys out of the list."
                )
            sources = self._sources(keys, listed.pinned)
            once = ignore if jobs else emit  # what there is to say of the options
            jobs.append(extraction_job(self.store, self.settings, crawl_subset, options, sources, once))
        if not jobs:
            raise InputError("The selection takes none of the list's files. Choose another.")
        return _with_about(jobs, {"selection": selection_record(selection), "files_listed": len(listed.keys)})

    def of_snapshot(
        self, files: pa.Table, about: Mapping[str, Any], emit: OnEvent, *, is_exact: bool = True
    ) -> list[ExtractionJob]:
        """Jobs that make the destination hold the rows of a documents snapshot, by each crawl's own recipe.

        `files` needs the columns `path` and `sources`, and `row_digest` for the rows to be compared. `about`
        needs what `recipes_metadata` gives.

        Raises:
            InputError: The installed extractor gives other rows. The message names the one to install.
        """
        jobs = []
        for (crawl_subset, recipe_hash), digests in _by_folder(files).items():
            recorded = with_sites_of_snapshot(files, _recorded_recipe(about, crawl_subset, recipe_hash))
            recorded.required_sites()
            recipe = recorded.as_installed()
            refusal = other_extractor(recorded, recipe, about)
            can_compare = all(each.whole_digest for each in digests.values())
            if recipe != recorded and not (can_compare and recipe.version == recorded.version):
                raise refusal
            if not can_compare:
                emit(Notice(f"The snapshot has no digests of {crawl_subset.crawl}'s rows to compare with."))
            pinned = {source.key: source.sha256 for source in digests}
            job = ExtractionJob(
                store=self.store,
                settings=self.settings,
                crawl_subset=crawl_subset,
                recipe=recipe,
                sources=self._sources(list(pinned), pinned),
                expected=ExpectedRows(digests, str(refusal), is_exact),
            )
            jobs.append(job)
        if not jobs:
            raise InputError("The snapshot lists no documents.")
        kept = ("crawl", "subset", "selection", "files_listed")
        return _with_about(jobs, {name: about[name] for name in kept if name in about})

    def _sources(self, keys: Sequence[str], pinned: Mapping[str, str]) -> DownloadedSources:
        return DownloadedSources(
            discard=self.discard_sources, allow_missing=self.allow_missing, own_list=keys, pinned=pinned
        )


def _with_about(jobs: list[ExtractionJob], about: Mapping[str, Any]) -> list[ExtractionJob]:
    """The last job writes the snapshot. That of several downloads has no one source version."""
    jobs[-1].about = about if len(jobs) == 1 else {**about, "source_data_version": None}
    return jobs


def _by_crawl_subset(keys: Iterable[str]) -> dict[CrawlSubset, list[str]]:
    groups = defaultdict(list)
    for key in keys:
        groups[crawl_subset_of(key)].append(key)
    return groups


def _by_folder(files: pa.Table) -> dict[tuple[CrawlSubset, str], dict[Source, Withheld]]:
    """The rows of each source, by crawl, subset and recipe."""
    groups: dict[tuple[CrawlSubset, str], dict[Source, Withheld]] = defaultdict(dict)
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
                groups[folder][Source(key, entry["sha256"])] = Withheld.of(
                    file.get("row_digest"), file.get("withheld")
                )
    return groups


def _recorded_recipe(about: Mapping[str, Any], crawl_subset: CrawlSubset, recipe_hash: str) -> Recipe:
    record = recipe_records(about).get(recipe_hash)
    recipe = Recipe.from_record(record) if record else None
    if not recipe or recipe.hash != recipe_hash:
        raise InputError(
            f"The snapshot does not record the recipe of {crawl_subset.crawl}: older unions of crawls "
            "have only the first one's. Rebuild from each crawl's own snapshot."
        )
    return recipe


def other_extractor(recorded: Recipe, installed: Recipe, about: Mapping[str, Any]) -> InputError:
    release = printable(about.get("written_by", "the release that wrote the snapshot"))
    libraries = [printable(word).replace("/", "==") for word in recorded.extractor.split()[1:]]
    return InputError(
        f"The snapshot was made by the extractor {printable(recorded.extractor)}, and the installed "
        f"one, {installed.extractor}, cannot give the same rows. These versions can: "
        f"{' '.join([release_name(release), *libraries])}. To get new documents from the same sources "
        "instead, `cc-dagster download` the snapshot and then extract its crawl."
    )
