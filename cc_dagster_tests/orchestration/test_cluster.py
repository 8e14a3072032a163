"""A sharded download, extraction and corpus in a bucket, through PostgreSQL, Redis and two Celery workers."""

import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile

import dagster as dg
import pyarrow.parquet as pq
import pytest

from cc_dagster import Selection, corpus, crawl_partitions, extract
from cc_dagster.testing import Fault
from cc_dagster_tests.helpers import CRAWL, free_port, posix_only, wait_for
from cc_dagster_tests.orchestration.conftest import DOCUMENTS, WET, values
from cc_dagster_tests.services import is_listening, kill_tree, module, objects, program, running

pytestmark = [pytest.mark.slow, posix_only]

RATE = 6
PATIENCE = 150
PROJECT = """
import contextlib, os, time
import dagster as dg
from dagster_celery import celery_executor
from cc_dagster import CommonCrawlResource, build_definitions

resource = CommonCrawlResource(destination={bucket!r}, rate={rate}, threads=3)

def stall_once(document):
    with contextlib.suppress(FileNotFoundError):
        os.rename("trap", "trapped-" + os.environ["CC_DAGSTER_CONTACT"])
        time.sleep(600)

corpora = {{"web": {{"filters": {{"stall@1": stall_once}}}}}}
defs = dg.Definitions.merge(
    build_definitions(resource=resource, selection="all", subsets=["wet"], shards=2, corpora=corpora),
    dg.Definitions(
        jobs=[dg.define_asset_job("chain", "common_crawl/wet++")],
        executor=celery_executor.configured({{"broker": {redis!r}, "backend": {redis!r}}}),
    ),
)

def job():
    return defs.resolve_job_def("chain")

if __name__ == "__main__":
    import sys
    instance = dg.DagsterInstance.get()
    again = dg.ReexecutionOptions.from_failure(sys.argv[1], instance) if sys.argv[1:] else None
    result = dg.execute_job(
        dg.build_reconstructable_job("project", "job"),
        instance,
        tags={{"dagster/partition": {crawl!r}}},
        reexecution_options=again,
    )
    sys.exit(not result.success)
"""


@pytest.fixture
def postgres(tmp_path):
    module("dagster_postgres")
    initdb, server, port = program("initdb"), program("postgres"), free_port()
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        options = {"user": user, "cwd": folder}
        subprocess.run(
            [initdb, "-D", "data", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-sync"],
            check=True,
            **options,
        )
        words = [server, "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-F"]
        with running(words, tmp_path / "postgres.log", **options) as process:
            wait_for(lambda: "ready to accept" in (tmp_path / "postgres.log").read_text())
            yield f"postgresql+psycopg2://test@127.0.0.1:{port}/postgres"
            process.send_signal(3)  # an immediate shutdown, which frees its shared memory
            process.wait()


@pytest.fixture
def redis(tmp_path):
    port = free_port()
    with running(
        [program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""],
        tmp_path / "redis.log",
        cwd=tmp_path,
    ):
        wait_for(lambda: is_listening(port))
        yield f"redis://127.0.0.1:{port}/0"


def test_a_sharded_crawl_survives_a_killed_worker(origin, bucket, postgres, redis, tmp_path, monkeypatch):
    module("dagster_celery")
    keys = origin.add_crawl(CRAWL, files=90, documents=80)
    origin.fault_rule = lambda request: Fault(bytes_per_second=100_000)
    (tmp_path / "project.py").write_text(PROJECT.format(bucket=bucket, rate=RATE, redis=redis, crawl=CRAWL))
    (tmp_path / "dagster_celery_config.py").write_text(f"broker_url = result_backend = {redis!r}")
    (tmp_path / "dagster.yaml").write_text(
        json.dumps({"telemetry": {"enabled": False}, "storage": {"postgres": {"postgres_url": postgres}}})
    )
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([os.environ["PYTHONPATH"], str(tmp_path)]))
    stored = objects(bucket)

    def uploaded():
        return {entry["path"] for entry in stored.list("crawl-data").collect()}

    with contextlib.ExitStack() as stack, dg.DagsterInstance.get() as instance:

        def start_worker(name):
            own = {f"CC_DAGSTER_{kind}_DIR": str(tmp_path / name / kind) for kind in ("STATE", "STAGING")}
            worker = f"worker -n {name}@localhost -Q dagster -c 1 --prefetch-multiplier 1 -l info"
            words = [sys.executable, "-m", "celery", "-A", "dagster_celery.app", *worker.split()]
            log = tmp_path / f"{name}.log"
            process = stack.enter_context(
                running(words, log, env=os.environ | own | {"CC_DAGSTER_CONTACT": name}, cwd=tmp_path)
            )
            wait_for(lambda: "ready." in log.read_text(), PATIENCE)
            return process

        def start_run(*parent):
            return stack.enter_context(
                running([sys.executable, "project.py", *parent], tmp_path / "run.log", cwd=tmp_path)
            )

        def asked_by(name):
            return sum(f"({name})" in request.headers["User-Agent"] for request in origin.data_requests)

        def end_by_force(process, other_shard):
            """Celery never reports the task of a worker that vanished, so the user must end the run."""
            run = instance.get_runs()[0]

            def finished_steps():
                return [
                    log.step_key for log in instance.all_logs(run.run_id, dg.DagsterEventType.STEP_SUCCESS)
                ]

            wait_for(lambda: any(other_shard in step for step in finished_steps()), PATIENCE)
            kill_tree(process)
            instance.report_run_failed(run)
            return run.run_id

        instance.add_dynamic_partitions(crawl_partitions.name, [CRAWL])
        workers = {name: start_worker(name) for name in ("one", "two")}
        first = start_run()
        # A worker has three files under way, so the victim has uploaded some, however late it started.
        wait_for(lambda: len(uploaded()) > 20 and asked_by("one") > 6 and asked_by("two"), PATIENCE)
        kill_tree(workers["one"])
        first_id = end_by_force(first, "wet_shard")
        finished, seen = uploaded(), len(origin.requests)
        assert 45 < len(finished) < 90

        workers["three"] = start_worker("three")
        (tmp_path / "trap").touch()
        second = start_run(first_id)
        wait_for(lambda: list(tmp_path.glob("trapped-*")), PATIENCE)
        (trapped,) = tmp_path.glob("trapped-*")
        kill_tree(workers[trapped.name.removeprefix("trapped-")])
        assert start_run(end_by_force(second, "web_corpus_shard")).wait(PATIENCE) == 0, (
            tmp_path / "run.log"
        ).read_text()
        (record,) = instance.fetch_materializations(WET, 9).records
        (documents,) = instance.fetch_materializations(DOCUMENTS, 9).records
        (built,) = instance.fetch_materializations(dg.AssetKey(["common_crawl", "web_corpus"]), 9).records

    assert all(stored.get(key).bytes() == origin.get(key) for key in keys)
    rows = pq.read_table(
        io.BytesIO(stored.get(f"manifests/crawl={CRAWL}/subset=wet/manifest.parquet").bytes())
    )
    assert rows["path"].to_pylist() == keys and set(rows["status"].to_pylist()) == {"complete"}
    assert all(request.bytes_sent <= 64 for request in origin.requests[seen:] if request.key in finished)
    times = sorted(request.time for request in origin.requests)
    # In any 5 s: the rate, and one more for each shard, whose turns are not in step.
    assert max(sum(start <= time < start + 5 for time in times) for start in times) <= 5 * RATE + 2
    origin.fault_rule = lambda request: None
    unsharded = extract(CRAWL, "wet", tmp_path / "plain", selection=Selection())
    assert values(record.asset_materialization)["data_version"] == unsharded.download.data_version
    found = values(documents.asset_materialization)
    assert (found["shards"], found["sources_extracted"], found["documents_kept"]) == (2, 90, 90 * 80)
    assert found["content_version"] == unsharded.content_version
    assert len(stored.list("snapshots").collect()) == 2  # of the sources, and of the documents
    found = values(built.asset_materialization)
    assert (found["shards"], found["data_version"]) == (2, corpus(tmp_path / "plain", "web").data_version)
