"""Which presenter shows which kind of job."""

from typing import Any

from cc_dagster.documents.extraction import ExtractionJob
from cc_dagster.jobs.job import Job
from cc_dagster.mirror.job import DownloadJob
from cc_dagster.orchestration.metadata.corpus import CORPUS
from cc_dagster.orchestration.metadata.documents import EXTRACTION
from cc_dagster.orchestration.metadata.downloads import DOWNLOAD, LISTED_PAGES
from cc_dagster.orchestration.metadata.pages import PAGES
from cc_dagster.orchestration.metadata.presenter import Presenter
from cc_dagster.orchestration.metadata.tables import SCAN
from cc_dagster.queries.job import ListedPagesJob, QueryJob
from cc_dagster.queries.listed import EmptySnapshotJob
from cc_dagster.tables.job import ScanJob


def presenter_of(job: Job[Any]) -> Presenter:
    match job:
        case DownloadJob():
            return DOWNLOAD
        case QueryJob():
            return PAGES
        case ListedPagesJob() | EmptySnapshotJob():
            return LISTED_PAGES
        case ExtractionJob():
            return EXTRACTION
        case ScanJob():
            return SCAN
        case _:  # its class needs the extra `corpus`
            return CORPUS
