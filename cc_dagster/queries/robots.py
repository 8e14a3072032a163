"""Fetching the robots.txt records of some hosts, as a query that takes one capture of each address.

Such a query notes which addresses it has asked the index for, so that one which a crawl lacks is not asked
for again.
"""

import hashlib
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self
from urllib.parse import urljoin

import pyarrow as pa

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice
from cc_dagster.core.wording import human_duration, human_size, plural
from cc_dagster.crawls.exclusions import Exclusions, hash_of
from cc_dagster.crawls.places import Places
from cc_dagster.crawls.series import MEAN_SIZES
from cc_dagster.crawls.surt import ascii_host, split_url, surt_key
from cc_dagster.inventory.holding import note_last_run
from cc_dagster.jobs.job import Plan, Run
from cc_dagster.queries.conditions import Conditions, query_name
from cc_dagster.queries.counts import PageCounts
from cc_dagster.queries.fetching.fetcher import Part, in_turn
from cc_dagster.queries.folder import Found, QueryFolder
from cc_dagster.queries.hits import Hit, HitSorter, hits_of, table_of
from cc_dagster.queries.indexes.files import IndexFiles
from cc_dagster.queries.indexes.finding import Cost, announce_if_large, find_hits
from cc_dagster.queries.job import PagesJob, parts_of
from cc_dagster.store.formats import Format
from cc_dagster.store.targets import Target
from cc_dagster.transfer.ranges import Ranges

SUBSET = "robotstxt"

_FORMAT = Format(version=1)
_REQUESTS_WORTH_A_NOTICE = 20_000
_FILES_IN_THE_SUBSET = 100_000
_SIZE_OF_A_RECORD = 2000
# These usually come from a block of crawlers, and say nothing of the site's rules.
_REFUSALS = (401, 403, 429)


def is_usable(status: int) -> bool:
    """Whether an answer with this status gives the rules, leads to them, or shows that there are none."""
    return 200 <= status < 500 and status not in _REFUSALS


def is_redirect(status: int) -> bool:
    return 300 <= status < 400


def address_of(url: str) -> str | None:
    """The URL with its scheme and host in one spelling, and without a default port."""
    try:
        host, port, path, query = split_url(url)
        host = ascii_host(host)
    except ValueError:
        return None
    scheme = url.strip().partition("://")[0].lower()
    if scheme not in ("http", "https"):
        return None
    return f"{scheme}://{host}{port}{path or '/'}{'?' if '?' in url.partition('#')[0] else ''}{query}"


def redirect_target(address: str, location: str) -> str | None:
    """None if the redirect leads nowhere, or back to its own address."""
    try:
        target = address_of(urljoin(address, location))
    except ValueError:
        return None
    return None if target == address else target


def address_hash(address: str) -> int:
    return hash_of("robots", address)


def name_of_query(addresses: Collection[str]) -> str:
    return query_name(hashlib.sha256("\n".join([SUBSET, *sorted(addresses)]).encode()).hexdigest())


def asked_addresses(folder: QueryFolder) -> Exclusions | None:
    """The hashes of the addresses that a query has looked up. None for a query of the user's."""
    path = _asked_path(folder)
    note = _FORMAT.from_checked_json(folder.store.read(path), folder.store.location(path))
    return Exclusions.from_text(note["asked"]) if note and folder.found() else None


def is_complete(folder: QueryFolder) -> bool:
    """Whether every record that a query has found is there."""
    found = folder.found()
    sizes = folder.store.list(folder.path)
    return bool(
        found and all(part.is_in(folder.stored(part.number), sizes) for part in parts_of(folder, found))
    )


def _asked_path(folder: QueryFolder) -> str:
    """The name is that of a derived file, which goes when its query does."""
    return f"{folder.private}/robots/asked1/{'0' * 32}.json"


@dataclass(kw_only=True, eq=False)
class RobotsJob(PagesJob):
    """Looks up `addresses` and stores their records. Without any, it completes the query `query`."""

    query: str
    addresses: Collection[str] = ()
    later_addresses: int = 0  # those that the same build leaves to further jobs
    allow_missing: bool = True  # a host whose record the origin lacks counts as unchecked

    @cached_property
    def _folder(self) -> QueryFolder:
        return QueryFolder(self.store, self.crawl, self.query)

    def writes(self) -> Target:
        return self._folder.target

    async def plan(self, run: Run) -> Plan:
        folder = self._folder
        counts, ranges = await self._begin(folder, run)
        async with in_turn(folder.lock(None), counts):
            if self.addresses and await offload(asked_addresses, folder) is None:
                await self._look_up(counts, ranges, run)
        await offload(note_last_run, self.store, folder.path, self.query)
        return Plan({"query": self.query})

    def finish(self, jobs: Sequence[Self]) -> None:
        """It writes no snapshot, as a corpus's lock file holds what the records said."""

    async def _look_up(self, counts: PageCounts, ranges: Ranges, run: Run) -> None:
        folder = self._folder
        conditions = await offload(_RobotsConditions.of, self.addresses)
        captures = _NewestCaptures()
        index = IndexFiles(self.store, self.crawl, ranges, run.emit)
        announce = partial(self._announce, conditions, ranges, run)
        await offload(folder.save_description, conditions.description)
        try:
            await find_hits(index, conditions, captures, counts, announce, folder)
        except InputError:  # a mistyped crawl must leave no query behind
            await offload(lambda: self.store.delete(self.store.list(folder.private)))
            raise
        await offload(self._save_choice, captures, conditions)

    def _announce(self, conditions: Conditions, ranges: Ranges, run: Run, of_index: Cost) -> None:
        records = len(self.addresses) + self.later_addresses
        requests = of_index.requests + records
        if requests <= _REQUESTS_WORTH_A_NOTICE:
            announce_if_large(run.emit, self.crawl, conditions, of_index)
            return
        size = of_index.size + records * _SIZE_OF_A_RECORD
        whole = shlex.join(["cc-dagster", "fetch", self.crawl, SUBSET, self.store.root])
        run.emit(
            Notice(
                f"Getting {records:,} robots.txt records of {self.crawl} one by one takes up to {requests:,} "
                f"requests and {human_size(size)}, which may take "
                f"{human_duration(ranges.seconds_for(requests, size))}. If you stop it, a rerun continues. "
                f"The cheaper way for many hosts is the whole subset, which has every host in about "
                f"{_FILES_IN_THE_SUBSET:,} requests and "
                f"{human_size(_FILES_IN_THE_SUBSET * MEAN_SIZES[SUBSET])}: run `{whole}`, and build again."
            )
        )

    def _save_choice(self, captures: "_NewestCaptures", conditions: Conditions) -> None:
        chosen = dict(captures.reached_from(self.addresses, conditions.places))
        with HitSorter(self.store.partials) as sorter:
            sorter.add(table_of([hit for hits in chosen.values() for hit in hits]))
            self._folder.save_hits(conditions.description, sorter.parts())
        asked = Exclusions(map(address_hash, chosen)).as_text()
        self.store.write(_asked_path(self._folder), _FORMAT.to_checked_json({"asked": asked}))

    def _hits(self, folder: QueryFolder) -> tuple[Found, Sequence[Part]]:
        found = folder.found() or Found("", [], 0, {})
        return found, parts_of(folder, found)


class _RobotsConditions(Conditions):
    """Every capture of some addresses in the subset robotstxt, which is a hundredth of the table."""

    @classmethod
    def of(cls, addresses: Collection[str]) -> Self:
        return cls(
            places=Places(urls=frozenset(map(surt_key, addresses))),
            excluded=Places(),
            exclusions=Exclusions(),
            notices=(),
            languages=(),
            any_language=False,
            types=(),
            statuses=(),
            per_domain=None,
            limit=None,
            description=f"robots.txt of {plural(len(addresses), 'host')}, for a corpus's opt-outs",
        )

    @property
    def subsets(self) -> tuple[str, ...]:
        return (SUBSET,)


class _Capture(NamedTuple):
    """`target` is where a redirect leads, if the index says."""

    hit: Hit
    target: str | None

    @property
    def age(self) -> tuple[int, str, int]:
        return -(self.hit.time or 0), self.hit.key, self.hit.offset


class _NewestCaptures:
    """Takes a scan's hits, and keeps each address's newest answer and its newest redirect."""

    def __init__(self) -> None:
        self._answers: dict[str, _Capture] = {}
        self._redirects: dict[str, _Capture] = {}

    def clear(self) -> None:
        self._answers.clear()
        self._redirects.clear()

    def add(self, hits: pa.Table) -> None:
        for hit, location in zip(hits_of(hits), hits["fetch_redirect"].to_pylist(), strict=True):
            address = address_of(hit.url or "")
            status = hit.status or 200
            if not address or not is_usable(status) or hit.mime == "warc/revisit":
                continue
            capture = _Capture(hit, redirect_target(address, location) if location else None)
            if is_redirect(status) and location and not capture.target:
                continue
            newest = self._redirects if is_redirect(status) else self._answers
            if address not in newest or capture.age < newest[address].age:
                newest[address] = capture

    def reached_from(self, addresses: Collection[str], scanned: Places) -> Iterator[tuple[str, list[Hit]]]:
        """Each address with the hits to fetch for it, and likewise the targets of its redirects.

        The index files both schemes and `www.` under one key, so the scan has seen most targets. An answer
        that is older than a redirect is taken too, as it counts if the redirect leads nowhere.
        """
        waiting = list(addresses)
        seen = set(addresses)
        while waiting:
            address = waiting.pop()
            answer = self._answers.get(address)
            redirect = self._redirects.get(address)
            if answer and redirect and answer.age[0] <= redirect.age[0]:
                redirect = None
            yield address, [capture.hit for capture in (answer, redirect) if capture]
            target = redirect and redirect.target
            if target and target not in seen and scanned.covers(surt_key(target)):
                seen.add(target)
                waiting.append(target)
