"""The page about scanning, run as it stands."""

import re

import pytest

from cc_dagster.testing import make_warc
from cc_dagster_tests.helpers import CRAWL, REPOSITORY, posix_only
from cc_dagster_tests.tables.helpers import publish


@posix_only
@pytest.mark.slow
def test_scanning(origin, run_page, tmp_path):
    origin.add_crawl(CRAWL, "wet")
    origin.add_crawl(CRAWL, "wat")
    publish(origin, "warc", make_warc("a", ["Only $1.25 or $3.50."]))
    (module,) = re.findall(
        r"# prices\.py\n.*?(?=```)", (REPOSITORY / "docs/scan.md").read_text("utf-8"), re.S
    )
    (tmp_path / "prices.py").write_text(module)
    printed = run_page("scan.md")
    assert "24 rows from 24 records" in printed and "2 rows from 1 record" in printed
    assert printed.endswith("\n2\n")
