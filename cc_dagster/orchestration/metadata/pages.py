"""The report of a query as metadata."""

import dagster as dg

from cc_dagster.core.reports.pages import PagesReport
from cc_dagster.core.wording import human_duration, human_size, plural
from cc_dagster.orchestration.metadata.downloads import hits_coverage, retries_in_words, transfer_metadata
from cc_dagster.orchestration.metadata.presenter import Completed, Presenter
from cc_dagster.orchestration.metadata.values import Metadata, column_schema, stored_metadata, table
from cc_dagster.queries.folder import ROWS
from cc_dagster.queries.job import QueryJob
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
        "location": dg.MetadataValue.path(result.location),
    }


def _completed(job: QueryJob, result: PagesReport) -> Completed:
    assert result.data_version
    _, stored = stored_metadata(job.store, result.data_version)
    of_pages = {
        "content_version": result.content_version,
        "dagster/column_schema": column_schema(ROWS),
        "dagster/partition_row_count": result.pages,
    }
    return Completed(
        summary=f"{plural(result.pages, 'page')} on {plural(result.hosts, 'host')}, "
        f"{human_size(result.bytes_stored)}; took {human_duration(result.seconds)}, "
        f"{retries_in_words(result.retries)}",
        value=Snapshot(job.store.root, result.data_version, settings=job.settings),
        metadata=stored | of_pages,
    )


PAGES = Presenter(stats=_stats, completed=_completed, opening=_opening)
