import asyncio
import contextlib
import gzip
import json
import os
import random
import socket
import ssl
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path
from unittest import mock

import pyarrow.dataset
import pytest
import trustme

from cc_dagster import Settings, download
from cc_dagster.transfer.clock import Clock

REPOSITORY = Path(__file__).parent.parent
CRAWL = "CC-MAIN-2024-22"

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals or limits")


def command(*words):
    return [sys.executable, "-m", "cc_dagster", *map(str, words)]


def cli(*words, status=0, stdin=None, **options):
    done = subprocess.run(command(*words), input=stdin, capture_output=True, timeout=150, **options)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stderr
    return done


def cli_json(*words, **options):
    return json.loads(cli(*words, "--json", **options).stdout)


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02 if seconds <= 60 else 0.5)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def server_tls(authority_file, host="127.0.0.1"):
    """A context for a server, with a certificate from a new authority that is written to the file."""
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(host).configure_cert(tls)
    authority.cert_pem.write_to_path(authority_file)
    return tls


def noise(size, seed=0):
    """A valid gzip file of a little over this size."""
    return gzip.compress(random.Random(seed).randbytes(size), 0, mtime=0)


def manifest(destination):
    """The rows by key, read as a user would, having checked that each key has one."""
    table = pyarrow.dataset.dataset(Path(destination, "manifests"), partitioning="hive").to_table()
    rows = {row["path"]: row for row in table.to_pylist()}
    assert len(rows) == table.num_rows
    return rows


def assert_mirrored(origin, destination, keys):
    rows = manifest(destination)
    for key in keys:
        assert (destination / key).read_bytes() == origin.get(key), key
        assert rows[key]["status"] == "complete"


def staged(destination):
    return sorted((destination / ".cc-dagster" / "partial").glob("*.part"))


def staged_bytes(destination):
    total = 0
    for path in staged(destination):
        with contextlib.suppress(FileNotFoundError):  # a run under way has just published it
            total += path.stat().st_size
    return total


def ranges(origin, key):
    return [request.headers.get("Range") for request in origin.requests if request.key == key]


def place(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(body)


def flipped(body, at):
    return body[:at] + bytes([body[at] ^ 0xFF]) + body[at + 1 :]


class SkippingClock(Clock):
    """Sleeping moves time on at once. Exact when only one task sleeps at a time."""

    def __init__(self):
        super().__init__(seed=0)
        self.time = 2e9
        self.jump = 0  # how far the wall clock has been set

    def now(self):
        return self.time + self.jump

    def monotonic(self):
        return self.time

    async def sleep(self, seconds):
        self.time += max(seconds, 1e-6)
        await asyncio.sleep(0)


class FastClock(Clock):
    def __init__(self, speed):
        super().__init__(seed=0)
        self.speed, self.start = speed, time.monotonic()

    def now(self):
        return 2e9 + (time.monotonic() - self.start) * self.speed

    monotonic = now

    async def sleep(self, seconds):
        await asyncio.sleep(seconds / self.speed)


def watch(origin, clock, rule):
    """The clock's time at each request, counted from now. `rule(seconds)` gives the fault."""
    start, times = clock.monotonic(), []

    def decide(request):
        times.append(clock.monotonic() - start)
        return rule(times[-1])

    origin.fault_rule = decide
    return times


def gaps(times):
    return [later - earlier for earlier, later in pairwise(times)]


def download_on(clock, keys, destination, events=None, **changes):
    """The public `download`, over real sockets and with the default backoff, on another clock."""
    with mock.patch.dict(os.environ):
        for name in ("CC_DAGSTER_BACKOFF_MIN", "CC_DAGSTER_BACKOFF_MAX"):
            os.environ.pop(name, None)
        settings = Settings(**changes)
    with mock.patch("cc_dagster.origin.listing.Clock", lambda: clock):
        return download(
            keys, destination, settings=settings, on_event=None if events is None else events.append
        )
