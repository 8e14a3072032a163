"""Writing and reading snapshots: the immutable lists of the files that complete runs made."""

import hashlib
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.core.errors import InputError, NewerFormat
from cc_dagster.core.version import __version__
from cc_dagster.core.wording import printable
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.formats import BATCH_ROWS, Format
from cc_dagster.store.layout import Layout, records_folder
from cc_dagster.store.targets import Kind

_FORMAT = Format(version=1)
_LATEST_FORMAT = Format(version=1)
_RETIRED = f"{PRIVATE}/retired-v1"
_REPLACED = f"{PRIVATE}/replaced-snapshots-v1"
_FILE_NAME = re.compile(r"/([0-9a-f]{64})\.parquet$")
FILE_COLUMNS = ["path", "size", "sha256"]
SOURCES = pa.list_(pa.struct({"path": pa.string(), "sha256": pa.string()}))
DOCUMENTS_SCHEMA = pa.schema(
    {
        "path": pa.string(),
        "size": pa.int64(),
        "sha256": pa.string(),
        "sources": SOURCES,
        "withheld": pa.string(),  # the rows that a takedown keeps out of the file, if there are any
        "row_digest": pa.string(),  # a stored snapshot can lack this column
    }
)
TABLE_SCHEMA = DOCUMENTS_SCHEMA.append(pa.field("rows", pa.int64()))
_NOT_A_SNAPSHOT = (pa.ArrowException, LookupError, ValueError, TypeError)

Contents = tuple[pa.Table, dict[str, Any]]


def data_version(files: pa.Table) -> str:
    """Never change this: it is the name of every stored snapshot."""
    return _data_version_of_sorted([_by_path(files.select(["path", "sha256"]))])


def _data_version_of_sorted(tables: Iterable[pa.Table]) -> str:
    digest = hashlib.sha256()
    # No key holds a character below the tab, so sorting paths sorts the lines.
    for batch in (batch for table in tables for batch in table.to_batches(BATCH_ROWS)):
        pairs = zip(batch["path"].to_pylist(), batch["sha256"].to_pylist(), strict=True)
        digest.update("".join(f"{path}\t{sha256}\n" for path, sha256 in pairs).encode())
    return digest.hexdigest()


def content_version(files: pa.Table) -> str | None:
    """The SHA-256 of the files' row digests, sorted and each on a line. Never change this either.

    None unless every file has a row digest.
    """
    if "row_digest" not in files.column_names or files["row_digest"].null_count:
        return None
    digest = hashlib.sha256()
    for batch in files.select(["row_digest"]).sort_by("row_digest").to_batches(BATCH_ROWS):
        digest.update("".join(f"{line}\n" for line in batch["row_digest"].to_pylist()).encode())
    return digest.hexdigest()


def recipes_metadata(recipes: Sequence[tuple[str, str, Mapping[str, Any]]]) -> dict[str, Any]:
    """From each crawl, subset and recipe. `recipe` is None unless all have the same one."""
    records = [recipe for _, _, recipe in recipes]
    return {
        "recipe": records[0] if all(record == records[0] for record in records) else None,
        "recipes": [
            {"crawl": crawl, "subset": subset, "recipe": record} for crawl, subset, record in recipes
        ],
    }


def recipe_records(about: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The recipes that a snapshot records, by hash. It can have just the one key `recipe`."""
    records = [entry["recipe"] for entry in about.get("recipes") or ()] or [about.get("recipe")]
    return {record["hash"]: record for record in records if record}


def _by_path(files: pa.Table) -> pa.Table:
    """Spares the copy when they are in order already, as one manifest's rows are."""
    paths = files["path"]
    return files if pc.all(pc.less(paths[:-1], paths[1:]), min_count=0).as_py() else files.sort_by("path")


def snapshot_path(layout: Layout | None, version: str) -> str:
    return f"{records_folder(layout, 'snapshots')}/{version}.parquet"


def write_snapshot(store: Store, layout: Layout | None, files: pa.Table, about: Mapping[str, object]) -> str:
    """Returns the data version. A snapshot that exists is left as it is, unless it is damaged."""
    files = _by_path(files)
    return write_sorted_snapshot(store, layout, files.schema, lambda: [files], about)[0]


def write_sorted_snapshot(
    store: Store,
    layout: Layout | None,
    schema: pa.Schema,
    tables: Callable[[], Iterable[pa.Table]],
    about: Mapping[str, object],
) -> tuple[str, str | None]:
    """For files that come in pieces, sorted by path. Returns the data version and the content version."""
    version = _data_version_of_sorted(tables())
    content = _content_version_of(tables())
    path = snapshot_path(layout, version)
    if _is_sound(store, path, version):
        store.delete([f"{_RETIRED}/{version}"])
    else:
        created = datetime.now(UTC).isoformat(timespec="seconds")
        metadata = {name: value for name, value in about.items() if name != "content_version"}
        metadata |= {"data_version": version, "created_at": created, "written_by": __version__}
        if content:
            metadata["content_version"] = content
        store.write(path, _FORMAT.to_parquet(schema, tables(), metadata))
    pa.default_memory_pool().release_unused()
    return version, content


def _content_version_of(tables: Iterable[pa.Table]) -> str | None:
    digests = [table.select(["row_digest"]) for table in tables if "row_digest" in table.column_names]
    return content_version(pa.concat_tables(digests)) if digests else None


def _is_sound(store: Store, path: str, version: str) -> bool:
    """It reads one row group at a time, since a whole crawl's snapshot is large."""
    data = store.read(path) or b""
    try:
        row_groups, metadata = _FORMAT.from_parquet(data, path, "")
        content = _content_version_of(_FORMAT.from_parquet(data, path, "")[0])
        return _data_version_of_sorted(row_groups) == version and _agrees(metadata, version, content)
    except NewerFormat:
        return True
    except (InputError, *_NOT_A_SNAPSHOT):
        return False


def _agrees(metadata: Mapping[str, Any], version: str, content: str | None) -> bool:
    stated = metadata.get("data_version"), metadata.get("content_version")
    return stated == (version, content) and {"created_at", "crawl", "files_listed"} <= metadata.keys()


def parse_snapshot(data: bytes, where: str) -> Contents:
    """The files and the metadata. Raises InputError unless it is a whole and unedited snapshot."""
    remedy = "Use an unchanged file from a snapshots/ folder. Repeating its download rewrites a damaged one."
    row_groups, metadata = _FORMAT.from_parquet(data, where, remedy)
    try:
        files = pa.concat_tables([*row_groups] or [pa.table({})])
        has_sizes = pa.types.is_integer(files["size"].type)
        is_sound = has_sizes and _agrees(metadata, data_version(files), content_version(files))
    except _NOT_A_SNAPSHOT:
        is_sound = False
    if not is_sound:
        raise InputError(f"{where} is not a snapshot, or has been edited. {remedy}")
    return files, metadata


def read_snapshot(store: Store, layout: Layout | None, version: str) -> Contents:
    """The snapshot of this version, or of its first 8 or more digits, or the one that has replaced it."""
    if re.fullmatch(r"[0-9a-f]{8,63}", version):
        known = {
            *stored_versions(store, layout),
            *(path.rpartition("/")[2] for path in store.list(_REPLACED)),
        }
        matches = [found for found in known if found.startswith(version)]
        version = matches[0] if len(matches) == 1 else version
    version = present_version(store, layout, version)
    path = snapshot_path(layout, version)
    data = store.read(path) if re.fullmatch(r"[0-9a-f]{64}", version) else None
    if data is None:
        raise InputError(
            f"{store.root} has no snapshot '{printable(version)}'. `cc-dagster status` lists those it has."
        )
    return parse_snapshot(data, store.location(path))


def replace_snapshot(store: Store, version: str, files: pa.Table, about: Mapping[str, Any]) -> None:
    """Put other files in a snapshot's place, as a takedown must. Its version then leads to the new one."""
    files = _by_path(files)
    new = data_version(files)
    metadata = {**about, "data_version": new, "content_version": content_version(files)}
    store.write(snapshot_path("tree", new), _FORMAT.to_parquet(files.schema, [files], metadata))
    if new != version:
        if version in retired_versions(store):
            retire_snapshots(store, [new])
        store.write(f"{_REPLACED}/{version}", new.encode())
        store.delete([snapshot_path("tree", version)])


def present_version(store: Store, layout: Layout | None, version: str) -> str:
    """The version itself, unless its snapshot is gone and a takedown has put another in its place."""
    seen = set()
    while re.fullmatch(r"[0-9a-f]{64}", version) and version not in seen:
        seen.add(version)
        successor = store.read(f"{_REPLACED}/{version}")
        if not successor or store.size(snapshot_path(layout, version)) is not None:
            break
        version = successor.decode(errors="replace")
    return version


def stored_versions(store: Store, layout: Layout | None) -> list[str]:
    paths = store.list(records_folder(layout, "snapshots"))
    return [found[1] for found in map(_FILE_NAME.search, paths) if found]


def readable_snapshots(
    store: Store, layout: Layout | None, unreadable: dict[str, str]
) -> Iterator[tuple[str, pa.Table, dict[str, Any]]]:
    """Each one's version, files and metadata. A damaged one is added to `unreadable`, by its path."""
    for version in sorted(stored_versions(store, layout)):
        try:
            files, about = read_snapshot(store, layout, version)
        except NewerFormat:
            raise
        except InputError as error:
            unreadable[snapshot_path(layout, version)] = str(error)
        else:
            yield version, files, about


def kind_of_snapshot(columns: Collection[str]) -> Kind:
    """The job that made a snapshot with these columns."""
    if "records" in columns:
        return "pages"
    if "rows" in columns:
        return "scan"
    return "extract" if "sources" in columns else "download"


def retire_snapshots(store: Store, versions: Iterable[str]) -> None:
    """They stay as records, but keep no file from `keep_last`, until a run yields them again."""
    for version in versions:
        store.write(f"{_RETIRED}/{present_version(store, 'tree', version)}", b"")


def retired_versions(store: Store) -> set[str]:
    return {path.rpartition("/")[2] for path in store.list(_RETIRED)}


def latest_path(crawl_subset: object) -> str:
    return f"{PRIVATE}/latest/{crawl_subset}.json"


def mark_latest(store: Store, crawl_subset: object, version: str) -> None:
    """A snapshot keeps its first date when a later run yields it again, so dates cannot tell the latest."""
    if latest_version(store, crawl_subset) != version:
        store.write(latest_path(crawl_subset), _LATEST_FORMAT.to_json({"data_version": version}))


def latest_version(store: Store, crawl_subset: object) -> str | None:
    path = latest_path(crawl_subset)
    marker = _LATEST_FORMAT.from_json(store.read(path), store.location(path)) or {}
    return marker.get("data_version")
