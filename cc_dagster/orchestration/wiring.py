"""Collecting one namespace's assets, and what each of them needs from the schedules and sensors."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import dagster as dg

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable
from cc_dagster.crawls.ids import SHIPPED_CRAWLS
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.crawls.series import MAIN, NEWS, Series
from cc_dagster.documents.news import follower_of_documents
from cc_dagster.documents.options import DocumentOptions
from cc_dagster.documents.recipe import Recipe, make_recipe
from cc_dagster.jobs.news.follower import NewsFollower
from cc_dagster.mirror.news import follower_of_files
from cc_dagster.mirror.options import OriginOptions
from cc_dagster.orchestration.assets.catalog import catalog_asset
from cc_dagster.orchestration.assets.corpus import corpus_assets
from cc_dagster.orchestration.assets.corpus_checks import corpus_checks
from cc_dagster.orchestration.assets.corpus_inputs import CorpusInputs
from cc_dagster.orchestration.assets.corpus_spec import CorpusSpec
from cc_dagster.orchestration.assets.documents import documents_asset
from cc_dagster.orchestration.assets.downloads import download_asset
from cc_dagster.orchestration.assets.file_check import files_check
from cc_dagster.orchestration.assets.job_assets import JobAsset, job_asset
from cc_dagster.orchestration.assets.named_query import NamedQuery
from cc_dagster.orchestration.assets.pages import PagesSpec, pages_assets
from cc_dagster.orchestration.assets.progress_check import progress_check
from cc_dagster.orchestration.assets.source_files import SourceFiles
from cc_dagster.orchestration.assets.stale_documents import DocumentsAsset
from cc_dagster.orchestration.assets.tables import TableSpec, table_of_files, table_of_pages
from cc_dagster.orchestration.automation.chain import Follower
from cc_dagster.orchestration.automation.survey import Subscription
from cc_dagster.orchestration.metadata.documents import filter_values
from cc_dagster.orchestration.namespace import AssetOptions, DownloadSpec, Namespace, partitions_of
from cc_dagster.orchestration.products import Product
from cc_dagster.orchestration.recorded import Materialization
from cc_dagster.queries.snapshots import SUBSET as PAGES_SUBSET
from cc_dagster.store.base import Store
from cc_dagster.store.snapshot_files import read_snapshot
from cc_dagster.tables.news import follower_of_table
from cc_dagster.tables.scan import make_scan


class Wiring:
    def __init__(self, namespace: Namespace, options: AssetOptions, check_files: bool) -> None:
        self._namespace = namespace
        self._options = options
        self._check_files = check_files
        self.assets: list[dg.AssetsDefinition | dg.AssetSpec] = [catalog_asset(namespace)]
        self.checks: list[dg.AssetChecksDefinition] = []
        self.products: list[Product] = []
        self.subscriptions: list[Subscription] = []
        self.followers: list[Follower] = []
        self.corpora: list[CorpusInputs] = []
        self.documents: dict[str, DocumentsAsset] = {}
        self._queries: dict[str, NamedQuery] = {}

    def add_subset(self, spec: DownloadSpec, documents: DocumentOptions | None) -> None:
        namespace = self._namespace
        files = Product(namespace.key(spec.asset_name), spec.series, "download", spec.subset)
        self._add(files, [download_asset(namespace, spec, self._options)])
        self.checks.append(progress_check(files.asset))
        subscribe = partial(
            self._subscribe, spec.asset_name, list_subset=spec.subset, selection=spec.selection
        )
        if documents is None:
            subscribe(product=files, news_follower=_follower_of_files)
            return

        text = Product(namespace.key(spec.documents_name), spec.series, "extract", spec.subset)
        sources = SourceFiles(namespace, spec, documents.discard_sources)
        self._add(text, [job_asset(namespace, documents_asset(sources, documents), self._options)])
        self._add_documents(DocumentsAsset(text, documents))
        if documents.discard_sources:
            self._add_origin(sources, text)
            subscribe(
                product=text,
                is_as_configured=partial(_has_filters, documents, spec.subset),
                news_follower=partial(_follower_of_documents, documents),
            )
        else:
            subscribe(product=files, news_follower=_follower_of_files)
            self.followers.append(Follower(text, files))

    def add_query(self, name: str, spec: PagesSpec) -> None:
        namespace = self._namespace
        named = self._queries[name] = NamedQuery(namespace, name, spec.query)
        assets = pages_assets(named, spec, self._options)
        pages = Product(named.pages, MAIN, "pages", None)
        self._add(pages, assets[:1])
        self.checks.append(progress_check(pages.asset))
        self._subscribe(
            pages.name,
            product=pages,
            list_subset="cc-index",
            is_as_configured=lambda store, made: made.metadata.get("query") == spec.query.hash,
        )
        if spec.request.extract:
            text = Product(namespace.key(f"{name}_documents"), MAIN, "extract", PAGES_SUBSET)
            self._add(text, assets[1:])
            self._add_documents(DocumentsAsset(text, spec.documents, named))
            self.followers.append(Follower(text, pages))

    def add_table_of_files(self, spec: TableSpec, download: DownloadSpec) -> None:
        sources = SourceFiles(self._namespace, download, spec.options.discard_sources)
        table = self._add_table(spec, table_of_files(spec, sources), download.series, download.subset)
        if sources.are_discarded:
            self._add_origin(sources, table)
            self._subscribe(
                table.name,
                product=table,
                list_subset=download.subset,
                selection=download.selection,
                news_follower=partial(_follower_of_table, spec),
            )
            return
        files = next((one for one in self.products if one.asset == sources.stored), None)
        if not files:
            raise InputError(
                f"The table {spec.options.name} scans {download.name}. Add that to `subsets`, or give the "
                "table `discard_sources: true`."
            )
        self.followers.append(Follower(table, files))

    def add_table_of_pages(self, spec: TableSpec) -> None:
        named = self._queries.get(spec.query or "")
        if not named:
            raise InputError(
                f"The table {spec.options.name} scans the query '{printable(spec.query)}'. Add that to "
                "`queries`."
            )
        table = self._add_table(spec, table_of_pages(spec, named), MAIN, PAGES_SUBSET)
        self.followers.append(Follower(table, Product(named.pages, MAIN, "pages", None)))

    def add_corpus(self, name: str, spec: CorpusSpec) -> None:
        offered = self.documents
        for unknown in sorted({*spec.documents} - offered.keys()):
            raise InputError(
                f"The corpus {name} reads '{printable(unknown)}', which is no documents asset here. Set its "
                f"`documents` to some of: {', '.join(offered) or 'none, until wet or a query is added'}."
            )

        with_robots = [
            one
            for one in self.products
            if one.kind == "pages" or (one.kind, one.subset) == ("download", "robotstxt")
        ]
        inputs = CorpusInputs(
            self._namespace, name, spec, [offered[each] for each in spec.documents], with_robots
        )
        marked = {query.name for corpus in self.corpora for query in corpus.queries}
        self.assets += [query.marker_spec() for query in inputs.queries if query.name not in marked]
        self.assets += corpus_assets(self._namespace, inputs, self._options)
        self.checks += corpus_checks(
            inputs.asset, spec.steps, any(one.subset == "wet" for one in inputs.sources)
        )
        self.corpora.append(inputs)

    def _add_documents(self, documents: DocumentsAsset) -> None:
        self.documents[documents.product.name] = documents
        self.checks.append(documents.check(self._namespace))

    def _add_table(self, spec: TableSpec, asset: JobAsset, series: Series, subset: str) -> Product:
        table = Product(self._namespace.key(asset.name), series, "scan", subset, spec.options.name)
        self._add(table, [job_asset(self._namespace, asset, self._options)])
        return table

    def _add_origin(self, sources: SourceFiles, product: Product) -> None:
        """For an asset that downloads its own sources. Several can share the origin's asset."""
        self.checks.append(progress_check(product.asset))
        if sources.origin_spec() not in self.assets:
            self.assets.append(sources.origin_spec())

    def _add(self, product: Product, assets: Iterable[dg.AssetsDefinition | dg.AssetSpec]) -> None:
        if any(product.asset == other.asset for other in self.products):
            raise InputError(f"There would be two assets named {product.name}. Give it another name.")
        self.products.append(product)
        self.assets += assets
        if self._check_files:
            partitions = partitions_of(product.series)
            self.checks.append(files_check(self._namespace, product.name, partitions, product.subset))

    def _subscribe(self, name: str, **fields: Any) -> None:
        schedule = self._namespace.name(f"{name}_schedule")
        job = self._namespace.name(f"{name}_job")
        self.subscriptions.append(Subscription(schedule=schedule, job=job, **fields))


def _follower_of_files(store: Store) -> NewsFollower:
    return follower_of_files(store, OriginOptions())


def _follower_of_documents(options: DocumentOptions, store: Store) -> NewsFollower:
    recipe = make_recipe(CrawlSubset(NEWS.crawls(())[-1], "warc"), options)
    return follower_of_documents(store, recipe, options)


def _follower_of_table(spec: TableSpec, store: Store) -> NewsFollower:
    return follower_of_table(store, make_scan("warc", spec.rows, spec.options), spec.options)


def _has_filters(wanted: DocumentOptions, subset: str, store: Store, made: Materialization) -> bool:
    """Whether a partition has these filters.

    Versions and exclusions are not compared, since they must not download discarded sources again.
    """
    try:
        # Dagster's history can lack them, and the snapshot has them.
        found = made.metadata.get("filter_values") or filter_values(
            Recipe.from_record(read_snapshot(store, "tree", made.version)[1]["recipe"])
        )
    except InputError:
        return False
    try:
        recipe = make_recipe(CrawlSubset(max(SHIPPED_CRAWLS), subset), replace(wanted, exclude=()))
    except InputError:  # a list or a library is lacking here, which is no reason to redo anything
        return True
    recorded = {name: value for name, value in found.items() if name != "discard_sources"}
    return recorded | {"languages": sorted(found["languages"])} == filter_values(recipe)
