"""Comparing a selection with the manifests and the files that are really there. Writes nothing."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from cc_dagster.crawls.keys import CrawlSubset, crawl_subset_of
from cc_dagster.crawls.selection import select
from cc_dagster.crawls.series import MEAN_SIZES
from cc_dagster.mirror.job import Job
from cc_dagster.mirror.naming import local_names
from cc_dagster.store.layout import read_layout, require_layout
from cc_dagster.store.manifest import Manifest, Row, rows_of


@dataclass
class Plan:
    selected: Sequence[str]
    names: Mapping[str, str]
    keys_by_crawl_subset: dict[CrawlSubset, list[str]] = field(default_factory=lambda: defaultdict(list))
    manifests: dict[CrawlSubset, Manifest] = field(default_factory=dict)
    lacking: list[str] = field(default_factory=list)  # in the order to try them
    previous: dict[str, Row] = field(default_factory=dict)  # of lacking keys that were tried before
    newly_damaged: list[Row] = field(default_factory=list)
    estimated_bytes: int | None = 0

    def name(self, key: str) -> str:
        return self.names.get(key, key)


def make_plan(job: Job) -> Plan:
    require_layout(job.store, job.layout, read_layout(job.store))
    selected = select(job.listed, job.selection)
    plan = Plan(selected, local_names(job, selected))
    for key in selected:
        plan.keys_by_crawl_subset[crawl_subset_of(key)].append(key)
    for crawl_subset, keys in plan.keys_by_crawl_subset.items():
        plan.manifests[crawl_subset] = Manifest(job.store, job.layout, crawl_subset)
        _plan_crawl_subset(job, plan, crawl_subset, keys)

    def last_failure(key: str) -> int:
        row = plan.previous.get(key)
        return (row.finished_at or 0) if row and row.sha256 is None else 0

    plan.lacking.sort(key=last_failure)  # untried keys first, so that missing ones cannot hide them
    return plan


def _plan_crawl_subset(job: Job, plan: Plan, crawl_subset: CrawlSubset, keys: list[str]) -> None:
    # Rows first: a file that another process finishes in between must not look missing.
    batches = plan.manifests[crawl_subset].batches_of(keys)
    sizes = job.store.sizes([plan.name(key) for key in keys])
    lacking = dict.fromkeys(keys)
    known_files = known_bytes = 0
    for row in chain.from_iterable(map(rows_of, batches)):
        if row.size is not None:
            known_files, known_bytes = known_files + 1, known_bytes + row.size
        if row.status == "complete" and (problem := size_problem(row.size, sizes.get(row.local_path))):
            row = row.damaged(problem)
            plan.newly_damaged.append(row)
        if is_settled(job, row):
            del lacking[row.path]
        elif row.status != "pending":
            plan.previous[row.path] = row
    plan.lacking.extend(lacking)

    mean = known_bytes // known_files if known_files else MEAN_SIZES.get(crawl_subset.subset)
    if lacking and (mean is None or plan.estimated_bytes is None):
        plan.estimated_bytes = None
    elif mean is not None and plan.estimated_bytes is not None:
        plan.estimated_bytes += sum(max(0, mean - sizes.get(plan.name(key), 0)) for key in lacking)


def size_problem(recorded: int | None, found: int | None) -> str | None:
    if found is None:
        return "the file is missing"
    return None if found == recorded else f"the file has {found:,} bytes, not {recorded:,}"


def is_settled(job: Job, row: Row) -> bool:
    if row.sha256 is None or job.pinned.get(row.path, row.sha256) != row.sha256:
        return False
    if row.status == "discarded":
        return job.consumer is not None and job.consumer.has_consumed(row.path, row.sha256)
    return row.status == "complete"
