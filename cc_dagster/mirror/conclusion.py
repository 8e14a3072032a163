"""The end of a download: checking that its files are really there, and writing its snapshot."""

from collections.abc import Iterator, Mapping
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.core.errors import IncompleteError, StorageError
from cc_dagster.crawls.selection import selection_record
from cc_dagster.mirror.hashing import sha256_of, size_problem
from cc_dagster.mirror.job import Job
from cc_dagster.mirror.plan import Plan
from cc_dagster.mirror.recorder import COMPACT_PATIENCE
from cc_dagster.store.manifest import ALLOWED_MISSING, SCHEMA, Manifest, Row, rows_of
from cc_dagster.store.snapshot_files import FILE_COLUMNS, data_version, mark_latest, write_snapshot


def confirm_files(job: Job, plan: Plan) -> dict[str, str]:
    """Bring the selection's rows in line with the files. Returns the keys whose files were lost, and how."""
    lost: dict[str, str] = {}
    if not plan.lacking:  # the plan has only just looked
        return lost
    for crawl_subset, keys in plan.keys_by_crawl_subset.items():
        manifest = plan.manifests[crawl_subset]
        if rows := list(_corrections(job, plan, manifest, keys)):
            manifest.append(rows, durable=True)
            manifest.compact(patience=COMPACT_PATIENCE)
        lost |= {row.path: f"{row.error}, as it was changed during the run" for row in rows if row.error}
    return lost


def _corrections(job: Job, plan: Plan, manifest: Manifest, keys: list[str]) -> Iterator[Row]:
    batches = manifest.batches_of(keys)  # first, so that a file finished in between does not look missing
    sizes = job.store.sizes([plan.name(key) for key in keys])
    for row in chain.from_iterable(map(rows_of, batches)):
        size = sizes.get(row.local_path)
        if row.status == "complete" and (problem := size_problem(row.size, size)):
            yield row.damaged(problem)
        # A machine that shares no lock with us may have kept a file that another discarded.
        may_be_kept = row.status == "discarded" and size == row.size
        if may_be_kept and sha256_of(job.store, row.local_path) == row.sha256:
            yield row.with_status("complete")


def write_download_snapshot(job: Job, plan: Plan, origin: str, missing: Mapping[str, str]) -> str:
    """Returns the data version. `missing` are the keys that `allow_missing` leaves out, with the reasons."""
    files = _held_files(job, plan, missing)
    if files.num_rows + len(missing) != len(plan.selected):
        raise StorageError(
            "Another process removed files or found them damaged during this run. Run again to repair them."
        )
    if missing and not files.num_rows and job.writes_snapshot and not job.selection.shard:
        key, reason = next(iter(missing.items()))
        error = IncompleteError(
            f"The origin has none of the selected files, such as {key}: {reason}. "
            f"Check the list and the origin ({origin})."
        )
        error.can_pass = False
        raise error
    _note_allowed_missing(plan, missing)
    if not job.writes_snapshot or not files.num_rows:  # a shard can lie beyond the end of a short list
        return data_version(files)
    about = {
        "origin": origin,
        "crawl": job.crawl_subset and job.crawl_subset.crawl,
        "subset": job.crawl_subset and job.crawl_subset.subset,
        "selection": selection_record(job.selection),
        "files_listed": len(job.listed),
        "recipe": None,
        **({"missing": dict(sorted(missing.items()))} if missing else {}),
    }
    version = write_snapshot(job.store, job.layout, files, about)
    for crawl_subset in plan.keys_by_crawl_subset if not job.selection.shard else ():
        mark_latest(job.store, crawl_subset, version)
    return version


def _held_files(job: Job, plan: Plan, missing: Mapping[str, str]) -> pa.Table:
    held = pa.array(["complete", "discarded"] if job.consumer else ["complete"])
    tables = [
        batch.select(FILE_COLUMNS).filter(pc.is_in(batch["status"], held))
        for crawl_subset, keys in plan.keys_by_crawl_subset.items()
        for batch in plan.manifests[crawl_subset].batches_of(key for key in keys if key not in missing)
    ]
    return pa.concat_tables([SCHEMA.empty_table().select(FILE_COLUMNS), *tables])


def _note_allowed_missing(plan: Plan, missing: Mapping[str, str]) -> None:
    """So that `status --check` does not raise an alarm over what the user has accepted."""
    for crawl_subset, keys in plan.keys_by_crawl_subset.items() if missing else ():
        manifest = plan.manifests[crawl_subset]
        rows = chain.from_iterable(map(rows_of, manifest.batches_of(key for key in keys if key in missing)))
        if marks := [
            row.damaged(ALLOWED_MISSING + missing[row.path]) for row in rows if row.status == "failed"
        ]:
            manifest.append(marks)
            manifest.compact(patience=COMPACT_PATIENCE)
