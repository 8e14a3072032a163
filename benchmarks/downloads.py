"""The download benchmarks."""

import gzip
import hashlib
import os
import random
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.clients import CLIENTS, OFFICIAL, OURS, Measure, Run, median, print_times
from benchmarks.sandbox import Lab
from cc_dagster.testing import Fault, Request, StandIn

_SEEDS = 25
_FAULT_RUN_LIMIT = 240


def noise(size: int) -> Iterator[bytes]:
    """A valid gzip file of about this size."""
    member = gzip.compress(random.Random(0).randbytes(min(size, 1_000_000)), 0)
    return (member for _ in range(max(1, size // 1_000_000)))


def small_files(lab: Lab) -> None:
    """300 files of 100 kB, at each client's default request rate"""
    keys, sha256 = lab.publish("small", 300, noise(100_000))
    results = {}
    for client in CLIENTS:
        runs, before = [Run(lab, client, keys) for _ in range(lab.rounds)], len(lab.requests())
        # The paced clients mostly sleep, so their rounds can run side by side.
        with ThreadPoolExecutor(lab.rounds if client in (OURS, OFFICIAL) else 1) as pool:
            results[client] = list(pool.map(Run.go, runs))
        for run in runs:
            run.check_and_remove(sha256)
        print(f"{client:24} {(len(lab.requests()) - before) / lab.rounds:.0f} requests")
    print_times(results, OFFICIAL)


def large_files(lab: Lab) -> None:
    """10 files of 400 MB"""
    keys, sha256 = lab.publish("large", 10, noise(400_000_000))
    results = defaultdict(list)
    for _ in range(lab.rounds):
        for client in CLIENTS:
            results[client].append(Run(lab, client, keys).once(sha256))
    print_times(results, OFFICIAL)


def half_refused(lab: Lab) -> None:
    """60 files, half of all requests answered with 503, 25 seeds side by side"""
    body, results, requests = b"".join(noise(10_000)), {}, {}
    for client in (OURS, OFFICIAL):
        with StandIn() as origin:
            dice = {str(seed): random.Random(seed) for seed in range(_SEEDS)}

            def refuse_half(request: Request, dice: dict[str, random.Random] = dice) -> Fault | None:
                return Fault.slow_down() if dice[request.key.split("/")[1]].random() < 0.5 else None

            origin.fault_rule, runs = refuse_half, []
            for seed in dice:
                keys = [f"faults/{seed}/{number}.gz" for number in range(60)]
                for key in keys:
                    origin.put(key, body)
                runs.append(Run(lab, client, keys))
            lab.serve(f"location /faults/ {{ proxy_pass {origin.base_url.rstrip('/')}; }}")

            def start(index: int, runs: list[Run] = runs) -> Measure:
                time.sleep(index)  # so that 25 interpreters do not start on the same cores at once
                return runs[index].go(_FAULT_RUN_LIMIT)

            with ThreadPoolExecutor(_SEEDS) as pool:
                results[client] = list(pool.map(start, range(_SEEDS)))
            for run, result in zip(runs, results[client], strict=True):
                if not result.timed_out:
                    run.check_and_remove(hashlib.sha256(body).hexdigest())
            requests[client] = statistics.median(
                Counter(request.key.split("/")[1] for request in origin.requests).values()
            )
    for client, count in requests.items():
        stopped = sum(result.timed_out for result in results[client])
        print(
            f"{client:24} {count:.0f} requests, {count / requests[OFFICIAL]:.2f}x; "
            f"{stopped} stopped at {_FAULT_RUN_LIMIT} s"
        )
    print_times(results, OFFICIAL)


def tiny_files(lab: Lab) -> None:
    """10,000 and 100,000 files of 500 bytes with no rate limit, and a rerun of the 100,000"""
    keys, sha256 = lab.publish("tiny", 100_000, noise(500))
    results, rerun_requests = defaultdict(list), 0
    for _ in range(lab.rounds):
        results["10,000"].append(Run(lab, OURS, keys[:10_000], "--rate", 0).once(sha256))
        run = Run(lab, OURS, keys, "--rate", 0)
        os.sync()
        results["100,000"].append(run.go())
        before = len(lab.requests())
        results["rerun"].append(run.go())
        rerun_requests += len(lab.requests()) - before
        run.check_and_remove(sha256)
    print_times(results, "10,000")
    print(f"requests in the reruns: {rerun_requests}")


def memory_by_file_size(lab: Lab) -> None:
    """Peak memory with 10 files of 100 MB and of 1 GB, with no rate limit, so that all are in flight"""
    results = {}
    for name, size in (("100MB", 10**8), ("1GB", 10**9)):
        keys, sha256 = lab.publish(name, 10, noise(size))
        results[name] = [Run(lab, OURS, keys, "--rate", 0).once(sha256) for _ in range(lab.rounds)]
    print_times(results, "100MB")
    print(f"memory ratio: {median(results['1GB'], 'peak_mb') / median(results['100MB'], 'peak_mb'):.2f}")
