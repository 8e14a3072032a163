"""The report of fetching single pages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cc_dagster.core.reports.download import Report
from cc_dagster.core.reports.extraction import Extraction


@dataclass(frozen=True, kw_only=True)
class PagesReport(Report):
    """The counts of one query, or of one list of hits.

    It has the fields of `Report`, in which a file is one page: `files_selected` counts the hits,
    `files_downloaded` the records that came from the origin, and `files_adopted` those that were copied
    within the destination. `failures` names each page as `key@offset`.

    Attributes:
        query: The query's hash, which names its folder.
        description: The query in words.
        location: The folder of the records.
        pages: The pages that the destination holds for this query, after the run.
        hosts: How many hosts the hits are on. For a list of several crawls, it is the most in any one.
        top_hosts: The hits on each of the hosts that have the most.
        index_requests: Those of `requests` that were for the index.
        wrong_digests: Stored pages whose payload does not match their digest at the origin.
        truncated: Stored pages whose payload Common Crawl cut short.
        saved: How many of the pages are in the folder of `save`, as ordinary files.
        exclusion_lines: The lines of the exclusion files that name something.
        exclusion_lines_matched: Those that matched a page that the query would otherwise take.
        exclusions_unmatched: The URLs and record ids in those files that matched none.
        bytes_stored: The size of the stored records.
        content_version: A digest of the records alone, which does not depend on the query that found them.
        estimated_requests: How many requests a dry run would send for records.
        estimated_seconds: About how long they would take.
        advice: A quicker way to get the same text, if there is one.
        extraction: The report of the extraction that followed, if there was one.
    """

    query: str = ""
    description: str = ""
    location: str = ""
    pages: int = 0
    hosts: int = 0
    top_hosts: Mapping[str, int] = field(default_factory=dict)
    index_requests: int = 0
    wrong_digests: int = 0
    truncated: int = 0
    saved: int | None = None
    exclusion_lines: int = 0
    exclusion_lines_matched: int = 0
    exclusions_unmatched: Sequence[str] = ()
    bytes_stored: int = 0
    content_version: str | None = None
    estimated_requests: int | None = None
    estimated_seconds: float | None = None
    advice: str | None = None
    extraction: Extraction | None = None

    def as_dict(self) -> dict[str, Any]:
        """The report as `--json` prints it, without the fields that do not apply to this run."""
        values = super().as_dict() | {
            "estimated_bytes": self.estimated_bytes,
            "extraction": self.extraction and self.extraction.as_dict(),
        }
        optional = (
            "saved",
            "estimated_bytes",
            "estimated_requests",
            "estimated_seconds",
            "advice",
            "extraction",
        )
        return {name: value for name, value in values.items() if value is not None or name not in optional}
