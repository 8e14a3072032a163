"""Taking stock of a destination for `status`, from its records and the sizes of its files."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.core.errors import InputError, NewerFormat
from cc_dagster.core.wording import plural
from cc_dagster.inventory.graph import Inventory
from cc_dagster.inventory.holding import Inspected
from cc_dagster.inventory.status import ConsumerStatus, RunStatus, SnapshotStatus, Status
from cc_dagster.jobs.heartbeats import Heartbeat, RunState, read_heartbeats
from cc_dagster.jobs.news.note import news_problems
from cc_dagster.jobs.takedowns import read_takedowns
from cc_dagster.store.base import Store
from cc_dagster.store.snapshot_files import readable_snapshots, recipe_records
from cc_dagster.store.targets import Kind, Target

_RUN_PROBLEMS = {
    "blocked": "is blocked by the origin's firewall. It waits for the block to lift",
    "stuck": "is stuck: it has made no progress since {last_progress_at}",
    "dead": "died, and was last seen at {heartbeat_at}. Run it again",
    "failed": "failed ({failure_kind}). Mend the cause and run it again",
}


def read_status(inventory: Inventory, stuck_after: float) -> Status:
    store = inventory.store
    statuses: dict[Kind, list[Any]] = defaultdict(list)
    sound_by_crawl: dict[str | None, list[pa.Array]] = defaultdict(list)
    unreadable: dict[str, str] = {}
    problems: list[str] = []
    for holding in inventory.holdings:
        try:
            found = holding.inspect()
        except NewerFormat:
            raise
        except InputError as error:
            unreadable[holding.folder] = str(error)
            continue
        statuses[holding.target.kind].append(found.status)
        sound_by_crawl[holding.target.crawl].append(pa.array(found.sound, pa.string()))
        problems += _file_problems(holding.target, found)
    problems += _takedown_problems(store)
    snapshots = [
        _snapshot_status(files, about, sound_by_crawl)
        for _, files, about in readable_snapshots(store, inventory.layout, unreadable)
    ]
    runs = [
        _run_status(beat, beat.state(stuck_after))
        for beat in read_heartbeats(store).values()
        if beat.kind != "feed" or not beat.has_ended  # a consumer that died has left nothing half done here
    ]
    run_problems = [
        f"The run '{run.description}' {_RUN_PROBLEMS[run.state].format(**vars(run))}."
        for run in runs
        if run.state in _RUN_PROBLEMS
    ]
    return Status(
        destination=store.root,
        layout=inventory.layout,
        manifests=statuses["download"],
        snapshots=sorted(snapshots, key=lambda snapshot: snapshot.created_at),
        documents=statuses["extract"],
        pages=statuses["pages"],
        tables=statuses["scan"],
        corpora=statuses["corpus"],
        consumers=[
            ConsumerStatus(
                name=one.name,
                reads=one.description,
                unread_documents=one.rows,
                unread_files=one.details["files"],
            )
            for one in statuses["feed"]
        ],
        runs=runs,
        unreadable=unreadable,
        problems=[*run_problems, *problems, *news_problems(store), *dict.fromkeys(unreadable.values())],
    )


def _takedown_problems(store: Store) -> Iterator[str]:
    try:
        if not read_takedowns(store).is_erased:
            yield f"A takedown is in force, but not all is erased. Run `cc-dagster takedown {store.root}`."
    except NewerFormat:
        raise
    except InputError as error:
        yield str(error)


def _file_problems(target: Target, found: Inspected) -> Iterator[str]:
    if found.failed:
        yield f"{target}: {plural(found.failed, 'file')} failed or damaged. Run the job again."
    if found.missing:
        yield (
            f"{target}: {plural(found.missing, 'file')} missing. Run the job again to restore what is gone, "
            "or `cc-dagster remove DEST --missing` to forget it."
        )


def _snapshot_status(
    files: pa.Table, about: dict[str, Any], sound_by_crawl: Mapping[str | None, list[pa.Array]]
) -> SnapshotStatus:
    crawls = about["crawl"].split(",") if about["crawl"] else list(sound_by_crawl)
    sound = pa.chunked_array([names for crawl in crawls for names in sound_by_crawl[crawl]], pa.string())
    return SnapshotStatus(
        **{name: about[name] for name in ("data_version", "created_at", "crawl", "files_listed")},
        subset=about.get("subset"),
        recipe=",".join(recipe_records(about)) or None,
        table=about.get("table"),
        files=files.num_rows,
        bytes=pc.sum(files["size"]).as_py() or 0,
        files_lacking=files.num_rows - (pc.sum(pc.is_in(files["path"], sound)).as_py() or 0),
    )


def _run_status(beat: Heartbeat, state: RunState) -> RunStatus:
    is_alive = state not in ("dead", "failed")
    return RunStatus(
        state=state,
        kind=beat.kind,
        description=beat.description,
        crawls=sorted({target.crawl for target in beat.targets if target.crawl}),
        run_id=beat.run_id,
        host=beat.host,
        pid=beat.pid,
        started_at=_iso(beat.started_at),
        heartbeat_at=_iso(beat.heartbeat_at),
        last_progress_at=_iso(beat.last_progress_at),
        progress=beat.progress,
        waiting=beat.waiting if is_alive else None,
        waiting_until=_iso(beat.waiting_until) if beat.waiting_until and is_alive else None,
        last_error=beat.last_error,
        failure_kind=beat.failure_kind,
    )


def _iso(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, UTC).isoformat(timespec="seconds")
