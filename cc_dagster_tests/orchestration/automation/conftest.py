import os
from datetime import UTC, datetime

import dagster as dg
import pytest
from dagster._core.instance import InstanceRef
from dagster._core.remote_origin import (
    RegisteredCodeLocationOrigin,
    RemoteInstigatorOrigin,
    RemoteRepositoryOrigin,
)
from dagster._core.scheduler import instigation
from dagster._core.storage.schedules import SqliteScheduleStorage

from cc_dagster import list_crawls, news_partitions
from cc_dagster.core.settings import state_dir

OLD, NEW, NEWER = "CC-MAIN-2024-10", "CC-MAIN-2024-26", "CC-MAIN-2024-30"
MONTHS = news_partitions.get_partition_keys()[-4:]


@pytest.fixture
def instance(tmp_path):
    """In memory, for speed, but with the storage in which schedules are turned on."""
    with dg.DagsterInstance.ephemeral(settings={"telemetry": {"enabled": False}}) as instance:
        instance._schedule_storage = SqliteScheduleStorage.from_local(str(tmp_path / "schedules"))
        yield instance


def evaluate(built, name="wet", preview=False):
    """One tick of a schedule. A preview is set up as Dagster's UI does it."""
    repository, schedule = built.defs.get_repository_def(), f"common_crawl_{name}_schedule"
    with dg.ScheduleEvaluationContext(
        InstanceRef.from_dir(str(state_dir().parent)),
        datetime.now(UTC),
        log_key=None if preview else [repository.name, schedule, str(getattr(built, "tick_id", 7))],
        repository_name=repository.name,
        schedule_name=schedule,
        resources=built.defs.resources,
        repository_def=repository,
    ) as context:
        context._instance = built.instance
        return repository.get_schedule_def(schedule).evaluate_tick(context)


def tick(built, name="wet"):
    return sorted(request.partition_key for request in evaluate(built, name).run_requests)


def skip_message(built, name="wet"):
    result = evaluate(built, name)
    assert not result.run_requests
    return result.skip_message


def turn_on(built, name="wet", at=1.5, location="test"):
    repository = RemoteRepositoryOrigin(RegisteredCodeLocationOrigin(location), "__repository__")
    state = instigation.InstigatorState(
        RemoteInstigatorOrigin(repository, f"common_crawl_{name}_schedule"),
        instigation.InstigatorType.SCHEDULE,
        instigation.InstigatorStatus.RUNNING,
        instigation.ScheduleInstigatorData("17 * * * *", at),
    )
    known = built.instance.get_instigator_state(state.instigator_origin_id, state.selector_id)
    (built.instance.update_instigator_state if known else built.instance.add_instigator_state)(state)
    if location == "test":
        tick = instigation.TickData(
            state.instigator_origin_id,
            state.instigator_name,
            state.instigator_type,
            instigation.TickStatus.STARTED,
            at,
            selector_id=state.selector_id,
        )
        built.tick_id = built.instance.create_tick(tick).tick_id


def add_run(built, job, partition, status, tags=None):
    definition = built.defs.resolve_job_def(f"common_crawl_{job}")
    tags = {"dagster/partition": partition, **(tags or {})}
    return built.instance.create_run_for_job(definition, tags=tags, status=status)


class Sensor:
    """Keeps the cursor between ticks, as the daemon does."""

    def __init__(self, built, name):
        self.built, self.name, self.cursor = built, f"common_crawl_{name}", None

    def tick(self):
        repository = self.built.defs.get_repository_def()
        context = dg.build_sensor_context(
            self.built.instance, self.cursor, repository_def=repository, resources=self.built.defs.resources
        )
        result = repository.get_sensor_def(self.name).evaluate_tick(context)
        self.cursor = result.cursor
        return result

    def run_what_is_due(self):
        """Returns the partitions that it ran."""
        requests = self.tick().run_requests
        for request in requests:
            name = request.job_name or self.built.defs.resolve_sensor_def(self.name).job_name
            job = self.built.defs.resolve_job_def(name)
            job.execute_in_process(instance=self.built.instance, partition_key=request.partition_key)
        return [request.partition_key for request in requests]


def publish(origin, crawl, **options):
    keys = origin.add_crawl(crawl, **options)
    list_crawls(refresh=True)
    return keys


def let_hours_pass_for_the_catalog():
    for path in state_dir().glob("catalog*/*"):
        os.utime(path, (0, 0))
