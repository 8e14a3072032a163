"""The examples on the pages about removing and monitoring."""

import pytest

from cc_dagster import status
from cc_dagster.testing import Fault
from cc_dagster_tests.helpers import CRAWL, posix_only

pytestmark = [posix_only, pytest.mark.slow]


def test_removing(origin, run_page, tmp_path):
    for crawl in ("CC-MAIN-2024-18", CRAWL):
        origin.add_crawl(crawl)
    assert "Would delete 4 files" in run_page("removing.md")
    found = status(tmp_path / "data")
    assert [(one.crawl, one.discarded) for one in found.manifests] == [(CRAWL, 2)]
    assert [(one.crawl, one.files) for one in found.documents] == [(CRAWL, 2)]


def test_monitoring(origin, run_page):
    origin.script(origin.add_crawl(CRAWL)[0], Fault.slow_down())
    assert "http_503" in run_page("monitoring.md")
