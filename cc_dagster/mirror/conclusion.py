"""The end of a download: checking that its files are really there, and writing its snapshot."""

from collections.abc import Iterator, Mapping
from itertools import chain

import pyarrow as pa

from cc_dagster.core.errors import IncompleteError, StorageError
from cc_dagster.crawls.selection import selection_record
from cc_dagster.inventory.holding import size_problem
from cc_dagster.mirror.order import DownloadOrder
from cc_dagster.mirror.plan import DownloadPlan
from cc_dagster.store.manifest import ALLOWED_MISSING, SCHEMA, Manifest, Row, rows_of
from cc_dagster.store.snapshot_files import FILE_COLUMNS, data_version, mark_latest, write_snapshot


def confirm_files(order: DownloadOrder, plan: DownloadPlan) -> dict[str, str]:
    """Bring the selection's rows in line with the files. Returns the keys whose files were lost, and how."""
    lost: dict[str, str] = {}
    if not plan.lacking:  # the plan has only just looked
        return lost
    for crawl_subset, keys in plan.keys_by_crawl_subset.items():
        manifest = plan.manifests[crawl_subset]
        rows = list(_corrections(order, plan, manifest, keys))
        manifest.commit(rows)
        lost |= {row.path: f"{row.error}, as it was changed during the run" for row in rows if row.error}
    return lost


def _corrections(
    order: DownloadOrder, plan: DownloadPlan, manifest: Manifest, keys: list[str]
) -> Iterator[Row]:
    batches = manifest.batches_of(keys)  # first, so that a file finished in between does not look missing
    sizes = order.store.sizes([plan.name(key) for key in keys])
    for row in chain.from_iterable(map(rows_of, batches)):
        size = sizes.get(row.local_path)
        problem = size_problem(row.size, size) if row.status == "complete" else None
        if problem:
            yield row.damaged(problem)
        # A machine that shares no lock with us may have kept a file that another discarded.
        may_be_kept = row.status == "discarded" and size == row.size
        if may_be_kept and order.store.sha256(row.local_path) == row.sha256:
            yield row.with_status("complete")


def write_download_snapshot(
    order: DownloadOrder, plan: DownloadPlan, origin: str, missing: Mapping[str, str]
) -> str:
    """Returns the data version. `missing` are the keys that `allow_missing` leaves out, with the reasons."""
    files = _held_files(order, plan, missing)
    if files.num_rows + len(missing) != len(plan.selected):
        raise StorageError(
            "Another process removed files or found them damaged during this run. Run again to repair them."
        )
    if missing and not files.num_rows and order.writes_snapshot and not order.selection.shard:
        key, reason = next(iter(missing.items()))
        error = IncompleteError(
            f"The origin has none of the selected files, such as {key}: {reason}. "
            f"Check the list and the origin ({origin})."
        )
        error.can_pass = False
        raise error
    if missing:
        _note_allowed_missing(plan, missing)
    if not order.writes_snapshot or not files.num_rows:  # a shard can lie beyond the end of a short list
        return data_version(files)
    about = {
        "origin": origin,
        "crawl": order.crawl_subset and order.crawl_subset.crawl,
        "subset": order.crawl_subset and order.crawl_subset.subset,
        "selection": selection_record(order.selection),
        "files_listed": len(order.listed),
        "recipe": None,
        **({"missing": dict(sorted(missing.items()))} if missing else {}),
    }
    version = write_snapshot(order.store, order.layout, files, about)
    if not order.selection.shard:
        for crawl_subset in plan.keys_by_crawl_subset:
            mark_latest(order.store, crawl_subset, version)
    return version


def _held_files(order: DownloadOrder, plan: DownloadPlan, missing: Mapping[str, str]) -> pa.Table:
    tables = [SCHEMA.empty_table().select(FILE_COLUMNS)]
    for crawl_subset, keys in plan.keys_by_crawl_subset.items():
        wanted = (key for key in keys if key not in missing)
        tables.append(plan.manifests[crawl_subset].held_files(wanted, with_discarded=bool(order.handover)))
    return pa.concat_tables(tables)


def _note_allowed_missing(plan: DownloadPlan, missing: Mapping[str, str]) -> None:
    """So that `status --check` does not raise an alarm over what the user has accepted."""
    for crawl_subset, keys in plan.keys_by_crawl_subset.items():
        manifest = plan.manifests[crawl_subset]
        rows = chain.from_iterable(map(rows_of, manifest.batches_of(key for key in keys if key in missing)))
        failed = [row for row in rows if row.status == "failed"]
        manifest.commit([row.damaged(ALLOWED_MISSING + missing[row.path]) for row in failed])
