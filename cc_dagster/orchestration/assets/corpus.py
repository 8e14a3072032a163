"""The asset of a named corpus, and how to tell that it is out of date."""

import hashlib
import json
import os
import pkgutil
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import dagster as dg

from cc_dagster.core.errors import InputError
from cc_dagster.core.settings import Settings
from cc_dagster.core.wording import plural, printable, suggestion
from cc_dagster.corpora.steps import DEDUP_MODES, Steps, check_name, require_extra
from cc_dagster.crawls.series import series_of
from cc_dagster.jobs.job import Job
from cc_dagster.orchestration.assets.job_assets import Arguments, JobAsset, job_asset
from cc_dagster.orchestration.internals import materialized_partitions
from cc_dagster.orchestration.metadata.corpus import CORPUS
from cc_dagster.orchestration.metadata.values import Metadata
from cc_dagster.orchestration.namespace import CODE_VERSION, EXTRACTION_POOL, AssetOptions, Namespace
from cc_dagster.orchestration.partitions import crawl_of
from cc_dagster.orchestration.recorded import Recorded, latest_materialization, removed_partition
from cc_dagster.orchestration.step import Step
from cc_dagster.store import open_store
from cc_dagster.store.base import storage_errors
from cc_dagster.store.targets import removed_targets

_KEYS = ("documents", "crawls", "exclude", "where", "filters", "dedup")
_DATA_VERSION_TAG = "dagster/data_version"


@dataclass(frozen=True, kw_only=True)
class CorpusSpec:
    """It reads the pinned `crawls` of each asset in `documents`, or its `last` newest, or else all."""

    documents: tuple[str, ...] = ("documents",)
    crawls: tuple[str, ...] = ()
    last: int | None = None
    exclude: str | None = None
    steps: Steps = field(default_factory=Steps)

    def fingerprint(self) -> str:
        """Covers the steps, the filters' code and the exclusion file's bytes as they are now."""
        return _digest(self.steps.fingerprint(), self.exclude and _file_digest(self.exclude))

    def partitions_of(self, documents: str) -> list[str]:
        """The pinned partition keys that belong to this asset."""
        is_news = documents == "news_documents"
        own = [crawl for crawl in self.crawls if series_of(crawl).is_in_catalog != is_news]
        return [crawl.removeprefix("CC-NEWS-") for crawl in own]


def corpus_spec(given: CorpusSpec | Mapping[str, Any] | None) -> CorpusSpec:
    """From what a user wrote in Python or YAML. Raises InputError."""
    require_extra()
    if isinstance(given, CorpusSpec):
        return given
    if not isinstance(given := given or {}, Mapping):
        raise InputError(f"A corpus is a mapping with any of the keys {', '.join(_KEYS)}.")
    if unknown := [str(key) for key in given if key not in _KEYS]:
        near = suggestion(unknown[0], _KEYS) or f" Its keys are {', '.join(_KEYS)}."
        raise InputError(f"A corpus has no key '{printable(unknown[0])}'.{near}")
    filters, crawls = given.get("filters") or {}, _words(given.get("crawls") or ())
    if isinstance(filters, Mapping):
        filters = {name: _imported(each) if isinstance(each, str) else each for name, each in filters.items()}
    last = re.fullmatch(r"last:([1-9][0-9]*)", ",".join(crawls).lower())
    if not last and any(":" in crawl or ".." in crawl or crawl.lower() == "latest" for crawl in crawls):
        raise InputError("A corpus's crawls are a list of ids, or last:N for the newest that have documents.")
    spec = CorpusSpec(
        documents=_words(given.get("documents") or "documents"),
        crawls=() if last else tuple(sorted({crawl_of(crawl) for crawl in crawls})),
        last=int(last[1]) if last else None,
        exclude=os.path.abspath(os.path.expanduser(given["exclude"])) if given.get("exclude") else None,
        steps=Steps(where=given.get("where"), filters=filters, dedup=given.get("dedup") or "near"),
    )
    pinned = {name: spec.partitions_of(name) for name in spec.documents}
    if spec.crawls and not (all(pinned.values()) and len(set().union(*pinned.values())) == len(spec.crawls)):
        raise InputError(
            f"The crawls {', '.join(spec.crawls)} do not fit the assets {', '.join(spec.documents)}. Name "
            "news months if and only if `documents` has news_documents, and crawls for the other assets."
        )
    if spec.steps.where:
        from cc_dagster.corpora.verdicts import check_where

        check_where(spec.steps.where)
    return spec


def corpus_assets(
    namespace: Namespace, name: str, spec: CorpusSpec, options: AssetOptions
) -> list[dg.AssetsDefinition | dg.AssetSpec]:
    """The corpus, and an external asset whose events mark it as stale."""
    check_name(name)

    def decide(step: Step) -> Arguments:
        chosen = _chosen(step.context.instance, namespace, spec, step.settings)
        destinations = {found["destination"] for each in chosen.values() for found in each.values()}
        if len(destinations) > 1:
            raise InputError(
                f"The documents lie in several destinations: {', '.join(sorted(destinations))}. Materialize "
                "them all into one, or pin the corpus to the crawls of one."
            )
        counts = (f"{plural(len(each), 'partition')} of {asset}" for asset, each in chosen.items())
        step.context.log.info(f"Taking {' and '.join(counts)}.")
        return {
            "destination": destinations.pop(),
            "documents": _versions(chosen),
            "steps": spec.fingerprint(),
        }

    def make_job(step: Step, arguments: Arguments) -> Job[Any]:
        from cc_dagster.corpora.job import CorpusJob

        return CorpusJob(
            store=open_store(arguments["destination"], step.settings),
            settings=step.settings,
            name=name,
            steps=spec.steps,
            snapshots=[version for each in arguments["documents"].values() for version in each.values()],
            exclude=spec.exclude,
        )

    def what_it_was_built_from(arguments: Arguments) -> Metadata:
        """By this a sensor can tell that the corpus is out of date."""
        return {"steps": arguments["steps"], "documents": dg.MetadataValue.json(arguments["documents"])}

    inputs = dg.AssetSpec(
        namespace.key(f"{name}_corpus_inputs"),
        group_name=namespace.group_name,
        description=f"The exclusion file, filters and documents of {name}_corpus. There is nothing "
        "to materialize here: a sensor notes when they change, which marks the corpus as stale.",
    )
    upstream = [
        dg.AssetDep(
            namespace.key(documents),
            partition_mapping=dg.SpecificPartitionsPartitionMapping(spec.partitions_of(documents))
            if spec.crawls
            else None,
        )
        for documents in spec.documents
    ]
    asset = JobAsset(
        name=f"{name}_corpus",
        description=_description(spec),
        deps=[*upstream, inputs.key],
        pool=EXTRACTION_POOL,
        code_version=_digest(CODE_VERSION, spec.steps.fingerprint(), spec.crawls, spec.last, spec.exclude),
        kinds=frozenset({"parquet", "duckdb"}),
        decide=decide,
        make_job=make_job,
        presenter=CORPUS,
        more_metadata=what_it_was_built_from,
    )
    return [inputs, job_asset(namespace, asset, options)]


def wanted_build(
    instance: dg.DagsterInstance, namespace: Namespace, name: str, spec: CorpusSpec, settings: Settings
) -> str | None:
    """A token for the build that is due, or None if the last one is up to date.

    Raises:
        InputError: The corpus cannot be built now, for example as a pinned crawl has no documents yet.
    """
    recorded = latest_materialization(instance, namespace.key(f"{name}_corpus"), None)
    built = [recorded.get("steps"), recorded.get("documents")]
    wanted = [spec.fingerprint(), _versions(_chosen(instance, namespace, spec, settings))]
    return None if wanted == built else _digest(wanted, recorded.get("data_version"))


def stale_mark(
    instance: dg.DagsterInstance, namespace: Namespace, name: str, token: str
) -> dg.AssetMaterialization | None:
    """The event that makes the UI show a corpus as stale, unless it has been recorded already.

    Dagster sees no file change, and ignores a dependency on 100 partitions or more, as on all crawls.
    It also ignores the observations of an external asset, so this is a materialization.
    """
    key = namespace.key(f"{name}_corpus_inputs")
    event = instance.get_latest_materialization_event(key)
    last = event.asset_materialization if event else None
    if last and (last.tags or {}).get(_DATA_VERSION_TAG) == token:
        return None
    return dg.AssetMaterialization(key, "They differ from the last build's.", tags={_DATA_VERSION_TAG: token})


def _chosen(
    instance: dg.DagsterInstance, namespace: Namespace, spec: CorpusSpec, settings: Settings
) -> dict[str, dict[str, Recorded]]:
    """The materializations to read, by asset and partition. Those removed since do not count."""
    removed: dict[str, set[tuple[str | None, ...]]] = {}

    def is_removed(partition: str, found: Recorded) -> bool:
        if (destination := found["destination"]) not in removed:
            with storage_errors(store := open_store(destination, settings)):
                removed[destination] = {
                    (each.crawl, each.name) for each in removed_targets(store) if each.kind == "extract"
                }
        return (crawl_of(partition), found["recipe"]) in removed[destination]

    chosen: dict[str, dict[str, Recorded]] = {}
    for name in spec.documents:
        key, chosen[name] = namespace.key(name), {}
        for partition in sorted(
            spec.partitions_of(name) or materialized_partitions(instance, key), reverse=True
        ):
            found = latest_materialization(instance, key, partition)
            if spec.crawls and not found:
                raise InputError(
                    f"{key.to_user_string()} is not materialized for {partition}. Materialize it first."
                )
            if found and not is_removed(partition, found):
                chosen[name][partition] = found
            elif spec.crawls:
                raise removed_partition(key, partition)
            if len(chosen[name]) == spec.last:
                break
        if not chosen[name]:
            raise InputError(
                f"{key.to_user_string()} is not materialized for any crawl. Materialize it first."
            )
    return chosen


def _versions(chosen: Mapping[str, Mapping[str, Recorded]]) -> dict[str, dict[str, str]]:
    return {name: {key: each[key]["data_version"] for key in sorted(each)} for name, each in chosen.items()}


def _description(spec: CorpusSpec) -> str:
    which = ", ".join(spec.crawls) or (
        f"the last {plural(spec.last, 'crawl')}" if spec.last else "every crawl"
    )
    steps = [*(["the exclusion file"] if spec.exclude else []), *(f"`{name}`" for name in spec.steps.judges)]
    return (
        f"A training corpus from {which} of {' and '.join(spec.documents)}. It "
        + (f"applies {' and '.join(steps)}, and then " if steps else "")
        + f"removes {DEDUP_MODES[spec.steps.dedup]}. It downloads nothing."
    )


def _words(given: Any) -> tuple[str, ...]:
    texts = given if isinstance(given, list | tuple) else [given]
    return tuple(dict.fromkeys(word.strip() for text in texts for word in str(text).split(",")))


def _imported(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Cannot import the filter '{printable(name)}': {printable(error)}. Write module:name."
        ) from None


def _file_digest(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(
            f"Cannot read the exclusion file {printable(path)}: {error.strerror}. Put it where Dagster's "
            "processes can read it. It may be empty."
        ) from None


def _digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]
