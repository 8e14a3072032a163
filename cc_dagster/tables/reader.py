"""The reader of a scan: it filters an archive's records, and writes the rows that the rest give."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

import pyarrow as pa

from cc_dagster.documents.filters import LanguageFilter
from cc_dagster.documents.reading.text import NotADocument
from cc_dagster.documents.sites import replace_with_reason, table_of_names
from cc_dagster.jobs.takedowns import TAKEN_DOWN, Takedowns
from cc_dagster.sources.reader import Archive
from cc_dagster.sources.withholding import facts_of_skipping
from cc_dagster.tables.archives import NO_MATCH, pages_in
from cc_dagster.tables.columns import Misfit
from cc_dagster.tables.functions import Function, FunctionFailed, name_page
from cc_dagster.tables.kinds import MATCHES, Kind, Row, searched
from cc_dagster.tables.record import Record, names_of, payload_digest_of, size_of
from cc_dagster.tables.scan import Scan
from cc_dagster.tables.writer import RowWriter, TableFile

MARK_SIZE = 2048


@dataclass
class ScanReader:
    """Reads one source, in a worker process.

    While the user's function runs, the file `mark` names its page. The parent reads that after a crash.
    """

    scan: Scan
    schema: pa.Schema
    mark: Path | None = None

    def write(self, archive: Archive, output: Path) -> None:
        scan = self.scan
        definition = scan.definition
        kind = scan.kind
        self._dropped = Counter[str]()
        self._labels = set[str]()
        self._withheld_by = set[int]()
        records = 0
        with TableFile(output, self.schema) as file, contextlib.ExitStack() as stack:
            writer = RowWriter(file, self._condition(), finds_types=not kind)
            mark = stack.enter_context(self.mark.open("r+b", buffering=0)) if self.mark else None
            for record in self._wanted_records(archive):
                try:
                    self._filter(record)
                    if kind:
                        writer.add(record, self._rows_of(kind, record))
                    elif scan.function and mark:
                        _add_rows_of_function(scan.function, record, writer, mark)
                    records += 1
                except NotADocument as reason:
                    self._dropped[str(reason)] += 1
            writer.flush()
            file.finish(
                {
                    "source": archive.source.record(),
                    "definition": definition.record(),
                    "exclusions": scan.sites.exclusions_digest,
                    "counts": {"records": records, "rows_made": writer.rows_made},
                    "languages": {},  # they are known only where a filter asked for them
                    "dropped": self._dropped,
                    "matched": sorted(self._labels.intersection(definition.languages)),
                    **facts_of_skipping(self._withheld_by),
                }
            )

    def _wanted_records(self, archive: Archive) -> Iterator[Record]:
        scan = self.scan
        found = scan.sites.screen(pages_in(archive, scan.definition.subset, scan.pattern), names_of, size_of)
        if archive.takedowns:
            is_taken_down = partial(self._taken_down, archive.takedowns)
            found = replace_with_reason(found, TAKEN_DOWN, is_taken_down, size_of)
        for record in found:
            if isinstance(record, str):
                self._dropped[record] += 1
            else:
                yield record

    def _taken_down(self, takedowns: Takedowns, records: Sequence[Record]) -> Iterable[bool]:
        """A copy under another URL is known by its text in WET, and otherwise by its payload's digest."""
        rows = table_of_names(map(names_of, records))
        if takedowns.prints and self.scan.definition.subset == "wet":
            rows = rows.append_column("text", pa.array([one.text for one in records], pa.string()))
        rows = rows.append_column("content_digest", pa.array(map(payload_digest_of, records), pa.string()))
        covered = takedowns.match(rows)
        self._withheld_by.update(covered.by.tolist())
        return list(covered.rows)

    def _filter(self, record: Record) -> None:
        """Raises NotADocument with the reason of the first filter that drops the record."""
        definition = self.scan.definition
        pattern = self.scan.pattern
        if pattern and definition.rows != MATCHES and not pattern.found_in(searched(record)):
            raise NotADocument(NO_MATCH)
        if definition.languages:
            reason = LanguageFilter(definition.languages, definition.any_language).reason(record.languages)
            if reason:
                raise NotADocument(reason)
            self._labels.update(record.languages[: None if definition.any_language else 1])

    def _rows_of(self, kind: Kind, record: Record) -> Iterator[Row]:
        for row in kind.rows(record):
            if isinstance(row, str):
                self._dropped[row] += 1
            else:
                yield row

    def _condition(self) -> Callable[[pa.Table], pa.Table] | None:
        if self.scan.definition.where is None:
            return None
        from cc_dagster.tables.conditions import kept_by  # DuckDB is an extra

        return partial(kept_by, self.scan.definition.where)


def _add_rows_of_function(function: Function, record: Record, writer: RowWriter, mark: IO[bytes]) -> None:
    function.loaded  # noqa: B018 - the time that it takes to load is no page's
    _write_mark(mark, name_page(record))
    try:
        writer.add(record, function.rows(record))
    except Misfit as misfit:
        problem = f"A row of {function.name} does not fit, as {misfit}. It was yielded"
        raise FunctionFailed.at(name_page(record), problem) from None
    finally:
        _write_mark(mark, "")


def _write_mark(mark: IO[bytes], page: str) -> None:
    mark.seek(0)
    mark.write(page.encode(errors="replace")[: MARK_SIZE - 1] + b"\0")


def read_mark(mark: Path) -> str:
    """The page that the function is at, or the empty text."""
    return mark.read_bytes().partition(b"\0")[0].decode(errors="replace")
