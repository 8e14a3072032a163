"""Reading hits that people already have: tables from Athena or DuckDB, CDXJ, and the index server's JSON."""

import contextlib
import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from itertools import islice

from cc_dagster.core.errors import InputError
from cc_dagster.core.tables import Table
from cc_dagster.core.user_files import UserFile
from cc_dagster.core.wording import plural, printable, redact
from cc_dagster.crawls.keys import crawl_subset_of
from cc_dagster.origin.key_lists import find_key_table, key_column, to_key
from cc_dagster.queries.conditions import query_name
from cc_dagster.queries.folder import Found, QueryFolder
from cc_dagster.queries.hits import Hit, HitSorter, table_of
from cc_dagster.queries.indexes.cdx import hit_from_cdx
from cc_dagster.store.base import Store
from cc_dagster.store.formats import BATCH_ROWS

_COLUMNS = {  # each field of a CDX line, and its other names
    "filename": ("warc_filename",),
    "offset": ("warc_record_offset", "record_offset", "warc_offset"),
    "length": ("warc_record_length", "record_length", "warc_length"),
    "url": (),
    "status": ("fetch_status",),
    "mime": ("content_mime_type",),
    "mime-detected": ("content_mime_detected", "mime_detected"),
    "languages": ("content_languages",),
    "digest": ("content_digest",),
    "truncated": ("content_truncated",),
}
_INDEX_LINE = re.compile(r"(?:\S+ [0-9]{14} )?(\{.*)")
_GUARD_OF_A_FORMULA = re.compile(r"^'(?=[=+\-@])")  # as `search` writes it in CSV
_WHOLE_NUMBER = re.compile(r"([0-9]+)(?:\.0+)?")  # pandas writes floats if any row has a null


def save_listed_hits(file: UserFile, store: Store, base_url: str) -> list[tuple[QueryFolder, Found]]:
    """Divides the hits by crawl. The folders' name depends on the records, and not on their order or form."""
    with contextlib.ExitStack() as stack:
        sorters: dict[str, HitSorter] = {}
        hits = _read(file, base_url)
        total = 0
        count = 0
        while batch := list(islice(hits, BATCH_ROWS)):
            by_crawl: dict[str, list[Hit]] = {}
            for hit in batch:
                by_crawl.setdefault(crawl_subset_of(hit.key).crawl, []).append(hit)
                total += int.from_bytes(hashlib.sha256(f"{hit.name}+{hit.length}".encode()).digest())
            for crawl, some in by_crawl.items():
                if crawl not in sorters:
                    sorters[crawl] = stack.enter_context(HitSorter(store.partials))
                sorters[crawl].add(table_of(some))
            count += len(batch)
        if not count:
            raise InputError(f"{file.name} holds no hits. Check the query that made it.")
        query = query_name(hashlib.sha256(str(total).encode()).hexdigest())
        description = f"a list of {plural(count, 'hit')}"
        folders = [QueryFolder(store, crawl, query) for crawl in sorted(sorters)]
        return [(folder, folder.save_hits(description, sorters[folder.crawl].parts())) for folder in folders]


def _read(file: UserFile, base_url: str) -> Iterator[Hit]:
    lines = () if file.is_parquet else islice(file.lines(), 200)
    has_json = any(_INDEX_LINE.match(line.strip()) for line in lines)
    table = None if has_json else find_key_table(file, base_url)
    origin = redact(base_url).rstrip("/") + "/"
    for number, fields in _table_rows(table, base_url) if table else _index_lines(file):
        try:
            hit = _hit(fields, origin)
            problem = hit.problem()
        except ValueError as error:
            problem = str(error)
        if problem:
            raise _bad_line(file, number, problem)
        yield hit


def _bad_line(file: UserFile, number: int, problem: str) -> InputError:
    return InputError(f"Line {number} of {file.name} is not a hit: {problem}. Fix or remove the line.")


def _table_rows(table: Table, base_url: str) -> Iterator[tuple[int, Mapping[str, str]]]:
    found = {name: table.column_named(*others, name) for name, others in _COLUMNS.items()}
    found["filename"] = key_column(table, base_url)
    if found["offset"] is None or found["length"] is None:
        raise InputError(
            f"{table.file.name} lists single records, but lacks the column warc_record_offset or "
            "warc_record_length. Select both, with warc_filename and url."
        )
    columns = {name: index for name, index in found.items() if index is not None}
    for number, cells in table.rows(*columns.values()):
        yield number, dict(zip(columns, cells, strict=True))


def _index_lines(file: UserFile) -> Iterator[tuple[int, Mapping[str, str]]]:
    for number, line in enumerate(file.lines(), 1):
        text = line.strip(" \t\r\n\ufeff\x1a")
        if not text or text.startswith("#"):
            continue
        try:
            found = _INDEX_LINE.match(text)
            if not found:
                raise ValueError
            given = json.loads(found[1])
        except (ValueError, RecursionError):
            raise _bad_line(file, number, f"'{printable(text, 80)}' is neither CDXJ nor JSON") from None
        fields = {}
        for name, others in _COLUMNS.items():
            value = next((given[key] for key in (*others, name) if given.get(key) is not None), "")
            fields[name] = str(value).encode(errors="replace").decode()
        yield number, fields


def _hit(fields: Mapping[str, str], origin: str) -> Hit:
    fields = {name: _GUARD_OF_A_FORMULA.sub("", text) for name, text in fields.items()}
    numbers = {}
    for name in ("offset", "length"):
        found = _WHOLE_NUMBER.fullmatch(fields[name][:100])
        if not found:
            raise ValueError(f"its {name}, '{printable(fields[name], 40)}', is not a whole number")
        numbers[name] = found[1]
    # Tables write times in many forms and zones, so the record's own date serves.
    return hit_from_cdx({**fields, **numbers, "filename": to_key(fields["filename"], origin)}, None)
