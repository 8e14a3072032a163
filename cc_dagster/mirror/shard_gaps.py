"""Noticing keys that fall between shards because a list changed after one of them had started.

Shards divide a list by position. Each shard of a list that can change notes the keys that it took.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import pyarrow.compute as pc

from cc_dagster.core.events import Notice
from cc_dagster.core.wording import plural
from cc_dagster.crawls.selection import describe, select
from cc_dagster.crawls.series import series_of
from cc_dagster.mirror.order import DownloadOrder
from cc_dagster.store.base import PRIVATE
from cc_dagster.store.formats import Format
from cc_dagster.store.manifest import Manifest

_FORMAT = Format(version=1)


def shares_folder(crawl_subset: object) -> str:
    return f"{PRIVATE}/shards/{crawl_subset}"


def note_share(order: DownloadOrder, selected: Sequence[str]) -> None:
    folder = _folder(order)
    if folder and order.selection.shard:
        order.store.write(
            f"{folder}/{order.selection.shard[0]}.json", _FORMAT.to_json({"keys": list(selected)})
        )


def warn_of_gaps(order: DownloadOrder) -> list[Notice]:
    folder = _folder(order)
    if not (folder and order.selection.shard and order.crawl_subset):
        return []
    count = order.selection.shard[1]
    store = order.store
    shares = {}
    for path in store.list(folder):
        share = _FORMAT.from_json(store.read(path), store.location(path))
        if share:
            shares[path.rpartition("/")[2].removesuffix(".json")] = share.get("keys", ())
    taken = set[str]().union(*shares.values())
    keys = select(order.listed, replace(order.selection, shard=None), order.new)
    gaps = {key for position, key in enumerate(keys) if str(position % count) in shares and key not in taken}
    if gaps:
        for batch in Manifest(store, order.layout, order.crawl_subset).batches_of(gaps):
            gaps.difference_update(batch.filter(pc.is_valid(batch["sha256"]))["path"].to_pylist())
    crawl = order.crawl_subset.crawl
    remedy = "When all shards are done, run once more without --shard."
    if gaps:
        fell = f"no shard has taken {plural(len(gaps), 'key')}, such as {min(gaps)}"
        return [Notice(f"The list of {crawl} changed after another shard had read it, so {fell}. {remedy}")]
    if len(shares) < count:
        return [
            Notice(f"The list of {crawl} can change between shards, which would leave keys out. {remedy}")
        ]
    return []


def _folder(order: DownloadOrder) -> str | None:
    """None unless this shard asked for a changing list itself. Dagster's shards share one copy."""
    shard = order.selection.shard
    crawl_subset = order.crawl_subset
    if not (shard and crawl_subset and order.writes_snapshot and series_of(crawl_subset.crawl).lists_grow):
        return None
    division = hashlib.sha256(describe(replace(order.selection, shard=(0, shard[1]))).encode()).hexdigest()
    return f"{shares_folder(crawl_subset)}/{division[:16]}"
