"""Tables as assets."""

import json
from types import SimpleNamespace

import dagster as dg
import duckdb
import pytest

import cc_dagster as cc
from cc_dagster.orchestration.partitions import add_crawls
from cc_dagster.testing import Fault, Page
from cc_dagster_tests.helpers import CRAWL
from cc_dagster_tests.orchestration.automation.conftest import Sensor
from cc_dagster_tests.orchestration.conftest import WET, Project, failure, launchpad, shown

OLDER = "CC-MAIN-2024-18"
NUMBERS = {"subset": "wet", "rows": "matches", "grep": r"page (?P<number>\d+)"}
TABLE = dg.AssetKey(["common_crawl", "numbers_table"])


@pytest.mark.slow
def test_a_table_follows_its_source_and_feeds_a_users_asset(origin, project):
    @dg.asset(partitions_def=cc.crawl_partitions, ins={"table": dg.AssetIn(TABLE)}, key_prefix="common_crawl")
    def total(table: cc.Snapshot):
        ((found,),) = duckdb.connect().read_parquet(table.locations).sum("number::int").fetchall()
        return dg.MaterializeResult(metadata={"total": found})

    origin.add_crawl(CRAWL, files=2)
    built = project(total, tables={"numbers": NUMBERS})
    sensor = Sensor(built, "automation")
    sensor.tick()
    built.materialize("wet", CRAWL)
    assert "common_crawl_automation_numbers_table" in [one.job_name for one in sensor.tick().run_requests]
    made = built.materialize("numbers_table", CRAWL)
    assert [one.job_name for one in sensor.tick().run_requests] == ["common_crawl_automation_documents"]
    assert (made["dagster/partition_row_count"], made["summary"][:7]) == (16, "16 rows")
    assert (
        made["dagster/column_schema"].columns[-1].name == "number"
        and ": page 0 " in shown(made["preview"])[0]
    )
    assert made["dagster/column_lineage"].deps_by_column["number"][0].asset_key == WET
    assert built.materialize("total", CRAWL)["total"] == 56


@pytest.mark.slow
def test_a_table_downloads_for_itself_in_shards_and_is_replaced_once(origin, project, dest):
    keys = origin.add_crawl(CRAWL)
    origin.add_crawl(OLDER)
    origin.script(keys[0], Fault.slow_down())
    table = NUMBERS | {"discard_sources": True, "selection": {"limit": 2}}
    built = project(tables={"numbers": table}, discard_sources=True, shards=2)
    assert built.defs.resolve_schedule_def("common_crawl_numbers_table_schedule")
    made = built.materialize("numbers_table", CRAWL)
    assert (made["rows"], made["sources_scanned"], made["retries"], made["selection"]) == (
        16,
        2,
        1,
        "limit=2",
    )
    assert not (dest / "crawl-data").exists()

    changed = built.run("numbers_table", partition=OLDER, config=launchpad("numbers_table", grep="Generated"))
    assert "was made otherwise" in failure(changed) and "--replace" not in failure(changed)
    for crawl in (OLDER, CRAWL):
        built.materialize("numbers_table", crawl, config=launchpad("numbers_table", grep="Gen", replace=True))
    assert [(one.crawl, one.rows) for one in cc.status(dest).tables] == [(OLDER, 16), (CRAWL, 16)]


@pytest.mark.slow
def test_a_table_of_a_query_keeps_up_with_its_sites_and_exclusions(origin, project, tmp_path):
    origin.add_indexed_crawl(CRAWL, [Page(f"https://{site}.example/") for site in "abc"])
    (tmp_path / "out.txt").write_text("z.example\n")

    def urls(domains):
        query = {"domains": domains, "exclude": tmp_path / "out.txt", "extract": False}
        built = project(subsets=[], queries={"q": query}, tables={"t": {"query": "q", "rows": "headers"}})
        built.materialize("q_pages", CRAWL)
        made = built.materialize("t_table", CRAWL)
        files = cc.Snapshot(made["destination"], made["data_version"]).locations
        return sorted(url[8] for (url,) in duckdb.connect().read_parquet(files).select("url").fetchall())

    assert urls("a.example,b.example") == ["a", "b"]
    (tmp_path / "out.txt").write_text("z.example\nb.example\n")
    assert urls("a.example,b.example,c.example") == ["a", "c"]


def test_the_component_finds_a_function_in_its_project(origin, instance, dest, tmp_path):
    origin.add_crawl(CRAWL, files=1)
    (tmp_path / "lengths.py").write_text("def rows(record):\n    yield {'n': len(record.text)}\n")
    table = {"subset": "wet", "rows": "lengths:rows", "discard_sources": True}
    attributes = {"resource": {"destination": str(dest)}, "selection": "all", "tables": {"t": table}}
    component = cc.CommonCrawlComponent.resolve_from_yaml(json.dumps(attributes | {"subsets": []}))
    built = Project(instance, component.build_defs(SimpleNamespace(project_root=tmp_path)))
    add_crawls(instance, [CRAWL])
    assert built.materialize("t_table", CRAWL)["rows"] == 8


def test_the_resource_scans_an_upstream_snapshot(origin, dest):
    origin.add_crawl(CRAWL)
    resource = cc.CommonCrawlResource(destination=str(dest), workers=1)
    with dg.build_asset_context(partition_key=CRAWL) as context:
        files = resource.fetch(context, "wet", selection={"limit": 1}).value
        cc.fetch(CRAWL, "wet", dest)
        made = resource.scan(context, "wet", lambda record: {"n": 1}, name="ones", sources=files)
    assert (len(made.value), made.metadata["dagster/partition_row_count"]) == (1, 8)


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"rows": "links"}, "either `subset` or `query`"),
        ({"rows": "links", "subset": "wat"}, "Add that to `subsets`"),
        ({"rows": "links", "query": "none"}, "Add that to `queries`"),
        (NUMBERS | {"selection": {"sample": 1}}, "Leave out `selection`"),
        (NUMBERS | {"grep": "("}, "grep`? cannot use"),
        (NUMBERS | {"rows": "absent:rows"}, "Cannot find the module"),
    ],
)
def test_a_bad_table_is_refused_while_the_definitions_load(project, table, words):
    with pytest.raises(cc.InputError, match=words):
        project(tables={"t": table})
