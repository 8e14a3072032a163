"""What the pages of the UI show."""

import base64
import re
from xml.etree import ElementTree

from cc_dagster import Report
from cc_dagster.jobs.history import History, Point
from cc_dagster.orchestration.metadata.chart import chart_markdown
from cc_dagster.orchestration.metadata.values import counts_table
from cc_dagster_tests.orchestration.conftest import DOCUMENTS, WET, rows


def read_chart(markdown):
    """The heights of the bars of throughput and of retries, and the labels."""
    svg = ElementTree.fromstring(base64.b64decode(markdown.split("base64,")[1][:-1]))
    speeds, retries = (
        [int(height) for height in re.findall(r"V(\d+)h", path.get("d"))]
        for path in svg.findall(".//{*}path")
    )
    return speeds, retries, [text.text for text in svg.findall("{*}text")]


def test_the_chart_shows_when_the_run_slowed_and_retried():
    speeds, retries, labels = read_chart(
        chart_markdown([Point(0, 0, 0), Point(5, 50_000, 0), Point(20, 80_000, 6)])
    )
    assert speeds == [50] * 5 + [10] * 15
    assert retries == [0] * 5 + [25] * 15
    assert labels[:2] == ["peak 10.0 kB/s", "retries: 6"]


def test_the_chart_of_a_week_is_small_enough_to_show_without_a_click():
    history = History()
    for second in range(0, 7 * 86400, 10):
        history.add(Report(seconds=second, bytes_downloaded=second * 999 * 10**6, retries=second * 7))
    assert 50 <= len(history.points) <= 100 and history.points[-1].seconds > 6.8 * 86400
    assert len(chart_markdown(history.points)) < 1000


def test_a_long_table_of_counts_ends_with_the_remainder():
    shown = rows(counts_table("language", "documents", {f"l{n}": n for n in range(1, 26)}))
    assert (len(shown), shown[0], shown[-1]) == (21, ("l25", 25), ("5 more", 1 + 2 + 3 + 4 + 5))


def test_each_asset_is_described_with_its_size(project):
    def description(key, **arguments):
        return project(**arguments).defs.resolve_asset_graph().get(key).description

    assert "takes a whole crawl: about 6.5 TB in 100,000 files" in description(WET)
    capped = description(DOCUMENTS, selection={"sample": 10}, languages=["isl"])
    assert "up to 10 files, about 650.0 MB. A whole crawl is about 6.5 TB" in capped and "isl" in capped
