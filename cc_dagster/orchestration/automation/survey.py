"""Comparing what is published with what an asset holds, within the time of one tick."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import TypeVar

import dagster as dg
import pyarrow.compute as pc

from cc_dagster.api.inventory import take_inventory
from cc_dagster.core.concurrency import run_blocking
from cc_dagster.core.errors import BlockedError, CommonCrawlError, InputError
from cc_dagster.core.wording import printable
from cc_dagster.crawls.days import NEW, keep_since
from cc_dagster.crawls.selection import Selection, select
from cc_dagster.inventory.presence import snapshot_problems
from cc_dagster.jobs.news.follower import NewsFollower
from cc_dagster.orchestration.advice import for_dagster
from cc_dagster.orchestration.partitions import crawl_of, news_partitions
from cc_dagster.orchestration.products import Product
from cc_dagster.orchestration.recorded import Materialization, default_run_selection, recorded_selection
from cc_dagster.orchestration.removals import Removals
from cc_dagster.orchestration.resource import CommonCrawlResource, destination_of
from cc_dagster.origin.listing import list_files
from cc_dagster.store.base import Store
from cc_dagster.store.snapshot_files import kind_of_snapshot, read_snapshot
from cc_dagster.transfer.budget import blocked_until

T = TypeVar("T")

TICK_SECONDS = 40  # Dagster allows 60


@dataclass(frozen=True, kw_only=True)
class Subscription:
    """What one schedule keeps up.

    list_subset: the subset whose list shows that a crawl is published.
    is_as_configured: whether a materialization has the asset's present filters or query.
    news_follower: what tells the asset's start, if its days are `new`.
    """

    product: Product
    schedule: str
    job: str
    list_subset: str
    selection: Selection | None = None
    is_as_configured: Callable[[Store, Materialization], bool] = lambda store, made: True
    news_follower: Callable[[Store], NewsFollower] | None = None

    @property
    def takes_new_days(self) -> bool:
        return bool(self.selection and self.selection.days == NEW)


class Standing(Enum):
    HELD = auto()
    MISSING = auto()  # published, and never fetched
    OUTDATED = auto()  # fetched, but not as configured now, or no longer all there
    NOT_WANTED = auto()  # removed, or not published
    UNKNOWN = auto()  # the origin or the destination did not answer


@dataclass(frozen=True)
class Finding:
    standing: Standing
    reason: str
    first_missing_key: str = ""


class Survey:
    def __init__(
        self,
        instance: dg.DagsterInstance,
        resource: CommonCrawlResource,
        subscription: Subscription,
        deadline: float,
    ) -> None:
        self._wanted = subscription
        self._settings = resource.settings()
        self.deadline = deadline
        self._store = destination_of(resource)
        self._lists: dict[str, list[str]] = {}
        self.histories = subscription.product.histories(instance)

    def news_months(self, open_months: Sequence[str]) -> list[str]:
        """The months to keep up: the open ones or, for the days `new`, all since their start."""
        if not self._wanted.takes_new_days:
            return list(open_months)
        start = self._in_time(lambda: self._news_start)
        if start:
            return [
                key for key in news_partitions.get_partition_keys() if start[:7] <= key <= open_months[-1]
            ]
        standings = ((key, self.examine(key, may_ask_origin=True).standing) for key in reversed(open_months))
        return [
            next((key for key, standing in standings if standing is not Standing.NOT_WANTED), open_months[-1])
        ]

    def examine(self, partition: str, *, may_ask_origin: bool, look_at_files: bool = True) -> Finding:
        """Without `may_ask_origin`, a partition that was never fetched is taken to be published."""
        try:
            return self._in_time(lambda: self._examine(partition, may_ask_origin, look_at_files))
        except TimeoutError:
            return Finding(Standing.UNKNOWN, "not looked at in this tick's time.")
        except BlockedError:
            until = blocked_until(self._settings.base_url)
            when = f" until at least {until:%H:%M} UTC" if until else ""
            return Finding(Standing.UNKNOWN, f"the origin's firewall blocks this address{when}.")
        except InputError as error:
            return Finding(Standing.NOT_WANTED, for_dagster(str(error)))
        except CommonCrawlError as error:
            return Finding(Standing.UNKNOWN, for_dagster(str(error)))
        except OSError as error:
            return Finding(Standing.UNKNOWN, f"the destination cannot be read ({printable(error)}).")

    def _examine(self, partition: str, may_ask_origin: bool, look_at_files: bool) -> Finding:
        history = self.histories.get(partition, [])
        if self._wanted.product.is_among(self._removed, partition, history[0] if history else None):
            return Finding(Standing.NOT_WANTED, "removed, so it is not fetched again.")
        if history:
            finding = self._compare(partition, history, may_ask_origin, look_at_files)
        else:
            finding = Finding(Standing.MISSING, "not fetched yet.")
        if finding.standing is not Standing.HELD and may_ask_origin:
            self._select(
                self._list(partition), self._wanted.selection or Selection()
            )  # would a run fail here?
        return finding

    def _compare(
        self, partition: str, history: Sequence[Materialization], may_ask_origin: bool, look_at_files: bool
    ) -> Finding:
        latest = history[0]
        wanted = self._wanted
        if latest.destination != self._store.root:
            return Finding(Standing.OUTDATED, "stored in another destination.")
        if look_at_files and self._lacks_files(latest):
            return Finding(Standing.OUTDATED, "stored files are gone or damaged.")

        def made_with(selection: Selection | None) -> Materialization | None:
            same = (one for one in history if not selection or recorded_selection(one.metadata) == selection)
            return next((one for one in same if wanted.is_as_configured(self._store, one)), None)

        selection = wanted.selection
        grows = wanted.product.series.lists_grow
        if selection and may_ask_origin and (grows or not made_with(selection)):
            selection = default_run_selection(
                selection, recorded_selection(latest.metadata), self._list(partition)
            )
        done = made_with(selection)
        if not done:
            return Finding(Standing.OUTDATED, "made with another selection, other filters or another query.")
        if selection and may_ask_origin and grows:
            return self._compare_with_list(self._list(partition), selection, done)
        return Finding(Standing.HELD, "done.")

    def _compare_with_list(self, listed: list[str], selection: Selection, done: Materialization) -> Finding:
        if len(listed) <= done.metadata["files_listed"]:
            return Finding(Standing.HELD, "the list has not grown.")
        held = self._keys_of(done)
        missing = [key for key in self._select(listed, selection) if key not in held]
        if missing:
            return Finding(Standing.MISSING, "the list has new files.", missing[0])
        return Finding(Standing.HELD, "the list has no new file for this selection.")

    def _select(self, listed: list[str], selection: Selection) -> Sequence[str]:
        start = self._news_start if selection.days == NEW else None
        return select(listed, selection, set(keep_since(listed, start) if start else listed))

    @cached_property
    def _news_start(self) -> str | None:
        follower = self._wanted.news_follower
        return follower(self._store).start() if follower else None

    def _lacks_files(self, made: Materialization) -> bool:
        try:
            return bool(snapshot_problems(take_inventory(self._store, "tree"), made.version))
        except InputError:  # the snapshot itself is gone or damaged
            return True

    def _keys_of(self, made: Materialization) -> set[str]:
        try:
            files = read_snapshot(self._store, "tree", made.version)[0]
        except InputError:
            return set()
        if kind_of_snapshot(files.column_names) in ("extract", "scan"):
            return {*pc.struct_field(pc.list_flatten(files["sources"]), "path").to_pylist()}
        return {*files["path"].to_pylist()}

    @cached_property
    def _removed(self) -> Removals:
        return Removals(self._store)

    def _list(self, partition: str) -> list[str]:
        if partition not in self._lists:
            # With max_blocked=0, a known block raises BlockedError and sends nothing.
            brief = replace(self._settings, retries=min(self._settings.retries, 2), max_blocked=0)
            crawl = crawl_of(partition)
            subset = self._wanted.list_subset
            self._lists[partition] = run_blocking(
                lambda emit: asyncio.wait_for(list_files(crawl, subset, brief, emit), self._seconds_left)
            )
        return self._lists[partition]

    @property
    def _seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def _in_time(self, work: Callable[[], T]) -> T:
        """In a thread, because a slow bucket or a hung mount cannot be interrupted."""
        if self._seconds_left <= 0:
            raise TimeoutError
        worker = ThreadPoolExecutor(1)
        try:
            return worker.submit(work).result(self._seconds_left)
        finally:
            worker.shutdown(wait=False)
