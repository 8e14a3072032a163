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
from benchmarks.floor import measure_floor, print_floor
from benchmarks.sandbox import Lab, limited_link
from cc_dagster.testing import Fault, Request, StandIn

_SEEDS = 25
_FAULT_RUN_LIMIT = 240
_STAGGER_SECONDS = 3  # so that 25 interpreters do not start on the same cores at once


def noise(size: int) -> Iterator[bytes]:
    """A valid gzip file of about this size."""
    member = gzip.compress(random.Random(0).randbytes(min(size, 1_000_000)), 0)
    return (member for _ in range(max(1, size // 1_000_000)))


def small_files(lab: Lab) -> None:
    """300 files of 100 kB, at each client's default request rate"""
    published = {client: lab.publish(f"small-{client}", 300, noise(100_000)) for client in CLIENTS}
    runs = {client: [Run(lab, client, published[client][0]) for _ in range(lab.rounds)] for client in CLIENTS}
    paced = (OURS, OFFICIAL)
    results = {client: [run.go() for run in runs[client]] for client in CLIENTS if client not in paced}
    with ThreadPoolExecutor(len(paced) * lab.rounds) as pool:  # they mostly sleep, so all run side by side
        started = {client: pool.map(Run.go, runs[client]) for client in paced}
        results = {client: list(measures) for client, measures in started.items()} | results
    for client, (_, sha256) in published.items():
        for run in runs[client]:
            run.check_and_remove(sha256)
        requests = sum(f"/small-{client}." in path for path in lab.requests())
        print(f"{client:24} {requests / lab.rounds:.0f} requests")
    print_times(results, OFFICIAL)


def large_files(lab: Lab) -> None:
    """10 files of 400 MB"""
    keys, sha256 = lab.publish("large", 10, noise(400_000_000))
    results, floors = defaultdict(list), []
    for _ in range(lab.rounds):
        floors.append(measure_floor(lab, keys))
        for client in CLIENTS:
            results[client].append(Run(lab, client, keys).once(sha256))
    print_times(results, OFFICIAL)
    print_floor(floors, median(results[OURS]))


def shaped_link(lab: Lab) -> None:
    """10 files of 400 MB over a link of 1 Gbit/s"""
    keys, sha256 = lab.publish("link", 10, noise(400_000_000))
    results = defaultdict(list)
    with limited_link("1gbit"):
        for _ in range(lab.rounds):
            for client in (OURS, OFFICIAL):
                results[client].append(Run(lab, client, keys).once(sha256))
    print_times(results, OFFICIAL)


def half_refused(lab: Lab) -> None:
    """60 files, half of all requests answered with 503, 25 seeds side by side"""
    body, clients = b"".join(noise(10_000)), (OURS, OFFICIAL)
    dice = {f"{client}-{seed}": random.Random(seed) for client in clients for seed in range(_SEEDS)}

    def refuse_half(request: Request) -> Fault | None:
        return Fault.slow_down() if dice[request.key.split("/")[1]].random() < 0.5 else None

    def run_one(client: str, seed: int) -> Measure:
        keys = [f"faults/{client}-{seed}/{number}.gz" for number in range(60)]
        for key in keys:
            origin.put(key, body)
        run = Run(lab, client, keys)
        time.sleep(seed * _STAGGER_SECONDS)
        result = run.go(_FAULT_RUN_LIMIT)
        if not result.timed_out:
            run.check_and_remove(hashlib.sha256(body).hexdigest())
        return result

    with StandIn() as origin, ThreadPoolExecutor(len(dice)) as pool:
        origin.fault_rule = refuse_half
        lab.serve(f"location /faults/ {{ proxy_pass {origin.base_url.rstrip('/')}; }}")
        started = {client: pool.map(run_one, [client] * _SEEDS, range(_SEEDS)) for client in clients}
        results = {client: list(measures) for client, measures in started.items()}
    counts = Counter(request.key.split("/")[1] for request in origin.requests)
    requests = {
        client: statistics.median(counts[f"{client}-{seed}"] for seed in range(_SEEDS)) for client in clients
    }
    for client, count in requests.items():
        stopped = sum(result.timed_out for result in results[client])
        print(
            f"{client:24} {count:.0f} requests, {count / requests[OFFICIAL]:.2f}x; "
            f"{stopped} stopped at {_FAULT_RUN_LIMIT} s"
        )
    print_times(results, OFFICIAL)


def tiny_files(lab: Lab) -> None:
    """10,000 and 100,000 files of 500 bytes with no rate limit, and a rerun of the 100,000; one round"""
    keys, sha256 = lab.publish("tiny", 100_000, noise(500))
    results = {"10,000": [Run(lab, OURS, keys[:10_000], "--rate", 0).once(sha256)]}
    run = Run(lab, OURS, keys, "--rate", 0)
    os.sync()
    results["100,000"] = [run.go()]
    before = len(lab.requests())
    results["rerun"] = [run.go()]
    run.check_and_remove(sha256)
    print_times(results, "10,000")
    print(f"requests in the rerun: {len(lab.requests()) - before}")


def memory_by_file_size(lab: Lab) -> None:
    """Peak memory with 10 files of 100 MB and of 1 GB, all in flight, with no rate limit; one round"""
    results = {}
    for name, size in (("100MB", 10**8), ("1GB", 10**9)):
        keys, sha256 = lab.publish(name, 10, noise(size))
        results[name] = [Run(lab, OURS, keys, "--rate", 0).once(sha256)]
    print_times(results, "100MB")
    print(f"memory ratio: {median(results['1GB'], 'peak_mb') / median(results['100MB'], 'peak_mb'):.2f}")
