"""Damaged documents, damaged sources and dead workers are found, and mended by running again."""

import json
import shutil
import signal
from pathlib import Path

import psutil
import pytest

from cc_dagster import IncompleteError, Progress, Selection, Snapshot, extract, fetch, verify
from cc_dagster.documents.reading.reader import DocumentReader
from cc_dagster.testing import Fault, make_wet
from cc_dagster_tests.documents.helpers import ALL, documents, notices, overwrite, staged_files
from cc_dagster_tests.helpers import CRAWL, manifest, posix_only, wait_for


def requested(origin):
    """The keys asked for since the last call, each with its range."""
    found = [(request.key, request.headers.get("Range")) for request in origin.data_requests]
    origin.requests.clear()
    return found


@pytest.mark.parametrize("discard", [False, True])
def test_verify_finds_a_damaged_file_and_extract_rebuilds_only_that(origin, dest, discard):
    keys = origin.add_crawl(CRAWL)
    first = extract(CRAWL, "wet", dest, selection=ALL, discard_sources=discard)
    path = Path(Snapshot(dest, first.data_version).locations[1])
    overwrite(path)
    assert list(verify(dest).damaged) == [path.relative_to(dest).as_posix()]
    requested(origin)
    again = extract(CRAWL, "wet", dest)
    assert (again.sources_extracted, again.data_version) == (1, first.data_version)
    assert requested(origin) == [(keys[1], None)] * discard
    assert (dest / keys[1]).exists() != discard
    assert verify(dest).damaged == {}


@pytest.mark.parametrize("lost", [[".cc-dagster/documents"], [".cc-dagster/documents", "snapshots"]])
def test_a_damaged_file_is_not_blessed_when_its_records_are_lost(origin, dest, lost):
    origin.add_crawl(CRAWL)
    first = extract(CRAWL, "wet", dest, selection=ALL)
    overwrite(Snapshot(dest, first.data_version).locations[0])
    for folder in lost:
        shutil.rmtree(dest / folder)
    again = extract(CRAWL, "wet", dest, selection=ALL)
    assert (again.sources_extracted, again.data_version) == (1, first.data_version)


def test_verify_goes_by_the_snapshots_where_the_index_is_lost(origin, dest):
    origin.add_crawl(CRAWL)
    first = extract(CRAWL, "wet", dest, discard_sources=True)
    overwrite(Snapshot(dest, first.data_version).locations[0])
    shutil.rmtree(dest / ".cc-dagster/documents")
    assert len(verify(dest).damaged) == 1
    assert extract(CRAWL, "wet", dest).data_version == first.data_version


def test_damage_outside_the_selection_is_mended_or_named(origin, dest):
    keys, events = origin.add_crawl(CRAWL), []
    paths = Snapshot(dest, extract(CRAWL, "wet", dest, discard_sources=True).data_version).locations
    overwrite(paths[1])
    overwrite(paths[2])
    origin.put(keys[2], make_wet(keys[2], 2))
    verify(dest)
    result = extract(
        CRAWL, "wet", dest, selection=Selection(limit=1), discard_sources=True, on_event=events.append
    )
    assert (result.sources_selected, result.documents_kept) == (1, 8)
    assert f"{paths[2]} cannot be rebuilt" in notices(events)
    Path(paths[2]).unlink()
    assert verify(dest).damaged == {}


def test_the_first_releases_files_are_checked_and_rebuilt_too(origin, dest, tmp_path):
    shutil.unpack_archive(Path(__file__).parent.parent / "releases/152eee4.tar.gz", tmp_path, filter="data")
    dest, keys = tmp_path / "discarded", json.loads((tmp_path / "facts.json").read_text())["keys"]
    origin.put(keys[0], (tmp_path / "origin" / keys[0]).read_bytes())
    overwrite(min(dest.glob("documents/*/*/*/*")))
    assert len(verify(dest).damaged) == 1
    result = extract(CRAWL, "wet", dest, languages=["eng"])
    assert (result.sources_extracted, len(documents(dest, result))) == (1, 6)
    assert result.content_version == Snapshot(dest, result.data_version).content_version is not None


@pytest.mark.parametrize(
    "options", [{}, {"selection": ALL}, {"discard_sources": True}], ids=["stored", "selection", "discard"]
)
def test_a_source_that_is_cut_at_the_origin(origin, dest, options):
    keys = origin.add_crawl(CRAWL)
    whole = origin.get(keys[1])
    origin.put(keys[1], whole[:-100])
    if not options:
        fetch(CRAWL, "wet", dest)
    with pytest.raises(IncompleteError, match=r"1 of 3 sources failed.*truncated.*--allow-missing") as error:
        extract(CRAWL, "wet", dest, **options)
    assert (error.value.report.sources_extracted, error.value.report.documents_kept) == (2, 16)

    requested(origin)
    partial = extract(CRAWL, "wet", dest, allow_missing=True, **options)
    ((key, asked_range),) = requested(origin)
    assert key == keys[1] and asked_range, "the origin is asked, and an unchanged file is not downloaded"
    assert (list(partial.missing), partial.sources_failed, partial.documents_kept) == ([keys[1]], 0, 16)
    assert not Snapshot(dest, partial.data_version).is_whole_crawl

    origin.put(keys[1], whole)
    mended = extract(CRAWL, "wet", dest, **options)
    assert (mended.sources_extracted, mended.documents_kept, mended.missing) == (1, 24, {})
    assert extract(CRAWL, "wet", dest).data_version == mended.data_version
    assert not staged_files(dest)


def test_a_source_that_was_damaged_here_is_replaced_by_the_next_run(origin, dest):
    keys = origin.add_crawl(CRAWL)
    fetch(CRAWL, "wet", dest)
    overwrite(dest / keys[0])
    with pytest.raises(IncompleteError, match=r"sha256 differs.*The next run asks the origin"):
        extract(CRAWL, "wet", dest, allow_missing=True)
    assert extract(CRAWL, "wet", dest).documents_kept == 24


def test_a_missing_key_does_not_keep_the_others_from_being_extracted(origin, dest):
    origin.remove(origin.add_crawl(CRAWL, files=5)[2])
    with pytest.raises(IncompleteError, match="1 of 4 sources failed") as error:
        extract(CRAWL, "wet", dest, selection=Selection(limit=4))
    assert (error.value.report.sources_extracted, error.value.report.data_version) == (3, None)
    assert not error.value.can_pass and "--allow-missing" in str(error.value)
    result = extract(CRAWL, "wet", dest, selection=Selection(limit=4), allow_missing=True)
    assert (result.sources_skipped, result.sources_missing, len(documents(dest, result))) == (3, 1, 24)


def test_sources_deleted_by_hand_are_not_downloaded_again(origin, dest):
    keys = origin.add_crawl(CRAWL)
    first = extract(CRAWL, "wet", dest, selection=ALL)
    shutil.rmtree(dest / "crawl-data")
    again = extract(CRAWL, "wet", dest, discard_sources=True)
    assert (again.download.requests, again.data_version) == (0, first.data_version)
    assert [manifest(dest)[key]["status"] for key in keys] == ["discarded"] * 3


def test_workers_that_keep_dying_cost_no_download(origin, dest, monkeypatch):
    origin.add_crawl(CRAWL, files=1)
    with monkeypatch.context() as patch, pytest.raises(IncompleteError, match="died 3 times"):
        patch.setattr(
            DocumentReader, "run", lambda _, workers, *files: workers.run(lambda: psutil.Process().kill())
        )
        extract(CRAWL, "wet", dest, discard_sources=True)
    again = extract(CRAWL, "wet", dest, discard_sources=True)
    assert (again.documents_kept, again.download.bytes_downloaded) == (8, 0)


def test_documents_deleted_during_the_run_are_not_named_by_a_snapshot(origin, dest):
    keys = origin.add_crawl(CRAWL)
    extract(CRAWL, "wet", dest, selection=Selection(limit=2))
    origin.fault_rule = lambda request: shutil.rmtree(dest / "documents") if request.key == keys[2] else None
    with pytest.raises(IncompleteError, match=r"2 of 3 sources failed.*deleted"):
        extract(CRAWL, "wet", dest, selection=ALL)


def test_progress_carries_the_extractions_own_report(origin, dest):
    origin.add_crawl(CRAWL)
    events = []
    extract(CRAWL, "wet", dest, selection=ALL, on_event=events.append)
    progress = [event for event in events if isinstance(event, Progress)]
    assert {event.stage for event in progress} >= {"download", "extract"}
    assert {(event.job_report.sources_selected, event.job_report.data_version) for event in progress[1:]} == {
        (3, None)
    }


@posix_only
def test_an_interrupted_command_prints_an_extractions_report(origin, dest, spawn):
    keys = origin.add_crawl(CRAWL)
    origin.script(keys[2], Fault(stall_after=100))
    run = spawn("extract", CRAWL, "wet", dest, "--discard-sources", "--json")
    wait_for(lambda: len(list(dest.glob(".cc-dagster/journals/documents/**/*.json"))) == 2)
    run.send_signal(signal.SIGINT)
    report = json.loads(run.communicate()[0])
    assert (report["error"], report["sources_selected"], report["data_version"]) == ("interrupted", 3, None)
    assert report["sources_extracted"] >= 1 and report["download"]["data_version"] is None
