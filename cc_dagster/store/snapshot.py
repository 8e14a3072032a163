"""Snapshots: the immutable list of the files of one complete download or extraction."""

import hashlib
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.errors import InputError, NewerFormat
from cc_dagster.store import Destination, open_store
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.formats import BATCH_ROWS, from_json, from_parquet, to_json, to_parquet
from cc_dagster.store.layout import Layout, read_layout, records_folder
from cc_dagster.store.manifest import all_manifests
from cc_dagster.text import printable
from cc_dagster.version import __version__

FILE_COLUMNS = ["path", "size", "sha256"]
SOURCES = pa.list_(pa.struct({"path": pa.string(), "sha256": pa.string()}))

Contents = tuple[pa.Table, dict[str, Any]]


def data_version(files: pa.Table) -> str:
    """Never change this: it is the name of every stored snapshot."""
    digest = hashlib.sha256()
    # No key holds a character below the tab, so sorting paths sorts the lines.
    for batch in _by_path(files.select(["path", "sha256"])).to_batches(BATCH_ROWS):
        pairs = zip(batch["path"].to_pylist(), batch["sha256"].to_pylist(), strict=True)
        digest.update("".join(f"{path}\t{sha256}\n" for path, sha256 in pairs).encode())
    return digest.hexdigest()


def _by_path(files: pa.Table) -> pa.Table:
    """Spares the copy when they are in order already, as one manifest's rows are."""
    paths = files["path"]
    return files if pc.all(pc.less(paths[:-1], paths[1:]), min_count=0).as_py() else files.sort_by("path")


def snapshot_path(layout: Layout | None, version: str) -> str:
    return f"{records_folder(layout, 'snapshots')}/{version}.parquet"


def write_snapshot(store: Store, layout: Layout | None, files: pa.Table, about: Mapping[str, object]) -> str:
    """Returns the data version. A snapshot that exists is left as it is, unless it is damaged."""
    version = data_version(files)
    if not _is_sound(store, path := snapshot_path(layout, version)):
        created = datetime.now(UTC).isoformat(timespec="seconds")
        metadata = {**about, "data_version": version, "created_at": created, "written_by": __version__}
        store.write(path, to_parquet(files.schema, [_by_path(files)], metadata))
    return version


def _is_sound(store: Store, path: str) -> bool:
    try:
        parse_snapshot(store.read(path) or b"", store.location(path))
    except NewerFormat:
        pass
    except InputError:
        return False
    return True


def parse_snapshot(data: bytes, where: str) -> Contents:
    remedy = "Use an unchanged file from a snapshots/ folder. Repeating its download rewrites a damaged one."
    row_groups, metadata = from_parquet(data, where, remedy)
    files = pa.concat_tables([*row_groups] or [pa.table({})])
    if not {*FILE_COLUMNS} <= {*files.column_names} or metadata.get("data_version") != data_version(files):
        raise InputError(f"{where} is not a snapshot, or has been edited. {remedy}")
    return files, metadata


def read_snapshot(store: Store, layout: Layout | None, version: str) -> Contents:
    """`version` may be cut to its first 8 or more digits."""
    if re.fullmatch(r"[0-9a-f]{8,63}", version):
        matches = [found for found in stored_versions(store, layout) if found.startswith(version)]
        version = matches[0] if len(matches) == 1 else version
    path = snapshot_path(layout, version)
    data = store.read(path) if re.fullmatch(r"[0-9a-f]{64}", version) else None
    if data is None:
        raise InputError(
            f"{store.root} has no snapshot '{printable(version)}'. `cc-dagster status` lists those it has."
        )
    return parse_snapshot(data, store.location(path))


def stored_versions(store: Store, layout: Layout | None) -> list[str]:
    paths = store.list(records_folder(layout, "snapshots"))
    return [found[1] for path in paths if (found := re.search(r"/([0-9a-f]{64})\.parquet$", path))]


def mark_latest(store: Store, group: object, version: str) -> None:
    """A snapshot keeps its first date when a later run yields it again, so dates cannot tell the latest."""
    if latest_version(store, group) != version:
        store.write(f"{PRIVATE}/latest/{group}.json", to_json({"data_version": version}))


def latest_version(store: Store, group: object) -> str | None:
    path = f"{PRIVATE}/latest/{group}.json"
    version: str | None = (from_json(store.read(path), store.location(path)) or {}).get("data_version")
    return version


class Snapshot:
    """Exactly the files of one complete download or extraction. Nothing is read until it is needed.

    Downstream Dagster assets receive one. Elsewhere, open it by destination and data version.
    """

    def __init__(self, destination: Destination, data_version: str) -> None:
        self._destination, self._version = destination, data_version
        self._contents: Contents | None = None
        self._overrides: dict[str, Any] = {}

    def __repr__(self) -> str:
        return f"Snapshot({str(self._destination)!r}, {self._version!r})"

    def __len__(self) -> int:
        return int(self._read()[0].num_rows)

    @property
    def data_version(self) -> str:
        return self._version if len(self._version) == 64 else str(self._read()[1]["data_version"])

    @property
    def is_whole_crawl(self) -> bool:
        """True if it covers every file that its crawl's list had; False for a sample or any other part."""
        metadata = self._read()[1] | self._overrides
        return bool(metadata["crawl"]) and metadata["files_listed"] == len(self)

    @property
    def locations(self) -> list[str]:
        """The absolute path or URL of each file, sorted by key."""
        store = open_store(self._destination)
        names: dict[str, str] = {}
        if (layout := read_layout(store)) != "tree":
            for manifest in all_manifests(store, layout).values():
                table = manifest.read()
                names.update(zip(table["path"].to_pylist(), table["local_path"].to_pylist(), strict=True))
        return [store.location(names.get(path, path)) for path in self._read()[0]["path"].to_pylist()]

    def to_arrow(self) -> pa.Table:
        """One row a file: `path`, `size`, `sha256`, for documents `sources`, and `location`."""
        return self._read()[0].append_column("location", pa.array(self.locations, pa.string()))

    def new_since(self, earlier: "str | Snapshot | None") -> "Snapshot":
        """The files that an earlier version lacked or held with other bytes; all of them for None.

        The result is not stored. Keep this snapshot's `data_version` for the next comparison.
        """
        if earlier is None:
            return self
        if isinstance(earlier, str):
            earlier = Snapshot(self._destination, earlier)
        files, metadata = self._read()
        known = set(_identities(earlier._read()[0]))
        new = files.filter(pa.array([pair not in known for pair in _identities(files)], pa.bool_()))
        result = Snapshot(self._destination, data_version(new))
        result._contents = new, metadata | self._overrides
        return result

    def _read(self) -> Contents:
        if self._contents is None:
            store = open_store(self._destination)
            self._contents = read_snapshot(store, read_layout(store), self._version)
        return self._contents


def _identities(files: pa.Table) -> list[tuple[str, str]]:
    return list(zip(files["path"].to_pylist(), files["sha256"].to_pylist(), strict=True))


def snapshot_of_run(destination: str, version: str, crawl: str, files_listed: int) -> Snapshot:
    """The stored metadata is that of the first run to yield these files; the list may have grown since."""
    snapshot = Snapshot(destination, version)
    snapshot._overrides = {"crawl": crawl, "files_listed": files_listed}
    return snapshot


def combine(snapshots: list[Snapshot]) -> Snapshot:
    """One stored snapshot of the files of several, so that it too can serve as a lock file."""
    destinations = {snapshot._destination for snapshot in snapshots}
    if len(destinations) != 1:
        raise InputError(
            "These partitions lie in different destinations, so they cannot form one Snapshot. "
            "Annotate the input as dict[str, Snapshot]."
        )
    parts = [snapshot._read()[1] | snapshot._overrides for snapshot in snapshots]
    about: dict[str, Any] = {
        name: parts[0].get(name) for name in ("origin", "subset", "selection", "recipe")
    } | {
        "crawl": ",".join(part["crawl"] for part in parts),
        "files_listed": sum(part["files_listed"] for part in parts),
    }
    store = open_store(destinations.pop())
    files = pa.concat_tables([snapshot._read()[0] for snapshot in snapshots])
    store.prepare()
    version = write_snapshot(store, "tree", files, about)
    return snapshot_of_run(store.root, version, about["crawl"], about["files_listed"])
