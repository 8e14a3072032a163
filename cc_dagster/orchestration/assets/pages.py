"""The assets of a named query: its pages, and their documents."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import dagster as dg

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable, suggestion
from cc_dagster.documents.extraction import ExtractionJob, pages_extraction
from cc_dagster.orchestration.assets.documents import documents_code_version
from cc_dagster.orchestration.assets.job_assets import Arguments, JobAsset, job_asset
from cc_dagster.orchestration.config import DocumentOptions, allow_missing_schema, extraction_schema
from cc_dagster.orchestration.metadata.documents import EXTRACTION
from cc_dagster.orchestration.metadata.pages import PAGES
from cc_dagster.orchestration.namespace import CODE_VERSION, EXTRACTION_POOL, AssetOptions, Namespace
from cc_dagster.orchestration.partitions import crawl_partitions
from cc_dagster.orchestration.recorded import latest_materializations, require_sound_files
from cc_dagster.orchestration.step import Step
from cc_dagster.queries.folder import QueryFolder
from cc_dagster.queries.job import QueryJob
from cc_dagster.queries.query import Query, query_record
from cc_dagster.queries.snapshots import SUBSET
from cc_dagster.store import open_store

_OF_DOCUMENTS = ("min_length", "extractor", "details")
_OWN_FIELDS = ("extract", *_OF_DOCUMENTS)


@dataclass(frozen=True)
class PagesSpec:
    """A query, and whether it gets an asset of documents."""

    query: Query
    extract: bool = True
    min_length: int = 0
    extractor: str | None = None
    details: bool = False

    @property
    def documents(self) -> DocumentOptions:
        return DocumentOptions(
            min_length=self.min_length, extractor=self.extractor, details=self.details, mime=self.query.mime
        )


def pages_spec(given: Query | Mapping[str, Any]) -> PagesSpec:
    """A mapping has the fields of Query, and may add those of PagesSpec. Raises InputError."""
    if isinstance(given, Query):
        return PagesSpec(given)
    if not isinstance(given, Mapping):
        raise InputError(f"Give a query such as {{domains: [example.org]}}, not '{printable(given)}'.")
    known = [*(item.name for item in fields(Query)), *_OWN_FIELDS]
    for name in given.keys() - set(known):
        raise InputError(
            f"A query has no '{printable(name)}'.{suggestion(str(name), known)} "
            f"Its fields are {', '.join(known)}."
        )
    values = {name: value for name, value in given.items() if value is not None}
    own = {name: values.pop(name) for name in _OWN_FIELDS if name in values}
    spec = PagesSpec(Query(**values), **own)
    spec.documents.checked()
    if type(spec.extract) is not bool:
        raise InputError(f"extract must be true or false, not '{printable(spec.extract)}'.")
    for name in _OF_DOCUMENTS:
        if getattr(spec, name) and not spec.extract:
            raise InputError(f"{name} applies to documents. Leave it out, or leave out `extract: false`.")
    return spec


def pages_assets(
    namespace: Namespace, name: str, spec: PagesSpec, options: AssetOptions
) -> list[dg.AssetsDefinition]:
    """`<name>_pages` and, unless the spec says otherwise, `<name>_documents`."""
    assets = [_pages(name, spec.query, options)]
    if spec.extract:
        assets.append(_documents(name, namespace.key(assets[0].name), spec.documents))
    return [job_asset(namespace, asset, options) for asset in assets]


def _pages(name: str, query: Query, options: AssetOptions) -> JobAsset:
    def make_job(step: Step, arguments: Arguments) -> QueryJob:
        return QueryJob(
            store=step.store,
            settings=step.settings,
            crawl=step.crawl,
            query=query,
            allow_missing=arguments["allow_missing"],
        )

    # The query's files are not read here, since one that is absent must not stop the definitions loading.
    written = json.dumps(query_record(query), ensure_ascii=False)
    return JobAsset(
        name=f"{name}_pages",
        description="Single pages from the index, as WARC records. A partition takes up to one request a "
        f"page, which is 18,000 pages an hour. The query is `{printable(written.replace('`', '%60'), 600)}`.",
        partitions=crawl_partitions,
        code_version=f"{CODE_VERSION} {hashlib.sha256(written.encode()).hexdigest()[:12]}",
        config_schema=allow_missing_schema(options.allow_missing),
        make_job=make_job,
        presenter=PAGES,
    )


def _documents(name: str, pages: dg.AssetKey, default: DocumentOptions) -> JobAsset:
    def decide(step: Step) -> Arguments:
        found = latest_materializations(step.context.instance, pages, [step.partition])[step.partition]
        require_sound_files(pages, step.partition, found, step.settings)
        recorded = {name: found[name] for name in ("destination", "query", "data_version")}
        return {**recorded, **step.context.op_config}

    def make_job(step: Step, arguments: Arguments) -> ExtractionJob:
        folder = QueryFolder(
            open_store(arguments["destination"], step.settings), step.crawl, arguments["query"]
        )
        options = replace(default, **{name: arguments[name] for name in _OF_DOCUMENTS})
        return pages_extraction(folder, arguments["data_version"], options, step.settings)

    return JobAsset(
        name=f"{name}_documents",
        description=f"Text in Parquet ({default.describe()}) from {name}_pages, with "
        "the index's languages. It downloads nothing.",
        partitions=crawl_partitions,
        deps=[pages],
        pool=EXTRACTION_POOL,
        code_version=documents_code_version(SUBSET, default),
        config_schema={name: extraction_schema(default)[name] for name in _OF_DOCUMENTS},
        kinds=frozenset({"parquet"}),
        decide=decide,
        make_job=make_job,
        presenter=EXTRACTION,
    )
