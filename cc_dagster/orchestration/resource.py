"""The resource: a destination, the download settings, and methods that run a job inside a step."""

import contextlib
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import dagster as dg
import pydantic

from cc_dagster.api.downloads import jobs_for_list
from cc_dagster.api.pages import check_pages_arguments
from cc_dagster.core.errors import InputError
from cc_dagster.core.given_values import Files
from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.core.settings import SPECS, Settings
from cc_dagster.core.wording import printable, suggestion
from cc_dagster.corpora.options import read_steps, require_extra
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.crawls.selection import Selection
from cc_dagster.documents.extraction import (
    extraction_job,
    pages_extraction,
    recipe_for_pages,
    sources_of_crawl,
)
from cc_dagster.documents.options import ExtractionOptions
from cc_dagster.documents.saved_files import SavedFiles
from cc_dagster.mirror.job import DownloadJob
from cc_dagster.mirror.order import DownloadOrder
from cc_dagster.orchestration.metadata.corpus import CORPUS
from cc_dagster.orchestration.metadata.documents import EXTRACTION
from cc_dagster.orchestration.metadata.downloads import DOWNLOAD, LISTED_PAGES
from cc_dagster.orchestration.metadata.pages import PAGES
from cc_dagster.orchestration.relative_paths import is_relative
from cc_dagster.orchestration.step import Context, Step
from cc_dagster.origin.discovery import resolve
from cc_dagster.origin.user_lists import Paths
from cc_dagster.queries.folder import QueryFolder
from cc_dagster.queries.job import QueryJob
from cc_dagster.queries.query import Query
from cc_dagster.store import open_store
from cc_dagster.store.base import Store
from cc_dagster.store.layout import choose_layout
from cc_dagster.store.snapshot import Snapshot


def setting_fields() -> dict[str, Any]:
    """The settings as pydantic fields. One that is unset comes from the environment of the step."""
    return {
        name: (spec.kind | None, pydantic.Field(None, description=spec.description))
        for name, spec in SPECS.items()
    }


if TYPE_CHECKING:
    _WithSettings = dg.ConfigurableResource[Any]
else:
    _WithSettings = pydantic.create_model(
        "_WithSettings", __base__=dg.ConfigurableResource, **setting_fields()
    )


class CommonCrawlResource(_WithSettings):
    """Where Common Crawl's files go and how they are downloaded, with a method for each job.

    Each method logs progress, stops cleanly when the run is terminated, and leaves the stats of a failure
    on the asset. It returns a `MaterializeResult` with metadata and a data version.

    Args:
        destination: A folder, or an s3://, gs:// or az:// URL.
        relative_to: The folder from which a relative destination counts. By default it is the current one.
        settings: Settings to start from, such as those of a `StandIn`.
        **fields: Any field of `Settings`. It takes the place of the same field in `settings`.
    """

    destination: str = pydantic.Field(description="A folder, or an s3://, gs:// or az:// URL.")
    relative_to: str | None = pydantic.Field(None, description="The folder of a relative destination.")

    def __init__(self, *, settings: Settings | None = None, **fields: Any) -> None:
        known = {field.alias or name for name, field in type(self).model_fields.items()}
        for name in sorted(fields.keys() - known):
            warnings.warn(
                f"{type(self).__name__} has no `{printable(name)}`, so it is ignored."
                + suggestion(name, [*known, "settings"]),
                stacklevel=2,
            )
        if settings is not None and not isinstance(settings, Settings):
            raise InputError("`settings` must be a cc_dagster.Settings. Or pass each setting as a keyword.")
        given = (settings.given() if settings else {}) | fields
        if type(given.get("max_bandwidth")) in (int, float):  # a config field has one type, here text
            given["max_bandwidth"] = f"{given['max_bandwidth']:.0f}"
        super().__init__(**given)

    def settings(self) -> Settings:
        """The resource's settings, for calling the library yourself.

        Returns:
            The fields that are set here, with the environment and the defaults for the others.
        """
        given = {name: getattr(self, name) for name in SPECS}
        return Settings(**{name: value for name, value in given.items() if value is not None})

    def full_destination(self) -> str:
        """The destination, for calling the library yourself.

        Returns:
            The destination, joined to `relative_to` if it is a relative path.
        """
        if self.relative_to and is_relative(self.destination):
            return os.path.normpath(os.path.join(self.relative_to, self.destination))
        return self.destination

    def fetch(
        self,
        context: Context,
        subset: str,
        *,
        crawl: str | None = None,
        selection: Selection | None = None,
        allow_missing: bool = False,
        asset_key: dg.AssetKey | None = None,
    ) -> dg.MaterializeResult[Snapshot]:
        """Download a crawl's files, as `cc_dagster.fetch` does.

        Args:
            context: The context of your asset or op.
            subset: Such as "wet" or "warc".
            crawl: A crawl id or "latest". By default it is the crawl of the run's partition.
            selection: Which files to take. By default it takes all of them.
            allow_missing: Finish without the files that the origin lacks or serves damaged.
            asset_key: The asset that this materializes. Only a multi-asset needs to say.

        Returns:
            The materialization. Its value is the `Snapshot` of the files.

        Raises:
            dagster.Failure: The work failed. A RetryPolicy retries it only if the cause can pass.
        """
        with self._step(context, asset_key) as step:
            order = DownloadOrder(
                store=step.store,
                crawl_subset=_crawl_subset(step, crawl, subset),
                selection=selection or Selection(),
                allow_missing=allow_missing,
            )
            return step.present(step.complete([DownloadJob(order, step.settings)], DOWNLOAD))

    def download(
        self,
        context: Context,
        paths: Paths,
        *,
        selection: Selection | None = None,
        files_only: bool = False,
        numbered: bool = False,
        allow_missing: bool = False,
        asset_key: dg.AssetKey | None = None,
    ) -> dg.MaterializeResult[Snapshot]:
        """Download the files of your own list, as `cc_dagster.download` does.

        Args:
            context: The context of your asset or op.
            paths: A list file, a snapshot file, or the keys themselves.
            selection: Which of the listed files to take. By default it takes all of them.
            files_only: Store the files without their folders.
            numbered: Name WET files 0.txt.gz, 1.txt.gz and so on.
            allow_missing: Finish without the files that the origin lacks or serves damaged.
            asset_key: The asset that this materializes. Only a multi-asset needs to say.

        Returns:
            The materialization. Its value is the `Snapshot` of the files.

        Raises:
            dagster.Failure: The work failed. A RetryPolicy retries it only if the cause can pass.
        """
        with self._step(context, asset_key) as step:
            order = DownloadOrder(
                store=step.store,
                selection=selection or Selection(),
                layout=choose_layout(files_only=files_only, numbered=numbered),
                allow_missing=allow_missing,
            )
            jobs = step.run(lambda emit: jobs_for_list(paths, order, step.settings, emit))
            presenter = DOWNLOAD if isinstance(jobs[0], DownloadJob) else LISTED_PAGES
            return step.present(step.complete(jobs, presenter))

    def extract(
        self,
        context: Context,
        subset: str,
        *,
        crawl: str | None = None,
        selection: Selection | None = None,
        sources: Snapshot | None = None,
        languages: Sequence[str] = (),
        any_language: bool = False,
        min_length: int = 0,
        extractor: str | None = None,
        details: bool = False,
        mime: str | Sequence[str] = (),
        domains: str | Sequence[str] = (),
        domains_from: Files = (),
        exclude: Files = (),
        discard_sources: bool = False,
        allow_missing: bool = False,
        asset_key: dg.AssetKey | None = None,
    ) -> dg.MaterializeResult[Snapshot]:
        """Turn a crawl's files into documents, as `cc_dagster.extract` does.

        Args:
            context: The context of your asset or op.
            subset: "wet", or "warc" for HTML and news.
            crawl: A crawl id or "latest". By default it is the crawl of the run's partition.
            selection: The files to download first.
            sources: A download in this destination to extract, such as the input from an upstream asset.
                Without `selection` and `sources`, it takes the crawl's latest download.
            languages: The languages to keep. By default it keeps all.
            any_language: Match any of a page's language labels, not only the first.
            min_length: The least length of a document, in characters.
            extractor: For WARC: "main", which is the default, "markdown" or "fast".
            details: Add columns such as `title` and `published`.
            mime: For WARC, the types to extract, among text/html, application/pdf and text/plain.
            domains: Keep only the pages of these domains and their subdomains.
            domains_from: Files of such domains, as lists or tables.
            exclude: Files of domains, URLs and record ids to leave out.
            discard_sources: Download, extract and delete as it goes: the selection, or else the whole crawl.
            allow_missing: Finish without the sources that the origin lacks or serves damaged.
            asset_key: The asset that this materializes. Only a multi-asset needs to say.

        Returns:
            The materialization. Its value is the `Snapshot` of the documents.

        Raises:
            dagster.Failure: The work failed. A RetryPolicy retries it only if the cause can pass.
        """
        with self._step(context, asset_key) as step:
            if sources is not None and (selection is not None or discard_sources):
                raise InputError("`sources` are already stored. Leave out `selection` and `discard_sources`.")
            crawl_subset = _crawl_subset(step, crawl, subset)
            version = None if sources is None else sources.data_version
            options = ExtractionOptions(
                languages, min_length, any_language, extractor, details, mime, domains, domains_from, exclude
            )
            taken = sources_of_crawl(
                selection, discard=discard_sources, allow_missing=allow_missing, version=version
            )
            job = extraction_job(step.store, step.settings, crawl_subset, options, taken, step.emit)
            return step.present(step.complete([job], EXTRACTION))

    def pages(
        self,
        context: Context,
        query: Query,
        *,
        crawl: str | None = None,
        extract: bool = False,
        min_length: int = 0,
        extractor: str | None = None,
        details: bool = False,
        save: str | os.PathLike[str] | None = None,
        allow_missing: bool = False,
        asset_key: dg.AssetKey | None = None,
    ) -> dg.MaterializeResult[Snapshot]:
        """Find a query's pages in a crawl's index and store their records, as `cc_dagster.pages` does.

        Args:
            context: The context of your asset or op.
            query: Which pages to take.
            crawl: A crawl id or "latest". By default it is the crawl of the run's partition.
            extract: Go on to extract documents from the HTML pages, or from the query's types.
            min_length: With `extract`, the least length of a document, in characters.
            extractor: With `extract`: "main", which is the default, "markdown" or "fast".
            details: With `extract`, add columns such as `title` and `published`.
            save: Also write each payload as an ordinary file in this local folder.
            allow_missing: Finish without the records that the origin lacks or serves damaged.
            asset_key: The asset that this materializes. Only a multi-asset needs to say.

        Returns:
            The materialization. Its value is the `Snapshot` of the records, or of their documents.

        Raises:
            dagster.Failure: The work failed. A RetryPolicy retries it only if the cause can pass.
        """
        with self._step(context, asset_key) as step:
            check_pages_arguments(
                query, extract=extract, min_length=min_length, extractor=extractor, details=details
            )
            crawl = _crawl_subset(step, crawl, "warc").crawl
            options = ExtractionOptions(
                min_length=min_length, extractor=extractor, details=details, mime=query.mime
            )
            if extract:
                recipe_for_pages(crawl, options, emit=step.emit)
            job = QueryJob(
                store=step.store,
                settings=step.settings,
                crawl=crawl,
                query=query,
                save=None if save is None else SavedFiles(save),
                allow_missing=allow_missing,
            )
            pages = step.complete([job], PAGES)
            if not extract:
                return step.present(pages)
            folder = QueryFolder(step.store, crawl, pages.query)
            extraction = pages_extraction(folder, str(pages.data_version), options, step.settings)
            return step.present(step.complete([extraction], EXTRACTION))

    def corpus(
        self,
        context: Context,
        name: str,
        *,
        documents: Sequence[Snapshot] = (),
        crawls: str | None = None,
        recipes: Sequence[str] = (),
        exclude: Files | None = None,
        opt_outs: str | None = None,
        opt_out_agents: str | Sequence[str] | None = None,
        newest: bool = False,
        strip_boilerplate: bool = False,
        where: str | None = None,
        filters: Mapping[str, Any] | None = None,
        dedup: str = "near",
        validation: str | float | None = None,
        asset_key: dg.AssetKey | None = None,
    ) -> dg.MaterializeResult[Corpus]:
        """Build a deduplicated corpus from the destination's documents, as `cc_dagster.corpus` does.

        Args:
            context: The context of your asset or op.
            name: The corpus's name.
            documents: Snapshots of documents in this destination, such as inputs from upstream assets.
            crawls: Without `documents`, the crawls to read, such as "A,B" or "last:6". By default, all.
            recipes: Without `documents`, the hashes of the recipes to read, if there are several.
            exclude: One or several files of domains, URLs and record ids to leave out.
            opt_outs: The crawl whose robots.txt files decide which pages are closed to AI crawlers.
            opt_out_agents: The crawlers that count for `opt_outs`, in place of the usual twelve.
            newest: Keep only the newest capture of each URL.
            strip_boilerplate: Drop the lines that pages of one host share within a crawl.
            where: An SQL condition that each document must meet.
            filters: Filters by name, applied in order.
            dedup: "near", "crawl", "exact" or "none".
            validation: The share of sites that go to a validation split, such as "1%".
            asset_key: The asset that this materializes. Only a multi-asset needs to say.

        Returns:
            The materialization. Its value is the `Corpus`.

        Raises:
            dagster.Failure: The work failed. A RetryPolicy retries it only if the cause can pass.
        """
        with self._step(context, asset_key) as step:
            require_extra()
            from cc_dagster.corpora.job import CorpusJob  # needs that extra

            snapshots = [documents] if isinstance(documents, Snapshot) else documents
            if snapshots and (crawls or recipes):
                raise InputError("`documents` already says what to read. Leave out `crawls` and `recipes`.")
            job = CorpusJob(
                store=step.store,
                settings=step.settings,
                name=name,
                steps=read_steps(
                    opt_outs=opt_outs,
                    opt_out_agents=opt_out_agents,
                    newest=newest,
                    strip_boilerplate=strip_boilerplate,
                    where=where,
                    filters=filters,
                    dedup=dedup,
                    validation=validation,
                ),
                snapshots=[snapshot.data_version for snapshot in snapshots] or None,
                crawls=crawls if crawls is None or isinstance(crawls, str) else ",".join(crawls),
                recipes=[recipes] if isinstance(recipes, str) else recipes,
                exclude=exclude,
            )
            return step.present(step.complete([job], CORPUS))

    @contextlib.contextmanager
    def _step(self, context: Context, asset: dg.AssetKey | None) -> Iterator[Step]:
        step = Step(context, self.full_destination(), self.settings, asset)
        with step.reporting_failures():
            yield step


def destination_of(resource: CommonCrawlResource) -> Store:
    return open_store(resource.full_destination(), resource.settings())


def _crawl_subset(step: Step, crawl: str | None, subset: str) -> CrawlSubset:
    name = crawl or step.crawl
    return step.run(lambda emit: resolve(name, subset, step.settings, emit))


def check_literal_settings(resource: CommonCrawlResource) -> Settings:
    """Refuses a bad setting while the definitions load. An EnvVar has no value yet, and is left out."""
    given = {name: getattr(resource, name) for name in SPECS}
    return Settings(**{name: value for name, value in given.items() if type(value) in (str, int, float)})
