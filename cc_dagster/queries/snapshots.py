"""The snapshot of pages. Each row is a file of records, and carries that file's Parquet rows in `records`."""

import contextlib
import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

import pyarrow as pa

from cc_dagster.core.errors import InputError, StorageError
from cc_dagster.core.wording import printable
from cc_dagster.queries.fetcher import Part
from cc_dagster.queries.folder import IN_FOLDER, Found, QueryFolder, StoredPart, parse_rows, top_hosts
from cc_dagster.queries.hits import Hit, digest_of, hits_of
from cc_dagster.store.base import Store
from cc_dagster.store.snapshot_files import read_snapshot, stored_versions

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
    sizes, tables = folder.store.list(folder.path), [SCHEMA.empty_table()]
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


def rows_for(store: Store, wanted: Mapping[str, str]) -> pa.Table:
    """Snapshot rows for files of records, given as sha256 by path. The files themselves may be gone."""
    lacking, tables = dict(wanted), [SCHEMA.empty_table()]
    for version in stored_versions(store, "tree"):
        with contextlib.suppress(InputError):  # another snapshot may have them
            files = read_snapshot(store, "tree", version)[0] if lacking else tables[0]
            if "records" in files.column_names:
                pairs = zip(files["path"].to_pylist(), files["sha256"].to_pylist(), strict=True)
                mask = [lacking.get(path) == sha256 and bool(lacking.pop(path)) for path, sha256 in pairs]
                tables.append(files.select(SCHEMA.names).filter(pa.array(mask, pa.bool_())))
    if lacking:
        raise InputError(f"No snapshot has the records of {min(lacking)}. Run its query again.")
    return pa.concat_tables(tables).sort_by("path")


def parts_in(store: Store, files: pa.Table, name: str) -> Iterator[tuple[QueryFolder, Found, list[Part]]]:
    """What a snapshot's rows ask for, folder by folder. They come from a user, so all is checked."""
    rows: dict[tuple[str, str], list[tuple[int, int]]] = {}
    for index, path in enumerate(files["path"].to_pylist()):
        if not (found := _PATH.fullmatch(path or "")) or "records" not in files.column_names:
            raise InputError(
                f"{name} holds '{printable(path)}', which is not a file of pages. Use a snapshot that "
                "`cc-dagster pages` wrote."
            )
        rows.setdefault((found[1], found[2]), []).append((int(found[3]), index))
    for (crawl, query), numbered in rows.items():
        parts, hosts, description = [], Counter[str](), ""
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
        or [h.place for h in hits] != sorted({h.place for h in hits})
    ):
        raise InputError(
            f"{name} is damaged, or has been edited. Use an unchanged file from a snapshots/ folder."
        )
    return list(hits), printable(found[1].get("query", ""), 2000)
