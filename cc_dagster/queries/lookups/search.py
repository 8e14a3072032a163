"""`search`: looking a query up in the indexes of several crawls, with no record fetched."""

import tempfile
from collections import Counter
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import BlockedError, IncompleteError, StorageError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.reports.search import SearchResult
from cc_dagster.core.settings import Settings
from cc_dagster.core.wording import grouped_by_reason, plural, some_names
from cc_dagster.crawls.exclusions import Exclusions
from cc_dagster.queries.conditions import Conditions
from cc_dagster.queries.indexes.finding import Scanned
from cc_dagster.queries.lookups.answers import Answer, Captures, Counts, Groups
from cc_dagster.queries.lookups.rows import TemporaryRows
from cc_dagster.queries.lookups.searcher import Crawls, Searcher, choose_crawls, open_searcher
from cc_dagster.queries.lookups.unfinished import UnfinishedSearch, forget_old_searches
from cc_dagster.queries.options import SearchRequest
from cc_dagster.queries.output_files import output_path, write_table
from cc_dagster.queries.query import Query, read_query

_MOST_REASONS = 3


async def search_crawls(
    text: str, query: Query, request: SearchRequest, settings: Settings, emit: OnEvent
) -> SearchResult:
    """Searches the crawls that the user's text names.

    A crawl that fails does not stop the others. The IncompleteError at the end has their result.
    """
    output = None if request.output is None else output_path(request.output)
    conditions = await read_query(query, emit)
    if "status" in request.by and conditions.statuses == (200,):
        emit(Notice("This query takes only the status 200. To see the others, add --status any."))
    if request.by and (conditions.limit or conditions.per_domain):
        flag = "--limit" if conditions.limit else "--per-domain"
        emit(Notice(f"{flag} caps the pages, not the groups. For whole groups, leave it out."))
    crawls = await choose_crawls(text, conditions, settings, emit)
    answer = Groups(request.by) if request.by else Counts(conditions) if request.count else Captures()
    await offload(forget_old_searches)
    try:
        async with open_searcher(settings, emit) as searcher:
            search = await offload(_Search, searcher, crawls, conditions, answer)
            await search.run()
        result = replace(await offload(search.result), is_count=request.count, by=request.by)
    except OSError as error:
        raise StorageError(
            f"Cannot keep the captures in {tempfile.gettempdir()}: {error.strerror}. Make room there, or set "
            "TMPDIR to another folder."
        ) from None
    crawls.name_skipped(emit)
    search.explain_empty_crawls(emit)
    if search.errors:
        raise _failure(search.errors, result)
    if output:
        await offload(write_table, result.reader(), output)
    await offload(search.forget)
    return replace(result, output=str(output) if output else None)


class _CrawlRows:
    """Takes one crawl's hits, and adds what the answer makes of them to the rows of the search."""

    def __init__(self, crawl: str, answer: Answer, rows: TemporaryRows) -> None:
        self.totals: Counter[str] = Counter()
        self._crawl = crawl
        self._answer = answer
        self._rows = rows
        self._start = rows.batch_count

    def add(self, hits: pa.Table) -> None:
        if hits.num_rows:
            self._rows.add(self._answer.rows_for(hits, self._crawl))
            self.totals.update(
                pages=hits.num_rows,
                bytes=pc.sum(hits["warc_record_length"], min_count=0).as_py(),
                truncated=hits.num_rows - hits["content_truncated"].null_count,
            )

    def clear(self) -> None:
        self.totals.clear()
        self._rows.cut_back(self._start)

    def save(self, kept: UnfinishedSearch, scanned: Scanned) -> None:
        note = {"totals": self.totals, "matched": scanned.matched.as_text(), "why_none": scanned.why_none}
        kept.save_rows(self._rows.schema, map(pa.table, self._rows.batches(self._start)), note)

    def restore(self, kept: UnfinishedSearch) -> Scanned | None:
        """Takes the rows from an earlier run, if that finished this crawl."""
        note = kept.read_rows(self._rows.schema, self._rows.add)
        if note is None:
            self.clear()
            return None
        self.totals.update(note["totals"])
        return Scanned(Exclusions.from_text(note["matched"]), note["why_none"])


class _Search:
    def __init__(self, searcher: Searcher, crawls: Crawls, conditions: Conditions, answer: Answer) -> None:
        self.errors: dict[str, IncompleteError] = {}
        self._searcher = searcher
        self._crawls = crawls
        self._conditions = conditions
        self._answer = answer
        self._rows = TemporaryRows(answer.schema)
        identity = searcher.ranges.origin.name, conditions.hash, answer.name
        self._kept = {crawl: UnfinishedSearch(*identity, crawl) for crawl in crawls.ids}
        self._left = {crawl for crawl, kept in self._kept.items() if not kept.has_rows}
        self._finished: dict[str, Scanned] = {}
        self._totals: dict[str, Counter[str]] = {}

    async def run(self) -> None:
        for crawl, kept in self._kept.items():
            rows = _CrawlRows(crawl, self._answer, self._rows)
            try:
                with self._crawls.skipping_if_unfit(crawl):
                    scanned = await offload(rows.restore, kept) or await self._look_up(crawl, rows, kept)
                    self._finished[crawl] = scanned
                    self._totals[crawl] = rows.totals
            except IncompleteError as error:
                self.errors[crawl] = error
            if crawl not in self._finished:
                rows.clear()
            self._left.discard(crawl)
            if isinstance(self.errors.get(crawl), BlockedError):  # each further crawl would wait as long
                untried = [other for other in self._crawls.ids if other not in self._finished]
                self.errors |= dict.fromkeys(untried, self.errors[crawl])
                return

    async def _look_up(self, crawl: str, rows: _CrawlRows, kept: UnfinishedSearch) -> Scanned:
        self._searcher.expect(len(self._left | {crawl}), self._conditions)
        scanned = await self._searcher.find(self._searcher.index_of(crawl), self._conditions, rows, kept)
        await offload(rows.save, kept, scanned)
        return scanned

    def result(self) -> SearchResult:
        rows = self._answer.finish(self._rows, list(self._finished))
        totals = sum(self._totals.values(), Counter[str]())
        matched = Exclusions.joined(scanned.matched for scanned in self._finished.values())
        return SearchResult(
            table=rows.table(),
            _batches=rows.batches,
            crawls=list(self._finished),
            skipped=dict(sorted(self._crawls.skipped.items())),
            pages=totals["pages"],
            bytes=totals["bytes"],
            truncated=totals["truncated"],
            requests=self._searcher.ranges.traffic.requests,
            **self._conditions.exclusions.account(matched),
        )

    def explain_empty_crawls(self, emit: OnEvent) -> None:
        """In one notice, since most crawls may lack a page."""
        empty = {crawl: each.why_none for crawl, each in self._finished.items() if not self._totals[crawl]}
        if len(empty) == 1:
            emit(Notice(self._conditions.no_page_in(*empty.popitem())))
        elif empty:
            newest = list(dict.fromkeys(filter(None, reversed(empty.values()))))[:_MOST_REASONS]
            reasons = grouped_by_reason({crawl: why for crawl, why in empty.items() if why in newest})
            where = f"{plural(len(empty), 'crawl')} ({some_names(list(empty))})"
            emit(Notice(self._conditions.no_page_in(where, reasons)))

    def forget(self) -> None:
        for kept in self._kept.values():
            kept.forget()


def _failure(errors: dict[str, IncompleteError], result: SearchResult) -> IncompleteError:
    last = max(reversed(errors.values()), key=lambda error: isinstance(error, BlockedError))
    kind = BlockedError if isinstance(last, BlockedError) else IncompleteError
    failure = kind(f"The result lacks {some_names(list(errors))}. {last}")
    failure.report = result
    return failure
