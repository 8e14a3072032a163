"""What the pages of the UI show."""

import base64
import re
from xml.etree import ElementTree

from cc_dagster import Report
from cc_dagster.jobs.history import History, Point
from cc_dagster.orchestration.metadata.chart import chart_markdown, outcomes_markdown
from cc_dagster.orchestration.metadata.values import counts_table
from cc_dagster.testing import make_wet
from cc_dagster_tests.helpers import CRAWL
from cc_dagster_tests.orchestration.conftest import DOCUMENTS, WET, rows, shown


def read_chart(markdown):
    """The heights of the bars of throughput, the columns that have a mark for retries, and the labels."""
    svg = svg_of(markdown)
    bars, marks = (path.get("d") for path in svg.findall(".//{*}path"))
    speeds = [int(height) for height in re.findall(r"V(\d+)h", bars)]
    retries = [int(column) for column in re.findall(r"M(\d+)", marks)]
    return speeds, retries, [text.text for text in svg.findall("{*}text")]


def svg_of(markdown):
    assert len(markdown) < 1000  # or it is behind a click
    svg = ElementTree.fromstring(base64.b64decode(markdown.split("base64,")[1][:-1]))
    assert "background" not in svg.get("style", "")
    return svg


def test_the_chart_shows_when_the_run_slowed_and_retried():
    points = [Point(0, 0, 0), Point(5, 50_000, 0), Point(15, 70_000, 5), Point(20, 80_000, 6)]
    speeds, retries, labels = read_chart(chart_markdown(points))
    assert speeds == [50] * 5 + [10] * 15
    assert retries == [10, 17]
    assert labels[:2] == ["peak 10.0 kB/s", "retries: 6"]
    assert read_chart(chart_markdown([Point(0, 0, 0), Point(1, 500, 2)]))[1] == [10]


def test_the_chart_of_a_corpus_accounts_for_every_row_however_many_causes_it_has():
    causes = [(f"filter: <b>reason</b> {number}", number) for number in range(40)]
    lines = svg_of(outcomes_markdown(1000, causes)).find(".//{*}pre").text.splitlines()
    assert (lines[0], lines[-2]) == ("1,000 kept", "39 filter: <b>reason</b> 39")
    assert sum(int(line.split()[0]) for line in lines[1:]) == sum(range(40))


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


def by_its_number(document):
    return f"reason_{document.text[0]}" if document.text[0].isdigit() else None


def test_previews_fit_stay_text_and_have_an_example_of_each_reason(origin, project):
    texts = ["```\n\n![x](y) " + "several words " * 20, "港" * 200]
    texts += [f"{number} " + "and a long text " * 9 for number in range(10)]
    (key,) = origin.add_crawl(CRAWL, files=1)
    origin.put(
        key, make_wet(key, [{"url": f"https://a.example/{n}", "text": t} for n, t in enumerate(texts)])
    )
    built = project(corpora={"web": {"filters": {"mine": by_its_number}, "dedup": "none"}})
    assert built.run("wet", "documents", partition=CRAWL).success
    found = built.materialize("web_corpus", None)
    marked_up, _ = sorted(shown(found["preview"]))
    assert "> ``` ![x](y) several" in marked_up and marked_up.endswith(("several ...", "words ..."))
    assert max(line.count("港") for line in found["preview"].splitlines()) <= 22
    examples = shown(found["dropped_preview"]) + shown(found["dropped_preview_2"])
    assert [entry.split()[1] for entry in examples] == [f"reason_{number}" for number in range(10)]
    assert len(found["summary"]) <= 44
