"""The report of a query as metadata."""

import dagster as dg

from cc_dagster.core.errors import InputError
from cc_dagster.core.reports.pages import PagesReport
from cc_dagster.core.wording import human_size, plural, some_names
from cc_dagster.orchestration.metadata.columns import OF_PAGES, column_schema
from cc_dagster.orchestration.metadata.domains import domains_without_pages
from cc_dagster.orchestration.metadata.downloads import hits_coverage, transfer_metadata
from cc_dagster.orchestration.metadata.presenter import Completed, Presenter
from cc_dagster.orchestration.metadata.values import (
    Metadata,
    stored_metadata,
    table,
    unmatched_exclusions,
)
from cc_dagster.queries.folder import ROWS, QueryFolder
from cc_dagster.queries.job import QueryJob, parts_of
from cc_dagster.queries.query import conditions_of
from cc_dagster.store.snapshot import Snapshot


def _opening(job: QueryJob, result: PagesReport) -> str:
    if not result.description:
        return f"Reading the index of {job.crawl}."
    return f"The index of {job.crawl} has {plural(result.files_listed, 'page')} for this query."


def _stats(result: PagesReport) -> Metadata:
    stats = transfer_metadata(result) | {"query": result.query}
    if not result.description:  # it ended during the scan
        return stats | {"coverage": "incomplete: the index has not been read"}
    hosts = list(result.top_hosts.items())
    if result.hosts > len(hosts):
        others = result.hosts - len(hosts)
        hosts.append((f"{others:,} more", result.files_listed - sum(result.top_hosts.values())))
    return {
        "selection": result.description,
        "top_hosts": table({"host": "string", "pages": "int"}, hosts),
        **stats,
        **hits_coverage(result),
        **unmatched_exclusions(result.exclusions_unmatched),
        "location": dg.MetadataValue.path(result.location),
    }


def _completed(job: QueryJob, result: PagesReport) -> Completed:
    assert result.data_version
    _, stored = stored_metadata(job.store, result.data_version)
    of_pages = {
        "content_version": result.content_version,
        "truncated": result.truncated,
        "dagster/column_schema": column_schema(ROWS, OF_PAGES),
        "dagster/partition_row_count": result.pages,
    }
    return Completed(
        summary=f"{plural(result.pages, 'page')} on {plural(result.hosts, 'host')}, "
        f"{human_size(result.bytes_stored)}",
        value=Snapshot(job.store.root, result.data_version, settings=job.settings),
        metadata=stored | of_pages | _unmatched(job, result),
    )


def _unmatched(job: QueryJob, result: PagesReport) -> Metadata:
    """A mistyped domain gives no error, so the partition and those downstream say what had no page."""
    domains = some_names(_domains_without_pages(job, result))
    if not result.files_listed:
        detail = f"Domains without a page: {domains}" if domains else f"It asks for {result.description}"
        return {"unmatched": f"The query matched no page in {job.crawl}. {detail}."}
    return {"unmatched": f"Domains without a page in {job.crawl}: {domains}."} if domains else {}


def _domains_without_pages(job: QueryJob, result: PagesReport) -> list[str]:
    try:
        conditions = conditions_of(job.query)
    except InputError:  # the last step of a sharded run may be on a machine without the query's files
        return []
    folder = QueryFolder(job.store, job.crawl, result.query)
    found = folder.found()
    if not found or conditions.hash != result.query or result.files_listed == conditions.limit:
        return []
    hosts = (host for part in parts_of(folder, found) for host in {hit.host for hit in part.load()})
    return domains_without_pages(conditions.places, hosts)


PAGES = Presenter(stats=_stats, completed=_completed, opening=_opening, retries=lambda result: result.retries)
