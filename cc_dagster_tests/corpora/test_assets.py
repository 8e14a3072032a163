import runpy

import dagster as dg
import pyarrow.parquet as pq
import pytest
from dagster._core.definitions.data_version import CachingStaleStatusResolver
from dagster._core.loader import LoadingContextForTest

import cc_dagster as cc
from cc_dagster_tests.corpora.conftest import publish_crawls
from cc_dagster_tests.corpora.helpers import NEW, NEWER, OLD, prose, publish
from cc_dagster_tests.corpora.test_opt_outs import CLOSED, captured
from cc_dagster_tests.helpers import REPOSITORY
from cc_dagster_tests.orchestration.conftest import (  # noqa: F401
    Project,
    failure,
    instance,
    project,
    rows,
    shown,
    values,
)

CORPUS = dg.AssetKey(["common_crawl", "web_corpus"])


def drop_short(document):
    return "too_short" if len(document.text) < 10 else None


def extract(built, *crawls):
    for crawl in crawls:
        assert built.run("wet", "documents", partition=crawl).success


def is_stale(built):
    """After a tick of the sensor that is always on."""
    sensor = built.defs.resolve_sensor_def("common_crawl_discovery")
    with dg.build_sensor_context(instance=built.instance, resources=built.defs.resources) as context:
        for event in sensor.evaluate_tick(context).asset_events:
            built.instance.report_runless_asset_event(event)
    graph, loading = built.defs.resolve_asset_graph(), LoadingContextForTest(built.instance)
    return CachingStaleStatusResolver(built.instance, graph, loading).get_status(CORPUS).name == "STALE"


@pytest.mark.slow
def test_a_corpus_shows_its_steps_and_goes_stale_with_what_it_reads(origin, project, tmp_path):  # noqa: F811
    publish_crawls(origin)
    publish(origin, NEWER, {"https://c.example/": prose("c")})
    (takedowns := tmp_path / "takedowns.txt").touch()
    options = {"crawls": "last:2", "exclude": takedowns, "filters": {"short": f"{__name__}:drop_short"}}
    built = project(corpora={"web": options})
    assert "is not materialized for any crawl" in failure(built.run("web_corpus"))
    extract(built, OLD, NEW)
    steps = [("short", 2, 11, "too_short 2"), ("exact_duplicates", 3, 8, ""), ("near_duplicates", 2, 6, "")]
    assert rows(built.materialize("web_corpus", None)["dropped_by_step"]) == steps
    assert not is_stale(built)

    takedowns.write_text("old.example")
    assert is_stale(built)
    found = built.materialize("web_corpus", None)
    assert (found["dropped/excluded"], len(rows(found["still_held"]))) == (1, 2)
    leading = [name for name in found if name != "warnings"][:7]
    assert leading == ["summary", "changes", "run_summary", "chart", "preview", "dropped_preview", "ledger"]
    assert "old.example" not in found["preview"] + found["dropped_preview"]
    assert [entry.partition(" http")[0] for entry in shown(found["dropped_preview"])] == [
        "excluded (excluded pages are not shown)",
        "short: too_short",
        "exact_duplicates: the same text",
        "near_duplicates: nearly the same text",
    ]
    assert pq.read_table(found["ledger"]).num_rows == found["documents_dropped"]
    assert all(column.description for column in found["dagster/column_schema"].columns)
    assert not is_stale(built)

    extract(built, NEWER)
    assert is_stale(built)
    assert built.materialize("web_corpus", None)["crawls"] == f"{NEW}, {NEWER}"
    assert not is_stale(built)
    assert is_stale(project(corpora={"web": options | {"filters": {"short": lambda document: None}}}))


@pytest.mark.slow
def test_a_pinned_corpus_in_shards_is_the_librarys(origin, project, held):  # noqa: F811
    steps = {"newest": True, "strip_boilerplate": True, "validation": "50%"}
    expected = cc.corpus(held, "library", crawls=OLD, **steps)
    publish_crawls(origin)
    built = project(corpora={"web": {"crawls": [OLD], **steps}}, shards=2)
    extract(built, NEW)
    assert f"is not materialized for {OLD}" in failure(built.run("web_corpus"))
    extract(built, OLD)
    found = built.materialize("web_corpus", None)
    assert (found["data_version"], found["shards"]) == (expected.data_version, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"crawl": OLD}, "Did you mean crawls"),
        ({"crawls": f"{NEW}..{OLD}"}, "is later than"),
        ({"crawls": "last:0"}, "needs a number of crawls"),
        ({"crawls": [OLD, "2024-05"]}, "do not fit the assets documents"),
        ({"filters": {"mine": "no_such_module:check"}}, "Cannot import the filter"),
        ({"where": "txt > ''"}, "Cannot use the condition"),
        ({"opt_outs": "CC-NEWS-2024-05"}, "has no robots.txt records"),
        ({"validation": 5}, "needs a share"),
        ({"documents": "wet"}, "wet"),
    ],
)
def test_bad_options_fail_when_the_definitions_load(options, message):
    with pytest.raises(cc.InputError, match=message):
        cc.build_definitions(
            resource=cc.CommonCrawlResource(destination="data"), selection="all", corpora={"web": options}
        )


@pytest.mark.slow
def test_the_training_set_example(origin, instance, tmp_path):  # noqa: F811
    example = runpy.run_path(str(REPOSITORY / "examples" / "training_set.py"))
    first, second = (origin.add_crawl(crawl, files=2) for crawl in example["CRAWLS"])
    origin.put(second[0], origin.get(first[0]))
    built = Project(instance, example["defs"])
    built.run("catalog")
    extract(built, *example["CRAWLS"])
    assert built.run("english_corpus").success
    result = built.run("/training_set")
    assert result.success, failure(result)
    found = values(result.get_asset_materialization_events()[0].materialization)
    texts = pq.read_table(f"{found['path']}/data")["text"].to_pylist()
    assert len(texts) == len(set(texts)) == 3 * 4
    assert found["characters"] == sum(map(len, texts))
    filters = {"placeholder": example["placeholder"]}
    assert cc.corpus(tmp_path / "copy", "english", from_lock=found["lock_file"], filters=filters).is_new


@pytest.mark.slow
def test_an_asset_fetches_its_robots_records_shows_its_changes_and_obeys_its_definition(origin, project):  # noqa: F811
    publish(origin, OLD, {f"https://{host}.example/": prose(host) for host in "abc"})
    origin.add_indexed_crawl(NEW, [captured("a", CLOSED), captured("b")])
    origin.add_indexed_crawl(NEWER, [captured("b", CLOSED), captured("c")])
    built = project(corpora={"web": {"opt_outs": [NEW, NEWER]}}, shards=2)
    extract(built, OLD)
    found = built.materialize("web_corpus", None)
    assert (found["dropped/opted_out"], found["documents_without_robots"]) == (2, 0)
    assert not is_stale(built)
    found = project(corpora={"web": {}}).materialize("web_corpus", None)
    assert (found["pages_added"], found["pages_changed"], found["pages_removed"]) == (2, 0, 0)
    assert found["changes"] == "2 added, 0 changed, 0 removed"
