import shutil
from datetime import UTC, datetime

import dagster as dg
import pytest

from cc_dagster import CommonCrawlResource, build_definitions, crawl_partitions, news_partitions, remove
from cc_dagster.core.settings import state_dir
from cc_dagster.testing import Fault
from cc_dagster_tests.helpers import CRAWL
from cc_dagster_tests.orchestration.automation.conftest import (
    MONTHS,
    NEW,
    NEWER,
    OLD,
    Sensor,
    add_run,
    evaluate,
    let_hours_pass_for_the_catalog,
    publish,
    skip_message,
    tick,
    turn_on,
)
from cc_dagster_tests.orchestration.conftest import Project, failure, values

Status = dg.DagsterRunStatus


def test_discovery_keeps_date_order_and_downloads_nothing(origin, project, instance):
    origin.crawls += [OLD, NEW]
    built = project()
    sensor = built.defs.resolve_sensor_def("common_crawl_discovery")
    publish(origin, CRAWL)
    origin.requests.clear()
    result = sensor.evaluate_tick(dg.build_sensor_context(instance=instance, resources=built.defs.resources))
    assert instance.get_dynamic_partitions(crawl_partitions.name) == [OLD, CRAWL, NEW]
    assert not result.run_requests and not origin.requests


def test_the_schedule_starts_with_the_newest_and_repeats_nothing(origin, project):
    origin.add_crawl(OLD)
    origin.add_crawl(CRAWL)
    built = project()
    assert tick(built) == [CRAWL]
    built.materialize("wet", CRAWL, config={"ops": {"common_crawl__wet": {"config": {"limit": 1}}}})
    assert tick(built) == [CRAWL]
    built.materialize("wet", CRAWL)
    assert tick(built) == []
    publish(origin, NEW)
    publish(origin, NEWER)
    assert tick(built) == [NEW, NEWER]
    add_run(built, "wet_job", NEW, Status.STARTED)
    assert tick(built) == [NEWER]


def test_the_schedule_tries_again_later(origin, project):
    origin.crawls.append(CRAWL)
    built = project()
    assert tick(built) == []
    keys = origin.add_crawl(CRAWL)
    origin.script(keys[0], *[Fault(status=404)] * 2)
    for expected in ([CRAWL], [CRAWL]):
        assert tick(built) == expected
        assert not built.run("wet", partition=CRAWL).success
    assert tick(built) == []  # after two failures in a row it leaves an hour


@pytest.mark.slow
def test_news_is_topped_up_only_when_a_list_grows(origin, project):
    months = news_partitions.get_partition_keys()
    assert (months[0], months[-1]) == ("2016-08", f"{datetime.now(UTC):%Y-%m}")
    for month in months[-4:]:
        origin.add_crawl(f"CC-NEWS-{month}", "warc", files=2)
    built = project(subsets=["news"])
    assert tick(built, "news") == months[-3:]
    for month in months[-3:]:
        built.materialize("news", month)
    assert tick(built, "news") == []
    origin.add_crawl(f"CC-NEWS-{months[-3]}", "warc", files=3)
    assert tick(built, "news") == [months[-3]]
    assert built.materialize("news", months[-3])["requests"] == 1
    assert tick(built, "news") == []


def refuse_the_catalog(origin):
    origin.fault_rule = lambda request: Fault.slow_down() if request.key == "collinfo.json" else None


@pytest.mark.parametrize("has_answered", [False, True])
def test_no_start_is_fixed_while_the_catalog_fails(origin, project, has_answered):
    later = [f"CC-MAIN-2099-0{number}" for number in (1, 2, 3)]
    origin.add_crawl(CRAWL)
    built = project()
    let_hours_pass_for_the_catalog() if has_answered else shutil.rmtree(state_dir())
    refuse_the_catalog(origin)
    message = skip_message(built)
    assert "503" in message and "Nothing is requested" in message
    assert ("came with cc-dagster" in message) != has_answered
    for crawl in later:
        origin.add_crawl(crawl)
    origin.fault_rule = lambda request: None
    let_hours_pass_for_the_catalog()
    assert tick(built) == later[-1:]


def test_a_failing_catalog_shows_on_its_asset(origin, project, instance):
    origin.add_crawl(CRAWL)
    built = project()
    sensor = Sensor(built, "discovery")
    assert not sensor.tick().asset_events
    refuse_the_catalog(origin)
    assert "503" in failure(built.run("catalog"))
    (record,) = instance.fetch_observations(dg.AssetKey(["common_crawl", "catalog"]), 5).records
    assert "503" in values(record.asset_observation)["error"]
    assert values(record.asset_observation)["age_hours"] < 1
    result = sensor.tick()
    assert "503" in result.skip_message and len(result.asset_events) == 1
    assert not sensor.tick().asset_events
    origin.fault_rule = lambda request: None
    let_hours_pass_for_the_catalog()
    assert "error" not in values(*sensor.tick().asset_events)


def test_a_tick_looks_at_the_destination(origin, project, instance, dest, tmp_path):
    older = origin.add_crawl(CRAWL, files=1)
    built = project()
    assert tick(built) == [CRAWL]
    newer = publish(origin, NEW, files=2)
    assert tick(built) == [CRAWL, NEW]
    for crawl in (CRAWL, NEW):
        built.materialize("wet", crawl)

    resource = CommonCrawlResource(destination=str(tmp_path / "other"))
    moved = Project(instance, build_definitions(resource=resource, selection="all", subsets=["wet"]))
    assert tick(moved) == [NEW]

    (dest / older[0]).unlink()
    assert f"{CRAWL}: stored files are gone" in skip_message(built)
    (dest / newer[0]).unlink()
    assert tick(built) == [NEW]

    remove(dest, crawl=NEW)
    assert f"{NEW}: removed" in skip_message(built)


@pytest.mark.slow
def test_new_filters_start_the_open_months_and_name_the_older(origin, project):
    for month in (MONTHS[0], MONTHS[-1]):
        origin.add_crawl(f"CC-NEWS-{month}", "warc", files=1, documents=2)
    built = project(subsets=["news"], discard_sources=True)
    for month in (MONTHS[0], MONTHS[-1]):
        built.materialize("news_documents", month)
    assert tick(built, "news") == []
    changed = project(subsets=["news"], discard_sources=True, min_length=1)
    assert tick(changed, "news") == MONTHS[-1:]
    changed.materialize("news_documents", MONTHS[-1])
    assert f"{MONTHS[0]}: made with another selection, other filters" in skip_message(changed, "news")
    origin.add_crawl(f"CC-NEWS-{MONTHS[-1]}", "warc", files=2, documents=2)
    assert tick(changed, "news") == MONTHS[-1:]


def test_cancelled_runs_are_no_failures(origin, project):
    origin.add_crawl(CRAWL)
    built = project()
    for _ in range(2):
        built.instance.report_run_canceled(add_run(built, "wet_job", CRAWL, Status.NOT_STARTED))
    assert tick(built) == [CRAWL]


def test_the_cap_on_news_is_named_and_a_raised_month_stays_raised(origin, project):
    crawl = f"CC-NEWS-{MONTHS[-1]}"
    origin.add_crawl(crawl, "warc", files=2)
    built = project(subsets=["news"], selection={"limit": 1})
    built.materialize("news", MONTHS[-1])
    origin.add_crawl(crawl, "warc", files=3)
    description = built.defs.resolve_schedule_def("common_crawl_news_schedule").description
    for text in (description, skip_message(built, "news")):
        assert "capped at 1 " in text and "`news_selection: all`" in text
    built.materialize("news", MONTHS[-1], config={"ops": {"common_crawl__news": {"config": {"limit": None}}}})
    assert tick(built, "news") == []
    origin.add_crawl(crawl, "warc", files=4)
    assert tick(built, "news") == MONTHS[-1:]


def test_a_block_is_named_once_with_its_end(origin, project):
    built = project(subsets=["news"])
    origin.requests.clear()
    origin.fault_rule = lambda request: Fault.firewall()
    for message in (skip_message(built, "news"), skip_message(built, "news")):
        assert message.count("firewall") == 1 and " UTC" in message and "--" not in message
    assert len(origin.requests) == 1


def test_the_start_lasts_on_an_instance_without_a_key_value_store(origin, project, monkeypatch):
    def refuse(*_):
        raise NotImplementedError

    origin.add_crawl(OLD)
    origin.add_crawl(CRAWL)
    built = project()
    monkeypatch.setattr(dg.DagsterInstance, "daemon_cursor_storage", property(refuse))
    monkeypatch.setattr(dg.DagsterInstance, "all_instigator_state", refuse)
    (request,) = evaluate(built).run_requests
    add_run(built, "wet_job", CRAWL, Status.FAILURE, request.tags)
    publish(origin, NEW)
    publish(origin, NEWER)
    assert tick(built) == [CRAWL, NEW, NEWER]


def test_a_preview_changes_nothing_and_turning_on_again_moves_the_start(origin, project, instance):
    origin.add_crawl(OLD)
    built = project()
    turn_on(built)
    assert [request.partition_key for request in evaluate(built, preview=True).run_requests] == [OLD]
    publish(origin, CRAWL)
    assert [request.partition_key for request in evaluate(built, preview=True).run_requests] == [CRAWL]
    assert instance.get_dynamic_partitions(crawl_partitions.name) == [OLD]
    assert tick(built) == [CRAWL]
    publish(origin, NEW)
    turn_on(built, at=2.5)
    assert tick(built) == [NEW]


def test_what_the_first_release_recorded_counts_as_done(origin, project, instance):
    origin.add_crawl(CRAWL, files=2)
    origin.add_crawl(f"CC-NEWS-{MONTHS[-1]}", "warc", files=1, documents=2)
    built = project(subsets=["wet", "news"], selection={"sample": 1}, discard_sources=True, min_length=1)
    kept = ["data_version", "destination", "files_listed", "files_selected", "recipe"]
    for name, partition in (("documents", CRAWL), ("news_documents", MONTHS[-1])):
        key, made = dg.AssetKey(["common_crawl", name]), built.materialize(name, partition)
        metadata = {name: made[name] for name in kept} | {"selection": "sample=1, seed=0"}
        instance.wipe_assets([key])
        instance.report_runless_asset_event(dg.AssetMaterialization(key, None, metadata, partition))
    turn_on(built, at=1.5)
    instance.daemon_cursor_storage.set_cursor_values({"cc_dagster/v1/common_crawl_wet_schedule/1.5": CRAWL})
    assert f"{CRAWL}: done" in skip_message(built)
    assert f"{MONTHS[-1]}: the list has not grown" in skip_message(built, "news")
    publish(origin, NEW)
    publish(origin, NEWER)
    assert tick(built) == [NEW, NEWER]
