"""A schedule with `days: new` follows the news from the day on which it is turned on."""

from types import SimpleNamespace

import pytest

from cc_dagster.orchestration.component import definitions_of
from cc_dagster.orchestration.ready_made import read_config
from cc_dagster_tests.news.conftest import news  # noqa: F401
from cc_dagster_tests.orchestration.automation.conftest import MONTHS, skip_message, tick
from cc_dagster_tests.orchestration.conftest import failure, launchpad, shown
from cc_dagster_tests.orchestration.test_changed_inputs import hosts, staleness_of
from cc_dagster_tests.test_docs import DOCS, blocks_of


@pytest.mark.parametrize(
    ("asset", "schedule", "options"),
    [
        ("news", "news", {}),
        ("news_documents", "news", {"discard_sources": True, "extractor": "fast"}),
        (
            "heads_table",
            "heads_table",
            {"tables": {"heads": {"rows": "headers", "subset": "news", "discard_sources": True}}},
        ),
    ],
)
def test_the_schedule_starts_with_the_newest_day(news, project, asset, schedule, options):  # noqa: F811
    built = project(subsets=["news"], news_selection={"days": "new"}, **options)

    def run_what_is_due():
        months = tick(built, schedule)
        for month in months:
            built.materialize(asset, month)
        return months, news.downloaded()

    news.publish(2, 28)
    _, newest = news.publish(1, 25, 26)
    assert run_what_is_due() == ([MONTHS[-2]], [newest])
    assert "has not grown" in skip_message(built, schedule)
    since = news.publish(1, 27, 28) + news.publish(0, 1, 2)
    assert run_what_is_due() == (MONTHS[-2:], since)
    assert run_what_is_due() == ([], [])


def test_the_manuals_config_file(news, instance, tmp_path):  # noqa: F811
    (config := tmp_path / "news.yaml").write_text(dict(blocks_of(DOCS / "news.md"))["yaml"])
    (tmp_path / "publishers.txt").write_text("zeit.example\nspigel.example\n")
    defs = definitions_of(read_config(config), tmp_path)
    news.publish(0, 1, 2)
    (month,) = tick(SimpleNamespace(defs=defs, instance=instance), "news")
    result = defs.resolve_job_def("common_crawl_news_job").execute_in_process(
        instance=instance, partition_key=month
    )
    (made,) = result.get_asset_materialization_events()
    assert made.materialization.metadata["dagster/partition_row_count"].value == 1
    (row,) = made.materialization.metadata["new_by_domain"].records
    assert row.data == {"domain": "zeit.example", "documents": 1}
    assert len(news.downloaded()) == 1


@pytest.mark.slow
@pytest.mark.parametrize("remedy", ["exclude", "days"])
def test_a_removed_publisher_reaches_no_corpus_though_its_files_are_discarded(
    news,  # noqa: F811
    project,
    tmp_path,
    remedy,
):
    (excluded := tmp_path / "not.txt").write_text("other.example\n")
    month = MONTHS[-1]

    def define(*domains):
        options = {"discard_sources": True, "extractor": "fast", "domains": domains, "exclude": excluded}
        corpora = {"web": {"documents": "news_documents", "dedup": "none"}}
        return project(subsets=["news"], news_selection={"days": "new"}, corpora=corpora, **options)

    news.publish(0, 1)
    define("zeit.example", "spiegel.example").materialize("news_documents", month)
    news.publish(0, 2)
    built = define("zeit.example")
    (warning,) = (
        one for one in shown(built.materialize("news_documents", month)["warnings"]) if "days" in one
    )
    assert f"with `days: {month}-01..{month}-02` in the launchpad." in warning
    assert "It still has spiegel.example" in staleness_of(built, "news_documents")
    assert f"news_documents {month}: It still has spiegel.example" in failure(built.run("web_corpus"))

    news.downloaded()
    if remedy == "exclude":
        excluded.write_text("other.example\nspiegel.example\n")
        built = define("zeit.example")
    else:
        built.materialize(
            "news_documents", month, config=launchpad("news_documents", days=f"{month}-01..{month}-02")
        )
    assert "spiegel" not in built.materialize("news_documents", month)["preview"]
    assert len(news.downloaded()) == (remedy == "days")
    assert hosts(built) == ["www.zeit.example"] and staleness_of(built, "news_documents") is None
