"""The index of a recipe's files. It only saves reading them, since each file describes itself."""

import hashlib
import heapq
import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain, groupby
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.crawls.keys import base_name
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.formats import Format
from cc_dagster.store.ledger import COMPACT_PATIENCE, Ledger, is_journal, journal_folder

_FORMAT = Format(version=1)
_SCHEMA = pa.schema(
    {"path": pa.string(), "size": pa.int64(), "sha256": pa.string(), "counts": pa.string(), "at": pa.int64()}
)
_SECTION_NAME_LENGTH = len("CC-MAIN-20240517")
_ROWS_AT_ONCE = 500


class Source(NamedTuple):
    """An archive to extract."""

    key: str
    sha256: str

    @property
    def identity(self) -> str:
        return hashlib.sha256(f"{self.key}\t{self.sha256}".encode()).hexdigest()[:16]


class Output(NamedTuple):
    """One documents file, as a row of the index. Of two rows for a path, the one with the later `at` counts.

    `counts` is JSON: the file's own metadata, and `damage` once it is known to be damaged. The first
    release stored only `languages` and `dropped` there.
    """

    path: str
    size: int
    sha256: str
    counts: str
    at: int

    @property
    def facts(self) -> dict[str, Any]:
        return dict(json.loads(self.counts))

    @property
    def identity(self) -> str:
        return stem_and_identity(self.path)[1]

    @property
    def has_digest(self) -> bool:
        return '"row_digest"' in self.counts  # spares parsing every row of a large index

    @property
    def is_marked_damaged(self) -> bool:
        return '"damage"' in self.counts

    @property
    def is_abandoned(self) -> bool:
        """Whether it is damaged and cannot be rebuilt, since its source has changed at the origin."""
        return '"abandoned"' in self.counts

    @property
    def is_superseded(self) -> bool:
        """Whether a later version of its source was extracted, and those documents were since forgotten."""
        return '"superseded"' in self.counts

    @property
    def source(self) -> Source | None:
        source = self.facts.get("source")
        return source and Source(source["path"], source["sha256"])

    def amended(self, facts: Mapping[str, object]) -> "Output":
        """Dated just after this row, so that a repair by another process meanwhile still wins."""
        return self._replace(counts=json.dumps({**self.facts, **facts}), at=self.at + 1)


class DocumentsIndex:
    """A whole crawl's index has 40 MB, and a ledger is rewritten in memory. So there is a ledger for each
    start of the files' names, which for Common Crawl's names means each day.

    The first release kept one ledger. It is read beside the others until `compact` moves its rows to them.
    """

    def __init__(self, store: Store, folder: str) -> None:
        self._store = store
        self._root = f"{PRIVATE}/{folder}"
        self._undivided = self._ledger(f"{self._root}/index.parquet")

    def rows(self) -> Iterator[Output]:
        """The current rows, sorted by path. Only one section is in memory at a time."""
        names = self._stored_names()
        rows = chain.from_iterable(_rows(self._section(name)) for name in sorted(names.keys() - {""}))
        if "" not in names:
            return rows
        merged = heapq.merge(rows, _rows(self._undivided))
        return (max(rivals, key=lambda row: row.at) for _, rivals in groupby(merged, lambda row: row.path))

    def append(self, rows: Iterable[Output], *, durable: bool = False) -> None:
        for name, section in groupby(rows, lambda row: _section_name(row.path)):
            self._section(name).append(list(section), durable=durable)

    def compact(self, *, patience: float = COMPACT_PATIENCE) -> None:
        undivided = self._stored_names().get("")
        if undivided:
            self.append(_rows(self._undivided), durable=True)
            self._store.delete(undivided)
        for name in self._stored_names().keys() - {""}:
            self._section(name).compact(patience=patience)

    def forget(self, paths: Collection[str]) -> None:
        self.compact()
        gone = pa.array(list(paths), pa.string())
        for name in set(map(_section_name, paths)):
            self._section(name).compact(
                keep=lambda rows: rows.filter(pc.invert(pc.is_in(rows["path"], gone))),
                patience=COMPACT_PATIENCE,
            )

    def stored_paths(self) -> list[str]:
        return [path for paths in self._stored_names().values() for path in paths]

    def _stored_names(self) -> dict[str, list[str]]:
        """The journals and the table of each section. The undivided ledger has the empty name."""
        found: dict[str, list[str]] = {}
        for folder in (journal_folder(self._undivided.path), self._root):
            for path in self._store.list(folder):
                name = path.removeprefix(f"{folder}/").rpartition("/")[0]
                is_ledger = path.endswith("/index.parquet") if folder == self._root else is_journal(path)
                if is_ledger and (not name or name.startswith("index-")):
                    found.setdefault(name.removeprefix("index-"), []).append(path)
        return found

    def _section(self, name: str) -> Ledger:
        return self._ledger(f"{self._root}/index-{name}/index.parquet")

    def _ledger(self, path: str) -> Ledger:
        return Ledger(self._store, path, _FORMAT, _SCHEMA, lambda table: [table["at"]])


def _section_name(path: str) -> str:
    return base_name(path)[:_SECTION_NAME_LENGTH]


def _rows(ledger: Ledger) -> Iterator[Output]:
    for table in ledger.batches():
        for batch in table.to_batches(_ROWS_AT_ONCE):
            yield from map(Output._make, zip(*(column.to_pylist() for column in batch.columns), strict=True))
    pa.default_memory_pool().release_unused()


def stem_and_identity(path: str) -> tuple[str, str]:
    stem, _, identity = base_name(path).removesuffix(".parquet").rpartition("-")
    return stem, identity
