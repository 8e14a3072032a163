"""Putting assets, checks, sensor and schedules together."""

import re
from collections.abc import Sequence

import dagster as dg

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable
from cc_dagster.crawls.ids import parse_subset
from cc_dagster.crawls.series import SUBSETS
from cc_dagster.documents.recipe import check_filters
from cc_dagster.orchestration.assets.catalog import catalog_asset
from cc_dagster.orchestration.assets.documents import documents_assets
from cc_dagster.orchestration.assets.downloads import download_asset
from cc_dagster.orchestration.assets.file_check import files_check
from cc_dagster.orchestration.assets.options import AssetOptions, DocumentOptions
from cc_dagster.orchestration.automation.discovery import discovery_sensor
from cc_dagster.orchestration.automation.schedules import download_schedule
from cc_dagster.orchestration.config import SelectionLike, to_selection
from cc_dagster.orchestration.failures import retry_policy_for
from cc_dagster.orchestration.io_manager import SnapshotIOManager
from cc_dagster.orchestration.namespace import DownloadSpec, Namespace
from cc_dagster.orchestration.resource import CommonCrawlResource, check_literal_settings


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
) -> dg.Definitions:
    """The catalog, an asset and a schedule for each subset, the documents assets, and the sensor.

    Args:
        resource: The destination and the download settings.
        selection: "all", a Selection, or its fields as a mapping. A whole crawl is up to 85 TiB.
        subsets: Common Crawl's subsets, and "news".
        news_selection: For news, in place of `selection`.
        key_prefix: Of asset keys and all other names; slashes nest. Each instance needs its own.
        group_name: The assets' group.
        shards: Steps that share each partition's download, and its request rate.
        check_files: Add an asset check that rehashes the stored files.
        cron_schedule: When the schedules look for work, in UTC. They are off until you turn them on.
        languages: ISO 639-3 codes that documents must have as their first; empty keeps all.
        min_length: Of documents, in characters.
        discard_sources: The documents assets download, extract and delete as they go.
    """
    prefix = tuple(key_prefix.split("/"))
    for name in (*prefix, group_name):
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
            raise InputError(
                f"'{printable(name)}' cannot be a key prefix or group. Use letters, digits and underscores."
            )
    if type(shards) is not int or shards < 1:
        raise InputError(f"shards must be a whole number of at least 1, not '{printable(shards)}'.")
    options = AssetOptions(shards=shards, retry_policy=retry_policy_for(check_literal_settings(resource)))
    namespace = Namespace(prefix, group_name, cron_schedule)
    specs = _download_specs(subsets, selection, news_selection)
    codes = check_filters(languages, min_length)
    extracted = [name for name in ("wet" if "wet" in specs else "warc", "news") if name in specs]

    documents = DocumentOptions(languages=codes, min_length=min_length, discard_sources=discard_sources)
    assets: list[dg.AssetsDefinition | dg.AssetSpec] = [catalog_asset(namespace)]
    schedules = []
    for name, spec in specs.items():
        assets.append(download_asset(namespace, spec, options))
        if name in extracted:
            assets += documents_assets(namespace, spec, options, documents)
        downloader = spec.documents_name if discard_sources and name in extracted else spec.asset_name
        schedules.append(download_schedule(namespace, spec, namespace.key(downloader)))
    return dg.Definitions(
        assets=assets,
        asset_checks=[files_check(namespace, spec) for spec in specs.values() if check_files],
        schedules=schedules,
        sensors=[discovery_sensor(namespace)],
        resources={namespace.resource_key: resource, namespace.io_manager_key: SnapshotIOManager()},
    )


def _download_specs(
    subsets: Sequence[str], selection: SelectionLike, news_selection: SelectionLike | None
) -> dict[str, DownloadSpec]:
    given = [subsets] if isinstance(subsets, str) else subsets
    names = ["news" if name.lower() == "news" else parse_subset(name) for name in given]
    if not names:
        raise InputError("subsets is empty. Name at least one, such as wet.")
    for_crawls = to_selection(selection)
    for_news = for_crawls if news_selection is None else to_selection(news_selection)
    return {name: DownloadSpec(name, for_news if name == "news" else for_crawls) for name in names}
