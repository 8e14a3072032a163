"""What one run is asked to do."""

import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.crawls.selection import Selection
from cc_dagster.store.base import Store
from cc_dagster.store.layout import Layout


@dataclass(frozen=True, kw_only=True)
class Consumer:
    """Uses each download while it is still staged, after which it is discarded instead of published.

    `consume(key, sha256, file)` returns once its results are durable, or raises FileFailed.
    `has_consumed(key, sha256)` tells whether a discarded file need not be fetched again. It answers
    from what was known at the start; `result_exists` looks for what another process has made since.
    """

    consume: Callable[[str, str, Path], Awaitable[None]]
    has_consumed: Callable[[str, str], bool]
    result_exists: Callable[[str, str], bool]
    last_work_at: Callable[[], float]  # a download that waits for a busy consumer is not stuck
    files_at_once: int


@dataclass(frozen=True, kw_only=True)
class Job:
    store: Store
    listed: Sequence[str]
    selection: Selection = field(default_factory=Selection)
    crawl_subset: CrawlSubset | None = None  # None for a list that the user brought
    layout: Layout = "tree"
    pinned: Mapping[str, str] = field(default_factory=dict)  # the sha256 that each key must have
    consumer: Consumer | None = None
    allow_missing: bool = False  # finish without the keys that the origin lacks or serves damaged
    writes_snapshot: bool = True
    run_id: str = field(default_factory=lambda: str(uuid.uuid4()))
