"""A stored table: its folders, and the note that says what all its files have in common.

tables/NAME/crawl=X/        a file for each source
.cc-dagster/tables/NAME/    table.json, exclusions.json, and the manifest of each crawl
"""

import contextlib
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from cc_dagster.core.errors import InputError
from cc_dagster.crawls.exclusions import Exclusions
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.sources.examining import UNREADABLE, read_footer
from cc_dagster.sources.manifest import is_of_a_manifest
from cc_dagster.sources.outputs import FILE_NAME, Outputs
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.formats import Format
from cc_dagster.store.snapshot_files import TABLE_SCHEMA
from cc_dagster.store.targets import Target
from cc_dagster.tables.columns import schema_as_text, schema_from_text, widened
from cc_dagster.tables.definition import Definition

_FORMAT = Format(version=1)
_FOLDER = re.compile(r"tables/([\w-]+)/crawl=([\w-]+)/")


class TableOutputs(Outputs):
    """The folder of one table and crawl."""

    owner = "table"
    content = "rows"
    snapshot_schema = TABLE_SCHEMA

    def __init__(self, store: Store, crawl_subset: CrawlSubset, name: str) -> None:
        super().__init__(store, crawl_subset, name)
        self.target = Target("scan", *crawl_subset, name)
        self.folder = f"tables/{name}/crawl={crawl_subset.crawl}"


class Note(NamedTuple):
    definition: Definition
    schema: pa.Schema

    def encoded(self) -> bytes:
        values = {"definition": self.definition.record(), "schema": schema_as_text(self.schema)}
        return _FORMAT.to_checked_json(values)


class Table:
    """One table with all its crawls. Its methods block."""

    def __init__(self, store: Store, name: str) -> None:
        self.store = store
        self.name = name
        self.folder = f"tables/{name}"
        self.note_path = f"{PRIVATE}/{self.folder}/table.json"
        self.exclusions_path = f"{PRIVATE}/{self.folder}/exclusions.json"

    def crawls(self) -> list[str]:
        """Those that have a file or a manifest."""
        return [crawl for _, crawl in stored_folders(self.store, self.folder)]

    def has_files(self) -> bool:
        return bool(self.store.folders_with(self.folder, FILE_NAME))

    def note(self) -> Note | None:
        """The stored note or, where that is lost, what a file says of itself."""
        return self._parsed(self.store.read(self.note_path)) or self._from_files()

    def widen(self, definition: Definition, schema: pa.Schema) -> pa.Schema:
        """The table's schema, once that also holds these columns.

        Raises:
            InputError: Another run has redefined the table.
            Misfit: A column has another type.
        """

        def wider(note: Note | None) -> Note:
            if not note or note.definition != definition:
                raise InputError(
                    f"Another run has redefined or removed the table {self.name}. Run again, or give this "
                    "one another --name."
                )
            columns = (field for field in schema if field not in list(note.schema))
            return Note(definition, widened(note.schema, columns))

        note = self.note()
        return (note if note and wider(note) == note else self.change_note(wider)).schema

    def exclusions(self) -> Exclusions:
        """Those of the table's last run."""
        where = self.store.location(self.exclusions_path)
        values = _FORMAT.from_checked_json(self.store.read(self.exclusions_path), where)
        return Exclusions.from_text(values["hashes"] if values else "")

    def save_exclusions(self, exclusions: Exclusions) -> None:
        if len(exclusions):
            self.store.write(self.exclusions_path, _FORMAT.to_checked_json({"hashes": exclusions.as_text()}))
        else:
            self.store.delete([self.exclusions_path])

    def change_note(self, change: Callable[[Note | None], Note]) -> Note:
        """Replace the note in one step, whatever other processes do to it meanwhile."""
        notes = []

        def rewrite(old: bytes | None) -> bytes:
            notes.append(change(self._parsed(old) or self._from_files()))
            return notes[-1].encoded()

        while not self.store.update(self.note_path, rewrite):
            time.sleep(0.1)
        return notes[-1]

    def _parsed(self, data: bytes | None) -> Note | None:
        values = _FORMAT.from_checked_json(data, self.store.location(self.note_path))
        if not values:
            return None
        return Note(Definition.from_record(values["definition"]), schema_from_text(values["schema"]))

    def _from_files(self) -> Note | None:
        for file in self._local_files():
            with contextlib.suppress(*UNREADABLE):
                definition = Definition.from_record(read_footer(file, self.folder)["definition"])
                return Note(definition, pq.read_schema(file).remove_metadata())
        return None

    def _local_files(self) -> Iterator[Path]:
        for path in filter(FILE_NAME.search, self.store.list(self.folder)):
            with self.store.local_copy(path) as file:
                yield file


def stored_folders(store: Store, below: str = "tables") -> list[tuple[str, str]]:
    """The table's name and the crawl of each folder that has a file or a manifest."""
    records = [*store.list(f"{PRIVATE}/{below}"), *store.list(f"{PRIVATE}/journals/{below}")]
    paths = [*filter(is_of_a_manifest, records), *(f"{one}/" for one in store.folders_with(below, FILE_NAME))]
    return sorted({(found[1], found[2]) for found in map(_FOLDER.search, paths) if found})
