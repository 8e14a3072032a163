"""Deleting what earlier releases kept only for a while, in formats that this one does not read."""

import re

from cc_dagster.store.base import PRIVATE, Store

# By the folder to look in, below .cc-dagster/.
_OUTDATED_CACHES = {
    "documents": re.compile(r"/signatures/minhash1-rensa2(-v2|-stripped)?/|/lines/lines1/"),
    **dict.fromkeys(["manifests", "pages"], re.compile(r"/robots/(records1|answers1-[^/]+)/")),
}
_OUTDATED_PLAN = re.compile(rb'\{"format_version": [12],')


def drop_caches(store: Store) -> None:
    for folder, pattern in _OUTDATED_CACHES.items():
        store.delete(filter(pattern.search, store.list(f"{PRIVATE}/{folder}")))


def drop_shard_plans(store: Store) -> None:
    """A sharded run that was under way must be planned again, and keeps its finished files."""
    for path in store.list(f"{PRIVATE}/runs"):
        if path.endswith("/plan.json") and _OUTDATED_PLAN.match(store.read(path) or b""):
            store.delete(store.list(path.removesuffix("/plan.json")).keys() - {path})
            store.delete([path])
