"""What one download is asked to do."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.crawls.selection import Selection
from cc_dagster.store.base import Store
from cc_dagster.store.layout import Layout
from cc_dagster.transfer.failures import FileFailed

Receipt = asyncio.Future[FileFailed | None]


class Delivery(NamedTuple):
    """`file` is None for one that lies in the destination. The receipt comes once its results are durable."""

    key: str
    sha256: str
    file: Path | None
    receipt: Receipt


class Results(Protocol):
    """What has been made of earlier deliveries, whose files therefore need no new download."""

    def has(self, key: str, sha256: str) -> bool:
        """As far as was known at the start."""

    def has_by_now(self, key: str, sha256: str) -> bool:
        """It also looks for what another process has made since."""


class Handover:
    """A bounded queue that takes each download while it is staged. The file is then discarded."""

    def __init__(self, files_at_once: int, results: Results, last_work_at: Callable[[], float]) -> None:
        self.files_at_once = files_at_once
        self.results = results
        self.last_work_at = last_work_at  # a download that waits for busy workers is not stuck
        self.queue: asyncio.Queue[Delivery] = asyncio.Queue(files_at_once)

    async def put(self, key: str, sha256: str, file: Path | None = None) -> Receipt:
        receipt: Receipt = asyncio.get_running_loop().create_future()
        await self.queue.put(Delivery(key, sha256, file, receipt))
        return receipt


@dataclass(frozen=True, kw_only=True)
class DownloadOrder:
    store: Store
    crawl_subset: CrawlSubset | None = None  # None for a list that the user brought
    listed: Sequence[str] = ()  # if empty, the origin is asked for the crawl's list
    selection: Selection = field(default_factory=Selection)
    layout: Layout = "tree"
    pinned: Mapping[str, str] = field(default_factory=dict)  # the sha256 that each key must have
    handover: Handover | None = None
    allow_missing: bool = False  # finish without the keys that the origin lacks or serves damaged
    writes_snapshot: bool = True
    run_id: str = ""
