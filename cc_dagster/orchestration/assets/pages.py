"""The assets of a named query: its pages, and their documents."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import dagster as dg

from cc_dagster.api.pages import query_job
from cc_dagster.core.errors import InputError
from cc_dagster.core.options import options_of, require_known
from cc_dagster.core.wording import printable
from cc_dagster.documents.extraction import ExtractionJob, pages_extraction
from cc_dagster.documents.options import ExtractionOptions, PagesRequest, TextOptions
from cc_dagster.migration import open_destination
from cc_dagster.mirror.options import OriginOptions
from cc_dagster.orchestration.assets.documents import documents_code_version
from cc_dagster.orchestration.assets.job_assets import Arguments, JobAsset, job_asset
from cc_dagster.orchestration.assets.named_query import NamedQuery
from cc_dagster.orchestration.config import configured, launchpad_schema
from cc_dagster.orchestration.namespace import EXTRACTION_POOL, AssetOptions
from cc_dagster.orchestration.partitions import crawl_partitions
from cc_dagster.orchestration.recorded import Recorded, latest_materializations, require_sound_files
from cc_dagster.orchestration.step import Step
from cc_dagster.queries.folder import QueryFolder
from cc_dagster.queries.job import QueryJob
from cc_dagster.queries.query import Query, query_record
from cc_dagster.queries.snapshots import SUBSET


@dataclass(frozen=True)
class PagesSpec:
    """A query, and what is asked of its pages."""

    query: Query
    request: PagesRequest

    @property
    def documents(self) -> ExtractionOptions:
        return self.request.documents(self.query)


def pages_spec(given: Query | Mapping[str, Any], allow_missing: bool = False) -> PagesSpec:
    """A mapping has the fields of Query, and may add the options of `pages`. Raises InputError."""
    defaults = {"extract": True, "allow_missing": allow_missing}
    if isinstance(given, Query):
        return PagesSpec(given, PagesRequest(extract=True, allow_missing=allow_missing))
    if not isinstance(given, Mapping):
        raise InputError(f"Give a query such as {{domains: [example.org]}}, not '{printable(given)}'.")
    require_known(given, [*options_of(Query), *options_of(PagesRequest)], "A query")
    values = defaults | {name: value for name, value in given.items() if value is not None}
    for name in configured(TextOptions, values).chosen():
        if values["extract"] is False:
            raise InputError(f"{name} applies to documents. Leave it out, or leave out `extract: false`.")
    return PagesSpec(configured(Query, values), configured(PagesRequest, values))


def pages_assets(named: NamedQuery, spec: PagesSpec, options: AssetOptions) -> list[dg.AssetsDefinition]:
    """`<name>_pages` and, unless the spec says otherwise, `<name>_documents`."""
    assets = [_pages(named, spec.request)]
    if spec.request.extract:
        assets.append(_documents(named, spec.documents))
    return [job_asset(named.namespace, asset, options) for asset in assets]


def _pages(named: NamedQuery, request: PagesRequest) -> JobAsset:
    def decide(step: Step) -> Arguments:
        named.remember_exclusions(step.context.instance)
        return dict(step.context.op_config)

    def make_job(step: Step, arguments: Arguments) -> QueryJob:
        asked = replace(request, allow_missing=arguments["allow_missing"])
        return query_job(step.store, step.settings, step.crawl, named.query, asked)

    written = json.dumps(query_record(named.query), ensure_ascii=False)
    return JobAsset(
        name=f"{named.name}_pages",
        description="Single pages from the index, as WARC records. A partition takes up to one request a "
        f"page, which is 18,000 pages an hour.{named.domains_in_words()} "
        f"The query is `{printable(written.replace('`', '%60'), 600)}`.",
        partitions=crawl_partitions,
        code_version=named.code_version(),
        config_schema=launchpad_schema(OriginOptions.taken_from(request)),
        make_job=make_job,
        decide=decide,
        has_progress_check=True,
    )


def _documents(named: NamedQuery, default: ExtractionOptions) -> JobAsset:
    pages = named.pages

    def decide(step: Step) -> Arguments:
        found = latest_materializations(step.context.instance, pages, [step.partition])[step.partition]
        require_sound_files(pages, step.partition, found, step.settings)
        for warning in filter(None, [*_surprises(named, found, step), found.get("unmatched")]):
            step.warn(warning)
        recorded = {name: found.get(name) for name in ("destination", "query", "data_version", "unmatched")}
        return {**recorded, **step.context.op_config}

    def make_job(step: Step, arguments: Arguments) -> ExtractionJob:
        folder = QueryFolder(
            open_destination(arguments["destination"], step.settings, writes=True),
            step.crawl,
            arguments["query"],
        )
        options = replace(default, **configured(TextOptions, arguments).as_json())
        return pages_extraction(folder, arguments["data_version"], options, step.settings)

    return JobAsset(
        name=f"{named.name}_documents",
        description=f"Text in Parquet ({default.describe()}) from {named.name}_pages, with "
        f"the index's languages.{named.domains_in_words()} It downloads nothing.",
        partitions=crawl_partitions,
        deps=[pages],
        pool=EXTRACTION_POOL,
        code_version=documents_code_version(SUBSET, default),
        config_schema=launchpad_schema(TextOptions.taken_from(default)),
        kinds=frozenset({"parquet"}),
        decide=decide,
        make_job=make_job,
        exclusion_files=named.query.exclude,
        more_metadata=lambda given: {"unmatched": given["unmatched"]} if given["unmatched"] else {},
    )


def _surprises(named: NamedQuery, pages: Recorded, step: Step) -> Iterator[str]:
    again = f"Materialize {named.name}_pages for {step.partition}, and then this asset again."
    if pages["query"] != named.version():
        yield f"The query {named.name} has changed since these pages were fetched. {again}"
    if pages["destination"] != step.store.root:
        yield f"These documents are stored beside their pages, in {pages['destination']}. {again}"
