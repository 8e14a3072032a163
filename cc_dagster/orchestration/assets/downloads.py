"""The download assets."""

import dagster as dg

from cc_dagster.api.downloads import fetch_job
from cc_dagster.core.wording import human_size, plural
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.crawls.selection import Selection, describe, selection_record
from cc_dagster.crawls.series import MEAN_SIZES
from cc_dagster.mirror.job import DownloadJob
from cc_dagster.mirror.options import FetchRequest, OriginOptions
from cc_dagster.orchestration.assets.job_assets import Arguments, JobAsset, job_asset
from cc_dagster.orchestration.config import launchpad_schema, selection_schema
from cc_dagster.orchestration.launchpad import choose_selection
from cc_dagster.orchestration.namespace import AssetOptions, DownloadSpec, Namespace
from cc_dagster.orchestration.step import Step

# What each holds, and about how many files a recent crawl or month has.
_CONTENTS = {
    "warc": ("Raw HTTP responses (WARC)", 100_000),
    "wat": ("Metadata and links of each page (WAT)", 100_000),
    "wet": ("Plain text of each page (WET)", 100_000),
    "robotstxt": ("The robots.txt responses", 100_000),
    "non200responses": ("Redirects and error responses", 100_000),
    "cc-index": ("The URL index (CDX)", 300),
    "cc-index-table": ("The URL index as Parquet", 900),
    "news": ("News articles (CC-NEWS, as WARC)", 500),
}


def download_asset(
    namespace: Namespace, download: DownloadSpec, options: AssetOptions
) -> dg.AssetsDefinition:
    def decide(step: Step) -> Arguments:
        selection = choose_selection(step, download.selection, download.subset)
        return {
            "selection": selection_record(selection),
            "allow_missing": step.context.op_config["allow_missing"],
        }

    def make_job(step: Step, arguments: Arguments) -> DownloadJob:
        crawl_subset = CrawlSubset(step.crawl, download.subset)
        selection = Selection(**arguments["selection"])
        request = FetchRequest(selection=selection, allow_missing=arguments["allow_missing"])
        return fetch_job(step.store, step.settings, crawl_subset, request)

    asset = JobAsset(
        name=download.asset_name,
        description=f"{_CONTENTS[download.name][0]}. {describe_size(download)}",
        partitions=download.partitions,
        config_schema=selection_schema(download.selection)
        | launchpad_schema(OriginOptions(allow_missing=options.allow_missing)),
        decide=decide,
        make_job=make_job,
        has_progress_check=True,
    )
    return job_asset(namespace, asset, options)


def describe_size(download: DownloadSpec) -> str:
    """What one partition downloads by default, beside the size of a whole crawl or month."""
    selection = download.selection
    files = _CONTENTS[download.name][1]
    unit = "crawl" if download.series.is_in_catalog else "month"
    mean = MEAN_SIZES[download.subset]
    whole = f"about {human_size(files * mean)} in {files:,} files"
    if not selection_record(selection):
        return f"Each partition takes a whole {unit}: {whole}."
    cap = min(selection.sample or files, selection.limit or files)
    if cap < files:
        taken = f"up to {plural(cap, 'file')}, about {human_size(cap * mean)}"
    else:
        taken = f"the files with {describe(selection)}"
    return f"Each partition takes {taken}. A whole {unit} is {whole}."
