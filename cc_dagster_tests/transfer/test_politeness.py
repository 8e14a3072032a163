import random
import re
from dataclasses import replace
from datetime import UTC, datetime
from email.utils import formatdate

import pytest

from cc_dagster import BlockedError, IncompleteError, Notice, Settings, __version__, download
from cc_dagster.core.backoff import backoff_delay
from cc_dagster.core.settings import state_dir
from cc_dagster.testing import Fault
from cc_dagster.transfer.budget import blocked_until
from cc_dagster_tests.helpers import (
    CRAWL,
    FastClock,
    SkippingClock,
    assert_mirrored,
    cli,
    download_on,
    free_port,
    gaps,
    noise,
    wait_for,
    watch,
)

DEFAULT_RATE = 1499 / 300


@pytest.fixture
def clock():
    return SkippingClock()


def test_defaults():
    settings = Settings()
    assert (settings.threads, settings.retries, settings.rate) == (10, 1000, DEFAULT_RATE)
    assert (settings.backoff_base, settings.backoff_min, settings.backoff_max) == (2, 1, 3600)


@pytest.mark.parametrize(("errors", "ceiling"), [(1, 2), (5, 32), (12, 3600), (5000, 3600)])
def test_backoff_is_uniform_up_to_its_ceiling(errors, ceiling):
    rng = random.Random(0)
    delays = sorted(backoff_delay(errors, Settings(), rng) for _ in range(4001))
    for delay, share in zip(delays[::1000], (0, 0.25, 0.5, 0.75, 1), strict=True):
        assert (delay - 1) / (ceiling - 1) == pytest.approx(share, abs=0.03)
    assert 1 <= delays[0] <= delays[-1] <= ceiling


def test_waits_grow_and_retries_run_out(origin, dest, clock):
    keys = origin.add_crawl(CRAWL, files=1)
    times = watch(origin, clock, lambda _: Fault.slow_down())
    with pytest.raises(IncompleteError, match="gave up after 14 retries") as error:
        download_on(clock, keys, dest, retries=14)
    assert all(1 <= gap <= min(3600, 2**errors) + 0.01 for errors, gap in enumerate(gaps(times), 1))
    assert max(gaps(times)) > 500
    assert error.value.report.backoff_seconds == pytest.approx(times[-1], abs=1)
    assert (error.value.report.requests, error.value.report.retries) == (15, 14)


def unlucky_last_file(origin, clock, refusals):
    """The first file is refused once and then served. The second is served after so many refusals."""
    keys, served = origin.add_crawl(CRAWL, files=2), (2, 3 + refusals)
    times = watch(origin, clock, lambda _: None if len(origin.requests) in served else Fault.slow_down())
    return keys, times


def test_waits_stay_short_while_the_origin_serves_some_requests(origin, dest, clock):
    keys, times = unlucky_last_file(origin, clock, 8)
    download_on(clock, keys, dest, threads=1)
    assert len(times) == 11 and min(gaps(times)[2:]) >= 1
    assert all(
        gap <= max(2, time - times[1]) + 0.1 for time, gap in zip(times[2:-1], gaps(times[2:]), strict=True)
    )


def test_waits_that_the_user_set_are_not_shortened(origin, dest, clock):
    keys, times = unlucky_last_file(origin, clock, 8)
    download_on(clock, keys, dest, threads=1, backoff_max=3599)
    assert any(
        gap > max(2, time - times[1]) + 1 for time, gap in zip(times[2:-1], gaps(times[2:]), strict=True)
    )


def test_an_origin_that_then_goes_down_is_asked_no_sooner_than_usual(origin, tmp_path):
    def tries(name, **settings):
        origin.requests.clear()
        keys, times = unlucky_last_file(origin, clock := SkippingClock(), 10)
        download_on(clock, keys, tmp_path / name, threads=1, **settings)
        return times

    shortened, usual = tries("shortened"), tries("usual", backoff_max=3599)
    assert tries("typed", backoff_max=3600)[10] == pytest.approx(shortened[10], abs=1)
    assert shortened[10] < usual[10] - 30
    assert usual[11] < shortened[11] < usual[11] + 2 * usual[10]
    assert gaps(shortened)[11:] == pytest.approx(gaps(usual)[11:], abs=1)


def test_progress_starts_the_backoff_afresh(origin, dest, clock):
    origin.put("a/b.gz", noise(20_000))
    times = watch(origin, clock, lambda _: Fault(cut_after=1000))
    download_on(clock, ["a/b.gz"], dest)
    assert len(times) == 21
    assert max(gaps(times)) <= 2.01


def test_requests_are_evenly_spaced_slow_down_and_recover(origin, dest, clock):
    keys = origin.add_crawl(CRAWL, files=60)
    times = watch(origin, clock, lambda now: Fault.slow_down() if 2 < now < 30 else None)
    download_on(clock, keys, dest, rate=DEFAULT_RATE, threads=1, backoff_min=0, backoff_max=0)
    assert gaps(times)[:9] == pytest.approx([1 / DEFAULT_RATE] * 9, abs=1e-4)
    assert gaps(times)[10] == pytest.approx(1.25 / DEFAULT_RATE, abs=1e-4)
    assert min(gaps([now for now in times if 8 < now < 30])) == pytest.approx(1, abs=1e-4)
    assert gaps(times)[-20:] == pytest.approx([1 / DEFAULT_RATE] * 20, abs=1e-4)


@pytest.mark.slow
def test_processes_share_one_budget(origin, tmp_path, spawn):
    origin.add_crawl(CRAWL, files=25)
    runs = [spawn("fetch", CRAWL, "wet", tmp_path / name, "--rate", 10) for name in "abc"]
    assert [run.wait() for run in runs] == [0, 0, 0]
    times = sorted(request.time for request in origin.requests)
    assert len(times) == 78
    # Three budgets would send 30 a second. The slack is for arrivals that a busy machine delays.
    assert min(later - earlier for earlier, later in zip(times, times[30:], strict=False)) > 2.5


@pytest.mark.slow
def test_shards_on_separate_machines_take_their_share(origin, tmp_path, spawn, monkeypatch):
    origin.add_crawl(CRAWL, files=40)
    runs = []
    for index in range(2):
        monkeypatch.setenv("CC_DAGSTER_STATE_DIR", str(tmp_path / f"state{index}"))
        runs.append(spawn("fetch", CRAWL, "wet", tmp_path / "dest", "--rate", 10, "--shard", f"{index}/2"))
    assert [run.wait() for run in runs] == [0, 0]
    first_shard = [request.time for request in origin.data_requests if int(request.key[-17:-12]) % 2 == 0]
    assert len(first_shard) == 20
    assert max(first_shard) - min(first_shard) > 19 * 0.2 - 0.5


@pytest.mark.parametrize(
    ("header", "wait"),
    [("120", 120), (formatdate(1e9 + 500, usegmt=True), 500), ("9" * 400, 3600), ("soon", 1)],
)
def test_retry_after(origin, dest, clock, header, wait):
    keys = origin.add_crawl(CRAWL, files=1)
    fault = Fault(status=429, headers={"Retry-After": header, "Date": formatdate(1e9, usegmt=True)})
    times = watch(origin, clock, lambda now: fault if now < 0.5 else None)
    download_on(clock, keys, dest)
    assert wait <= times[1] <= wait + 1


def test_an_outage_is_waited_out_and_its_end_wakes_the_sleepers(origin, dest):
    keys, clock = origin.add_crawl(CRAWL, files=10), FastClock(1000)
    origin.script(keys[0], Fault.slow_down())  # the host has answered; from then on it is down
    times = watch(
        origin,
        clock,
        lambda now: Fault(drop=True) if 2500 < now < 5000 else Fault.slow_down() if now < 5000 else None,
    )
    download_on(clock, keys, dest)
    after = [now for now in times if now >= 5000]
    assert len(after) == 10
    assert after[-1] - after[0] < 900  # left asleep, the last would come some 3,000 s after the first


@pytest.mark.parametrize(
    "fault", [Fault.firewall("Go <b>away</b>\x1b[2J"), Fault(status=403, body=b"Go away")]
)
def test_a_block_is_met_with_silence_and_single_probes(origin, dest, clock, fault):
    keys, events = origin.add_crawl(CRAWL, files=3), []
    times = watch(origin, clock, lambda now: fault if now < 3000 else None)
    report = download_on(clock, keys, dest, events, threads=1, retries=0)
    assert gaps(times)[:4] == pytest.approx([360, 720, 1440, 1440], abs=0.01)
    assert report.blocked_seconds == pytest.approx(3960, abs=1)
    assert report.retries_by_reason == {"blocked": 4}
    notices = [event.message for event in events if isinstance(event, Notice)]
    assert "Go away" in notices[0] and notices[0].isprintable()
    assert "lifted" in notices[-1]
    assert_mirrored(origin, dest, keys)


def test_a_block_silences_every_worker_until_we_give_up(origin, dest, clock):
    keys = origin.add_crawl(CRAWL, files=30)
    times = watch(origin, clock, lambda _: Fault.firewall())
    with pytest.raises(BlockedError, match="Request blocked") as error:
        download_on(clock, keys, dest)
    # How many of the ten were in flight when the first answer came varies. Then came two hours' probes.
    assert 1 + 6 <= len(times) <= 10 + 6
    assert gaps(times)[-5:] == pytest.approx([720, 1440, 1440, 1440, 1440], abs=2)
    assert times[-6] == pytest.approx(360, abs=2)
    assert error.value.report.blocked_seconds == pytest.approx(7200, abs=2)


def test_a_probe_that_succeeds_is_not_announced_as_a_block(origin, dest, clock):
    keys, events = origin.add_crawl(CRAWL, files=10), []
    watch(origin, clock, lambda now: Fault.firewall() if now < 100 else Fault(delay=0.05))
    download_on(clock, keys, dest, events)
    notices = [event.message for event in events if isinstance(event, Notice)]
    assert ["blocking us" in text for text in notices] == [True, False]


def test_a_run_that_waits_for_no_block_still_hears_its_probe(origin, dest, clock):
    keys = origin.add_crawl(CRAWL, files=10)
    watch(origin, clock, lambda now: Fault.firewall() if now < 100 else Fault(delay=0.05))
    with pytest.raises(BlockedError):
        download_on(clock, keys, dest, max_blocked=0)
    clock.time += 400
    assert download_on(clock, keys, dest, max_blocked=0).files_downloaded == 10


def test_the_end_of_a_block_is_known_without_a_request(origin, dest):
    keys = origin.add_crawl(CRAWL, files=1)
    assert blocked_until(origin.base_url) is None
    origin.script(keys[0], Fault.firewall())
    with pytest.raises(BlockedError) as error:
        download(keys, dest, settings=Settings(max_blocked=0))
    until = blocked_until(origin.base_url)
    assert 300 < (until - datetime.now(UTC)).total_seconds() <= 360
    assert f"after {until:%H:%M:%S} UTC" in str(error.value) and "Gave up" not in str(error.value)
    assert len(origin.requests) == 1


@pytest.mark.parametrize("server", ["nginx", "CloudFront", None])
def test_a_closed_key_on_a_mirror_is_no_block(origin, dest, server):
    keys = origin.add_crawl(CRAWL, files=3)
    origin.script(keys[0], replace(Fault.access_denied(), headers={"Server": server}))
    with pytest.raises(IncompleteError, match=r"1 of 3 files failed.*closed"):
        download(keys, dest, settings=Settings(threads=1, max_blocked=0))
    assert_mirrored(origin, dest, keys[1:])


@pytest.mark.parametrize(
    ("status", "cause", "requests"), [(301, "moved", 50), (401, "password", 50), (302, "redirect", 150)]
)
def test_a_refusal_of_every_key_stops_the_run_early(origin, dest, status, cause, requests):
    origin.fault_rule = lambda request: Fault(status=status, headers={"Location": "/moved"})
    with pytest.raises(IncompleteError, match=f"Stopped.*{cause}"):
        download_on(SkippingClock(), [f"a/{number}.gz" for number in range(200)], dest, threads=1)
    assert len(origin.requests) == requests


def test_a_block_outlives_the_process(origin, dest):
    keys = origin.add_crawl(CRAWL, files=1)
    origin.script(keys[0], Fault.firewall())
    for _ in range(2):
        assert "Request blocked" in cli("fetch", CRAWL, "wet", dest, "--max-blocked", 0, status=3).stderr
        assert len(origin.requests) == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: "",
        lambda text: "\0\xff garbage",
        lambda text: "[]",
        lambda text: re.sub(r'"last_request": [\d.]+', '"last_request": 1e300', text),
        lambda text: re.sub(r'"stretched_gap": [\d.]+', '"stretched_gap": 1e9', text),
    ],
)
def test_a_damaged_state_file_cannot_wedge_the_budget(origin, tmp_path, damage):
    keys = origin.add_crawl(CRAWL, files=1)
    download(keys, tmp_path / "a")
    (state,) = state_dir().glob("pacing*/*.json")
    state.write_text(damage(state.read_text()), "utf-8")
    assert download(keys, tmp_path / "b").files_downloaded == 1


def test_a_nan_in_the_state_file_cannot_switch_retry_after_off(origin, tmp_path, clock):
    keys = origin.add_crawl(CRAWL, files=1)
    download_on(clock, keys, tmp_path / "a")
    (state,) = state_dir().glob("pacing*/*.json")
    state.write_text(re.sub(r'"held_until": [\d.]+', '"held_until": NaN', state.read_text()))
    times = watch(origin, clock, lambda now: Fault.slow_down("120") if now < 0.5 else None)
    download_on(clock, keys, tmp_path / "b")
    assert times[1] >= 120


def test_ten_files_at_once_and_one_get_each(origin, dest, spawn):
    origin.add_crawl(CRAWL, files=15)
    origin.fault_rule = lambda request: Fault(stall_after=100) if "/wet/" in request.key else None
    run = spawn("fetch", CRAWL, "wet", dest, "--contact", "me@example.org", "-p")
    wait_for(lambda: len(origin.data_requests) >= 10)
    assert "0 of 15 files" in run.stderr.readline()
    assert len({request.key for request in origin.data_requests}) == len(origin.data_requests) == 10
    assert {(request.method, request.headers["User-Agent"]) for request in origin.requests} == {
        ("GET", f"cc-dagster/{__version__} (me@example.org)")
    }


def test_a_host_that_never_answers_is_given_up_within_a_minute(dest, clock):
    start = clock.now()
    with pytest.raises(IncompleteError, match="never answered") as error:
        download_on(clock, ["a/b.gz"], dest, base_url=f"http://me:hunter2@127.0.0.1:{free_port()}/")
    assert clock.now() - start < 60
    assert error.value.report.requests == 0 < error.value.report.retries
    assert "hunter2" not in str(error.value)


def test_a_host_that_has_served_this_user_before_is_waited_for(origin, dest, clock):
    keys = origin.add_crawl(CRAWL, files=2)
    download_on(clock, keys[:1], dest)
    watch(origin, clock, lambda now: Fault(drop=True) if now < 60 else None)
    download_on(clock, keys, dest)
    assert_mirrored(origin, dest, keys)
