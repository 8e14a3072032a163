"""The assets of a named query: its pages, and their documents."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import dagster as dg

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable, suggestion
from cc_dagster.documents.extraction import ExtractionJob, pages_extraction
from cc_dagster.documents.saved_files import SavedFiles
from cc_dagster.orchestration.assets.documents import documents_code_version
from cc_dagster.orchestration.assets.job_assets import Arguments, JobAsset, job_asset
from cc_dagster.orchestration.assets.named_query import NamedQuery
from cc_dagster.orchestration.config import DocumentOptions, allow_missing_schema, extraction_schema
from cc_dagster.orchestration.metadata.documents import EXTRACTION
from cc_dagster.orchestration.metadata.pages import PAGES
from cc_dagster.orchestration.namespace import EXTRACTION_POOL, AssetOptions
from cc_dagster.orchestration.partitions import crawl_partitions
from cc_dagster.orchestration.recorded import Recorded, latest_materializations, require_sound_files
from cc_dagster.orchestration.step import Step
from cc_dagster.queries.folder import QueryFolder
from cc_dagster.queries.job import QueryJob
from cc_dagster.queries.query import Query, query_record
from cc_dagster.queries.snapshots import SUBSET
from cc_dagster.store import open_store

_OF_DOCUMENTS = ("min_length", "extractor", "details")
_OWN_FIELDS = ("extract", "save", *_OF_DOCUMENTS)


@dataclass(frozen=True)
class PagesSpec:
    """A query, and whether it gets an asset of documents."""

    query: Query
    extract: bool = True
    min_length: int = 0
    extractor: str | None = None
    details: bool = False
    save: str | None = None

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
    if not isinstance(spec.save, str | os.PathLike | None):
        raise InputError(f"save must be a folder, not '{printable(spec.save)}'.")
    if type(spec.extract) is not bool:
        raise InputError(f"extract must be true or false, not '{printable(spec.extract)}'.")
    for name in _OF_DOCUMENTS:
        if getattr(spec, name) and not spec.extract:
            raise InputError(f"{name} applies to documents. Leave it out, or leave out `extract: false`.")
    return spec


def pages_assets(named: NamedQuery, spec: PagesSpec, options: AssetOptions) -> list[dg.AssetsDefinition]:
    """`<name>_pages` and, unless the spec says otherwise, `<name>_documents`."""
    assets = [_pages(named, spec.save, options)]
    if spec.extract:
        assets.append(_documents(named, spec.documents))
    return [job_asset(named.namespace, asset, options) for asset in assets]


def _pages(named: NamedQuery, save: str | None, options: AssetOptions) -> JobAsset:
    def decide(step: Step) -> Arguments:
        named.remember_exclusions(step.context.instance)
        return dict(step.context.op_config)

    def make_job(step: Step, arguments: Arguments) -> QueryJob:
        return QueryJob(
            store=step.store,
            settings=step.settings,
            crawl=step.crawl,
            query=named.query,
            save=None if save is None else SavedFiles(save),
            allow_missing=arguments["allow_missing"],
        )

    written = json.dumps(query_record(named.query), ensure_ascii=False)
    return JobAsset(
        name=f"{named.name}_pages",
        description="Single pages from the index, as WARC records. A partition takes up to one request a "
        f"page, which is 18,000 pages an hour. The query is `{printable(written.replace('`', '%60'), 600)}`.",
        partitions=crawl_partitions,
        code_version=named.code_version(),
        config_schema=allow_missing_schema(options.allow_missing),
        make_job=make_job,
        decide=decide,
        presenter=PAGES,
        has_progress_check=True,
    )


def _documents(named: NamedQuery, default: DocumentOptions) -> JobAsset:
    pages = named.pages

    def decide(step: Step) -> Arguments:
        found = latest_materializations(step.context.instance, pages, [step.partition])[step.partition]
        require_sound_files(pages, step.partition, found, step.settings)
        warnings = list(_surprises(named, found, step))
        for warning in filter(None, [*warnings, found.get("unmatched")]):
            step.context.log.warning(warning)
        recorded = {name: found.get(name) for name in ("destination", "query", "data_version", "unmatched")}
        return {**recorded, "warnings": " ".join(warnings), **step.context.op_config}

    def make_job(step: Step, arguments: Arguments) -> ExtractionJob:
        folder = QueryFolder(
            open_store(arguments["destination"], step.settings), step.crawl, arguments["query"]
        )
        options = replace(default, **{name: arguments[name] for name in _OF_DOCUMENTS})
        return pages_extraction(folder, arguments["data_version"], options, step.settings)

    return JobAsset(
        name=f"{named.name}_documents",
        description=f"Text in Parquet ({default.describe()}) from {named.name}_pages, with "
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
        more_metadata=lambda given: {name: given[name] for name in ("unmatched", "warnings") if given[name]},
    )


def _surprises(named: NamedQuery, pages: Recorded, step: Step) -> Iterator[str]:
    again = f"Materialize {named.name}_pages for {step.partition}, and then this asset again."
    if pages["query"] != named.version():
        yield f"The query {named.name} has changed since these pages were fetched. {again}"
    if pages["destination"] != step.store.root:
        yield f"These documents are stored beside their pages, in {pages['destination']}. {again}"
