import time

import dagster as dg
import pytest
from dagster._core.remote_origin import RegisteredCodeLocationOrigin

from cc_dagster import (
    CommonCrawlResource,
    build_definitions,
    download,
    fetch,
    news_partitions,
    on_content_change,
    remove,
    verify,
)
from cc_dagster_tests.helpers import CRAWL, assert_mirrored, cli
from cc_dagster_tests.orchestration.automation.conftest import (
    MONTHS,
    NEW,
    NEWER,
    OLD,
    Sensor,
    add_run,
    publish,
    skip_message,
    tick,
    turn_on,
)
from cc_dagster_tests.orchestration.conftest import (
    WET,
    Project,
    checks_in_the_lineage,
    failure,
    observations,
    values,
)
from cc_dagster_tests.orchestration.test_file_check import check_alone

Status = dg.DagsterRunStatus
LAST_MONTH, THIS_MONTH = MONTHS[-2:]


def publish_news(origin, month, files):
    return origin.add_crawl(f"CC-NEWS-{month}", "warc", files=files, documents=2)


def test_automation_is_off_until_turned_on(project):
    for arguments, status in (({}, "STOPPED"), ({"automation": True}, "RUNNING")):
        sensor = project(**arguments).defs.resolve_sensor_def("common_crawl_automation")
        assert sensor.default_status.value == status


def test_a_project_may_have_its_own_sensor_for_all_assets(project):
    mine = dg.Definitions(sensors=[dg.AutomationConditionSensorDefinition("mine", target="*")])
    assert dg.Definitions.merge(project().defs, mine).resolve_sensor_def("mine")


@pytest.mark.slow
def test_documents_follow_each_changed_partition_and_no_other(origin, project, dest):
    for month in MONTHS[1:]:
        publish_news(origin, month, 1)
    built = project(subsets=["news"])
    built.materialize("news", MONTHS[1])
    sensor = Sensor(built, "automation")
    assert f"news_documents {MONTHS[1]}: the source is from before" in sensor.tick().skip_message

    built.materialize("news", LAST_MONTH)
    assert built.run("news", "news_documents", partition=THIS_MONTH).success
    assert sensor.run_what_is_due() == [LAST_MONTH]
    built.materialize("news", LAST_MONTH)
    assert sensor.run_what_is_due() == []

    publish_news(origin, LAST_MONTH, 2)
    built.materialize("news", LAST_MONTH)
    assert [request.partition_key for request in sensor.tick().run_requests] == [LAST_MONTH]
    run = add_run(built, "automation_news_documents", LAST_MONTH, Status.STARTED)
    assert "under way" in sensor.tick().skip_message
    built.instance.report_run_canceled(run)
    assert "cancelled" in sensor.tick().skip_message
    add_run(built, "automation_news_documents", LAST_MONTH, Status.FAILURE)
    assert len(sensor.tick().run_requests) == 1

    remove(dest, crawl=f"CC-NEWS-{LAST_MONTH}")
    assert not sensor.tick().run_requests


def test_the_exported_condition_fires_once_for_each_change(instance):
    versions = {}

    @dg.asset(partitions_def=news_partitions)
    def source(context):
        return dg.MaterializeResult(data_version=dg.DataVersion(versions[context.partition_key]))

    @dg.asset(deps=[source], partitions_def=news_partitions, automation_condition=on_content_change())
    def mine():
        pass

    cursor = None

    def requested():
        nonlocal cursor
        result = dg.evaluate_automation_conditions([source, mine], instance, cursor=cursor)
        cursor = result.cursor
        return result.get_requested_partitions(mine.key)

    def after(month, version, *others):
        versions[month] = version
        assert (
            Project(instance, dg.Definitions([source, mine])).run("/source", *others, partition=month).success
        )
        assert requested() == set()  # the next tick may report the same change again
        return requested()

    assert requested() == set()
    assert after(LAST_MONTH, "a") == {LAST_MONTH}
    assert after(LAST_MONTH, "b") == {LAST_MONTH}  # right after the request for the change before
    assert after(LAST_MONTH, "b") == set()
    assert after(THIS_MONTH, "a", "/mine") == set()


def test_the_check_warns_of_what_stays_missing_while_its_schedule_is_on(origin, project, monkeypatch):
    for crawl in (OLD, CRAWL):
        origin.add_crawl(crawl, files=1)
    publish_news(origin, LAST_MONTH, 1)
    built = project(subsets=["wet", "news"], warn_after_hours=2)
    sensor, real_time, hours = Sensor(built, "lateness"), time.time, 0
    monkeypatch.setattr(time, "time", lambda: real_time() + hours * 3600)

    def verdicts():
        return [(event.passed, values(event)["late_partitions"]) for event in sensor.tick().asset_events]

    assert verdicts() == [(True, 0)]
    hours += 3
    assert verdicts() == []
    turn_on(built)
    turn_on(built, "news")
    assert verdicts() == []
    hours += 3
    (event,) = sensor.tick().asset_events
    assert (event.passed, event.severity) == (False, dg.AssetCheckSeverity.WARN)
    assert values(event)["summary"].startswith(f"wet {CRAWL}, news {LAST_MONTH}: not fetched yet.")

    built.materialize("wet", CRAWL)
    built.materialize("news", LAST_MONTH)
    publish_news(origin, LAST_MONTH, 2)
    assert verdicts() == [(True, 0)]
    hours += 3
    assert verdicts() == [(False, 1)]


@pytest.mark.slow
def test_keep_last_removes_older_crawls_and_nothing_brings_them_back(origin, project, dest, instance):
    keys = origin.add_crawl(CRAWL, files=2, documents=2)
    download(keys[1:], dest)
    built = project(selection={"limit": 1}, keep_last=1)
    sensor, automation = Sensor(built, "keep_last"), Sensor(built, "automation")
    assert tick(built) == [CRAWL]
    assert built.run("wet", "documents", partition=CRAWL).success
    newer = publish(origin, NEW, files=1, documents=2)
    assert not sensor.run_what_is_due()

    built.materialize("wet", NEW)
    assert sensor.run_what_is_due()
    assert [(dest / key).exists() for key in keys + newer] == [False, True, True]
    assert len(list(dest.glob(f"documents/*{CRAWL}/**/*.parquet"))) == 1
    built.materialize("documents", NEW)
    assert sensor.run_what_is_due()
    assert not list(dest.glob(f"documents/*{CRAWL}/**/*.parquet"))
    assert not (tick(built) or automation.tick().run_requests or sensor.tick().run_requests)

    gone = observations(instance, WET)[-1]
    assert (gone["dagster/partition_row_count"], gone["size_gb"], gone["files_selected"]) == (0, 0, 0)
    assert "removed" in gone["coverage"] and gone["summary"].startswith("Removed 1 file")
    assert len(list(dest.glob("snapshots/*.parquet"))) == 5

    built.materialize("wet", CRAWL)  # by hand, so it stays until a new crawl is complete
    built.materialize("wet", NEW)
    assert not sensor.tick().run_requests
    publish(origin, NEWER, files=1, documents=2)
    built.materialize("wet", NEWER)
    assert sensor.tick().run_requests


def test_a_crawl_of_which_keep_last_spares_a_file_counts_as_removed(origin, project, dest):
    keys = origin.add_crawl(CRAWL, files=2, documents=1)
    download(keys[1:], dest)
    built = project(keep_last=1, check_files=True)
    automation = Sensor(built, "automation")
    assert tick(built) == [CRAWL] and not automation.tick().run_requests
    built.materialize("wet", CRAWL)
    publish(origin, NEW, files=1, documents=1)
    built.materialize("wet", NEW)
    assert Sensor(built, "keep_last").run_what_is_due()
    assert [(dest / key).exists() for key in keys] == [False, True]

    assert check_alone(built).passed
    assert CRAWL not in skip_message(built)
    assert [request.partition_key for request in automation.tick().run_requests] == [NEW]
    assert "was removed" in failure(built.run("documents", partition=CRAWL))
    assert not verify(dest).damaged
    cli("status", dest, "--check")

    built.materialize("wet", CRAWL)
    assert values(check_alone(built))["files_checked"] == 3


def test_a_scheduled_run_passes_every_check_of_its_asset(origin, project):
    origin.add_crawl(CRAWL, files=1)
    built = project(check_files=True)
    job = built.defs.resolve_job_def("common_crawl_wet_job")
    assert job.execute_in_process(instance=built.instance, partition_key=CRAWL).success
    shown = checks_in_the_lineage(built, WET)
    assert len(shown) == 2 and all(evaluation and evaluation.passed for evaluation in shown.values())


def test_a_partition_that_was_removed_by_hand_says_so_once(origin, project, dest, instance):
    origin.add_crawl(CRAWL, files=1)
    built = project()
    built.materialize("wet", CRAWL)
    remove(dest, crawl=CRAWL)
    (event,) = Sensor(built, "discovery").tick().asset_events
    assert isinstance(event, dg.AssetObservation)  # which starts nothing downstream
    assert (event.partition, values(event)["state"], values(event)["size_gb"]) == (CRAWL, "removed", 0)
    instance.report_runless_asset_event(event)
    assert not Sensor(built, "discovery").tick().asset_events


def test_a_schedule_of_the_same_name_in_another_location_is_not_ours(origin, project, monkeypatch):
    origin.add_crawl(OLD, files=1)
    built = project(warn_after_hours=1e-9)
    turn_on(built, at=2.5, location="other")
    monkeypatch.setattr(
        dg.SensorEvaluationContext, "code_location_origin", RegisteredCodeLocationOrigin("test")
    )
    sensor = Sensor(built, "lateness")
    assert [event.passed for _ in range(2) for event in sensor.tick().asset_events] == [True]

    turn_on(built)
    assert tick(built) == [OLD]
    publish(origin, NEW, files=1)
    turn_on(built, at=3.5, location="other")  # which would move our start to the newest crawl
    assert tick(built) == [OLD, NEW]


def test_keep_last_leaves_what_others_fetched_or_use(origin, project, dest, instance):
    keys = [origin.add_crawl(crawl, files=1)[0] for crawl in (OLD, CRAWL, NEW)]
    fetch(OLD, "wet", dest)
    time.sleep(1)  # a snapshot's date is in whole seconds
    built = project(keep_last=1)
    for crawl in (OLD, CRAWL, NEW):
        built.materialize("wet", crawl)
    resource = CommonCrawlResource(destination=str(dest))
    other = build_definitions(resource=resource, selection="all", subsets=["wet"], key_prefix="other")
    Project(instance, other).materialize("other/wet", CRAWL)
    assert Sensor(built, "keep_last").run_what_is_due()
    assert_mirrored(origin, dest, keys)


def test_a_corpus_follows_its_documents_and_its_exclusion_file(origin, project, dest, tmp_path):
    (exclusions := tmp_path / "takedowns.txt").write_text("")
    for crawl in (CRAWL, NEW):
        origin.add_crawl(crawl, files=1, documents=2)
    built = project(corpora={"mine": {"crawls": "last:1", "exclude": exclusions, "dedup": "none"}})
    sensor, discovery = Sensor(built, "automation"), Sensor(built, "discovery")
    assert "mine_corpus: common_crawl/documents is not materialized" in sensor.tick().skip_message
    assert built.run("wet", "documents", partition=CRAWL).success
    built.materialize("wet", NEW)
    assert sensor.run_what_is_due() == [NEW]  # and the corpus waits for those documents
    assert sensor.run_what_is_due() == [None]
    assert not (sensor.tick().run_requests or discovery.tick().asset_events)

    exclusions.write_text("example.org")
    mark, cause = discovery.tick().asset_events
    assert values(cause) == {"out_of_date": f"The file {exclusions} has changed."}
    assert mark.asset_key.path[-1] == "mine_corpus_inputs"
    assert [request.job_name for request in sensor.tick().run_requests] == [
        "common_crawl_automation_mine_corpus"
    ]


@pytest.mark.slow
def test_a_query_is_scheduled_followed_and_pruned(origin, project, dest):
    def with_query(domain):
        return project(subsets=[], queries={"site": {"domains": domain, "limit": 2}}, keep_last=1)

    origin.add_indexed_crawl(CRAWL)
    built = with_query("example.org")
    automation = Sensor(built, "automation")
    assert not automation.run_what_is_due()
    assert tick(built, "site_pages") == [CRAWL]
    built.materialize("site_pages", CRAWL)
    assert tick(built, "site_pages") == []
    assert tick(with_query("example.com"), "site_pages") == [CRAWL]
    assert automation.run_what_is_due() == [CRAWL]

    origin.add_indexed_crawl(NEW)
    assert built.run("catalog").success and built.run("site_pages", "site_documents", partition=NEW).success
    assert Sensor(built, "keep_last").run_what_is_due()
    assert {path.parts[-3] for path in dest.glob("pages/*/*/*.warc.gz")} == {f"crawl={NEW}"}
    assert not list(dest.glob(f"documents/*{CRAWL}/**/*.parquet"))
    assert not (tick(built, "site_pages") or automation.run_what_is_due())
