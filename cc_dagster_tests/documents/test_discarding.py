import json

import pytest

from cc_dagster import Settings, download, extract, fetch, verify
from cc_dagster.testing import Fault
from cc_dagster_tests.documents.helpers import staged_files
from cc_dagster_tests.helpers import CRAWL, manifest, staged


def test_only_a_few_sources_are_on_the_disk_at_once(origin, dest):
    origin.add_crawl(CRAWL, files=30)
    held = []
    origin.fault_rule = lambda request: held.append(len(staged(dest)))
    result = extract(CRAWL, "wet", dest, discard_sources=True, settings=Settings(workers=1, threads=10))
    assert result.documents_kept == 240
    assert max(held) <= 3


def test_sources_are_discarded_unless_they_were_there_before(origin, dest):
    keys = origin.add_crawl(CRAWL)
    download(keys[:1], dest)
    assert extract(CRAWL, "wet", dest, discard_sources=True).documents_kept == 24
    assert [key for key in keys if (dest / key).exists()] == keys[:1] and not staged_files(dest)
    rows = manifest(dest)
    assert {rows[key]["status"] for key in keys[1:]} == {"discarded"} and rows[keys[1]]["sha256"]
    checked = verify(dest)
    assert (checked.damaged, checked.files_discarded) == ({}, 2)


def test_a_rerun_downloads_nothing_and_other_filters_download_again(origin, dest):
    origin.add_crawl(CRAWL)
    first = extract(CRAWL, "wet", dest, discard_sources=True)
    again = extract(CRAWL, "wet", dest, discard_sources=True)
    assert (again.download.requests, again.sources_extracted, again.data_version) == (
        0,
        0,
        first.data_version,
    )
    assert extract(CRAWL, "wet", dest, discard_sources=True, min_length=500).download.requests == 3


def test_discarded_sources_can_be_had_again(origin, dest, tmp_path):
    origin.add_crawl(CRAWL)
    result = extract(CRAWL, "wet", dest, discard_sources=True)
    rebuilt = download(dest / "snapshots" / f"{result.data_version}.parquet", tmp_path / "elsewhere")
    refetched = fetch(CRAWL, "wet", dest)
    assert refetched.files_downloaded == 3
    assert rebuilt.data_version == refetched.data_version == result.download.data_version


@pytest.mark.slow
def test_two_discarding_runs_share_the_downloads(origin, dest, spawn):
    keys = origin.add_crawl(CRAWL, files=12)
    origin.fault_rule = lambda request: Fault(delay=0.5)
    runs = [spawn("extract", CRAWL, "wet", dest, "--discard-sources", "-t", 2, "--json") for _ in range(2)]
    assert [json.loads(run.communicate()[0])["documents_kept"] for run in runs] == [96, 96]
    assert sorted(request.key for request in origin.data_requests) == sorted(keys)


@pytest.mark.slow
def test_two_discarding_runs_with_other_filters_each_get_every_source(origin, dest, spawn):
    origin.add_crawl(CRAWL, files=8)
    origin.fault_rule = lambda request: Fault(delay=0.3)
    command = ("extract", CRAWL, "wet", dest, "--discard-sources", "-t", 2, "--json")
    runs = [spawn(*command, "--min-length", length) for length in (1, 2)]
    reports = [json.loads(run.communicate()[0]) for run in runs]
    assert [(one["documents_kept"], one["download"]["files_downloaded"]) for one in reports] == [(64, 8)] * 2
