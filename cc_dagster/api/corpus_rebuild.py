"""Rebuilding a corpus from its lock file: first its pages and documents, and then the corpus itself."""

import os
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from cc_dagster.api.page_documents import PagesExtraction
from cc_dagster.core.concurrency import offload
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.corpora.job import CorpusJob
from cc_dagster.corpora.lock import Lock, read_lock, steps_of
from cc_dagster.corpora.reading import Input
from cc_dagster.documents.lists import ListExtraction
from cc_dagster.documents.recipe import require_extractor
from cc_dagster.queries.jobs import ListJob
from cc_dagster.store.snapshot_files import recipes_metadata


async def rebuild(
    job: CorpusJob, lock_file: str | os.PathLike[str], emit: OnEvent, *, discard_sources: bool, dry_run: bool
) -> Corpus:
    """`job` gives the destination, the name and the user's filters. The lock file gives the rest."""
    lock = await offload(read_lock, lock_file)
    job = replace(job, steps=steps_of(lock, job.steps.filters), lock=lock)
    for subset in {file.subset for file in lock.inputs.files}:
        require_extractor(subset)
    if dry_run:
        return lock.inputs.report(job.name)
    if discard_sources and lock.pages:
        emit(Notice("--discard-sources applies to whole files. The records of single pages are kept."))
    snapshots = []
    for recipe in lock.inputs.recipes:
        files = [file for file in lock.inputs.files if file.recipe == recipe]
        if files[0].folder in lock.pages:
            one_of_each = {file.folder: file for file in files}.values()
            snapshots += [await _documents_of_pages(job, lock, file, emit) for file in one_of_each]
        else:
            snapshots.append(await _documents_of_files(job, lock, files, discard_sources, emit))
    return await replace(job, snapshots=snapshots).run(emit)


async def _documents_of_files(
    job: CorpusJob, lock: Lock, files: Sequence[Input], discard_sources: bool, emit: OnEvent
) -> str:
    """Returns the data version of their snapshot. The files all have one recipe."""
    rows = {
        "path": [file.path for file in files],
        "sources": [[{"path": file.source, "sha256": file.source_sha256}] for file in files],
        "row_digest": pa.array([file.row_digest for file in files], pa.string()),
    }
    recipe, places = lock.inputs.recipes[files[0].recipe], {(file.crawl, file.subset) for file in files}
    about = recipes_metadata([(*place, recipe.record()) for place in sorted(places)])
    about["written_by"] = lock.written_by["cc-dagster"]
    extraction = ListExtraction(
        store=job.store, settings=job.settings, discard_sources=discard_sources, run_id=job.run_id
    )
    return str((await extraction.rebuild(pa.table(rows), about, emit)).data_version)


async def _documents_of_pages(job: CorpusJob, lock: Lock, file: Input, emit: OnEvent) -> str:
    """Returns the data version of the snapshot of this file's whole folder."""
    recipe, fetching = (
        lock.inputs.recipes[file.recipe],
        ListJob(store=job.store, settings=job.settings, run_id=job.run_id),
    )
    records = await fetching.rebuild(lock.pages[file.folder], "The lock file", emit)
    extraction = PagesExtraction(
        store=job.store,
        settings=job.settings,
        crawl=file.crawl,
        query=str(recipe.query),
        source_version=str(records.data_version),
        filters=recipe.options,
        run_id=job.run_id,
    )
    return str((await extraction.run(emit)).data_version)
