"""Polite, verified Common Crawl downloads: Dagster assets, a command and a library.

Names load on first use, so that the command starts quickly and the library never imports dagster.
"""

import importlib
from typing import TYPE_CHECKING

from cc_dagster.version import __version__ as __version__

if TYPE_CHECKING:
    from cc_dagster.crawls.selection import Selection
    from cc_dagster.documents.extraction import extract_async
    from cc_dagster.errors import BlockedError, CommonCrawlError, IncompleteError, InputError
    from cc_dagster.library import (
        download,
        download_contrib_paths,
        download_paths,
        extract,
        fetch,
        list_crawls,
        status,
        verify,
    )
    from cc_dagster.mirror.inspection import Status, Verification, status_async, verify_async
    from cc_dagster.mirror.listing import list_crawls_async
    from cc_dagster.mirror.operations import (
        download_async,
        download_contrib_paths_async,
        download_paths_async,
        fetch_async,
    )
    from cc_dagster.orchestration.component import CommonCrawlComponent
    from cc_dagster.orchestration.factory import build_definitions
    from cc_dagster.orchestration.partitions import crawl_partitions, news_partitions
    from cc_dagster.orchestration.resource import CommonCrawlResource
    from cc_dagster.report import Event, Extraction, FileDone, Notice, Progress, Report
    from cc_dagster.settings import Settings
    from cc_dagster.store.snapshot import Snapshot

__all__ = [
    "BlockedError",
    "CommonCrawlComponent",
    "CommonCrawlError",
    "CommonCrawlResource",
    "Event",
    "Extraction",
    "FileDone",
    "IncompleteError",
    "InputError",
    "Notice",
    "Progress",
    "Report",
    "Selection",
    "Settings",
    "Snapshot",
    "Status",
    "Verification",
    "build_definitions",
    "crawl_partitions",
    "download",
    "download_async",
    "download_contrib_paths",
    "download_contrib_paths_async",
    "download_paths",
    "download_paths_async",
    "extract",
    "extract_async",
    "fetch",
    "fetch_async",
    "list_crawls",
    "list_crawls_async",
    "news_partitions",
    "status",
    "status_async",
    "verify",
    "verify_async",
]

_NAMES_BY_MODULE = {
    "crawls.selection": "Selection",
    "documents.extraction": "extract_async",
    "errors": "BlockedError CommonCrawlError IncompleteError InputError",
    "library": "download download_contrib_paths download_paths extract fetch list_crawls status verify",
    "mirror.inspection": "Status Verification status_async verify_async",
    "mirror.listing": "list_crawls_async",
    "mirror.operations": "download_async download_contrib_paths_async download_paths_async fetch_async",
    "orchestration.component": "CommonCrawlComponent",
    "orchestration.factory": "build_definitions",
    "orchestration.partitions": "crawl_partitions news_partitions",
    "orchestration.resource": "CommonCrawlResource",
    "report": "Event Extraction FileDone Notice Progress Report",
    "settings": "Settings",
    "store.snapshot": "Snapshot",
}

if not TYPE_CHECKING:  # hidden, so that type checkers still catch a misspelt name

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names.split():
                return getattr(importlib.import_module(f"cc_dagster.{module}"), name)
        raise AttributeError(f"module 'cc_dagster' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
