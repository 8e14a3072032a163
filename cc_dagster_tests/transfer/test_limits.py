"""The limits on bytes and on requests a second."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from cc_dagster import Settings, download
from cc_dagster.transfer.clock import Clock
from cc_dagster.transfer.origin import Origin
from cc_dagster_tests.helpers import CRAWL, SkippingClock, assert_mirrored, download_on, gaps, noise, watch


def test_bandwidth_is_kept_to_and_waiting_for_it_is_no_stall(origin, dest):
    keys, clock = ["a/1.gz", "a/2.gz", "a/3.gz"], SkippingClock()
    for key in keys:
        origin.put(key, noise(200_000))
    report = download_on(clock, keys, dest, max_bandwidth="10kB", stall_timeout=5)
    assert (clock.time - 2e9, report.retries) == (pytest.approx(60, abs=0.5), 0)
    assert_mirrored(origin, dest, keys)


def test_runs_share_the_bandwidth_through_the_state_folder(origin, tmp_path):
    origin.put("a/1.gz", noise(1_000_000))
    settings, clock = Settings(max_bandwidth="2MB"), Clock()
    started = clock.monotonic()
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: download(["a/1.gz"], tmp_path / name, settings=settings), "abc"))
    assert clock.monotonic() - started > 1.5 * 0.9  # each alone would take a third of that


def test_a_high_rate_is_kept_evenly(origin, dest):
    keys, clock = origin.add_crawl(CRAWL, files=50), SkippingClock()
    times = watch(origin, clock, lambda _: None)
    download_on(clock, keys, dest, rate=200, threads=1)
    assert gaps(times) == pytest.approx([1 / 200] * 49, abs=1e-4)


def test_budgets_share_a_high_rate(origin):
    async def take_turns():
        async with Origin(origin.base_url, Settings(rate=200), Clock(), print) as one:
            for _ in range(60):
                await one.budget.acquire()

    async def three_at_once():
        started = Clock().monotonic()
        await asyncio.gather(take_turns(), take_turns(), take_turns())
        return Clock().monotonic() - started

    assert asyncio.run(three_at_once()) > 175 / 200


def opened(url, for_records=False, **settings):
    """The origin's rate and what it told the user. It sends no request."""
    events = []

    async def enter():
        async with Origin(url, Settings(**settings), Clock(), events.append, for_records=for_records) as one:
            return one.rate, [event.message for event in events]

    return asyncio.run(enter())


def test_a_high_rate_is_warned_of_only_on_common_crawls_origin():
    for rate in (20, 0):
        (warning,) = opened("https://data.commoncrawl.org/", rate=rate)[1]
        assert "firewall" in warning and "--max-bandwidth" in warning
    assert opened("https://data.commoncrawl.org/")[1] == opened("http://127.0.0.1:9/", rate=20)[1] == []


def test_records_from_s3_have_a_higher_default_rate():
    usual = Settings().rate
    assert opened("s3://commoncrawl", for_records=True)[0] == 200
    assert opened("s3://commoncrawl", for_records=True, rate=float(usual))[0] == 200
    assert opened("s3://commoncrawl", for_records=True, rate=5)[0] == 5
    assert opened("s3://commoncrawl")[0] == opened("http://127.0.0.1:9/", for_records=True)[0] == usual
