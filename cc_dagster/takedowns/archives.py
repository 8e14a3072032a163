"""Whole archives, which a takedown cannot change. It searches some, and names those that hold a page."""

import contextlib
import shlex
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from cc_dagster.core.concurrency import stop_check
from cc_dagster.crawls.exclusions import places_of
from cc_dagster.crawls.keys import capture_batch
from cc_dagster.inventory.erasure import Sighting
from cc_dagster.inventory.graph import Inventory
from cc_dagster.jobs.takedowns import Takedowns
from cc_dagster.queries.records import parse_record
from cc_dagster.sources.holding import OutputsHolding
from cc_dagster.sources.records import DamagedSource, read_records
from cc_dagster.store.targets import Target
from cc_dagster.takedowns.records import texts_of
from cc_dagster.transfer.failures import Damaged

_MOST_BYTES_SEARCHED = 2 << 30  # about half a minute's work. A destination can hold terabytes of them
_SEARCHED_SUBSETS = ("wet", "warc")
_HEADERS = {"url": "WARC-Target-URI", "id": "WARC-Record-ID", "refers_to": "WARC-Refers-To"}
_RECORDS = pa.schema(
    {**dict.fromkeys([*_HEADERS, "file_path"], pa.string()), "offset": pa.int64(), "length": pa.int64()}
)


class Archive(NamedTuple):
    target: Target
    key: str
    size: int


class Archives:
    """A WARC file and its WAT and WET files hold the same pages, so what is found in one counts for all."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._store = inventory.store
        self._searched: set[str] = set()  # capture batches
        self._stored = [
            Archive(holding.target, key, size)
            for holding in sorted(inventory.of_kind("download"), key=lambda one: one.target.subset != "wet")
            for key, size in sorted(self._store.sizes([file.path for file in holding.files()]).items())
        ]

    def search(self, takedowns: Takedowns) -> Iterator[tuple[Target, Sighting]]:
        """The records that the entries name, with their texts, by which their copies are then known."""
        left = _MOST_BYTES_SEARCHED
        for target, key, size in self._stored:
            if size <= left and target.subset in _SEARCHED_SUBSETS:
                left -= size
                with (
                    contextlib.suppress(DamagedSource, FileNotFoundError),
                    self._store.local_copy(key) as file,
                ):
                    yield target, Sighting.of(key, _named_records(file, key, takedowns))
                    self._searched.add(capture_batch(key))

    def holding(self, keys: Collection[str], takedowns: Takedowns) -> tuple[dict[str, str], dict[str, int]]:
        """The command that removes each archive with a page, and the unsearched archives by their command.

        `keys` are Common Crawl's files in which a page was found.
        """
        batches = set(map(capture_batch, [*keys, *self._sources_that_lost_rows(takedowns)]))
        with_a_page = {}
        unsearched: dict[str, int] = {}
        for target, key, _ in self._stored:
            where = f"{shlex.quote(self._store.root)} --crawl {target.crawl} --subset {target.subset}"
            command = f"cc-dagster remove {where} --only files"
            if capture_batch(key) in batches:
                with_a_page[self._store.location(key)] = command
            elif capture_batch(key) not in self._searched:
                unsearched[command] = unsearched.get(command, 0) + 1
        return with_a_page, unsearched

    def _sources_that_lost_rows(self, takedowns: Takedowns) -> Iterator[str]:
        """The sources whose pages an earlier erasing or a later extraction has already left out."""
        for holding in self._inventory.holdings:
            if isinstance(holding, OutputsHolding):
                for row in holding.outputs.manifest.rows():
                    by = row.facts.get("withheld_by", ())
                    if row.source and any(takedowns.still_has([each]) for each in by):
                        yield row.source.key


def _named_records(file: Path, key: str, takedowns: Takedowns) -> pa.Table:
    check = stop_check()
    rows = []
    for offset, length, record in read_records(file):
        check()
        if not isinstance(record, str) and record.headers.get("WARC-Type") in ("response", "conversion"):
            row = {name: record.headers.get(header) for name, header in _HEADERS.items()}
            url = (row["url"] or "").strip("<>")
            rows.append({**row, "url": url, "file_path": key, "offset": offset, "length": length})
    records = pa.Table.from_pylist(rows, _RECORDS)
    is_page = takedowns.hashes.match(places_of(records)).pages
    with_texts = [
        {**row, "text": text} for row in records.filter(is_page).to_pylist() for text in _texts_at(file, row)
    ]
    schema = _RECORDS.append(pa.field("text", pa.string()))
    covered = records.filter(takedowns.covers(records))
    return pa.concat_tables([covered, pa.Table.from_pylist(with_texts, schema)], promote_options="default")


def _texts_at(file: Path, row: dict[str, Any]) -> list[str]:
    """No text if the record is not a gzip member of its own, as Common Crawl's are."""
    with file.open("rb") as stream, contextlib.suppress(Damaged):
        stream.seek(row["offset"])
        member = stream.read(row["length"] or 0)
        record = parse_record(member)
        if record.url == row["url"]:
            is_text = record.headers.get("warc-type") == "conversion"
            return [bytes(record.block).decode(errors="replace")] if is_text else list(texts_of(member))
    return []
