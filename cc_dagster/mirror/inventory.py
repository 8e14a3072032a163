"""Taking stock of a destination for `status`, from its records and the sizes of its files."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.core.errors import InputError, NewerFormat
from cc_dagster.core.wording import plural
from cc_dagster.mirror.holdings import DownloadHolding
from cc_dagster.mirror.run_status import RunStatus, read_runs
from cc_dagster.mirror.snapshots import readable_snapshots
from cc_dagster.mirror.status import HoldingStatus, ManifestStatus, SnapshotStatus, Status
from cc_dagster.store.base import Store
from cc_dagster.store.holdings import Holding, Target
from cc_dagster.store.layout import Layout
from cc_dagster.store.manifest import ALLOWED_MISSING, Row, rows_of
from cc_dagster.store.snapshot_files import recipe_records

_COUNTS = ("complete", "failed", "pending", "discarded", "missing", "unavailable")
_RUN_PROBLEMS = {
    "blocked": "is blocked by the origin's firewall. It waits for the block to lift",
    "stuck": "is stuck: it has made no progress since {last_progress_at}",
    "dead": "died, and was last seen at {heartbeat_at}. Run it again",
    "failed": "failed ({failure_kind}). Mend the cause and run it again",
}


def read_status(store: Store, layout: Layout, holdings: Sequence[Holding], stuck_after: float) -> Status:
    inventory = _Inventory(store)
    for holding in holdings:
        try:
            inventory.add(holding)
        except NewerFormat:
            raise
        except InputError as error:
            inventory.unreadable[holding.folder] = str(error)
    snapshots = [
        inventory.snapshot_status(files, about)
        for _, files, about in readable_snapshots(store, layout, inventory.unreadable)
    ]
    runs = read_runs(store, stuck_after)
    return Status(
        destination=store.root,
        layout=layout,
        manifests=inventory.manifests,
        snapshots=sorted(snapshots, key=lambda snapshot: snapshot.created_at),
        documents=inventory.others["extract"],
        pages=inventory.others["pages"],
        corpora=inventory.others["corpus"],
        runs=runs,
        unreadable=inventory.unreadable,
        problems=[*_run_problems(runs), *inventory.problems, *inventory.unreadable.values()],
    )


class _Inventory:
    def __init__(self, store: Store) -> None:
        self.manifests: list[ManifestStatus] = []
        self.others: dict[str, list[HoldingStatus]] = defaultdict(list)
        self.unreadable: dict[str, str] = {}
        self.problems: list[str] = []
        self._store = store
        self._sound: dict[str | None, list[pa.Array]] = defaultdict(list)  # names of files, by crawl

    def add(self, holding: Holding) -> None:
        if isinstance(holding, DownloadHolding):
            self._add_downloads(holding)
        else:
            self._add_other(holding)

    def snapshot_status(self, files: pa.Table, about: dict[str, Any]) -> SnapshotStatus:
        crawls = about["crawl"].split(",") if about["crawl"] else list(self._sound)
        sound = pa.chunked_array([names for crawl in crawls for names in self._sound[crawl]], pa.string())
        return SnapshotStatus(
            **{name: about[name] for name in ("data_version", "created_at", "crawl", "files_listed")},
            subset=about.get("subset"),
            recipe=",".join(recipe_records(about)) or None,
            files=files.num_rows,
            bytes=pc.sum(files["size"]).as_py() or 0,
            files_lacking=files.num_rows - (pc.sum(pc.is_in(files["path"], sound)).as_py() or 0),
        )

    def _add_downloads(self, holding: DownloadHolding) -> None:
        table = holding.manifest.read()
        sizes = self._store.sizes(table["local_path"].filter(pc.is_valid(table["sha256"])).to_pylist())
        counts, size, sound = Counter[str](), 0, []
        for row in rows_of(table):
            counts[state := self._state_of(row, sizes)] += 1
            size += (row.size or 0) if state == "complete" else 0
            if state in ("complete", "discarded"):
                sound.append(row.path)
        crawl, subset = holding.crawl_subset
        by_state = {name: counts[name] for name in _COUNTS}
        self.manifests.append(ManifestStatus(crawl=crawl, subset=subset, bytes=size, **by_state))
        self._note(holding.target, sound, failed=counts["failed"], missing=counts["missing"])

    def _state_of(self, row: Row, sizes: dict[str, int]) -> str:
        size = sizes.get(row.local_path)
        if row.status == "complete":
            return "missing" if size is None else "complete" if size == row.size else "failed"
        if row.status != "failed":
            return row.status
        if (row.error or "").startswith(ALLOWED_MISSING):
            return "unavailable"
        # One lost file is damage. A whole folder that is gone was most likely removed on purpose.
        if row.sha256 and size is None and (not sizes or self._folder_is_gone(row.local_path)):
            return "missing"
        return "failed"

    def _folder_is_gone(self, path: str) -> bool:
        return self._store.is_local and not os.path.isdir(os.path.dirname(self._store.location(path)))

    def _add_other(self, holding: Holding) -> None:
        summary, files = holding.summary(), list(holding.files())
        sizes = self._store.sizes([file.path for file in files])
        sound = [file for file in files if sizes.get(file.path) == file.size and not file.damage]
        missing = sum(file.path not in sizes for file in files)
        kind, crawl, subset, name, version = holding.target
        status = HoldingStatus(
            crawl=crawl,
            subset=subset,
            name=name,
            version=version,
            location=self._store.location(holding.folder),
            description=summary.description,
            files=len(sound),
            rows=summary.rows,
            bytes=sum(file.size for file in sound),
            damaged=len(files) - len(sound) - missing,
            missing=missing,
            details=summary.details,
        )
        self.others[kind].append(status)
        self._note(holding.target, [file.name for file in sound], failed=status.damaged, missing=missing)

    def _note(self, target: Target, sound: list[str], *, failed: int, missing: int) -> None:
        self._sound[target.crawl].append(pa.array(sound, pa.string()))
        if failed:
            self.problems.append(f"{target}: {plural(failed, 'file')} failed or damaged. Run the job again.")
        if missing:
            self.problems.append(
                f"{target}: {plural(missing, 'file')} missing. Run the job again to restore what is gone, or "
                "`cc-dagster remove DEST --missing` to forget it."
            )


def _run_problems(runs: Sequence[RunStatus]) -> Iterator[str]:
    for run in runs:
        if run.state in _RUN_PROBLEMS:
            yield f"The run '{run.description}' {_RUN_PROBLEMS[run.state].format(**vars(run))}."
