"""Comparing a selection with the manifests and the files that are really there. Writes nothing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.crawls.keys import CrawlSubset, crawl_subset_of
from cc_dagster.crawls.selection import select
from cc_dagster.crawls.series import MEAN_SIZES
from cc_dagster.inventory.holding import size_problem
from cc_dagster.mirror.naming import local_names, refuse_files_of_another_layout
from cc_dagster.mirror.order import DownloadOrder
from cc_dagster.store.layout import read_layout, require_layout
from cc_dagster.store.manifest import Manifest, Row, is_among, rows_of


@dataclass
class DownloadPlan:
    selected: Sequence[str]
    names: Mapping[str, str]
    keys_by_crawl_subset: dict[CrawlSubset, list[str]] = field(default_factory=lambda: defaultdict(list))
    manifests: dict[CrawlSubset, Manifest] = field(default_factory=dict)
    lacking: list[str] = field(default_factory=list)  # in the order to try them
    previous: dict[str, Row] = field(default_factory=dict)  # of lacking keys that were tried before
    corrected: list[Row] = field(default_factory=list)  # rows that no longer matched their files
    delisted: dict[CrawlSubset, list[Row]] = field(default_factory=dict)  # without a file, and off the list
    files_to_check: int = 0  # lacking keys that have a file all the same
    estimated_bytes: int | None = 0

    def name(self, key: str) -> str:
        return self.names.get(key, key)


def make_plan(order: DownloadOrder) -> DownloadPlan:
    layout = read_layout(order.store)
    require_layout(order.store, order.layout, layout)
    selected = select(order.listed, order.selection, order.new)
    if layout is None:
        refuse_files_of_another_layout(order, selected)
    plan = DownloadPlan(selected, local_names(order, selected))
    for key in selected:
        plan.keys_by_crawl_subset[crawl_subset_of(key)].append(key)
    for crawl_subset, keys in plan.keys_by_crawl_subset.items():
        plan.manifests[crawl_subset] = Manifest(order.store, order.layout, crawl_subset)
        _plan_crawl_subset(order, plan, crawl_subset, keys)

    def last_failure(key: str) -> int:
        row = plan.previous.get(key)
        return (row.finished_at or 0) if row and row.sha256 is None else 0

    plan.lacking.sort(key=last_failure)  # untried keys first, so that missing ones cannot hide them
    return plan


def _plan_crawl_subset(
    order: DownloadOrder, plan: DownloadPlan, crawl_subset: CrawlSubset, keys: list[str]
) -> None:
    # Rows first: a file that another process finishes in between must not look missing.
    batches = plan.manifests[crawl_subset].batches()
    sizes = order.store.sizes([plan.name(key) for key in keys])
    lacking = dict.fromkeys(keys)
    unlisted = list[pa.Table]()
    known_files = known_bytes = 0
    for row in _selected_rows(order, batches, keys, unlisted):
        if row.size is not None:
            known_files += 1
            known_bytes += row.size
        corrected = _correction(order, row, sizes.get(row.local_path))
        if corrected:
            row = corrected
            plan.corrected.append(row)
        if is_settled(order, row):
            del lacking[row.path]
        elif row.status != "pending":
            plan.previous[row.path] = row
    plan.lacking.extend(lacking)
    plan.files_to_check += sum(plan.name(key) in sizes for key in lacking)
    plan.delisted[crawl_subset] = _delisted(order, unlisted)

    mean = known_bytes // known_files if known_files else MEAN_SIZES.get(crawl_subset.subset)
    if lacking and (mean is None or plan.estimated_bytes is None):
        plan.estimated_bytes = None
    elif mean is not None and plan.estimated_bytes is not None:
        plan.estimated_bytes += sum(max(0, mean - sizes.get(plan.name(key), 0)) for key in lacking)


def _selected_rows(
    order: DownloadOrder, batches: Iterable[pa.Table], keys: list[str], unlisted: list[pa.Table]
) -> Iterator[Row]:
    """In the same pass, rows whose keys are not in the order's list at all are added to `unlisted`."""
    selected = sorted(keys)
    listed = None
    for batch in batches:
        rows = batch.filter(is_among(batch, selected))
        if rows.num_rows < batch.num_rows and (order.crawl_subset or order.writes_snapshot):
            listed = listed or sorted(order.listed)
            unlisted.append(batch.filter(pc.invert(is_among(batch, listed))))
        yield from rows_of(rows)


def _delisted(order: DownloadOrder, unlisted: list[pa.Table]) -> list[Row]:
    """A user's list speaks for a manifest only if it names every file that the manifest holds."""
    given_up = pa.array(["failed", "pending"] if order.crawl_subset else ["failed"])
    held = pa.array(["complete", "discarded"])
    if not order.crawl_subset and any(pc.any(pc.is_in(rows["status"], held)).as_py() for rows in unlisted):
        return []
    found = [row for rows in unlisted for row in rows_of(rows.filter(pc.is_in(rows["status"], given_up)))]
    present = order.store.sizes([row.local_path for row in found if row.sha256])
    return [row for row in found if row.local_path not in present]


def _correction(order: DownloadOrder, row: Row, size: int | None) -> Row | None:
    if row.sha256 is None or row.status == "discarded":
        return None
    if size is None and order.handover and row.path in order.handover.not_needed:
        return row.with_status("discarded")  # someone deleted it, and it is no longer needed
    problem = size_problem(row.size, size) if row.status == "complete" else None
    return row.damaged(problem) if problem else None


def is_settled(order: DownloadOrder, row: Row) -> bool:
    if row.sha256 is None or order.pinned.get(row.path, row.sha256) != row.sha256:
        return False
    if row.status == "discarded":
        return order.handover is not None and row.path in order.handover.not_needed
    return row.status == "complete"
