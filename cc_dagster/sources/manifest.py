"""The record of the files in a folder of outputs. It only saves reading them, as each describes itself."""

import hashlib
import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import from_json

from cc_dagster.crawls.keys import base_name
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.formats import Format
from cc_dagster.store.journaled import COMPACT_PATIENCE, JournaledTable, is_journal, journal_folder

_FORMAT = Format(version=1)
_SCHEMA = pa.schema(
    {"path": pa.string(), "size": pa.int64(), "sha256": pa.string(), "counts": pa.string(), "at": pa.int64()}
)
_SECTION_NAME_LENGTH = len("CC-MAIN-20240517")
_ROWS_AT_ONCE = 500


class Source(NamedTuple):
    """One version of an archive that is to be read."""

    key: str
    sha256: str

    @property
    def identity(self) -> str:
        return hashlib.sha256(f"{self.key}\t{self.sha256}".encode()).hexdigest()[:16]

    def record(self) -> dict[str, str]:
        """As files and snapshots name it."""
        return {"path": self.key, "sha256": self.sha256}


class Output(NamedTuple):
    """The file that holds the rows of one source, as a manifest records it."""

    path: str
    size: int
    sha256: str
    at: int  # nanoseconds since 1970. Of two records of a path, the later counts
    source: Source | None = None  # None if the file is damaged, and nothing else tells
    row_digest: str | None = None
    rows: int = 0
    facts: Mapping[str, Any] = {}  # what the reader noted in the file, such as its recipe and its counts
    damage: str | None = None
    is_abandoned: bool = False  # it is damaged, and its source has changed at the origin
    is_superseded: bool = False  # a later version of its source was read, and that file since forgotten

    @classmethod
    def of(cls, path: str, size: int, sha256: str, at: int, metadata: dict[str, Any]) -> "Output":
        """From a file's own metadata, or a manifest's copy of it, which this call takes over."""
        take = metadata.pop
        source = take("source", None)
        return cls(
            path,
            size,
            sha256,
            at,
            source=source and Source(source["path"], source["sha256"]),
            row_digest=take("row_digest", None),
            rows=take("rows", 0) or sum(metadata.get("languages", {}).values()),
            damage=take("damage", None),
            is_abandoned=take("abandoned", False),
            is_superseded=take("superseded", False),
            facts=metadata,
        )

    @property
    def identity(self) -> str:
        return stem_and_identity(self.path)[1]

    @property
    def withheld(self) -> str | None:
        """Which rows a takedown keeps out of the file, as `withholding.Withheld` writes it."""
        return self.facts.get("withheld")

    def amended(self, **changes: Any) -> "Output":
        """A changed copy, dated just after this one, so that a repair by another process meanwhile wins."""
        return self._replace(**changes, at=self.at + 1)

    def stored(self) -> tuple[str, int, str, str, int]:
        state = {
            "source": self.source and self.source.record(),
            "row_digest": self.row_digest,
            "rows": self.rows,
            "damage": self.damage,
            "abandoned": self.is_abandoned,
            "superseded": self.is_superseded,
        }
        counts = {**self.facts, **{name: value for name, value in state.items() if value}}
        return self.path, self.size, self.sha256, json.dumps(counts), self.at


class OutputManifest:
    """One row for each file of a folder.

    A whole crawl's rows have 40 MB, and a table is rewritten in memory. So there is a section for each start
    of the files' names, which for Common Crawl's names means each day.
    """

    def __init__(self, store: Store, folder: str) -> None:
        self._store = store
        self._root = f"{PRIVATE}/{folder}"

    def rows(self) -> Iterator[Output]:
        """The current rows, sorted by path. Only one section is in memory at a time."""
        for name in sorted(self._stored_sections()):
            for table in self._section(name).batches():
                for batch in table.to_batches(_ROWS_AT_ONCE):
                    for path, size, sha256, counts, at in zip(*batch.to_pydict().values(), strict=True):
                        yield Output.of(path, size, sha256, at, from_json(counts))
            pa.default_memory_pool().release_unused()

    def append(self, rows: Iterable[Output], *, durable: bool = False) -> None:
        for name, section in groupby(rows, lambda row: _section_name(row.path)):
            self._section(name).append([row.stored() for row in section], durable=durable)

    def compact(self, *, patience: float = COMPACT_PATIENCE) -> None:
        for name in self._stored_sections():
            self._section(name).compact(patience=patience)

    def forget(self, paths: Collection[str]) -> None:
        gone = pa.array(list(paths), pa.string())
        for name in set(map(_section_name, paths)):
            self._section(name).compact(
                keep=lambda rows: rows.filter(pc.invert(pc.is_in(rows["path"], gone))),
                patience=COMPACT_PATIENCE,
            )

    def stored_paths(self) -> list[str]:
        return [path for paths in self._stored_sections().values() for path in paths]

    def _stored_sections(self) -> dict[str, list[str]]:
        """The journals and the table of each section, by its name."""
        found: dict[str, list[str]] = {}
        for folder in (journal_folder(f"{self._root}/"), self._root):
            for path in self._store.list(folder):
                name = path.removeprefix(f"{folder}/").rpartition("/")[0]
                if name.startswith("index-") and is_of_a_manifest(path):
                    found.setdefault(name.removeprefix("index-"), []).append(path)
        return found

    def _section(self, name: str) -> JournaledTable:
        path = f"{self._root}/index-{name}/index.parquet"
        return JournaledTable(self._store, path, _FORMAT, _SCHEMA, lambda table: [table["at"]])


def is_of_a_manifest(path: str) -> bool:
    return path.endswith("/index.parquet") or is_journal(path)


def stem_and_identity(path: str) -> tuple[str, str]:
    stem, _, identity = base_name(path).removesuffix(".parquet").rpartition("-")
    return stem, identity


def _section_name(path: str) -> str:
    return base_name(path)[:_SECTION_NAME_LENGTH]
