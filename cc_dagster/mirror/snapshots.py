"""Going through all the snapshots of a destination."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from cc_dagster.core.errors import InputError, NewerFormat
from cc_dagster.store.base import Store
from cc_dagster.store.layout import Layout
from cc_dagster.store.snapshot_files import read_snapshot, snapshot_path, stored_versions


def readable_snapshots(
    store: Store, layout: Layout, unreadable: dict[str, str]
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
