"""The resource: a destination, the download settings, and methods that run a job inside a step."""

import os
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

import dagster as dg
import pydantic

from cc_dagster.api.arguments import Arguments, reader_of, show_arguments
from cc_dagster.api.corpus import build_corpus
from cc_dagster.api.downloads import download_list, fetch_files
from cc_dagster.api.extraction import extract_crawl
from cc_dagster.api.pages import fetch_pages
from cc_dagster.api.scanning import scan_crawls
from cc_dagster.core.errors import IncompleteError, InputError
from cc_dagster.core.options import Options, Switch, arguments, model, options_of, require_known
from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.core.settings import SPECS, Settings
from cc_dagster.corpora.options import CorpusRequest
from cc_dagster.crawls.ranges import names_several
from cc_dagster.documents.options import ExtractRequest, PagesRequest
from cc_dagster.jobs.caller import Caller
from cc_dagster.migration import open_destination
from cc_dagster.mirror.options import DownloadRequest, FetchRequest
from cc_dagster.orchestration.relative_paths import is_relative
from cc_dagster.orchestration.step import Context, Step
from cc_dagster.origin.user_lists import Paths
from cc_dagster.queries.query import Query
from cc_dagster.store.base import Store
from cc_dagster.store.snapshot import Snapshot
from cc_dagster.tables.functions import RowsOf
from cc_dagster.tables.job import Replacing
from cc_dagster.tables.options import ScanRequest

P = ParamSpec("P")
T = TypeVar("T")


@arguments
class _InStep(Options):
    """The arguments that every method adds to its request."""

    context: Context
    _: KW_ONLY
    asset_key: dg.AssetKey | None = None


@model
class _OfCrawl(_InStep):
    crawl: str | None = None


@arguments
class _Fetch(_OfCrawl, FetchRequest):
    subset: str


@arguments
class _Download(_InStep, DownloadRequest):
    paths: Paths


@arguments
class _Extract(_OfCrawl, ExtractRequest):
    subset: str
    _: KW_ONLY
    sources: Snapshot | None = None


@arguments
class _Scan(_OfCrawl, ScanRequest):
    subset: str
    rows: str | RowsOf
    _: KW_ONLY
    sources: Snapshot | None = None


@arguments
class _Pages(_OfCrawl, PagesRequest):
    query: Query


@arguments
class _Corpus(_InStep, CorpusRequest):
    name: str
    _: KW_ONLY
    documents: Snapshot | Sequence[Snapshot] = ()
    reset: Switch = Switch(options_of(CorpusRequest)["reset"].help, default=True)  # the definition decides


def _takes(
    kind: Callable[P, Arguments],
) -> Callable[[Callable[[Any, Arguments], T]], Callable[Concatenate[Any, P], T]]:
    """Turn a method of one dataclass into the public method that has its fields as arguments."""

    def decorate(method: Callable[[Any, Arguments], T]) -> Callable[Concatenate[Any, P], T]:
        read = reader_of(kind, method.__name__)

        def call(self: Any, /, *positional: P.args, **keywords: P.kwargs) -> T:
            try:
                request = read(*positional, **keywords)
            except InputError:
                context = positional[0] if positional else keywords.get("context")
                with self._step(context, keywords.get("asset_key")).reporting_failures():
                    raise
            return method(self, request)

        show_arguments(call, method, kind)
        return call

    return decorate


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
    on the asset. It returns a `MaterializeResult` with metadata and a data version, or raises a
    `dagster.Failure`, which a RetryPolicy retries only if the cause can pass.

    Args:
        destination: A folder, or an s3://, gs:// or az:// URL.
        relative_to: The folder from which a relative destination counts. By default it is the current one.
        settings: Settings to start from, such as those of a `StandIn`.
        **fields: Any field of `Settings`. It takes the place of the same field in `settings`.

    Raises:
        InputError: A keyword is unknown.
    """

    destination: str = pydantic.Field(description="A folder, or an s3://, gs:// or az:// URL.")
    relative_to: str | None = pydantic.Field(None, description="The folder of a relative destination.")

    def __init__(self, *, settings: Settings | None = None, **fields: Any) -> None:
        known = {field.alias or name for name, field in type(self).model_fields.items()}
        require_known(fields, [*sorted(known), "settings"], type(self).__name__)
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

    @_takes(_Fetch)
    def fetch(self, request: _Fetch) -> dg.MaterializeResult[Snapshot]:
        """Download a crawl's files, as `cc_dagster.fetch` does.

        Args:
            context: The context of your asset or op.
            subset: Such as "wet" or "warc".
            crawl: A crawl id or "latest". By default it is the crawl of the run's partition.

        Returns:
            The materialization. Its value is the `Snapshot` of the files.
        """
        return self._materialize(
            request,
            lambda step, caller: fetch_files(request.crawl or step.crawl, request.subset, request, caller),
        )

    @_takes(_Download)
    def download(self, request: _Download) -> dg.MaterializeResult[Snapshot]:
        """Download the files of your own list, as `cc_dagster.download` does.

        Args:
            context: The context of your asset or op.
            paths: A list file, a snapshot file, or the keys themselves.

        Returns:
            The materialization. Its value is the `Snapshot` of the files.
        """
        return self._materialize(request, lambda step, caller: download_list(request.paths, request, caller))

    @_takes(_Extract)
    def extract(self, request: _Extract) -> dg.MaterializeResult[Snapshot]:
        """Turn a crawl's files into documents, as `cc_dagster.extract` does.

        Args:
            context: The context of your asset or op.
            subset: "wet", or "warc" for HTML and news.
            crawl: A crawl id or "latest". By default it is the crawl of the run's partition.
            sources: A download in this destination to extract, such as the input from an upstream asset.
                Without `selection` and `sources`, it takes the crawl's latest download.

        Returns:
            The materialization. Its value is the `Snapshot` of the documents.
        """

        async def sequence(step: Step, caller: Caller) -> object:
            version = _version_of_sources(request)
            return await extract_crawl(request.crawl or step.crawl, request.subset, request, caller, version)

        return self._materialize(request, sequence)

    @_takes(_Scan)
    def scan(self, request: _Scan) -> dg.MaterializeResult[Snapshot]:
        """Make a table from a crawl's records, as `cc_dagster.scan` does.

        Here `replace` starts the table afresh only if it was made otherwise, since partitions run apart.

        Args:
            context: The context of your asset or op.
            subset: Such as "wet" or "wat", or "pages" for the single pages that the destination holds.
            rows: A kind such as "links", or your function.
            crawl: A crawl id or "latest". By default it is the crawl of the run's partition.
            sources: A download in this destination to scan, such as the input from an upstream asset.

        Returns:
            The materialization. Its value is the `Snapshot` of the table's files.
        """

        async def sequence(step: Step, caller: Caller) -> object:
            crawl = request.crawl or step.crawl
            if names_several(crawl):
                raise InputError("A materialization has one crawl. Make the asset partitioned by crawl.")
            replacing: Replacing = "if_changed" if request.replace else "never"
            version = _version_of_sources(request)
            return await scan_crawls(crawl, request.subset, request.rows, request, caller, replacing, version)

        return self._materialize(request, sequence)

    @_takes(_Pages)
    def pages(self, request: _Pages) -> dg.MaterializeResult[Snapshot]:
        """Find a query's pages in a crawl's index and store their records, as `cc_dagster.pages` does.

        Args:
            context: The context of your asset or op.
            query: Which pages to take.
            crawl: A crawl id or "latest". By default it is the crawl of the run's partition.

        Returns:
            The materialization. Its value is the `Snapshot` of the records, or of their documents.
        """

        async def sequence(step: Step, caller: Caller) -> object:
            """The asset shows the last job, which is the extraction if one began."""
            try:
                report = await fetch_pages(request.crawl or step.crawl, request.query, request, caller)
            except IncompleteError as error:
                error.report = None  # the step asks that job for its own
                raise
            return report.extraction or report

        return self._materialize(request, sequence)

    @_takes(_Corpus)
    def corpus(self, request: _Corpus) -> dg.MaterializeResult[Corpus]:
        """Build a deduplicated corpus from the destination's documents, as `cc_dagster.corpus` does.

        Args:
            context: The context of your asset or op.
            name: The corpus's name.
            documents: Snapshots of documents in this destination, such as inputs from upstream assets.

        Returns:
            The materialization. Its value is the `Corpus`.
        """

        async def sequence(step: Step, caller: Caller) -> object:
            snapshots = [request.documents] if isinstance(request.documents, Snapshot) else request.documents
            if snapshots and (request.crawls or request.recipes or request.from_lock):
                raise InputError(
                    "`documents` already says what to read. Leave out `crawls`, `recipes` and `from_lock`."
                )
            return await build_corpus(request.name, request, caller, [one.data_version for one in snapshots])

        return self._materialize(request, sequence)

    def _materialize(
        self, request: _InStep, sequence: Callable[[Step, Caller], Awaitable[object]]
    ) -> dg.MaterializeResult[Any]:
        step = self._step(request.context, request.asset_key)
        with step.reporting_failures():
            return step.present(step.carry_out(lambda caller: sequence(step, caller)))

    def _step(self, context: Context, asset: dg.AssetKey | None) -> Step:
        return Step(context, self.full_destination(), self.settings, asset)


def _version_of_sources(request: _Extract | _Scan) -> str | None:
    if request.sources is not None and (request.selection is not None or request.discard_sources):
        raise InputError("`sources` are already stored. Leave out `selection` and `discard_sources`.")
    return None if request.sources is None else request.sources.data_version


def destination_of(resource: CommonCrawlResource) -> Store:
    return open_destination(resource.full_destination(), resource.settings(), writes=False)


def check_literal_settings(resource: CommonCrawlResource) -> Settings:
    """Refuses a bad setting while the definitions load. An EnvVar has no value yet, and is left out."""
    given = {name: getattr(resource, name) for name in SPECS}
    return Settings(**{name: value for name, value in given.items() if type(value) in (str, int, float)})
