"""The snapshot of pages. Each row is a file of records, and carries that file's Parquet rows in `records`."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

import pyarrow as pa

from cc_dagster.core.errors import InputError, StorageError
from cc_dagster.core.settings import Settings
from cc_dagster.core.wording import printable, redact
from cc_dagster.queries.fetching.fetcher import Part
from cc_dagster.queries.folder import (
    IN_FOLDER,
    ROWS,
    ROWS_FORMAT,
    Found,
    QueryFolder,
    StoredPart,
    parse_rows,
    top_hosts,
)
from cc_dagster.queries.hits import Hit, digest_of, hits_of
from cc_dagster.store.base import Store
from cc_dagster.store.snapshot_files import (
    kind_of_snapshot,
    readable_snapshots,
    write_snapshot,
)

SUBSET = "pages"
SCHEMA = pa.schema(
    {
        "path": pa.string(),
        "size": pa.int64(),
        "sha256": pa.string(),
        "row_digest": pa.string(),  # the sha256 again, from which the content version is made
        "records": pa.large_binary(),
    }
)
_PATH = re.compile(IN_FOLDER.pattern + r"part-([0-9]{5,8})\.warc\.gz")


def snapshot_rows(folder: QueryFolder, parts: Iterable[StoredPart]) -> pa.Table:
    """Raises StorageError unless each part is there now, and marks what is not."""
    pa.default_memory_pool().release_unused()
    sizes = folder.store.list(folder.path)
    tables = [SCHEMA.empty_table()]
    for part in parts:
        data = folder.store.read(part.rows.path) or b""
        if hashlib.sha256(data).hexdigest() != part.rows.sha256:
            folder.mark_damaged({part.rows.path: "the file's sha256 differs"})
            sizes.pop(part.rows.path, None)
        if not part.is_sound(sizes):
            raise StorageError(
                f"{folder.store.location(part.records.path)} or the Parquet file beside it was deleted or "
                "changed. Run the query again to repair it."
            )
        path, size, sha256, _ = part.records
        tables.append(pa.table([[path], [size], [sha256], [sha256], [data]], SCHEMA))
    return pa.concat_tables(tables)


def write_pages_snapshot(
    store: Store, files: pa.Table, settings: Settings, about: Mapping[str, object]
) -> str:
    """`about` has the crawl and the query. Returns the data version."""
    shared = {"origin": redact(settings.base_url), "subset": SUBSET, "selection": None}
    return write_snapshot(store, "tree", files, {**shared, "files_listed": files.num_rows, **about})


def stored_snapshots_of_pages(store: Store) -> Iterator[pa.Table]:
    for _, files, _ in readable_snapshots(store, "tree", {}):
        if kind_of_snapshot(files.column_names) == "pages":
            yield files


def rows_for(snapshots: Iterable[pa.Table], wanted: Mapping[str, str]) -> pa.Table:
    """The rows that these snapshots have for files of records, which are given as sha256 by path."""
    lacking = set(wanted.items())
    tables = [SCHEMA.empty_table()]
    for files in snapshots:
        pairs = list(zip(files["path"].to_pylist(), files["sha256"].to_pylist(), strict=True))
        is_lacking = pa.array([pair in lacking for pair in pairs], pa.bool_())
        tables.append(files.select(SCHEMA.names).filter(is_lacking))
        lacking.difference_update(pairs)
        if not lacking:
            return pa.concat_tables(tables).sort_by("path")
    raise InputError(f"No snapshot has the records of {min(lacking)[0]}. Run its query again.")


def without_urls(files: pa.Table) -> pa.Table:
    """Rows of a snapshot that still lead to their records, but tell neither a URL nor the query."""

    def blanked(records: bytes) -> bytes:
        parsed = parse_rows(records, "a snapshot")
        if not parsed:
            raise StorageError("The snapshot of a query is damaged. Run that query again, which rewrites it.")
        rows = parsed[0].set_column(0, "url", pa.nulls(parsed[0].num_rows, pa.string()))
        return ROWS_FORMAT.to_parquet(ROWS, [rows], {"query": "the pages of a lock file"})

    records = pa.array((blanked(each.as_py()) for each in files["records"]), pa.large_binary())
    return files.set_column(files.column_names.index("records"), "records", records)


def parts_in(store: Store, files: pa.Table, name: str) -> Iterator[tuple[QueryFolder, Found, list[Part]]]:
    """What a snapshot's rows ask for, folder by folder. They come from a user, so all is checked."""
    rows: dict[tuple[str, str], list[tuple[int, int]]] = {}
    for index, path in enumerate(files["path"].to_pylist()):
        found = _PATH.fullmatch(path or "")
        if not found or kind_of_snapshot(files.column_names) != "pages":
            raise InputError(
                f"{name} holds '{printable(path)}', which is not a file of pages. Use a snapshot that "
                "`cc-dagster pages` wrote."
            )
        rows.setdefault((found[1], found[2]), []).append((int(found[3]), index))
    for (crawl, query), numbered in rows.items():
        parts = []
        hosts = Counter[str]()
        description = ""
        for number, index in numbered:
            hits, description = _contents(files, index, name)
            hosts.update(filter(None, (hit.host for hit in hits)))
            load = partial(_hits, files, index, name)
            parts.append(Part(number, len(hits), digest_of(hits), load, files["sha256"][index].as_py()))
        sizes = [(part.pages, part.digest) for part in parts]
        yield QueryFolder(store, crawl, query), Found(description, sizes, len(hosts), top_hosts(hosts)), parts


def _hits(files: pa.Table, index: int, name: str) -> list[Hit]:
    return _contents(files, index, name)[0]


def _contents(files: pa.Table, index: int, name: str) -> tuple[list[Hit], str]:
    found = parse_rows(files["records"][index].as_py(), name)
    hits: Sequence[Hit] = hits_of(found[0]) if found else []
    if (
        not found
        or any(hit.problem() for hit in hits)
        or [h.address for h in hits] != sorted({h.address for h in hits})
    ):
        raise InputError(
            f"{name} is damaged, or has been edited. Use an unchanged file from a snapshots/ folder."
        )
    return list(hits), printable(found[1].get("query", ""), 2000)
