"""Whether a documents asset's partitions are what its definition says now, and the check that shows it.

Dagster tells that a partition is stale only once it is selected, and never why.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import dagster as dg

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import grouped_by_reason
from cc_dagster.crawls.ids import SHIPPED_CRAWLS
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.documents.options import ExtractionOptions
from cc_dagster.documents.recipe import Recipe, make_recipe
from cc_dagster.orchestration.advice import for_dagster
from cc_dagster.orchestration.assets.changed_options import (
    Difference,
    differences_between,
    former_publishers_of,
    stored_recipes,
)
from cc_dagster.orchestration.assets.documents import documents_code_version
from cc_dagster.orchestration.assets.named_query import NamedQuery
from cc_dagster.orchestration.failures import as_failure
from cc_dagster.orchestration.internals import (
    check_shows_otherwise,
    evaluation_without_a_run,
    keep_in_view,
    materialized_partitions,
)
from cc_dagster.orchestration.namespace import Namespace
from cc_dagster.orchestration.products import Product
from cc_dagster.orchestration.recorded import Materialization, history_of, latest_observation
from cc_dagster.orchestration.removals import Removals
from cc_dagster.orchestration.resource import destination_of
from cc_dagster.store.base import Store, storage_errors
from cc_dagster.store.snapshot_files import present_version

_CHECK = "partitions_are_current"
_UP_TO_DATE = "No."


@dataclass(frozen=True)
class DocumentsAsset:
    """An asset that a corpus can read. It has a `query` if its documents are made from pages."""

    product: Product
    options: ExtractionOptions
    query: NamedQuery | None = None

    def is_of_this_definition(self, made: Materialization) -> bool:
        """Whether the options are unchanged since. Any difference then came from the launchpad."""
        return made.code_version == documents_code_version(self.product.subset or "", self.options)

    def differences(self, store: Store, made: Materialization) -> list[Difference]:
        """What these options would do otherwise than those of the materialization did."""
        try:
            wanted = self._recipe(made)
        except InputError as error:
            return [Difference(for_dagster(str(error)).removesuffix("."))]
        if wanted.hash == made.metadata.get("recipe") or made.destination != store.root:
            return []
        stored = stored_recipes(store, made.version)
        latest = [one for one in stored if one.hash == made.metadata.get("recipe")] or stored
        return list(differences_between(latest[0], wanted)) if latest else []

    def former_publishers(self, store: Store, made: Materialization) -> Difference | None:
        """Whether a month of news holds sites that the domains have lost since.

        With `days: new`, a run keeps the documents of discarded files, so materializing does not mend that.
        """
        is_narrowed = self.product.series.lists_grow and (self.options.domains or self.options.domains_from)
        if not (is_narrowed and made.destination == store.root and self.is_of_this_definition(made)):
            return None
        try:
            wanted = self._recipe(made)
        except InputError:  # then `differences` says what is wrong
            return None
        if wanted.hash != made.metadata.get("recipe"):  # the launchpad chose the sites
            return None
        return former_publishers_of(stored_recipes(store, made.version), wanted.required_sites())

    def stale_marks(
        self, instance: dg.DagsterInstance, store: Store
    ) -> Iterator[dg.AssetObservation | dg.AssetCheckEvaluation]:
        """The events that the UI lacks in order to show which partitions are stale, and why."""
        asset = self.product.asset
        reasons = {}
        has_news = False
        for key, made in self._held(instance, store).items():
            reasons[key] = reason = self._why_stale(store, made)
            for observation in noting_staleness(instance, asset, key, made, reason):
                has_news = True
                yield observation
        result = _result(reasons)
        key_of_check = dg.AssetCheckKey(asset, _CHECK)
        if has_news or (reasons and check_shows_otherwise(instance, key_of_check, result.passed)):
            yield evaluation_without_a_run(instance, key_of_check, result)

    def check(self, namespace: Namespace) -> dg.AssetChecksDefinition:
        @dg.asset_check(
            asset=self.product.asset,
            name=_CHECK,
            description="Warns of partitions that predate a change to the options, the query or the "
            "takedowns. A sensor evaluates it too.",
            required_resource_keys={namespace.resource_key},
        )
        def check(context: dg.AssetCheckExecutionContext) -> dg.AssetCheckResult:
            with as_failure():
                store = destination_of(namespace.resource(context))
                held = self._held(context.instance, store)
                result = _result({key: self._why_stale(store, made) for key, made in held.items()})
            return keep_in_view(context, result)

        return check

    def _recipe(self, made: Materialization) -> Recipe:
        crawl_subset = CrawlSubset(max(SHIPPED_CRAWLS), self.product.subset or "")
        return make_recipe(crawl_subset, self.options, query=made.metadata.get("query"))

    def _held(self, instance: dg.DagsterInstance, store: Store) -> dict[str, Materialization]:
        removed = Removals(store)
        asset = self.product.asset
        keys = sorted(materialized_partitions(instance, asset))
        latest = {key: next(history_of(instance, asset, key), None) for key in keys}
        return {
            key: made
            for key, made in latest.items()
            if made and not self.product.is_among(removed, key, made)
        }

    def _why_stale(self, store: Store, made: Materialization) -> str:
        """In sentences, or nothing if the partition is current."""
        reasons = []
        if self.query and made.metadata.get("query") != self.query.version():
            reasons.append(f"The query {self.query.name} has changed, so {self.query.name}_pages comes first")
        if not self.is_of_this_definition(made):
            reasons += [one.reason for one in self.differences(store, made)]
        former = self.former_publishers(store, made)
        if former and not former.is_usable:
            reasons.append(former.reason)
        with storage_errors(store):
            if (
                made.destination == store.root
                and present_version(store, "tree", made.version) != made.version
            ):
                reasons.append("A takedown has taken pages out of it")
        return "".join(f"{reason}. " for reason in reasons).strip()


def noting_staleness(
    instance: dg.DagsterInstance,
    asset: dg.AssetKey,
    partition: str | None,
    made: Materialization,
    reason: str,
) -> Iterator[dg.AssetObservation]:
    """An observation with the reason, or that there is none, unless the asset says so already."""
    said = latest_observation(instance, asset, partition, "out_of_date", made.time)
    if said.get("out_of_date", _UP_TO_DATE) != (reason or _UP_TO_DATE):
        description = "It is out of date." if reason else "It is up to date again."
        yield dg.AssetObservation(asset, description, {"out_of_date": reason or _UP_TO_DATE}, partition)


def _result(reasons: Mapping[str, str]) -> dg.AssetCheckResult:
    stale = {key: reason for key, reason in reasons.items() if reason}
    summary = f"Materialize these again. {grouped_by_reason(stale)}" if stale else "No partition is stale."
    return dg.AssetCheckResult(
        passed=not stale,
        severity=dg.AssetCheckSeverity.WARN,
        metadata={"summary": summary, "stale_partitions": len(stale)},
    )
