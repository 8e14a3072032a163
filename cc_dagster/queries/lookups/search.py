"""Looking pages up in the indexes of several crawls, with no destination and no record fetched."""

import contextlib
import mmap
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import BlockedError, IncompleteError, StorageError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.progress import with_progress
from cc_dagster.core.reports.pages import PagesReport
from cc_dagster.core.reports.search import SearchResult
from cc_dagster.core.settings import Settings
from cc_dagster.crawls.exclusions import Exclusions
from cc_dagster.crawls.surt import host_key_of, host_name
from cc_dagster.origin.listing import connect
from cc_dagster.queries.conditions import Conditions
from cc_dagster.queries.counts import PageCounts
from cc_dagster.queries.hits import HITS
from cc_dagster.queries.indexes.files import IndexFiles
from cc_dagster.queries.indexes.finding import BY_KEY, HitSink, Scanned, scan
from cc_dagster.queries.lookups.cache import StateCache
from cc_dagster.transfer.ranges import Ranges

CAPTURES = pa.schema([("crawl", pa.string()), *HITS])
_COUNTS = pa.schema({"domain": pa.string(), "crawl": pa.string(), "pages": pa.int64(), "bytes": pa.int64()})


class Searcher:
    """One connection to the origin, for the look-ups of any number of crawls."""

    def __init__(self, ranges: Ranges, counts: PageCounts, emit: OnEvent) -> None:
        self.ranges = ranges
        self._counts = counts
        self._emit = emit
        self._cache = StateCache()

    def index_of(self, crawl: str) -> IndexFiles:
        return IndexFiles(self._cache, crawl, self.ranges, self._emit)

    async def scan(self, index: IndexFiles, conditions: Conditions, sink: HitSink) -> Scanned:
        work = partial(scan, index, conditions, sink, self._counts, self._emit)
        return await with_progress(work, self._send_progress)

    def _send_progress(self) -> None:
        self._emit(self._counts.progress())


@contextlib.asynccontextmanager
async def open_searcher(settings: Settings, emit: OnEvent) -> AsyncIterator[Searcher]:
    async with connect(settings, emit, for_records=True) as origin:
        counts = PageCounts(origin, PagesReport())
        yield Searcher(await offload(Ranges, origin, counts.traffic), counts, emit)


class _Totals:
    """A sink for one crawl, which counts by domain if it is asked to."""

    def __init__(self, conditions: Conditions, by_domain: bool) -> None:
        self._conditions = conditions
        self._by_domain = by_domain
        self.clear()

    def clear(self) -> None:
        self.pages: Counter[str] = Counter()
        self.sizes: Counter[str] = Counter()
        self.truncated = 0

    def add(self, hits: pa.Table) -> None:
        self.truncated += hits.num_rows - hits["content_truncated"].null_count
        sizes = hits["warc_record_length"].fill_null(0).to_pylist()
        for key, size in zip(hits["url_surtkey"].to_pylist(), sizes, strict=True):
            domain = self._conditions.domain_of(key) if self._by_domain else ""
            self.pages[domain] += 1
            self.sizes[domain] += size


class CaptureSink(_Totals):
    """A sink that keeps one crawl's captures in a temporary file, since there can be millions."""

    def __init__(self, conditions: Conditions, crawl: str) -> None:
        self._crawl = crawl
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        super().__init__(conditions, by_domain=False)

    def clear(self) -> None:
        super().clear()
        self._file.seek(0)
        self._file.truncate()
        self._writer = pa.ipc.new_stream(self._file, CAPTURES)

    def add(self, hits: pa.Table) -> None:
        super().add(hits)
        ordered = hits.take(pc.sort_indices(hits, BY_KEY)).select(HITS.names)
        self._writer.write_table(
            pa.table([pa.repeat(self._crawl, hits.num_rows), *ordered.columns], CAPTURES)
        )

    def table(self) -> pa.Table:
        """It maps the file, which lasts for as long as the table does."""
        with self._file:
            self._writer.close()
            self._file.flush()
            mapped = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        return pa.ipc.open_stream(pa.py_buffer(mapped)).read_all()


async def search_crawls(
    crawls: Sequence[str], conditions: Conditions, settings: Settings, emit: OnEvent, *, count: bool
) -> SearchResult:
    """A crawl that fails does not stop the others. The IncompleteError at the end has their result."""
    for crawl in crawls:
        conditions.require_answerable(crawl)
    totals: dict[str, _Totals] = {}
    errors: dict[str, IncompleteError] = {}
    matched = []
    try:
        async with open_searcher(settings, emit) as searcher:
            for crawl in crawls:
                sink = _Totals(conditions, by_domain=True) if count else CaptureSink(conditions, crawl)
                try:
                    scanned = await searcher.scan(searcher.index_of(crawl), conditions, sink)
                except IncompleteError as error:
                    errors[crawl] = error
                    if isinstance(error, BlockedError):
                        break
                    continue
                totals[crawl] = sink
                matched.append(scanned.matched)
                if not sink.pages:
                    emit(Notice(conditions.no_page_in(crawl, scanned.why_none)))
        result = await offload(partial(_result, conditions, totals, count=count))
    except OSError as error:
        raise StorageError(
            f"Cannot keep the captures in {tempfile.gettempdir()}: {error.strerror}. Make room there, or set "
            "TMPDIR to another folder."
        ) from None
    account = await offload(conditions.exclusions.account, Exclusions.joined(matched))
    result = replace(result, requests=searcher.ranges.traffic.requests, **account)
    if errors:
        raise _failure(errors, result)
    return result


def _result(conditions: Conditions, totals: dict[str, _Totals], *, count: bool) -> SearchResult:
    kept = [sink.table() for sink in totals.values() if isinstance(sink, CaptureSink)]
    return SearchResult(
        table=_count_table(conditions, totals)
        if count
        else pa.concat_tables([CAPTURES.empty_table(), *kept]),
        is_count=count,
        crawls=list(totals),
        pages=sum(sink.pages.total() for sink in totals.values()),
        bytes=sum(sink.sizes.total() for sink in totals.values()),
        truncated=sum(sink.truncated for sink in totals.values()),
    )


def _count_table(conditions: Conditions, totals: dict[str, _Totals]) -> pa.Table:
    """A row for every crawl and every domain that was named, or that any of the crawls has."""
    places = conditions.places
    pages = [key for key in (*places.urls, *places.prefixes) if ")" in key]
    domains = {*places.domains, *places.hosts, *map(conditions.domain_of, map(host_key_of, pages))}
    domains.update(*(sink.pages for sink in totals.values()))
    names = {key: ("www." if key in places.hosts else "") + host_name(key) for key in domains}
    ordered = sorted(domains, key=names.__getitem__)
    columns = [
        [names[key] for key in ordered for _ in totals],
        list(totals) * len(ordered),
        [sink.pages[key] for key in ordered for sink in totals.values()],
        [sink.sizes[key] for key in ordered for sink in totals.values()],
    ]
    return pa.table(columns, _COUNTS)


def _failure(errors: dict[str, IncompleteError], result: SearchResult) -> IncompleteError:
    last = list(errors.values())[-1]
    kind = BlockedError if isinstance(last, BlockedError) else IncompleteError
    failure = kind(f"The result lacks {', '.join(errors)}. {last}")
    failure.report = result
    return failure
