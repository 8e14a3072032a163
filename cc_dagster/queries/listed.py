"""The jobs for records that are named one by one, and may be of several crawls: hits, or a snapshot."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress

import pyarrow as pa

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.reports.pages import PagesReport
from cc_dagster.core.settings import Settings
from cc_dagster.core.user_files import UserFile
from cc_dagster.inventory.holding import read_last_run
from cc_dagster.jobs.job import Job, Plan, Run
from cc_dagster.jobs.takedowns import NEEDS_A_TAKEN_DOWN_PAGE, Takedowns, read_takedowns
from cc_dagster.origin.user_lists import kind_of_snapshot_file
from cc_dagster.queries.conditions import query_name
from cc_dagster.queries.fetching.fetcher import Part
from cc_dagster.queries.folder import Found, QueryFolder, parse_rows
from cc_dagster.queries.hit_lists import save_listed_hits
from cc_dagster.queries.hits import Hit, digest_of, hits_of, table_of
from cc_dagster.queries.job import ListedPagesJob, parts_of
from cc_dagster.queries.snapshots import SCHEMA, parts_in, write_pages_snapshot
from cc_dagster.store.base import Store, storage_errors
from cc_dagster.store.layout import claim_tree
from cc_dagster.store.snapshot_files import content_version, parse_snapshot
from cc_dagster.store.targets import Target


class EmptySnapshotJob(Job[PagesReport]):
    """A snapshot of a query that matched no page names no crawl, and is only written again."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self.store = store
        self.settings = settings
        self._report = PagesReport()

    def writes(self) -> Target:
        return Target("pages")

    async def plan(self, run: Run) -> Plan:
        return Plan()

    async def estimate(self, plan: Plan, run: Run) -> None:
        """There is nothing to fetch."""

    async def work(self, plan: Plan, run: Run) -> None:
        files = SCHEMA.empty_table()
        await offload(claim_tree, self.store)
        version = await offload(write_pages_snapshot, self.store, files, self.settings, {"crawl": ""})
        self._report = PagesReport(data_version=version, content_version=content_version(files))

    def report(self) -> PagesReport:
        return self._report


async def jobs_for_file(
    file: UserFile, store: Store, settings: Settings, emit: OnEvent, *, allow_missing: bool
) -> Sequence[Job[PagesReport]]:
    """For a snapshot of pages, or a list of hits, which is saved in the destination."""
    if await offload(kind_of_snapshot_file, file) == "pages":
        files = await offload(lambda: parse_snapshot(file.read(), file.name)[0])
        jobs = await jobs_for_snapshot(
            files, file.name, store, settings, emit, allow_missing=allow_missing, is_exact=False
        )
        return jobs or [EmptySnapshotJob(store, settings)]
    with storage_errors(store):
        await offload(claim_tree, store)
        saved = await offload(save_listed_hits, file, store, settings.base_url)
    return [_job(folder, found, parts_of(folder, found), settings, allow_missing) for folder, found in saved]


async def jobs_for_snapshot(
    files: pa.Table,
    name: str,
    store: Store,
    settings: Settings,
    emit: OnEvent,
    *,
    allow_missing: bool = False,
    is_exact: bool = True,
) -> list[ListedPagesJob]:
    """The jobs for rows of a snapshot of pages, which `name` names in messages.

    Raises:
        InputError: One of the pages is taken down, and `is_exact` forbids doing without it.
    """
    jobs = []
    for folder, found, parts in await offload(lambda: list(parts_in(store, files, name))):
        with storage_errors(store):
            found, parts = await offload(
                _without_takedowns, found, parts, await offload(read_takedowns, store)
            )
            if found.withheld and is_exact:
                raise InputError(NEEDS_A_TAKEN_DOWN_PAGE.format(name.capitalize()))
            would_lose_pages = await offload(any, (_would_lose_pages(folder, part) for part in parts))
            job = _job(folder, found, parts, settings, allow_missing)
            if would_lose_pages:
                await offload(_move_beside, job, folder)
                emit(
                    Notice(
                        f"The query {folder.query} now holds pages of {folder.crawl} that {name} lacks. They "
                        f"stay, and its earlier state goes into the folder of the query {job.query}."
                    )
                )
        jobs.append(job)
    return jobs


def _job(
    folder: QueryFolder, found: Found, parts: Sequence[Part], settings: Settings, allow_missing: bool
) -> ListedPagesJob:
    return ListedPagesJob(
        store=folder.store,
        settings=settings,
        crawl=folder.crawl,
        query=folder.query,
        found=found,
        parts=parts,
        allow_missing=allow_missing,
    )


def _without_takedowns(found: Found, parts: list[Part], takedowns: Takedowns) -> tuple[Found, list[Part]]:
    def others(part: Part) -> list[Hit]:
        hits = part.load()
        return list(compress(hits, ~takedowns.covers(table_of(hits))))

    if not takedowns:
        return found, parts
    left = []
    for part in parts:
        hits = others(part)
        if len(hits) == part.pages:
            left.append(part)
        elif hits:
            left.append(Part(part.number, len(hits), digest_of(hits), partial(others, part)))
    withheld = sum(part.pages for part in parts) - sum(part.pages for part in left)
    description = takedowns.scrub(found.description)
    top_hosts = takedowns.scrub(found.top_hosts)
    return replace(found, withheld=withheld, description=description, top_hosts=top_hosts), left


def _would_lose_pages(folder: QueryFolder, wanted: Part) -> bool:
    stored = folder.stored(wanted.number)
    if stored and stored.digest == wanted.digest:
        return False
    path = folder.rows_path(wanted.number)
    rows = parse_rows(folder.store.read(path), path)
    if not rows:
        return bool(stored and stored.pages > wanted.pages)
    return not {hit.address for hit in hits_of(rows[0])} <= {hit.address for hit in wanted.load()}


def _move_beside(job: ListedPagesJob, folder: QueryFolder) -> None:
    """An earlier state of a query gets a folder of its own, as a rebuild never takes away what is stored."""
    contents = " ".join([folder.query, *(part.digest for part in job.parts)])
    job.query = query_name(hashlib.sha256(contents.encode()).hexdigest())
    last_run = read_last_run(folder.store, folder.path)
    job.lineage = last_run.lineage if last_run else folder.query
