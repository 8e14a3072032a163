"""The steps of the migration, in their order.

A step may be killed at any point and run again, and on a bucket two machines may run it at once. So it
leaves alone what is already converted, and writes the new before it deletes the old. It may be given a
`Preview`, so it reaches the destination only through the methods of `Store`.
"""

from collections.abc import Callable

from cc_dagster.migration.caches import drop_caches, drop_shard_plans
from cc_dagster.migration.corpora import convert_last_builds
from cc_dagster.migration.cursors import convert_cursors
from cc_dagster.migration.documents import convert_documents_manifests
from cc_dagster.migration.exclusions import convert_exclusions_of_recipes, note_exclusions_of_queries
from cc_dagster.migration.journals import add_checksums
from cc_dagster.migration.queries import forget_doubtful_hits, note_last_runs
from cc_dagster.store.base import Store

STEPS: list[Callable[[Store], None]] = [
    add_checksums,
    convert_documents_manifests,
    note_last_runs,
    note_exclusions_of_queries,
    forget_doubtful_hits,
    convert_exclusions_of_recipes,
    convert_cursors,
    convert_last_builds,
    drop_caches,
    drop_shard_plans,
]
