"""Putting assets, checks, sensor and schedules together."""

import math
import re
from collections.abc import Mapping, Set
from dataclasses import replace
from typing import Any

import dagster as dg

from cc_dagster.api.arguments import plainly_takes
from cc_dagster.core.errors import InputError
from cc_dagster.core.options import Count, Option, Options, Switch, Word, Words, model
from cc_dagster.core.wording import printable
from cc_dagster.crawls.ids import parse_subset
from cc_dagster.crawls.selection import SelectionLike, SelectionOption, read_selection
from cc_dagster.crawls.series import SUBSETS
from cc_dagster.documents.options import DocumentOptions
from cc_dagster.orchestration.advice import speaking_of_keys
from cc_dagster.orchestration.assets.corpus_spec import corpus_spec
from cc_dagster.orchestration.assets.pages import pages_spec
from cc_dagster.orchestration.assets.tables import TableSpec, table_spec
from cc_dagster.orchestration.automation.chain import automation_sensor
from cc_dagster.orchestration.automation.discovery import discovery_sensor
from cc_dagster.orchestration.automation.lateness import LatenessCheck
from cc_dagster.orchestration.automation.retention import retention_sensor
from cc_dagster.orchestration.automation.schedules import download_schedule
from cc_dagster.orchestration.failures import retry_policy_for
from cc_dagster.orchestration.io_manager import snapshot_io_manager
from cc_dagster.orchestration.namespace import AssetOptions, DownloadSpec, Namespace
from cc_dagster.orchestration.resource import CommonCrawlResource, check_literal_settings
from cc_dagster.orchestration.wiring import Wiring


def _check_hours(hours: Any) -> Any:
    if type(hours) not in (int, float) or not 0 < hours < math.inf:
        raise InputError(f"warn_after_hours must be a number above 0, not '{printable(hours)}'.")
    return hours


class _Shards(Option[int, int]):
    written_as = int
    wanted = Count.wanted
    read = Count.read


class _Hours(Option[float, float]):
    written_as = float


class _Named(Option[Mapping[str, Any] | None, Mapping[str, Any] | None]):
    """Definitions by their names."""

    written_as = dict[str, dict[str, Any] | None]

    def read(self, given: Any) -> Mapping[str, Any]:
        if not isinstance(given, Mapping):
            raise InputError(f"{self.name} must map names to their definitions, not be '{printable(given)}'.")
        for name in given:
            _require_name(name, f"a name in {self.name}")
        return given


@model
class DefinitionsRequest(DocumentOptions):
    """The arguments of the factory and the keys of the component, but for the two that are required."""

    subsets: Words = Words(
        "The download assets to build: Common Crawl's subsets, and news.", default=(*SUBSETS, "news")
    )
    news_selection: SelectionOption = SelectionOption("The selection for news. By default it is `selection`.")
    key_prefix: Word = Word(
        "The prefix of asset keys and all other names. Slashes nest. Each instance needs its own.",
        default="common_crawl",
    )
    group_name: Word = Word("The assets' group.", default="common_crawl")
    shards: _Shards = _Shards(
        "How many steps share the work of a partition, and its request rate.", default=1
    )
    check_files: Switch = Switch("Add an asset check that rehashes the stored files after each run.")
    cron_schedule: Word = Word(
        "When the schedules look for work, in UTC. They are off until you turn them on.", default="17 * * * *"
    )
    queries: _Named = _Named(
        "Queries by name, each of which becomes the assets `<name>_pages` and `<name>_documents`. A query is "
        "a `Query`, or a mapping of its fields that may add the options of `pages`. The arguments above "
        "that shape documents do not apply to queries."
    )
    corpora: _Named = _Named(
        "Corpora by name, each of which becomes the asset `<name>_corpus`. A corpus is a mapping with any of "
        "`documents`, `crawls`, `exclude` and the steps of `corpus`."
    )
    tables: _Named = _Named(
        "Tables by name, each of which becomes the asset `<name>_table`. A table is a mapping with `rows`, "
        "either a `subset` or the name of a `query`, and any options of `scan`."
    )
    automation: Switch = Switch(
        "Turn on the sensor that keeps documents, tables and corpora up with their sources."
    )
    keep_last: Count = Count("Remove each asset's older crawls once it has this many newer ones.")
    warn_after_hours: _Hours = _Hours(
        "How long a published crawl or news file may be missing, while its schedule is on, before the check "
        "`schedules_keep_up` warns.",
        default=48,
        check=_check_hours,
    )


@model
class _Required(Options):
    resource: CommonCrawlResource
    selection: SelectionLike


@model
class _Arguments(DefinitionsRequest, _Required):
    pass


@speaking_of_keys
@plainly_takes(_Arguments)
def build_definitions(request: _Arguments) -> dg.Definitions:
    """Build Common Crawl's assets, with their schedules, sensors and checks.

    The options of `extract` apply to the documents of whole files. Each run reads the files that they name.

    Args:
        resource: The destination and the download settings.
        selection: "all", a `Selection`, or its fields as a mapping. A whole crawl is up to 85 TiB.

    Returns:
        Definitions to load as they are, or to join to your own with `dagster.Definitions.merge`.

    Raises:
        InputError: An argument or a setting of the resource is wrong.
    """
    prefix = tuple(request.key_prefix.split("/"))
    for name in (*prefix, request.group_name):
        _require_name(name, "a key prefix or group")
    namespace = Namespace(prefix, request.group_name, request.cron_schedule)
    corpora = {name: corpus_spec(corpus) for name, corpus in (request.corpora or {}).items()}
    options = AssetOptions(
        corpus_exclusions=tuple(sorted({path for corpus in corpora.values() for path in corpus.exclude})),
        shards=request.shards,
        allow_missing=request.allow_missing,
        retry_policy=retry_policy_for(check_literal_settings(request.resource)),
    )
    documents = DocumentOptions.taken_from(request).with_labels()

    wiring = Wiring(namespace, options, request.check_files)
    specs = _download_specs(request)
    extracted = ("wet" if "wet" in specs else "warc", "news")
    _require_use(documents, specs.keys() & set(extracted))
    for name, spec in specs.items():
        own = replace(documents, extractor=None, mime=()) if name == "wet" else documents
        wiring.add_subset(spec, own if name in extracted else None)
    for name, query in (request.queries or {}).items():
        wiring.add_query(name, pages_spec(query, request.allow_missing))
    for name, table in (request.tables or {}).items():
        _add_table(wiring, table_spec(name, table, request.allow_missing), request)
    if not wiring.products:
        raise InputError("subsets is empty. Name at least one, such as wet, or add a query.")
    for name, corpus in corpora.items():
        wiring.add_corpus(name, corpus)

    lateness = LatenessCheck(namespace, wiring.subscriptions, request.warn_after_hours)
    sensors = [
        discovery_sensor(namespace, wiring.products, [*wiring.documents.values(), *wiring.corpora]),
        lateness.sensor(),
    ]
    if wiring.followers or wiring.corpora:
        sensors.append(automation_sensor(namespace, wiring.followers, wiring.corpora, request.automation))
    if request.keep_last is not None:
        sensors.append(retention_sensor(namespace, wiring.products, wiring.corpora, request.keep_last))
    return dg.Definitions(
        assets=wiring.assets,
        asset_checks=[*wiring.checks, lateness.check()],
        schedules=[download_schedule(namespace, one) for one in wiring.subscriptions],
        sensors=sensors,
        resources={
            namespace.resource_key: request.resource,
            namespace.io_manager_key: snapshot_io_manager(namespace.resource_key),
        },
    )


def _add_table(wiring: Wiring, spec: TableSpec, request: _Arguments) -> None:
    if not spec.subset:
        wiring.add_table_of_pages(spec)
        return
    own: dict[str, Any] = {"selection": spec.selection, "news_selection": None} if spec.selection else {}
    wiring.add_table_of_files(
        spec, _download_specs(replace(request, subsets=[spec.subset], **own))[spec.subset]
    )


def _require_use(documents: DocumentOptions, extracted: Set[str]) -> None:
    """Refuses an argument that no documents asset would follow."""
    for name in sorted(documents.chosen().keys() - {"allow_missing"}):
        needs_warc = name in ("extractor", "mime")
        if not (extracted - {"wet"} if needs_warc else extracted):
            subsets = "news, or warc without wet" if needs_warc else "wet, warc or news"
            raise InputError(
                f"{name} would apply to no asset. Give `subsets` {subsets}. For a query, set it in the query."
            )


def _require_name(name: object, role: str) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name)):
        raise InputError(f"'{printable(name)}' cannot be {role}. Use letters, digits and underscores.")


def _download_specs(request: _Arguments) -> dict[str, DownloadSpec]:
    names = ["news" if name.lower() == "news" else parse_subset(name) for name in request.subsets]
    for_crawls = read_selection(request.selection)
    for_news = request.news_selection or for_crawls
    if for_crawls.shard or for_news.shard:
        raise InputError("In Dagster, spread a crawl with shards=N, not with the selection's shard.")
    if for_crawls.days and {*names} - {"news"}:
        raise InputError("Only news can be chosen by day. Move `days` from `selection` to `news_selection`.")
    return {name: DownloadSpec(name, for_news if name == "news" else for_crawls) for name in names}
