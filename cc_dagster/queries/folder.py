"""What is stored for one query of one crawl: its hits, its files of records, and our notes on them.

pages/crawl=X/query=Q/      part-N.warc.gz, part-N.parquet and query.txt
.cc-dagster/ + the same     query.json, scan/*, hits/part-N.parquet, hits.json and done/part-N.json
"""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import pyarrow as pa

from cc_dagster.core.errors import IncompleteError, InputError, NewerFormat
from cc_dagster.core.wording import printable
from cc_dagster.jobs.takedowns import Takedowns, read_takedowns
from cc_dagster.queries.hits import HITS, KEYED_HITS, Hit, digest_of, hits_of, table_of
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.formats import Format
from cc_dagster.store.targets import Target

ROWS_FORMAT = Format(version=2)
_NOTES_FORMAT = Format(version=1)
_OWN_COLUMNS = {
    "local_file": pa.string(),
    "local_offset": pa.int64(),
    "digest_ok": pa.bool_(),
    "crc32": pa.int64(),
}
ROWS = pa.schema([*HITS, *_OWN_COLUMNS.items()])
IN_FOLDER = re.compile(r"pages/crawl=([A-Za-z0-9-]+)/query=(q[0-9a-f]{11})/")
_TOP_HOSTS = 20


class CheckedRecord(NamedTuple):
    """A record that we hold, `offset` bytes into one of our files. `crc32` is that of its gzip member."""

    hit: Hit
    digest_ok: bool | None
    crc32: int
    offset: int = 0


@dataclass(frozen=True)
class Found:
    """A finished scan. `parts` has the number of hits in each part, and their digest.

    `index_versions` has the size and ETag that some index files had, and `matched` the exclusions that left
    out a hit. A user's own list has neither.
    `has_older_keys` says that the URLs were also sought under the keys that older crawls gave them.
    `withheld` counts the hits that are taken down, which can leave a part empty, and `withheld_by` has the
    hashes in the register that say so.
    """

    description: str
    parts: Sequence[tuple[int, str]]
    hosts: int
    top_hosts: Mapping[str, int]
    index_versions: Mapping[str, Sequence[Any]] | None = None
    matched: str | None = None
    why_none: str = ""
    has_older_keys: bool = False
    withheld: int = 0
    withheld_by: Sequence[int] = ()


class FileNote(NamedTuple):
    path: str
    size: int
    sha256: str
    damage: str | None = None


@dataclass(frozen=True)
class StoredPart:
    """`digest` is that of the hits that it holds, which are fewer than those wanted if some failed."""

    digest: str
    pages: int
    wrong_digests: int
    records: FileNote
    rows: FileNote
    truncated: int = 0

    @classmethod
    def of(cls, pages: Sequence[CheckedRecord], records: FileNote, rows: FileNote) -> "StoredPart":
        wrong = sum(page.digest_ok is False for page in pages)
        truncated = sum(bool(page.hit.truncated) for page in pages)
        return cls(digest_of(page.hit for page in pages), len(pages), wrong, records, rows, truncated)

    def is_sound(self, sizes: Mapping[str, int]) -> bool:
        return all(
            not file.damage and sizes.get(file.path) == file.size for file in (self.records, self.rows)
        )


class QueryFolder:
    """Its methods block."""

    def __init__(self, store: Store, crawl: str, query: str) -> None:
        self.store = store
        self.crawl = crawl
        self.query = query
        self.path = f"pages/crawl={crawl}/query={query}"
        self.private = f"{PRIVATE}/{self.path}"
        self.target = Target("pages", crawl, None, query)

    def records_path(self, number: int) -> str:
        return f"{self.path}/part-{number:05}.warc.gz"

    def rows_path(self, number: int) -> str:
        return f"{self.path}/part-{number:05}.parquet"

    def lock(self, number: int | None) -> filelock.BaseFileLock:
        """That of a part, or with None that of the scan."""
        return self.store.lock("scan" if number is None else "pages", _digest(f"{self.path} {number}"))

    def staging(self, number: int | str) -> Path:
        """The start of the names of a part's partial files."""
        return self.store.partials / f"pages-{self.crawl}-{self.query}-{number}"

    def description(self) -> str:
        return str((self._read_note("query.json") or {}).get("description", "unknown query"))

    def save_description(self, description: str) -> None:
        if not self._read_note("query.json"):
            self._write_note("query.json", {"description": read_takedowns(self.store).scrub(description)})

    def scrub_description(self, takedowns: Takedowns) -> None:
        """Blank the taken-down URLs that the query names."""
        path = f"{self.path}/query.txt"
        published = (self.store.read(path) or b"").decode(errors="replace")
        if takedowns.scrub(published) != published:
            self.store.write(path, takedowns.scrub(published).encode())
        note = self._read_note("query.json")
        if note and takedowns.scrub(note) != note:
            self._write_note("query.json", takedowns.scrub(note))

    def publish_description(self, description: str) -> None:
        self.save_description(description)
        path = f"{self.path}/query.txt"
        if not self.store.size(path):
            self.store.write(path, f"Pages of {self.crawl}: {description}.\n".encode())

    def scanned(self, names: Iterable[str]) -> set[str]:
        held = self.store.list(f"{self.private}/scan")
        return {name for name in names if self._scan_path(name) in held}

    def read_scanned(self, name: str) -> pa.Table | None:
        return self._read_table(self._scan_path(name), KEYED_HITS)

    def save_scanned(self, name: str, hits: pa.Table) -> None:
        self.store.write(
            self._scan_path(name), _NOTES_FORMAT.to_parquet(KEYED_HITS, [hits], {}), durable=False
        )

    def found(self) -> Found | None:
        try:
            values = self._read_note("hits.json") or {}
            values["parts"] = [(int(pages), digest) for pages, digest in values["parts"]]
            return Found(**values)
        except (LookupError, TypeError, ValueError):
            return None

    def save_hits(self, description: str, parts: Iterable[Sequence[Hit]], **about: Any) -> Found:
        """Store the hits that are not taken down. `about` are further fields of Found."""
        takedowns = read_takedowns(self.store)
        withheld = about.pop("withheld", 0)
        withheld_by = set(about.pop("withheld_by", ()))
        hosts: Counter[str] = Counter()
        sizes = []
        self.save_description(description)
        for number, hits in enumerate(parts):
            if takedowns:  # after the cuts, so that no other part changes
                covered = takedowns.match(table_of(hits))
                hits = list(compress(hits, ~covered.rows))
                withheld += int(covered.rows.sum())
                withheld_by.update(covered.by.tolist())
            self.store.write(self.hits_path(number), _NOTES_FORMAT.to_parquet(HITS, [table_of(hits)], {}))
            hosts.update(filter(None, (hit.host for hit in hits)))
            sizes.append((len(hits), digest_of(hits)))
        about |= {"withheld": withheld, "withheld_by": sorted(withheld_by)}
        about["why_none"] = takedowns.scrub(about.get("why_none", ""))
        found = Found(takedowns.scrub(description), sizes, len(hosts), top_hosts(hosts), **about)
        self.save_found(found)
        self.store.delete(self.store.list(f"{self.private}/scan"))
        return found

    def save_found(self, found: Found) -> None:
        self._write_note("hits.json", asdict(found))

    def forget_hits(self) -> None:
        self.store.delete([f"{self.private}/hits.json"])

    def read_hits(self, number: int, digest: str) -> list[Hit]:
        path = self.hits_path(number)
        table = self._read_table(path, HITS)
        hits = [] if table is None else hits_of(table)
        if digest_of(hits) != digest:
            self.forget_hits()
            raise IncompleteError(
                f"{self.store.location(path)} was damaged or deleted. Run again, and the hits are found anew."
            )
        return hits

    def read_hits_unchecked(self, number: int) -> pa.Table | None:
        return self._read_table(self.hits_path(number), HITS)

    def stored(self, number: int) -> StoredPart | None:
        try:
            values = self._read_note(f"done/part-{number:05}.json") or {}
            values["records"] = FileNote(self.records_path(number), *values["records"][1:])
            values["rows"] = FileNote(self.rows_path(number), *values["rows"][1:])
            return StoredPart(**values)
        except (LookupError, TypeError):
            return None

    def stored_numbers(self) -> list[int]:
        names = (
            re.search(r"/part-([0-9]+)\.json$", path) for path in self.store.list(f"{self.private}/done")
        )
        return sorted(int(name[1]) for name in names if name)

    def all_stored(self) -> Iterator[tuple[int, StoredPart]]:
        for number in self.stored_numbers():
            part = self.stored(number)
            if part:
                yield number, part

    def publish(self, number: int, staged: Path, sha256: str, pages: Sequence[CheckedRecord]) -> StoredPart:
        """The note comes last, so that a part is never taken for done while its two files disagree."""
        records = FileNote(self.records_path(number), staged.stat().st_size, sha256)
        data = rows_as_parquet(pages, records.path.rpartition("/")[2], self.description())
        rows = FileNote(self.rows_path(number), len(data), hashlib.sha256(data).hexdigest())
        self.withdraw(number)
        self.store.publish(staged, records.path)
        self.store.write(rows.path, data)
        part = StoredPart.of(pages, records, rows)
        self.save_note_of(number, part)
        return part

    def save_note_of(self, number: int, part: StoredPart) -> None:
        self._write_note(f"done/part-{number:05}.json", asdict(part))

    def withdraw(self, number: int) -> None:
        for path in (
            f"{self.private}/done/part-{number:05}.json",
            self.rows_path(number),
            self.records_path(number),
        ):
            self.store.delete([path])

    def mark_damaged(self, problems: Mapping[str, str]) -> None:
        for number, part in self.all_stored():
            if part.records.path in problems or part.rows.path in problems:
                records, rows = (
                    f._replace(damage=problems.get(f.path, f.damage)) for f in (part.records, part.rows)
                )
                self.save_note_of(number, replace(part, records=records, rows=rows))

    def _scan_path(self, name: str) -> str:
        return f"{self.private}/scan/{_digest(name)}.parquet"

    def hits_path(self, number: int) -> str:
        return f"{self.private}/hits/part-{number:05}.parquet"

    def _read_note(self, name: str) -> dict[str, Any] | None:
        path = f"{self.private}/{name}"
        values = _NOTES_FORMAT.from_json(self.store.read(path), self.store.location(path))
        return values if values and values.pop("checksum", None) == _checksum(values) else None

    def _write_note(self, name: str, values: Mapping[str, Any]) -> None:
        self.store.write(
            f"{self.private}/{name}", _NOTES_FORMAT.to_json({**values, "checksum": _checksum(values)})
        )

    def _read_table(self, path: str, schema: pa.Schema) -> pa.Table | None:
        found = _parse(_NOTES_FORMAT, self.store.read(path), self.store.location(path), schema)
        return found[0] if found else None


def top_hosts(hosts: Counter[str]) -> dict[str, int]:
    ranked = sorted(hosts.items(), key=lambda item: (-item[1], item[0]))
    return {printable(host): count for host, count in ranked[:_TOP_HOSTS]}


def parse_rows(data: bytes | None, where: str) -> tuple[pa.Table, dict[str, Any]] | None:
    """The rows and metadata of one of our Parquet files. None if it is absent or damaged."""
    return _parse(ROWS_FORMAT, data, where, ROWS)


def pages_of(rows: pa.Table) -> list[CheckedRecord]:
    own = (rows[name].to_pylist() for name in ("digest_ok", "crc32", "local_offset"))
    return list(map(CheckedRecord._make, zip(hits_of(rows), *own, strict=True)))


def rows_as_parquet(pages: Sequence[CheckedRecord], name: str, description: str) -> bytes:
    hits, digests_ok, checksums, offsets = zip(*pages, strict=True)
    own = [[name] * len(pages), offsets, digests_ok, checksums]
    return ROWS_FORMAT.to_parquet(
        ROWS, [pa.table([*table_of(hits).columns, *own], ROWS)], {"query": description}
    )


def _parse(
    form: Format, data: bytes | None, where: str, schema: pa.Schema
) -> tuple[pa.Table, dict[str, Any]] | None:
    try:
        groups, metadata = form.from_parquet(data or b"", where, "")
        return pa.concat_tables([schema.empty_table(), *map(_with_truncated, groups)]), metadata
    except NewerFormat:
        raise
    except (InputError, pa.ArrowInvalid):
        return None


def _with_truncated(rows: pa.Table) -> pa.Table:
    """Add the column that format 1 lacks. Snapshots and lock files hold such rows for good."""
    if "content_truncated" in rows.column_names or rows.num_columns < len(HITS) - 1:
        return rows
    return rows.add_column(len(HITS) - 1, "content_truncated", pa.nulls(rows.num_rows, pa.string()))


def _checksum(values: Mapping[str, Any]) -> str:
    return _digest(_NOTES_FORMAT.to_json(values).decode())


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]
