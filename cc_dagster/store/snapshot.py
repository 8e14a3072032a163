"""The `Snapshot` that users and downstream assets hold."""

import contextlib
from typing import Any

import pyarrow as pa

from cc_dagster.core.errors import InputError
from cc_dagster.core.settings import Settings
from cc_dagster.store import Destination, open_store
from cc_dagster.store.layout import read_layout
from cc_dagster.store.manifest import all_manifests
from cc_dagster.store.snapshot_files import (
    Contents,
    content_version,
    data_version,
    read_snapshot,
    recipe_records,
    recipes_metadata,
    write_snapshot,
)

_INTERNAL_COLUMNS = ("records", "sites", "withheld")


class Snapshot:
    """Exactly the files of one complete download, extraction or scan. Its length is the number of files.

    Downstream Dagster assets receive one. Nothing is read until it is needed, so any attribute can raise
    InputError if the destination has no such snapshot.

    Args:
        destination: The folder or bucket that holds the snapshot.
        data_version: Its version, or the first 8 or more digits of it.
        settings: Settings for reaching a bucket, such as `destination_profile`.
    """

    def __init__(
        self, destination: Destination, data_version: str, *, settings: Settings | None = None
    ) -> None:
        self._destination, self._version, self._settings = destination, data_version, settings
        self._contents: Contents | None = None
        self._overrides: dict[str, Any] = {}

    def __repr__(self) -> str:
        return f"Snapshot({str(self._destination)!r}, {self._version!r})"

    def __len__(self) -> int:
        return int(self._read()[0].num_rows)

    @property
    def data_version(self) -> str:
        """The digest of the files' names and bytes, which is the snapshot's name."""
        return self._version if len(self._version) == 64 else str(self._read()[1]["data_version"])

    @property
    def content_version(self) -> str | None:
        """The digest of the documents' rows, which does not depend on the machine that wrote them.

        It is None for downloaded files, and for documents whose snapshot predates content versions.
        """
        return content_version(self._read()[0])

    @property
    def is_whole_crawl(self) -> bool:
        """True if it covers every file that its crawl's list had; False for a sample or any other part."""
        metadata = self._read()[1] | self._overrides
        is_of_files = bool(metadata["crawl"]) and metadata.get("subset") != "pages"
        return is_of_files and metadata["files_listed"] == len(self)

    @property
    def locations(self) -> list[str]:
        """The absolute path or URL of each file, sorted by key."""
        store = open_store(self._destination, self._settings)
        names: dict[str, str] = {}
        layout = read_layout(store)
        if layout != "tree":
            for manifest in all_manifests(store, layout).values():
                table = manifest.read()
                names.update(zip(table["path"].to_pylist(), table["local_path"].to_pylist(), strict=True))
        return [store.location(names.get(path, path)) for path in self._read()[0]["path"].to_pylist()]

    def to_arrow(self) -> pa.Table:
        """List the files as a table.

        Returns:
            A row for each file, with `path`, `size`, `sha256` and `location`. Documents also have `sources`
            and, if there is a content version, `row_digest`.
        """
        files = self._read()[0]
        shown = files.select([name for name in files.column_names if name not in _INTERNAL_COLUMNS])
        return shown.append_column("location", pa.array(self.locations, pa.string()))

    def new_since(self, earlier: "str | Snapshot | None") -> "Snapshot":
        """Compare this snapshot with one earlier version. To get each source once, use `Feed` instead.

        Args:
            earlier: A snapshot of the same destination, its data version, or None.

        Returns:
            The files that the earlier version lacked or held with other bytes, and all of them for None.
            The result is not stored, so keep this snapshot's `data_version` for the next comparison.
        """
        if earlier is None:
            return self
        if isinstance(earlier, str):
            earlier = Snapshot(self._destination, earlier, settings=self._settings)
        files, metadata = self._read()
        known = set(_identities(earlier._read()[0]))
        new = files.filter(pa.array([pair not in known for pair in _identities(files)], pa.bool_()))
        return unstored_snapshot(self._destination, new, metadata | self._overrides, self._settings)

    def _read(self) -> Contents:
        if self._contents is None:
            store = open_store(self._destination, self._settings)
            self._contents = read_snapshot(store, read_layout(store), self._version)
        return self._contents


def _identities(files: pa.Table) -> list[tuple[str, str]]:
    return list(zip(files["path"].to_pylist(), files["sha256"].to_pylist(), strict=True))


def unstored_snapshot(
    destination: Destination, files: pa.Table, about: dict[str, Any], settings: Settings | None = None
) -> Snapshot:
    snapshot = Snapshot(destination, data_version(files), settings=settings)
    snapshot._contents = files, about
    return snapshot


def snapshot_of_run(
    destination: str, version: str, crawl: str, files_listed: int, settings: Settings | None = None
) -> Snapshot:
    """The stored metadata is that of the first run to yield these files; the list may have grown since."""
    snapshot = Snapshot(destination, version, settings=settings)
    snapshot._overrides = {"crawl": crawl, "files_listed": files_listed}
    return snapshot


def combine(snapshots: list[Snapshot]) -> Snapshot:
    """One snapshot of the files of several. It is stored too, as a lock file, unless we may only read."""
    destinations, settings = {snapshot._destination for snapshot in snapshots}, snapshots[0]._settings
    if len(destinations) != 1:
        raise InputError(
            "These partitions lie in different destinations, so they cannot form one Snapshot. "
            "Annotate the input as dict[str, Snapshot]."
        )
    parts = [snapshot._read()[1] | snapshot._overrides for snapshot in snapshots]
    about: dict[str, Any] = {name: parts[0].get(name) for name in ("origin", "subset", "selection", "recipe")}
    about |= {
        "crawl": ",".join(part["crawl"] for part in parts),
        "files_listed": sum(part["files_listed"] for part in parts),
    }
    recipes = [entry for part in parts for entry in _recipes_of(part)]
    if recipes:
        about |= recipes_metadata(recipes)
    missing = {key: reason for part in parts for key, reason in (part.get("missing") or {}).items()}
    if missing:
        about["missing"] = missing
    tables = [snapshot._read()[0] for snapshot in snapshots]
    files = pa.concat_tables(tables, promote_options="default").sort_by("path")
    store = open_store(destinations.pop(), settings)
    with contextlib.suppress(InputError, OSError):
        store.prepare()
        write_snapshot(store, "tree", files, about)
    return unstored_snapshot(store.root, files, about, settings)


def _recipes_of(about: dict[str, Any]) -> list[tuple[str, str, dict[str, Any]]]:
    """A partition has several where some sources kept the documents of an earlier recipe."""
    return [(about["crawl"], about["subset"], record) for record in recipe_records(about).values()]
