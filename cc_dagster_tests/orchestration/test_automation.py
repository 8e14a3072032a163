from datetime import UTC, datetime

import dagster as dg
import pytest

from cc_dagster import crawl_partitions, list_crawls, news_partitions
from cc_dagster.testing import Fault
from cc_dagster_tests.helpers import CRAWL

OLD, NEW, NEWER = "CC-MAIN-2024-10", "CC-MAIN-2024-26", "CC-MAIN-2024-30"


def tick(built, name="wet"):
    repository = built.defs.get_repository_def()
    context = dg.build_schedule_context(
        built.instance, datetime.now(UTC), repository_def=repository, resources=built.defs.resources
    )
    requests = (
        repository.get_schedule_def(f"common_crawl_{name}_schedule").evaluate_tick(context).run_requests
    )
    return sorted(request.partition_key for request in requests)


@pytest.fixture
def instance(tmp_path):
    with dg.instance_for_test(
        temp_dir=str(tmp_path), overrides={"telemetry": {"enabled": False}}
    ) as instance:
        yield instance


def publish(origin, crawl):
    keys = origin.add_crawl(crawl)
    list_crawls(refresh=True)
    return keys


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
    job = built.defs.resolve_job_def("common_crawl_wet_job")
    built.instance.create_run_for_job(
        job, tags={"dagster/partition": NEW}, status=dg.DagsterRunStatus.STARTED
    )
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
