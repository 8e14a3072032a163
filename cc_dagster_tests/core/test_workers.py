import asyncio
import os
import subprocess
import sys
import time

import psutil
import pytest

from cc_dagster.core.workers import WorkerDied, Workers
from cc_dagster_tests.helpers import wait_for

pytestmark = pytest.mark.new_workers


def with_one_worker(work):
    async def main():
        with Workers(1) as workers:
            return await work(workers)

    return asyncio.run(main())


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_results_errors_and_printing():
    async def work(workers):
        assert await workers.run(lambda word: print(word) or word * 2, "ab") == "abab"
        with pytest.raises(FileNotFoundError):
            await workers.run(open, "/no/such/file")
        return await workers.run(os.getpid)

    assert has_ended(with_one_worker(work))


def test_a_dead_worker_is_replaced_until_the_call_is_to_blame(tmp_path):
    def die_once():
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return os.getpid()

    async def work(workers):
        idle = await workers.run(die_once)
        psutil.Process(idle).kill()
        assert await workers.run(os.getpid) != idle
        with pytest.raises(WorkerDied):
            await workers.run(os._exit, 1)

    with_one_worker(work)


def test_a_call_that_computes_counts_as_work_and_one_that_hangs_does_not():
    def spin():
        while True:
            pass

    async def moves(workers, function, *arguments):
        await workers.run(os.getpid)
        call, seen = asyncio.create_task(workers.run(function, *arguments)), set()
        for _ in range(1000 if function is spin else 10):
            await asyncio.sleep(0.03)
            seen.add(workers.last_work_at())
            if len(seen) > 3:
                break
        call.cancel()
        await asyncio.wait([call])
        return len(seen) > 3

    async def work(workers):
        return await moves(workers, spin), await moves(workers, time.sleep, 600)

    assert with_one_worker(work) == (True, False)


def test_workers_start_in_a_daemon_with_no_main_guard_and_end_with_it(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import asyncio, multiprocessing, os, time\n"
        "from cc_dagster.core.workers import Workers\n"
        "multiprocessing.current_process().daemon = True\n"
        "asyncio.run(Workers(1).run(lambda: print(os.getpid(), flush=True) or time.sleep(600)))\n"
    )
    with subprocess.Popen([sys.executable, script], stderr=subprocess.PIPE) as parent:
        worker = int(parent.stderr.readline())
        parent.kill()
    wait_for(lambda: has_ended(worker))
