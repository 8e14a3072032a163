import gzip
import random
import re

import dagster as dg
import pytest

from cc_dagster import (
    CommonCrawlResource,
    InputError,
    Selection,
    Snapshot,
    build_definitions,
    crawl_partitions,
    fetch,
)
from cc_dagster.testing import Fault
from cc_dagster.testing.archives import make_file
from cc_dagster_tests.cli.test_commands import REPORT_KEYS
from cc_dagster_tests.helpers import CRAWL, assert_mirrored, manifest
from cc_dagster_tests.orchestration.conftest import WET, failure, launchpad, rows
from cc_dagster_tests.orchestration.test_metadata import read_chart

LATER = "CC-MAIN-2024-26"


def test_the_ready_made_location():
    from cc_dagster.definitions import defs

    names = (
        "catalog warc wat wet robotstxt non200responses cc_index cc_index_table news documents news_documents"
    )
    assert {key.to_user_string() for key in defs.resolve_all_asset_keys()} == {
        f"common_crawl/{name}" for name in names.split()
    }
    assert defs.resolve_assets_def(WET).op.pool == "common_crawl"
    assert {schedule.default_status for schedule in defs.schedules} == {dg.DefaultScheduleStatus.STOPPED}
    running = [one.name for one in defs.sensors if one.default_status == dg.DefaultSensorStatus.RUNNING]
    assert running == ["common_crawl_discovery", "common_crawl_lateness"]  # neither starts a download


@pytest.mark.parametrize("shards", [1, 3])
def test_a_materialization_carries_the_report(origin, project, dest, tmp_path, shards):
    keys = origin.add_crawl(CRAWL, files=20)
    for key in keys:
        origin.script(key, Fault.slow_down())
    built = project(selection={"sample": 5}, shards=shards)
    found = built.materialize("wet", CRAWL)
    assert set(REPORT_KEYS) <= set(found)
    assert (found["coverage"], found["files_downloaded"], found["files_skipped"]) == ("5 of 20 files", 5, 0)
    assert found["requests"] == len(origin.data_requests) == 10
    assert rows(found["retries_by_reason"]) == [("http_503", 5)]
    assert found["size_gb"] == pytest.approx(
        sum(row["size"] for row in manifest(dest).values()) / 1e9, abs=1e-6
    )
    assert found["manifest"] == str(dest / "manifests" / f"crawl={CRAWL}" / "subset=wet" / "manifest.parquet")
    assert found["dagster/column_schema"].columns[0].name == "path"
    speeds, retries, labels = read_chart(found["chart"])
    assert (max(speeds), len(speeds), labels[1]) == (50, 20, "retries: 5")
    assert 1 <= len(retries) <= 5 and set(retries) <= set(range(20))  # which columns depends on timing
    assert re.fullmatch(r"5 files, [\d.]+ kB", found["summary"])
    assert re.fullmatch("took .+, 5 retries", found["run_summary"])
    assert next(iter(found)) == "summary"
    assert found["selection_values"] == {"sample": 5, "seed": 0}
    assert (
        found["data_version"]
        == fetch(CRAWL, "wet", tmp_path / "cli", selection=Selection(sample=5)).data_version
    )
    tags = built.instance.get_latest_materialization_event(WET).asset_materialization.tags
    assert tags["dagster/data_version"] == found["data_version"]
    assert len(list(dest.glob("snapshots/*"))) == 1

    config = {"ops": {"common_crawl__wet": {"config": {"sample": None}}}}
    whole = project(selection={"sample": 5}, shards=shards + 1 if shards > 1 else 1).materialize(
        "wet", CRAWL, config=config
    )
    assert (whole["coverage"], whole["files_skipped"]) == ("all 20 files", 5)
    assert_mirrored(origin, dest, keys)


@pytest.mark.slow
def test_real_lists_and_records(origin, project, dest, real_data):
    crawl, subsets = (
        "CC-MAIN-2023-50",
        ["warc", "wat", "wet", "non200responses", "cc-index", "cc-index-table"],
    )
    origin.put("collinfo.json", (real_data / "collinfo/collinfo-2026-08.json").read_bytes())
    built, rng = project(selection={"sample": 4}, subsets=subsets), random.Random(1)
    for subset in subsets:
        listing = (real_data / "paths" / crawl / f"{subset}.paths.gz").read_bytes()
        origin.put(f"crawl-data/{crawl}/{subset}.paths.gz", listing)
        keys = fetch(crawl, subset, dest, selection=Selection(sample=4), dry_run=True).would_fetch
        for key in keys:
            real = real_data / "records" / f"whirlwind-2024-22.{key.split('/')[-1].partition('.')[2]}"
            origin.put(key, real.read_bytes() if real.exists() else make_file(key, 3))
            origin.script(key, *rng.choices([Fault.slow_down(), Fault(cut_after=40)], k=rng.randrange(2)))
        origin.requests.clear()
        found = built.materialize(subset.replace("-", "_"), crawl)
        assert found["files_listed"] == sum(
            not key.endswith("/") for key in gzip.decompress(listing).decode().split()
        )
        assert (found["requests"], found["retries"]) == (
            len(origin.data_requests),
            len(origin.data_requests) - 4,
        )
        assert_mirrored(origin, dest, keys)
        origin.requests.clear()
        assert built.materialize(subset.replace("-", "_"), crawl)["data_version"] == found["data_version"]
        assert origin.data_requests == []


def test_a_damaged_plan_does_not_widen_a_sharded_selection(origin, project, dest):
    origin.add_crawl(CRAWL, files=20)

    def damage_the_plan(request):
        for plan in dest.glob(".cc-dagster/runs/*/*/plan.json"):
            plan.write_bytes(b"")

    origin.fault_rule = damage_the_plan
    built = project(selection={"sample": 4}, shards=2)
    result = built.run("wet", partition=CRAWL)
    assert len(origin.data_requests) == 2  # the shard that had read the plan
    assert "plan.json is damaged. Re-execute all steps" in failure(result)
    origin.fault_rule = lambda request: None
    assert built.materialize("wet", CRAWL)["coverage"] == "4 of 20 files"


def test_downstream_assets_get_snapshots(origin, project, dest):
    keys, got = origin.add_crawl(CRAWL), {}
    later = origin.add_crawl(LATER, files=1)
    origin.add_crawl("CC-MAIN-2024-30")
    pinned = dg.AssetIn(WET, partition_mapping=dg.SpecificPartitionsPartitionMapping([LATER, CRAWL]))

    @dg.asset(key_prefix="mine", ins={"wet": dg.AssetIn(WET)}, partitions_def=crawl_partitions)
    def one(wet: Snapshot) -> None:
        got["one"] = wet

    @dg.asset(key_prefix="mine", ins={"wet": pinned})
    def several(wet: dict[str, Snapshot]) -> None:
        got["each"] = wet

    @dg.asset(key_prefix="mine", ins={"wet": pinned})
    def merged(wet: Snapshot) -> None:
        got["merged"] = wet

    @dg.asset(key_prefix="mine", ins={"wet": dg.AssetIn(WET)})
    def unpinned(wet) -> None:
        got["unpinned"] = wet

    built = project(one, several, merged, unpinned, selection={"limit": 2})
    fetch(CRAWL, "wet", dest)  # more lies in the destination than the materialization holds
    assert built.run("wet", "mine/one", partition=CRAWL).success
    assert got["one"].locations == [str(dest / key) for key in keys[:2]]
    assert got["one"].to_arrow().column_names == ["path", "size", "sha256", "location"]
    assert f"not materialized for {LATER}" in failure(built.run("mine/several"))
    built.materialize("wet", LATER)
    assert built.run("mine/several", "mine/merged").success
    assert [(key, found.is_whole_crawl) for key, found in got["each"].items()] == [
        (CRAWL, False),
        (LATER, True),
    ]
    assert Snapshot(dest, got["merged"].data_version).locations == [
        str(dest / key) for key in keys[:2] + later
    ]
    assert "SpecificPartitionsPartitionMapping" in failure(built.run("mine/unpinned"))


@pytest.mark.parametrize(
    ("name", "arguments"), [("wet", {}), ("wet", {"shards": 2}), ("documents", {"discard_sources": True})]
)
def test_allow_missing_finishes_and_names_what_is_missing(origin, project, name, arguments):
    keys = origin.add_crawl(CRAWL)
    origin.remove(keys[1])
    found = project(**arguments).materialize(name, CRAWL, config=launchpad(name, allow_missing=True))
    assert found["coverage"] == "2 of 3 files; 1 missing at the origin"
    assert [path for path, _ in rows(found["missing"])] == [keys[1]]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"selection": 10}, "'all'"),
        ({"selection": {}}, "'all'"),
        ({"selection": {"seed": 7}}, "Add `sample`"),
        ({"selection": {"smaple": 1}}, "Did you mean sample"),
        ({"subsets": ["segment"]}, "nothing to download"),
        ({"key_prefix": "my-crawl"}, "underscores"),
        ({"shards": 0}, "at least 1"),
        ({"languages": ["klingonish"]}, "klingonish"),
        ({"resource": CommonCrawlResource(destination="x", threads=0)}, "threads"),
    ],
)
def test_bad_arguments(bad, message):
    with pytest.raises(InputError, match=message):
        build_definitions(**{"resource": CommonCrawlResource(destination="x"), "selection": "all", **bad})
