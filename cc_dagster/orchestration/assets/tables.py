"""The asset of a table: the rows that a scan makes from a subset's files, or from a query's pages."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import dagster as dg

from cc_dagster.core.errors import InputError
from cc_dagster.core.given_values import files_digest
from cc_dagster.core.options import options_of, require_known
from cc_dagster.core.wording import printable
from cc_dagster.crawls.ids import parse_subset
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.crawls.selection import Selection, read_selection
from cc_dagster.migration import open_destination
from cc_dagster.orchestration.assets.job_assets import Arguments, JobAsset
from cc_dagster.orchestration.assets.named_query import NamedQuery
from cc_dagster.orchestration.assets.source_files import SourceFiles
from cc_dagster.orchestration.config import configured, launchpad_schema, selection_schema
from cc_dagster.orchestration.metadata.documents import column_lineage
from cc_dagster.orchestration.metadata.domains import domains_in_words
from cc_dagster.orchestration.namespace import CODE_VERSION, EXTRACTION_POOL, POOL
from cc_dagster.orchestration.partitions import crawl_partitions
from cc_dagster.orchestration.recorded import latest_materializations, require_sound_files
from cc_dagster.orchestration.step import Step
from cc_dagster.queries.snapshots import SUBSET as PAGES_SUBSET
from cc_dagster.sources.base import Sources
from cc_dagster.tables.definition import Definition
from cc_dagster.tables.functions import RowsOf
from cc_dagster.tables.job import ScanJob
from cc_dagster.tables.news import follower_of_table
from cc_dagster.tables.options import TableOptions
from cc_dagster.tables.pages import HeldPages
from cc_dagster.tables.scan import make_scan

_OWN_KEYS = ("rows", "subset", "query", "selection")


@dataclass(frozen=True, kw_only=True)
class TableSpec:
    """One of the definitions' tables. It has either a `subset`, which may be "news", or a `query`."""

    rows: str | RowsOf
    subset: str | None
    query: str | None
    selection: Selection | None
    options: TableOptions

    @property
    def asset_name(self) -> str:
        return f"{self.options.name}_table"


def table_spec(name: str, given: object, allow_missing: bool) -> TableSpec:
    """From a mapping with the options of `scan`. Raises InputError."""
    example = "{rows: links, subset: wat}"
    if not isinstance(given, Mapping):
        raise InputError(f"Give the table {name} as a mapping such as {example}, not '{printable(given)}'.")
    require_known(given, [*_OWN_KEYS, *(key for key in options_of(TableOptions) if key != "name")], "A table")
    values = {key: value for key, value in given.items() if value is not None}
    subset, query, selection = (values.get(key) for key in _OWN_KEYS[1:])
    if "rows" not in values or (subset is None) == (query is None):
        raise InputError(f"The table {name} needs `rows`, and either `subset` or `query`, as in {example}.")
    options = configured(TableOptions, {"allow_missing": allow_missing and not query, **values, "name": name})
    if query and (selection or options.discard_sources or options.allow_missing):
        raise InputError(
            f"The table {name} takes the pages of its query. Leave out `selection`, `discard_sources` and "
            "`allow_missing`."
        )
    if selection and not options.discard_sources:
        raise InputError(
            f"The table {name} scans whatever its subset's asset holds. Leave out `selection`, or add "
            "`discard_sources: true`."
        )
    return TableSpec(
        rows=values["rows"],
        subset=subset and ("news" if str(subset).lower() == "news" else parse_subset(str(subset))),
        query=query and str(query),
        selection=read_selection(selection) if selection else None,
        options=options,
    )


def table_of_files(spec: TableSpec, files: SourceFiles) -> JobAsset:
    download = files.download
    definition = _checked(spec, download.subset)

    def decide(step: Step) -> Arguments:
        return files.choose(step, _options(spec, step.context.op_config).as_json())

    def make_job(step: Step, arguments: Arguments) -> ScanJob:
        options = configured(TableOptions, arguments)
        return _job(step, spec, options, download.subset, arguments, files.sources(arguments))

    return JobAsset(
        name=spec.asset_name,
        description=f"{_in_words(definition)} from {files.describe()}{_sites_of(spec)}",
        partitions=download.partitions,
        deps=[files.upstream],
        pool=POOL if files.are_discarded else EXTRACTION_POOL,
        code_version=_code_version(spec, definition),
        config_schema=_launchpad(spec, "name") | selection_schema(download.selection),
        kinds=frozenset({"parquet"}),
        decide=decide,
        make_job=make_job,
        has_progress_check=files.are_discarded,
        metadata_of_job=lambda job: column_lineage(files.upstream, job.schema),
    )


def table_of_pages(spec: TableSpec, named: NamedQuery) -> JobAsset:
    definition = _checked(spec, PAGES_SUBSET)

    def decide(step: Step) -> Arguments:
        found = latest_materializations(step.context.instance, named.pages, [step.partition])[step.partition]
        require_sound_files(named.pages, step.partition, found, step.settings)
        recorded = {name: found[name] for name in ("destination", "query")}
        return _options(spec, step.context.op_config).as_json() | recorded

    def make_job(step: Step, arguments: Arguments) -> ScanJob:
        options = configured(TableOptions, arguments)
        options = replace(options, exclude=(*options.exclude, *named.query.exclude))
        return _job(step, spec, options, PAGES_SUBSET, arguments, HeldPages(arguments["query"]))

    return JobAsset(
        name=spec.asset_name,
        description=f"{_in_words(definition)} from {named.name}_pages. It downloads nothing."
        + _sites_of(spec),
        partitions=crawl_partitions,
        deps=[named.pages],
        pool=EXTRACTION_POOL,
        code_version=_code_version(spec, definition),
        config_schema=_launchpad(spec, "name", "discard_sources", "allow_missing"),
        kinds=frozenset({"parquet"}),
        decide=decide,
        make_job=make_job,
        metadata_of_job=lambda job: column_lineage(named.pages, job.schema),
    )


def _checked(spec: TableSpec, subset: str) -> Definition:
    """Refuse a bad table while the definitions load. Every step loads them, so its lists are not read."""
    return make_scan(subset, spec.rows, replace(spec.options, domains_from=(), exclude=())).definition


def _in_words(definition: Definition) -> str:
    return f"A table in Parquet (`{definition.describe().replace('`', '%60')}`)"


def _sites_of(spec: TableSpec) -> str:
    return domains_in_words(spec.options.domains, spec.options.domains_from)


def _code_version(spec: TableSpec, definition: Definition) -> str:
    decisive = [definition.record(), files_digest(spec.options.lists)]
    return f"{CODE_VERSION} {hashlib.sha256(json.dumps(decisive).encode()).hexdigest()[:12]}"


def _launchpad(spec: TableSpec, *left_out: str) -> dict[str, dg.Field]:
    return {name: field for name, field in launchpad_schema(spec.options).items() if name not in left_out}


def _options(spec: TableSpec, config: Mapping[str, Any]) -> TableOptions:
    return configured(TableOptions, {**config, "name": spec.options.name})


def _job(
    step: Step, spec: TableSpec, options: TableOptions, subset: str, arguments: Arguments, sources: Sources
) -> ScanJob:
    """Each partition is a run of its own, so `replace` must spare the rows that others have just made."""
    store = open_destination(arguments["destination"], step.settings, writes=True)
    scan = make_scan(subset, spec.rows, options, step.emit)
    sources.follower = follower_of_table(store, scan, options)
    return ScanJob(
        store=store,
        settings=step.settings,
        crawl_subset=CrawlSubset(step.crawl, subset),
        sources=sources,
        scan=scan,
        replacing="if_changed" if options.replace else "never",
        keep_finished=options.keep_finished,
    )
