"""Cleaners, full disks, clocks and locks: faults of this machine, not of the network."""

import errno
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cc_dagster import BlockedError, InputError, Notice, Settings, download
from cc_dagster.core.settings import state_dir
from cc_dagster.store.folder import Folder
from cc_dagster.testing import Fault
from cc_dagster_tests.helpers import (
    CRAWL,
    SkippingClock,
    assert_mirrored,
    download_on,
    gaps,
    noise,
    posix_only,
    staged,
    staged_bytes,
    wait_for,
    watch,
)

KEY = "contrib/cluster.idx"  # no format check would notice a missing start
BODY = noise(200_000)


def append_junk(path):
    with path.open("ab") as file:
        file.write(b"junk")


@pytest.mark.parametrize(
    "harm",
    [
        lambda part: part.unlink(),
        lambda part: part.write_bytes(b""),
        append_junk,
        lambda part: shutil.rmtree(part.parent),
    ],
    ids=["deleted", "emptied", "extended", "folder deleted"],
)
def test_a_partial_file_that_is_harmed_starts_again(origin, dest, harm):
    origin.put(KEY, BODY)

    def cut_then_harm(request):
        if len(origin.requests) == 2:
            harm(staged(dest)[0])
        return Fault(cut_after=50_000) if len(origin.requests) == 1 else None

    origin.fault_rule = cut_then_harm
    assert download([KEY], dest).retries_by_reason == {"cut": 1, "staged_file_lost": 1}
    assert_mirrored(origin, dest, [KEY])
    assert not staged(dest)


@pytest.mark.parametrize("harm", [os.unlink, append_junk])
def test_a_file_that_is_harmed_after_its_checks_starts_again(origin, dest, monkeypatch, harm):
    origin.put(KEY, BODY)
    publish, harmed = Folder.publish, []

    def harm_once(store, part, name):
        if not harmed:
            harmed.append(harm(part))
        publish(store, part, name)

    monkeypatch.setattr(Folder, "publish", harm_once)
    assert download([KEY], dest).retries_by_reason == {"staged_file_lost": 1}
    assert_mirrored(origin, dest, [KEY])


@posix_only
def test_two_runs_whose_locks_were_deleted_do_not_mix_their_bytes(origin, dest):
    origin.put(KEY, BODY, etag='"opaque"')
    origin.fault_rule = lambda request: Fault(bytes_per_second=300_000)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(download, [KEY], dest)
        wait_for(lambda: first.done() or staged_bytes(dest))
        shutil.rmtree(dest / ".cc-dagster" / "locks")
        reports = [download([KEY], dest), first.result()]
    assert_mirrored(origin, dest, [KEY])
    assert sum(report.files_downloaded for report in reports) == 1
    assert len(origin.requests) <= 4


@pytest.fixture
def fill_state_disk(monkeypatch):
    """From the call on, writing the padded state record fails as on a full disk."""
    write = os.write

    def full(descriptor, data):
        if data.startswith(b'{"last_request"'):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(descriptor, data)

    return lambda: monkeypatch.setattr(os, "write", full)


def test_the_rate_and_a_block_are_kept_when_the_state_disk_is_full(origin, tmp_path, fill_state_disk):
    keys, clock, events = origin.add_crawl(CRAWL, files=20), SkippingClock(), []
    download_on(clock, keys[:1], tmp_path / "a")  # leaves a record that will go stale
    fill_state_disk()
    times = watch(origin, clock, lambda now: Fault.firewall() if now > 4.9 else None)
    with pytest.raises(BlockedError):
        download_on(clock, keys, tmp_path / "b", events, rate=2, threads=1, max_blocked=400)
    assert gaps(times) == pytest.approx([0.5] * (len(times) - 2) + [360], abs=0.01)
    notices = [event.message for event in events if isinstance(event, Notice)]
    assert len([text for text in notices if "no longer shared" in text and "No space left" in text]) == 1
    sent = len(times)
    with pytest.raises(BlockedError):
        download_on(clock, keys, tmp_path / "b", max_blocked=0)
    assert len(times) == sent


def test_the_budget_is_shared_again_after_its_folder_was_deleted(origin, dest):
    keys, events = origin.add_crawl(CRAWL, files=3), []
    origin.fault_rule = lambda request: request.key == keys[0] and shutil.rmtree(state_dir(), True)
    download_on(SkippingClock(), keys, dest, events, rate=1, threads=1)
    assert list(state_dir().glob("pacing*/*.json"))


class ClockSetBack(SkippingClock):
    """Is set back an hour, two seconds after it starts."""

    async def sleep(self, seconds):
        await super().sleep(seconds)
        self.jump = -3600 if self.time > 2e9 + 2 else 0


def test_a_clock_set_back_does_not_lengthen_a_wait(origin, dest):
    keys, clock = origin.add_crawl(CRAWL, files=1), ClockSetBack()
    times = watch(origin, clock, lambda now: Fault.slow_down("4") if now < 1 else None)
    download_on(clock, keys, dest)
    assert 4 <= times[1] <= 8


def test_a_clock_set_back_does_not_lengthen_a_block(origin, dest):
    keys, clock = origin.add_crawl(CRAWL, files=1), ClockSetBack()
    times = watch(origin, clock, lambda now: Fault.firewall())
    with pytest.raises(BlockedError):
        download_on(clock, keys, dest, max_blocked=500)
    assert times == pytest.approx([0, 360], abs=6)
    assert clock.time - 2e9 == pytest.approx(500, abs=1)


@posix_only
def test_a_destination_without_file_locks_is_refused(origin, dest, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    origin.put(KEY, BODY)
    monkeypatch.setattr("fcntl.flock", no_locks)
    with pytest.raises(InputError, match=r"File locks do not work in .*dest.*choose another folder"):
        download([KEY], dest)
    assert not origin.requests


def test_the_budget_never_touches_its_file_on_the_event_loop_and_seldom_at_high_rates(
    origin, dest, monkeypatch
):
    keys, threads, open_file = origin.add_crawl(CRAWL, files=40), [], os.open

    def note_thread(path, *arguments, **options):
        if "pacing" in str(path) and str(path).endswith(".json"):
            threads.append(threading.current_thread().name)
        return open_file(path, *arguments, **options)

    monkeypatch.setattr(os, "open", note_thread)
    report = download(keys, dest, settings=Settings(rate=1000))
    assert "cc-dagster" not in threads  # the loop's thread; the others have a number
    assert 0 < len(threads) <= 5 + 25 * report.seconds  # a lease and a batch of answers each 0.1 s
