"""The `Snapshot` that users and downstream assets hold."""

from typing import Any

import pyarrow as pa

from cc_dagster.core.errors import InputError
from cc_dagster.store import Destination, open_store
from cc_dagster.store.layout import read_layout
from cc_dagster.store.manifest import all_manifests
from cc_dagster.store.snapshot_files import Contents, data_version, read_snapshot, write_snapshot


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
