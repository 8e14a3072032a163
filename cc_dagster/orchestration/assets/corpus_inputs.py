"""What a corpus asset is built from: which partitions, whether they may be used, and what has changed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import dagster as dg

from cc_dagster.core.errors import InputError
from cc_dagster.core.given_values import files_digest
from cc_dagster.core.user_files import open_user_file
from cc_dagster.core.wording import grouped_by_reason, some_names
from cc_dagster.crawls.ranges import among_held
from cc_dagster.jobs.takedowns import read_takedowns
from cc_dagster.orchestration.assets.corpus_spec import CorpusSpec, short_digest
from cc_dagster.orchestration.assets.named_query import NamedQuery
from cc_dagster.orchestration.assets.stale_documents import DocumentsAsset, noting_staleness
from cc_dagster.orchestration.internals import materialized_partitions
from cc_dagster.orchestration.namespace import Namespace
from cc_dagster.orchestration.partitions import CRAWLS
from cc_dagster.orchestration.products import Product
from cc_dagster.orchestration.recorded import (
    Materialization,
    history_of,
    latest_materialization,
    latest_observation,
    removed_partition,
)
from cc_dagster.orchestration.removals import Removals
from cc_dagster.store.base import Store, storage_errors

InputVersions = Mapping[str, Any]  # JSON values that differ whenever a build would

_DATA_VERSION_TAG = "dagster/data_version"
_Partitions = Mapping[str, Materialization]


class CorpusChoice(NamedTuple):
    """What one build takes. `exclude` has the corpus's own files, and those that its documents predate."""

    versions: InputVersions
    exclude: list[str]
    warnings: list[str]


@dataclass(frozen=True)
class CorpusInputs:
    """The inputs of one corpus asset.

    Dagster sees no file change, and ignores a dependency on 100 partitions or more, as on all crawls.
    So the corpus also depends on markers: external assets whose data versions stand for its inputs.
    """

    namespace: Namespace
    name: str
    spec: CorpusSpec
    documents: Sequence[DocumentsAsset]
    with_robots: Sequence[Product]  # the assets that can hold the robots.txt records for `opt_outs`

    @property
    def asset(self) -> dg.AssetKey:
        return self.namespace.key(f"{self.name}_corpus")

    @property
    def marker(self) -> dg.AssetKey:
        return self.namespace.key(f"{self.name}_corpus_inputs")

    @property
    def sources(self) -> list[Product]:
        return [one.product for one in self.documents]

    @property
    def queries(self) -> list[NamedQuery]:
        return [one.query for one in self.documents if one.query]

    def reads(self, source: Product, held: Sequence[str]) -> Sequence[str]:
        """The partitions to read of a source that holds these. Both go from the oldest to the newest."""
        return self.spec.reads(source.name, held)

    def choose(self, instance: dg.DagsterInstance, store: Store) -> CorpusChoice:
        """Raises InputError, with what to do first, unless a build now would be what the definitions say."""
        held = self._held(instance, store)
        choice = CorpusChoice(self._versions(instance, held, store), [*self.spec.exclude], [])
        for source in self.documents:
            partitions = held[source.product.name]
            self._require_partitions(instance, source.product, partitions)
            _require_destination(source, partitions, store)
            _allow_for_query(instance, source, partitions, choice)
            _allow_for_options(store, source, partitions, choice)
        for path in choice.exclude:
            with open_user_file(path, "Put it where Dagster's processes can read it. It may be empty."):
                pass
        everything = [made for partitions in held.values() for made in partitions.values()]
        unmatched = [made.metadata["unmatched"] for made in everything if "unmatched" in made.metadata]
        if unmatched and not any(made.metadata["documents_kept"] for made in everything):
            raise InputError(f"There is no document to build the corpus from. {' '.join(unmatched[:3])}")
        choice.warnings.extend(unmatched[:3])
        return choice

    def wanted_build(self, instance: dg.DagsterInstance, store: Store) -> str | None:
        """A token for the build that is due, or None. Raises InputError if there can be none now."""
        built = latest_materialization(instance, self.asset, None)
        versions = self.choose(instance, store).versions
        if built and not any(_changes(built, versions)):
            return None
        return short_digest(versions, built.get("data_version"))

    def stale_marks(
        self, instance: dg.DagsterInstance, store: Store
    ) -> Iterator[dg.AssetMaterialization | dg.AssetObservation]:
        """The events that the UI lacks in order to show whether the corpus is stale, and why."""
        for query in self.queries:
            query.remember_exclusions(instance)
        built = next(history_of(instance, self.asset, None), None)
        if not built:
            return
        versions = self._versions(instance, self._held(instance, store), store)
        changes = " ".join(_changes(built.metadata, versions))
        if changes or "input_values" in built.metadata:  # without them, a build names no marker's version
            yield from self.marks(instance, versions, changes)
        yield from noting_staleness(instance, self.asset, None, built, changes)

    def marker_versions(self, versions: InputVersions) -> dict[dg.AssetKey, str]:
        own = short_digest({name: value for name, value in versions.items() if name != "queries"})
        return {self.marker: own} | {one.marker: versions["queries"][one.name] for one in self.queries}

    def marks(
        self, instance: dg.DagsterInstance, versions: InputVersions, changes: str = ""
    ) -> Iterator[dg.AssetMaterialization]:
        """These are materializations, because Dagster ignores the observations of an external asset."""
        for key, version in self.marker_versions(versions).items():
            event = instance.get_latest_materialization_event(key)
            last = event.asset_materialization if event else None
            if not last or (last.tags or {}).get(_DATA_VERSION_TAG) != version:
                summary = {"summary": changes or f"{self.name}_corpus is built from this state."}
                yield dg.AssetMaterialization(key, metadata=summary, tags={_DATA_VERSION_TAG: version})

    def _held(self, instance: dg.DagsterInstance, store: Store) -> dict[str, _Partitions]:
        """The materializations to read, by asset and partition. Those removed since do not count."""
        removed = Removals(store)

        def is_removed(source: Product, key: str, made: Materialization) -> bool:
            if made.destination == store.root:
                return source.is_among(removed, key, made)
            noted = latest_observation(instance, source.asset, key, "state", made.time)
            return noted.get("state") == "removed"

        held: dict[str, _Partitions] = {}
        for source in self.sources:
            pinned = self.spec.partitions_of(source.name) if self.spec.is_pinned else None
            partitions = {}
            for key in sorted(pinned or materialized_partitions(instance, source.asset)):
                made = next(history_of(instance, source.asset, key), None)
                if made and not is_removed(source, key, made):
                    partitions[key] = made
            read = self.reads(source, [*partitions])
            held[source.name] = {key: made for key, made in partitions.items() if key in read}
        return held

    def _versions(
        self, instance: dg.DagsterInstance, held: Mapping[str, _Partitions], store: Store
    ) -> InputVersions:
        lists = [path for one in self.documents for path in one.options.lists]
        with storage_errors(store):
            takedowns = read_takedowns(store).version
        outdated = (_why_unusable(store, one, held[one.product.name]) for one in self.documents)
        if_any = {"takedowns": takedowns, "outdated": " ".join(filter(None, outdated))}
        return {
            "steps": self.spec.fingerprint(),
            "documents": {name: {key: each[key].version for key in each} for name, each in held.items()},
            "destination": store.root,
            "queries": {query.name: query.version() for query in self.queries},
            "robots": self._robots_versions(instance),
            "filters": short_digest(self.spec.steps.fingerprint()),
            "lists": {path: files_digest([path]) for path in (*self.spec.exclude, *lists)},
            **{name: value for name, value in if_any.items() if value},
        }

    def _robots_versions(self, instance: dg.DagsterInstance) -> list[str]:
        """What decides the robots.txt records of `opt_outs`: its crawls, and what the assets hold of them."""
        if not self.spec.steps.opt_outs:
            return []
        terms = self.spec.steps.opt_outs.upper()
        known = instance.get_dynamic_partitions(CRAWLS)
        crawls = {crawl for term in terms.split(",") for crawl in among_held(term, known)}
        held = (
            latest_materialization(instance, one.asset, key) for one in self.with_robots for key in crawls
        )
        moving = [crawl for crawl in crawls if crawl not in terms]
        return sorted([*moving, *(made["data_version"] for made in held if made)])

    def _require_partitions(self, instance: dg.DagsterInstance, source: Product, held: _Partitions) -> None:
        name = source.asset.to_user_string()
        for key in self.spec.partitions_of(source.name):
            if key not in held and latest_materialization(instance, source.asset, key):
                raise removed_partition(source.asset, key)
            if key not in held:
                raise InputError(f"{name} is not materialized for {key}. Materialize it first.")
        if not held:
            among = f" of {self.spec.options.crawls}" if self.spec.options.crawls else ""
            raise InputError(f"{name} is not materialized for any crawl{among}. Materialize it first.")


def _allow_for_query(
    instance: dg.DagsterInstance, source: DocumentsAsset, held: _Partitions, choice: CorpusChoice
) -> None:
    """Apply the exclusions that a query has gained. Raises InputError if it has changed in any other way."""
    hashes = {key: made.metadata.get("query") for key, made in held.items()}
    behind = source.query.behind_in_exclusions(instance, hashes) if source.query else []
    if source.query and behind:
        choice.warnings.append(
            f"The exclusions of the query {source.query.name} have gained lines since {source.product.name} "
            f"was materialized for {some_names(behind)}, so this build applies them to all of its documents."
        )
        choice.exclude.extend(source.query.query.exclude)


def _allow_for_options(store: Store, source: DocumentsAsset, held: _Partitions, choice: CorpusChoice) -> None:
    """Take documents that differ from their definition where that is harmless. Raises InputError if not."""
    name = source.product.name
    unusable = _why_unusable(store, source, held)
    if unusable:
        raise InputError(f"{unusable} Then materialize the corpus.")
    reasons = {}
    for key, made in held.items():
        found = source.differences(store, made)
        if found and source.is_of_this_definition(made):
            reasons[key] = "Its options were set in the launchpad."
        elif found:
            reasons[key] = " ".join(f"{one.reason}." for one in found)
    if reasons:
        choice.warnings.append(
            f"The corpus takes {name} as it is, less any excluded pages. {grouped_by_reason(reasons)}"
        )
    if reasons or any(source.former_publishers(store, made) for made in held.values()):
        choice.exclude.extend(source.options.exclude)


def _why_unusable(store: Store, source: DocumentsAsset, held: _Partitions) -> str:
    """Which partitions predate a change that no build can make up for, or nothing."""
    name = source.product.name
    reasons = {
        key: [one.reason for one in source.differences(store, made) if not one.is_usable]
        for key, made in held.items()
        if not source.is_of_this_definition(made)
    }
    keys = [key for key in reasons if reasons[key]]
    if keys:
        why = "".join(
            f"{reason}. " for reason in dict.fromkeys(each for key in keys for each in reasons[key])
        )
        return f"The options of {name} have changed. {why}Materialize {name} again for {', '.join(keys)}."
    former = {key: source.former_publishers(store, made) for key, made in held.items()}
    return grouped_by_reason(
        {f"{name} {key}": f"{one.reason}." for key, one in former.items() if one and not one.is_usable}
    )


def _require_destination(source: DocumentsAsset, held: _Partitions, store: Store) -> None:
    elsewhere = {key: made.destination for key, made in held.items() if made.destination != store.root}
    if elsewhere:
        raise InputError(
            f"The corpus's documents lie elsewhere. The destination is {store.root}, but "
            f"{source.product.name} has {some_names([*elsewhere])} in "
            f"{' and '.join(sorted({*elsewhere.values()}))}. Materialize those partitions again, with the "
            "asset before them. Or set the destination back, or leave them out of the corpus's `crawls`."
        )


def _changes(built: Mapping[str, Any], now: InputVersions) -> Iterator[str]:
    """A sentence for each input that the last build recorded, and that has changed since."""
    then = {**now, "takedowns": None, **built, **built.get("input_values", {})}
    if "outdated" in now:
        yield now["outdated"]
    if then["takedowns"] != now.get("takedowns"):
        yield "The destination's takedowns have changed."
    for name, version in now["queries"].items():
        if then["queries"].get(name, version) != version:
            yield f"The query {name} has changed."
    lists = [path for path, digest in now["lists"].items() if then["lists"].get(path) != digest]
    yield from (f"The file {path} has changed." for path in lists)
    if then["filters"] != now["filters"]:
        yield "The corpus's steps or the code of its filters have changed."
    elif then["steps"] != now["steps"] and not lists:
        yield "The corpus's steps or its exclusion files have changed."
    if then["robots"] != now["robots"]:
        yield "There are new robots.txt records for the opt-outs."
    if then["destination"] != now["destination"]:
        yield f"The destination is now {now['destination']}."
    for name in sorted({*then["documents"], *now["documents"]}):
        before = then["documents"].get(name, {})
        after = now["documents"].get(name, {})
        differences = {
            "has gained": after.keys() - before.keys(),
            "has other documents for": {key for key in after if before.get(key, after[key]) != after[key]},
            "no longer supplies": before.keys() - after.keys(),
        }
        yield from (
            f"{name} {verb} {some_names(sorted(keys))}." for verb, keys in differences.items() if keys
        )
