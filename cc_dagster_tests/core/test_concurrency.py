import asyncio
import threading

from cc_dagster.core.concurrency import offload


def test_there_are_as_many_threads_as_calls_at_once_and_no_more():
    together = threading.Barrier(50, timeout=60)

    async def work():
        await offload(together.wait)
        return {await offload(threading.current_thread) for _ in range(40)}

    async def main():
        return set().union(*await asyncio.gather(*(work() for _ in range(50))))

    assert len(asyncio.run(main())) <= 50
