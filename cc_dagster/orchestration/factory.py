"""Putting assets, checks, sensor and schedules together."""

import math
import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

import dagster as dg

from cc_dagster.core.errors import InputError
from cc_dagster.core.given_values import Files
from cc_dagster.core.wording import printable
from cc_dagster.crawls.ids import parse_subset
from cc_dagster.crawls.series import SUBSETS
from cc_dagster.orchestration.assets.corpus_spec import corpus_spec
from cc_dagster.orchestration.assets.pages import pages_spec
from cc_dagster.orchestration.automation.chain import automation_sensor
from cc_dagster.orchestration.automation.discovery import discovery_sensor
from cc_dagster.orchestration.automation.lateness import LatenessCheck
from cc_dagster.orchestration.automation.retention import retention_sensor
from cc_dagster.orchestration.automation.schedules import download_schedule
from cc_dagster.orchestration.config import DocumentOptions, SelectionLike, to_selection
from cc_dagster.orchestration.failures import retry_policy_for
from cc_dagster.orchestration.io_manager import snapshot_io_manager
from cc_dagster.orchestration.namespace import AssetOptions, DownloadSpec, Namespace
from cc_dagster.orchestration.resource import CommonCrawlResource, check_literal_settings
from cc_dagster.orchestration.wiring import Wiring
from cc_dagster.queries.query import Query


def build_definitions(
    *,
    resource: CommonCrawlResource,
    selection: SelectionLike,
    subsets: Sequence[str] = (*SUBSETS, "news"),
    news_selection: SelectionLike | None = None,
    key_prefix: str = "common_crawl",
    group_name: str = "common_crawl",
    shards: int = 1,
    check_files: bool = False,
    cron_schedule: str = "17 * * * *",
    languages: Sequence[str] = (),
    min_length: int = 0,
    discard_sources: bool = False,
    any_language: bool = False,
    allow_missing: bool = False,
    extractor: str | None = None,
    details: bool = False,
    mime: str | Sequence[str] = (),
    domains: str | Sequence[str] = (),
    domains_from: Files = (),
    exclude: Files = (),
    queries: Mapping[str, Query | Mapping[str, Any]] | None = None,
    corpora: Mapping[str, Mapping[str, Any] | None] | None = None,
    automation: bool = False,
    keep_last: int | None = None,
    warn_after_hours: float = 48,
) -> dg.Definitions:
    """Build Common Crawl's assets, with their schedules, sensors and checks.

    Args:
        resource: The destination and the download settings.
        selection: "all", a `Selection`, or its fields as a mapping. A whole crawl is up to 85 TiB.
        subsets: The download assets to build: Common Crawl's subsets, and "news".
        news_selection: The selection for news. By default it is `selection`.
        key_prefix: The prefix of asset keys and all other names. Slashes nest. Each instance needs its own.
        group_name: The assets' group.
        shards: The number of steps that share the work of a partition, and its request rate.
        check_files: Add an asset check that rehashes the stored files after each run.
        cron_schedule: When the schedules look for work, in UTC. They are off until you turn them on.
        languages: The languages of the documents to keep. By default all are kept.
        min_length: The least length of a document, in characters.
        discard_sources: The documents assets download, extract and delete as they go.
        any_language: Match any of a page's language labels, not only the first.
        allow_missing: Finish a partition without the files that the origin lacks or serves damaged.
        extractor: For documents from WARC files and news: "main", which is the default, "markdown" or "fast".
        details: Give documents further columns, such as `title` and `published`.
        mime: For documents from WARC files and news, some of text/html, application/pdf and text/plain.
        domains: Keep only the documents of these domains and their subdomains.
        domains_from: Files of such domains. Each run reads them.
        exclude: Files of domains, URLs and record ids that documents must lack. Each run reads them.
        queries: Queries by name, each of which becomes the assets `<name>_pages` and `<name>_documents`.
            A query is a `Query`, or a mapping of its fields that may add `extract`, `min_length`, `extractor`
            and `details`. The arguments above that shape documents do not apply to queries.
        corpora: Corpora by name, each of which becomes the asset `<name>_corpus`. A corpus is a mapping with
            any of `documents`, `crawls`, `exclude`, `where`, `filters` and `dedup`.
        automation: Turn on the sensor that keeps documents and corpora up with their sources.
        keep_last: Remove each asset's older crawls once it has this many newer ones. By default all stay.
        warn_after_hours: How long a published crawl or news file may be missing, while its schedule is on,
            before the check `schedules_keep_up` warns.

    Returns:
        Definitions to load as they are, or to join to your own with `dagster.Definitions.merge`.

    Raises:
        InputError: An argument or a setting of the resource is wrong.
    """
    prefix = tuple(key_prefix.split("/"))
    for name in (*prefix, group_name):
        _require_name(name, "a key prefix or group")
    _require_count(shards, "shards")
    if type(warn_after_hours) not in (int, float) or not 0 < warn_after_hours < math.inf:
        raise InputError(f"warn_after_hours must be a number above 0, not '{printable(warn_after_hours)}'.")
    if any_language and not languages:
        raise InputError("any_language widens a language filter. Add `languages`, or leave it out.")
    namespace = Namespace(prefix, group_name, cron_schedule)
    retry_policy = retry_policy_for(check_literal_settings(resource))
    options = AssetOptions(shards=shards, allow_missing=allow_missing, retry_policy=retry_policy)
    documents = DocumentOptions(
        languages=languages,
        min_length=min_length,
        any_language=any_language,
        extractor=extractor,
        details=details,
        mime=mime,
        domains=domains,
        domains_from=domains_from,
        exclude=exclude,
        discard_sources=discard_sources,
    ).checked()

    wiring = Wiring(namespace, options, check_files)
    specs = _download_specs(subsets, selection, news_selection)
    extracted = ("wet" if "wet" in specs else "warc", "news")
    _require_use(documents, specs.keys() & set(extracted))
    for name, spec in specs.items():
        own = replace(documents, extractor=None, mime=()) if name == "wet" else documents
        wiring.add_subset(spec, own if name in extracted else None)
    for name, query in _named(queries, "queries").items():
        wiring.add_query(name, pages_spec(query))
    if not wiring.products:
        raise InputError("subsets is empty. Name at least one, such as wet, or add a query.")
    for name, corpus in _named(corpora, "corpora").items():
        wiring.add_corpus(name, corpus_spec(corpus))

    lateness = LatenessCheck(namespace, wiring.subscriptions, warn_after_hours)
    sensors = [discovery_sensor(namespace, wiring.products, wiring.corpora), lateness.sensor()]
    if wiring.followers or wiring.corpora:
        sensors.append(automation_sensor(namespace, wiring.followers, wiring.corpora, automation))
    if keep_last is not None:
        _require_count(keep_last, "keep_last")
        sensors.append(retention_sensor(namespace, wiring.products, wiring.corpora, keep_last))
    return dg.Definitions(
        assets=wiring.assets,
        asset_checks=[*wiring.checks, lateness.check()],
        schedules=[download_schedule(namespace, one) for one in wiring.subscriptions],
        sensors=sensors,
        resources={
            namespace.resource_key: resource,
            namespace.io_manager_key: snapshot_io_manager(namespace.resource_key),
        },
    )


def _require_use(documents: DocumentOptions, extracted: Set[str]) -> None:
    """Refuses an argument that no documents asset would follow."""
    for name in ("extractor", "mime", "details", "domains", "domains_from", "exclude"):
        needs_warc = name in ("extractor", "mime")
        if getattr(documents, name) and not (extracted - {"wet"} if needs_warc else extracted):
            subsets = "news, or warc without wet" if needs_warc else "wet, warc or news"
            raise InputError(
                f"{name} would apply to no asset. Give `subsets` {subsets}. For a query, set it in the query."
            )


def _named(given: Mapping[str, Any] | None, argument: str) -> Mapping[str, Any]:
    if not isinstance(given, Mapping | None):
        raise InputError(f"{argument} must map names to their definitions, not be '{printable(given)}'.")
    for name in given or ():
        _require_name(name, f"a name in {argument}")
    return given or {}


def _require_name(name: object, role: str) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name)):
        raise InputError(f"'{printable(name)}' cannot be {role}. Use letters, digits and underscores.")


def _require_count(value: object, argument: str) -> None:
    if type(value) is not int or value < 1:
        raise InputError(f"{argument} must be a whole number of at least 1, not '{printable(value)}'.")


def _download_specs(
    subsets: Sequence[str], selection: SelectionLike, news_selection: SelectionLike | None
) -> dict[str, DownloadSpec]:
    given = [subsets] if isinstance(subsets, str) else subsets
    names = ["news" if name.lower() == "news" else parse_subset(name) for name in given]
    for_crawls = to_selection(selection)
    for_news = for_crawls if news_selection is None else to_selection(news_selection)
    if for_crawls.days and {*names} - {"news"}:
        raise InputError("Only news can be chosen by day. Move `days` from `selection` to `news_selection`.")
    return {name: DownloadSpec(name, for_news if name == "news" else for_crawls) for name in names}
