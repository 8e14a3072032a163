"""Rebuilding a corpus from its lock file: first its pages and documents, and then the corpus itself."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from cc_dagster.core.concurrency import offload
from cc_dagster.core.disk_list import DiskList
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice, OnEvent, ignore
from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.core.wording import printable
from cc_dagster.corpora.job import CorpusJob
from cc_dagster.corpora.options import Steps
from cc_dagster.corpora.output.libraries import require_same_rules
from cc_dagster.corpora.output.lock import Lock, read_lock
from cc_dagster.corpora.reading import Input, by_folder
from cc_dagster.corpora.steps.order import all_steps
from cc_dagster.corpora.steps.step import Instructions
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.documents.extraction import ExpectedRows, ExtractionJob, pages_extraction
from cc_dagster.documents.holdings import DocumentsHolding
from cc_dagster.documents.lists import ListExtraction
from cc_dagster.jobs.caller import Caller
from cc_dagster.jobs.runner import run_jobs
from cc_dagster.jobs.takedowns import NEEDS_A_TAKEN_DOWN_PAGE, read_takedowns
from cc_dagster.queries.folder import QueryFolder
from cc_dagster.queries.listed import jobs_for_snapshot
from cc_dagster.store.base import Store, storage_errors
from cc_dagster.store.snapshot_files import read_snapshot, recipes_metadata


async def rebuild(
    job: CorpusJob, lock_file: str | os.PathLike[str], caller: Caller, *, discard_sources: bool
) -> Corpus:
    """`job` gives the destination, the name and the user's filters. The lock file gives the rest."""
    emit = caller.emit
    lock = await offload(read_lock, lock_file)
    job = replace(job, steps=_steps_of(lock, job.steps.filters), lock=lock)
    with storage_errors(job.store):
        if (await offload(read_takedowns, job.store)).hashes.overlaps(lock.needs):
            raise InputError(NEEDS_A_TAKEN_DOWN_PAGE.format("The lock file"))
        await offload(_require_same_algorithms, job, lock)
        await offload(job.check_safeguards, lock.exclusions, ignore)  # before anything is downloaded
    if caller.dry_run:
        return lock.inputs.report(job.name)
    if discard_sources and lock.pages:
        emit(Notice("--discard-sources applies to whole files. The records of single pages are kept."))
    paths = job.paths = DiskList[str]()
    for files in by_folder(lock.inputs.files):
        with storage_errors(job.store):
            are_held = await offload(_are_held, job.store, files)
        if are_held:
            paths.extend(file.path for file in files)
            continue
        if files[0].folder in lock.pages:
            extractions = [await _after_fetching_pages(job, lock, files[0], emit)]
        else:
            extractions = _of_whole_files(job, lock, files, discard_sources, emit)
        version = str((await run_jobs(extractions, emit)).data_version)
        with storage_errors(job.store):
            documents, _ = await offload(read_snapshot, job.store, "tree", version)
        paths.extend(documents["path"].to_pylist())
    return await caller.run([job])


def _steps_of(lock: Lock, filters: Mapping[str, Any]) -> Steps:
    lacking = [printable(name) for name in lock.filters if name not in filters]
    if lacking:
        named = ", ".join(f'"{name}": ...' for name in lacking)
        raise InputError(
            f"The corpus was built with filters, which a lock file cannot hold. Supply {', '.join(lacking)} "
            f"from Python: cc_dagster.corpus(DEST, NAME, from_lock=LOCK, filters={{{named}}})."
        )
    extra = [name for name in filters if name not in lock.filters]
    if extra:
        raise InputError(f"The corpus was built without the filter {extra[0]}. Leave it out.")
    in_order = {name: filters[name] for name in lock.filters}
    return Steps(where=lock.where, filters=in_order, dedup=lock.dedup, **lock.optional_steps)


def _require_same_algorithms(job: CorpusJob, lock: Lock) -> None:
    """Refuses, before any download, a lock file whose rows this installation cannot make.

    If the destination has all its documents, it costs the origin nothing to try other rules.
    """
    lacking = [files[0] for files in by_folder(lock.inputs.files) if not _are_held(job.store, files)]
    if lacking:
        require_same_rules(lock, all_steps(Instructions(job.steps, lock.exclusions)))
    for file in lacking:
        lock.inputs.recipes[file.recipe].as_installed()


def _are_held(store: Store, files: Sequence[Input]) -> bool:
    """Whether the destination has these very rows, which are all of one folder."""
    holding = DocumentsHolding(store, CrawlSubset(files[0].crawl, files[0].subset), files[0].recipe)
    held = [file for file in holding.all_files() if not file.damage]
    same_bytes = {(file.path, file.sha256) for file in held}
    same_rows = {(file.path, file.row_digest) for file in held if file.row_digest}
    return all(
        (file.path, file.sha256) in same_bytes or (file.path, file.row_digest) in same_rows for file in files
    )


def _of_whole_files(
    job: CorpusJob, lock: Lock, files: Sequence[Input], discard_sources: bool, emit: OnEvent
) -> list[ExtractionJob]:
    rows = {
        "path": [file.path for file in files],
        "sources": [[{"path": file.source, "sha256": file.source_sha256}] for file in files],
        "row_digest": pa.array([file.row_digest for file in files], pa.string()),
        "withheld": pa.array([file.withheld for file in files], pa.string()),
    }
    recipe = lock.inputs.recipes[files[0].recipe]
    about = recipes_metadata([(files[0].crawl, files[0].subset, recipe.portable_record())])
    about["written_by"] = lock.written_by["cc-dagster"]
    extraction = ListExtraction(store=job.store, settings=job.settings, discard_sources=discard_sources)
    return extraction.of_snapshot(pa.table(rows), about, emit, is_exact=False)


async def _after_fetching_pages(job: CorpusJob, lock: Lock, file: Input, emit: OnEvent) -> ExtractionJob:
    """Fetches the pages of this file's whole folder, and returns the job that is left."""
    rows = lock.pages[file.folder]
    fetching = await jobs_for_snapshot(rows, "the lock file", job.store, job.settings, emit)
    records = await run_jobs(fetching, emit)
    extraction = pages_extraction(
        QueryFolder(job.store, file.crawl, records.query),
        str(records.data_version),
        lock.inputs.recipes[file.recipe].options,
        job.settings,
    )
    extraction.expected = ExpectedRows({}, "")  # the corpus's version is what is compared
    return extraction
