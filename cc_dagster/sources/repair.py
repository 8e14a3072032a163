"""Repairing sources and outputs that were found damaged."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from cc_dagster.core.concurrency import offload
from cc_dagster.core.events import Notice
from cc_dagster.core.reports.download import Report
from cc_dagster.core.wording import plural
from cc_dagster.mirror.order import DownloadOrder
from cc_dagster.sources.loop import DamagedHere, Loop
from cc_dagster.transfer.failures import BadAtOrigin


async def fetch_again(loop: Loop, keys: Sequence[str], *, allow_missing: bool = False) -> Report:
    """Repair these sources, and read them. One that was not on the disk is discarded again."""
    order = DownloadOrder(store=loop.store, listed=keys, writes_snapshot=False, allow_missing=allow_missing)
    report = await loop.download_and_discard(order, keys)
    await loop.read_lacking(await offload(loop.downloads.held_files, keys))
    return replace(report, data_version=None)  # no snapshot has just these files


def mark_damaged_sources(loop: Loop) -> None:
    """Have the next download ask the origin about each stored source that could not be read."""
    damaged = loop.failures_of(DamagedHere, BadAtOrigin)
    rows = loop.downloaded(damaged).values()
    loop.downloads.commit([row.damaged(damaged[row.path]) for row in rows if row.status == "complete"])


async def mend_others(loop: Loop, own_keys: Iterable[str]) -> None:
    """Rebuild the folder's files that `verify` found damaged, outside this run's selection."""
    finished = loop.finished
    content = loop.outputs.content
    emit = loop.run.emit
    marked = {row.source: row for row in finished.lost.values() if row.source and row.damage}
    marked = {source: row for source, row in marked.items() if not row.is_abandoned}
    if not marked or loop.run.is_dry:
        return
    keys = sorted({source.key for source in marked}.difference(own_keys))
    if keys:
        emit(Notice(f"Rebuilding {plural(len(keys), 'damaged file')} of {content} outside this selection."))
        report = await fetch_again(loop, keys)
        for key in keys:
            failure = loop.failures.pop(key, None) or report.failures.get(key)
            if failure:
                emit(Notice(f"Could not rebuild the {content} of {key}: {failure}"))
    downloaded = await offload(loop.downloaded, {source.key for source in marked})
    for source, row in marked.items():
        now = downloaded.get(source.key)
        if now and now.sha256 not in (None, source.sha256) and not finished.has(source):
            await offload(loop.outputs.manifest.append, [row.amended(is_abandoned=True)])
            where = loop.store.location(row.path)
            emit(Notice(f"{where} cannot be rebuilt, as its source has changed at the origin. Delete it."))
