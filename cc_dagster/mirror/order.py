"""What one download is asked to do."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.crawls.selection import Selection
from cc_dagster.store.base import Store
from cc_dagster.store.layout import Layout
from cc_dagster.transfer.failures import FileFailed


class Staged(NamedTuple):
    """A checked download that has been lent out. It is discarded once it is released without a failure."""

    key: str
    sha256: str
    file: Path
    released: asyncio.Future[FileFailed | None]

    def release(self, failure: FileFailed | None) -> None:
        if not self.released.cancelled():
            self.released.set_result(failure)


@dataclass
class Handover:
    """Where a download puts its files for another job to read, instead of storing them."""

    files_at_once: int
    not_needed: Collection[str]  # keys that need no download if their files are gone
    queue: asyncio.Queue[Staged] = field(default_factory=asyncio.Queue)
    taken_by_others: list[tuple[str, str]] = field(default_factory=list)  # each key with its sha256
    last_work_at: float = 0  # of the other job, as a download that waits for busy workers is not stuck

    async def lend(self, key: str, sha256: str, file: Path) -> FileFailed | None:
        staged = Staged(key, sha256, file, asyncio.get_running_loop().create_future())
        self.queue.put_nowait(staged)
        return await staged.released


@dataclass(frozen=True, kw_only=True)
class DownloadOrder:
    store: Store
    crawl_subset: CrawlSubset | None = None  # None for a list that the user brought
    listed: Sequence[str] = ()  # if empty, the origin is asked for the crawl's list
    selection: Selection = field(default_factory=Selection)
    new: Collection[str] | None = None  # the keys of the days `new`, once they are known
    layout: Layout = "tree"
    pinned: Mapping[str, str] = field(default_factory=dict)  # the sha256 that each key must have
    handover: Handover | None = None
    allow_missing: bool = False  # finish without the keys that the origin lacks or serves damaged
    writes_snapshot: bool = True
    run_id: str = ""
