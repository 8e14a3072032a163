"""One partition as N steps, which Dagster's executor may run anywhere.

The steps share nothing but the destination, so the list and their reports travel through it. They
are filed under the root run, so re-executing from failure finds those of the steps that succeeded.
"""

import gzip
import io
from collections import Counter
from dataclasses import replace
from typing import Any

import dagster as dg

from cc_dagster.core.errors import InputError
from cc_dagster.core.reports import Report
from cc_dagster.crawls.key_lists import read_list
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.crawls.selection import Selection, select, selection_record
from cc_dagster.mirror.fetching import fetch_into, list_files
from cc_dagster.orchestration.assets.downloads import asset_options, download_output
from cc_dagster.orchestration.config import configured_selection, selection_schema
from cc_dagster.orchestration.metadata.chart import Point, add_up
from cc_dagster.orchestration.metadata.reports import transfer_metadata
from cc_dagster.orchestration.monitor import StepMonitor, as_failure
from cc_dagster.orchestration.namespace import CODE_VERSION, POOL, DownloadSpec, Namespace
from cc_dagster.orchestration.partitions import crawl_of
from cc_dagster.store import open_store
from cc_dagster.store.base import PRIVATE
from cc_dagster.store.errors import storage_errors
from cc_dagster.store.formats import from_json, to_json
from cc_dagster.store.snapshot import Snapshot

_SUMMED = [
    "files_downloaded",
    "files_adopted",
    "bytes_downloaded",
    "bytes_resumed",
    "requests",
    "retries",
    "backoff_seconds",
]


class _Step:
    """What each of the three kinds of step can do."""

    def __init__(self, context: dg.OpExecutionContext, namespace: Namespace, spec: DownloadSpec) -> None:
        resource = namespace.resource(context)
        self._context, self._asset = context, namespace.key(spec.asset_name)
        self._settings = resource.settings()
        self._store = open_store(resource.destination, self._settings)
        self._crawl_subset = CrawlSubset(crawl_of(context.partition_key), spec.subset)
        self._folder = (
            f"{PRIVATE}/runs/{context.run.root_run_id or context.run_id}/{self._asset.to_python_identifier()}"
        )

    def plan(self) -> None:
        selection = configured_selection(self._context.op_config)
        monitor = StepMonitor(self._context, self._asset, selection)
        listed = monitor.run(lambda emit: list_files(*self._crawl_subset, self._settings, emit))
        select(listed, selection)  # a bad selection fails here, once
        with storage_errors(self._store):
            self._store.prepare()
            self._store.write(f"{self._folder}/paths.gz", gzip.compress("\n".join(listed).encode(), 1))
            self._store.write(f"{self._folder}/plan.json", to_json(selection_record(selection)))

    def shard(self, index: int, count: int) -> None:
        selection = replace(self._planned_selection(), shard=(index, count))
        monitor, report = self._fetch(selection, writes_snapshot=False)
        result = {"report": report.as_dict(), "history": monitor.history.points}
        self._store.write(f"{self._folder}/shard-{index}.json", to_json(result))

    def gather(self, count: int) -> dg.Output[Snapshot]:
        """An unsharded run, which finds every file in place and so writes the very same snapshot."""
        selection = self._planned_selection()
        results = [
            from_json(self._store.read(path), path)
            for path in self._store.list(self._folder)
            if "/shard-" in path
        ]
        monitor, whole = self._fetch(selection, writes_snapshot=True)
        report = _add_up(whole, [Report(**result["report"]) for result in results if result])
        histories = [[Point(*point) for point in result["history"]] for result in results if result]
        stats = transfer_metadata(report, selection, add_up([*histories, monitor.history.points]))
        output = download_output(self._store, self._crawl_subset, report, stats | {"shards": count})
        self._store.delete(self._store.list(self._folder))
        return output

    def _fetch(self, selection: Selection, *, writes_snapshot: bool) -> tuple[StepMonitor, Report]:
        listed = read_list(io.BytesIO(self._read("paths.gz")), "the run's list", self._settings.base_url)
        options: dict[str, Any] = {
            "listed": listed,
            "writes_snapshot": writes_snapshot,
            "run_id": self._context.run_id,
        }
        monitor = StepMonitor(self._context, self._asset, selection)
        return monitor, monitor.run(
            lambda emit: fetch_into(
                self._store, *self._crawl_subset, selection, self._settings, emit, **options
            )
        )

    def _planned_selection(self) -> Selection:
        where = self._store.location(f"{self._folder}/plan.json")
        record = from_json(self._read("plan.json"), where)
        if record is None:  # unlike an empty record, which selects the whole crawl
            raise InputError(f"{where} is damaged. Re-execute all steps; finished files are kept.")
        return Selection(**record)

    def _read(self, name: str) -> bytes:
        with storage_errors(self._store):
            data = self._store.read(f"{self._folder}/{name}")
        if data is None:
            raise InputError(
                f"This run's plan is not in {self._store.root}. Every worker must see the same destination: "
                "use a bucket or a shared folder. If they do, re-execute all steps."
            )
        return data


def _add_up(whole: Report, shards: list[Report]) -> Report:
    parts = [whole, *shards]
    totals: dict[str, Any] = {name: sum(getattr(part, name) for part in parts) for name in _SUMMED}
    seconds = whole.seconds + max((shard.seconds for shard in shards), default=0)
    return replace(
        whole,
        **totals,
        files_skipped=max(0, whole.files_selected - totals["files_downloaded"] - totals["files_adopted"]),
        retries_by_reason=dict(sum((Counter(part.retries_by_reason) for part in parts), Counter())),
        max_attempts=max(part.max_attempts for part in parts),
        blocked_seconds=max(part.blocked_seconds for part in parts),
        seconds=round(seconds, 3),
        throughput_mb_s=round(totals["bytes_downloaded"] / 1e6 / max(seconds, 1e-3), 3),
    )


def sharded_asset(namespace: Namespace, spec: DownloadSpec, count: int) -> dg.AssetsDefinition:
    name, schema = namespace.name(spec.asset_name), selection_schema(spec.selection)
    shared: dict[str, Any] = {"pool": POOL, "required_resource_keys": {namespace.resource_key}}
    after = {"after": dg.In(dg.Nothing)}

    @dg.op(name=f"{name}_plan", config_schema=schema, out=dg.Out(dg.Nothing), **shared)
    def plan(context: dg.OpExecutionContext) -> None:
        with as_failure():
            _Step(context, namespace, spec).plan()

    def shard_op(index: int) -> dg.OpDefinition:
        @dg.op(name=f"{name}_shard_{index}", ins=after, out=dg.Out(dg.Nothing), **shared)
        def shard(context: dg.OpExecutionContext) -> None:
            with as_failure():
                _Step(context, namespace, spec).shard(index, count)

        return shard

    out = dg.Out(io_manager_key=namespace.io_manager_key)

    @dg.op(name=f"{name}_gather", ins=after, out=out, code_version=CODE_VERSION, **shared)
    def gather(context: dg.OpExecutionContext) -> dg.Output[Snapshot]:
        with as_failure():
            return _Step(context, namespace, spec).gather(count)

    def download() -> Any:
        planned = plan()
        return gather([shard_op(index)(planned) for index in range(count)])

    # The same launchpad keys as without shards.
    config = dg.ConfigMapping(lambda given: {plan.name: {"config": given}}, schema)
    asset: dg.AssetsDefinition = dg.graph_asset(**asset_options(namespace, spec), config=config)(download)
    return asset
