"""A takedown erases the page from everything that a destination holds, and loses nothing else."""

import shutil
from pathlib import Path

import pyarrow as pa
import pytest

import cc_dagster as cc
from cc_dagster.store.folder import Folder
from cc_dagster_tests.corpora.helpers import NEW, OLD, add_documents, prose, publish
from cc_dagster_tests.inventory.helpers import column, take
from cc_dagster_tests.takedowns.helpers import (
    COPY,
    NEAR,
    NEEDLES,
    OTHERS,
    PRIVATE,
    SECRET,
    SITES,
    publish_pages,
    site,
    traces,
)

QUERY = cc.Query(domains=SITES)


def fill(origin, dest):
    """The page lies in WET documents, in two queries, in a corpus, and in another's ledger and sample."""
    keys = publish(origin, OLD, site(), {"https://other.example/": prose("other")})
    whole = cc.extract(keys, dest, discard_sources=True)
    publish_pages(origin, NEW, site())
    pages = cc.pages(NEW, dest, QUERY, extract=True)
    cc.pages(NEW, dest, cc.Query(urls=[PRIVATE, *OTHERS]))
    cc.corpus(dest, "holding")
    lacking = cc.corpus(dest, "lacking", where="url NOT LIKE '%matter' AND url NOT LIKE '%copy'")
    return keys, whole, pages, lacking


def require_erased(origin, dest, keys, whole, pages, lacking):
    assert traces(dest) == []
    assert cc.verify(dest).damaged == {} and cc.status(dest).problems == []
    assert [one.name for one in cc.status(dest).corpora if one.version] == ["lacking"]
    assert column(lacking.locations) == sorted([*OTHERS, "https://other.example/"])
    origin.requests.clear()
    again = cc.extract(keys, dest, discard_sources=True), cc.pages(NEW, dest, QUERY, extract=True).extraction
    assert origin.data_requests == [] and [one.sources_extracted for one in again] == [0, 0]
    for before, after in zip((whole, pages.extraction), again, strict=True):
        locations = cc.Snapshot(dest, before.data_version).locations
        assert locations == cc.Snapshot(dest, after.data_version).locations
        assert set(column(locations)) - {"https://other.example/"} == set(OTHERS)
        assert cc.verify(dest, snapshot=before.data_version).damaged == {}
    assert cc.verify(dest, snapshot=pages.data_version).damaged == {}
    assert traces(dest) == []


def test_the_page_is_erased_everywhere_and_nothing_else_is_lost(origin, dest, tmp_path):
    filled = fill(origin, dest)
    cc.search(NEW, QUERY)
    assert PRIVATE in take(cc.Feed(dest, "index"))
    take(cc.Feed(dest, "idle", crawls="news"))
    kinds = " ".join(traces(dest))
    for kind in ("documents/", "pages/", "snapshots/", "runs/", "dropped-0", "dropped-sample", "signatures"):
        assert kind in kinds
    assert "index-v1" in kinds and "query.txt" in kinds

    before = {path: path.read_bytes() for path in dest.rglob("*") if path.is_file()}
    planned = cc.takedown(dest, PRIVATE, dry_run=True)
    assert {path: path.read_bytes() for path in dest.rglob("*") if path.is_file()} == before
    report = cc.takedown(dest, PRIVATE)
    assert report == planned
    assert (report.pages, report.copies, report.consumers, report.added) == (1, [COPY], ["index"], 1)
    assert sorted(report.erased.values()) == [1, 2, 2, 2] and len(report.corpus_versions) == 1
    require_erased(origin, dest, *filled)
    assert take(cc.Feed(dest, "index")) == []

    built = cc.corpus(dest, "holding")
    assert column(built.locations) == sorted([*OTHERS, "https://other.example/"])
    changes = cc.open_corpus(dest, "holding").changes(since=report.corpus_versions[0].rpartition("/")[2])
    assert [row["change"] for row in pa.table(changes).to_pylist()] == ["removed"]
    elsewhere = tmp_path / "elsewhere"
    rebuilt = cc.corpus(elsewhere, "holding", from_lock=built.lock_file, discard_sources=True)
    assert rebuilt.data_version == built.data_version and traces(elsewhere) == []


class Killed(Exception):
    pass


@pytest.mark.slow
def test_a_kill_leaves_the_takedown_in_force_and_a_rerun_finishes(origin, dest, monkeypatch):
    filled = fill(origin, dest)
    whole = shutil.copytree(dest, dest.with_name("whole"))
    left = [0]

    def dying(real):
        def change(*arguments, **options):
            left[0] -= 1
            if left[0] < 0:
                raise Killed
            return real(*arguments, **options)

        return change

    for writes in range(4, 1000, 9):  # a step of 1 takes minutes
        shutil.rmtree(dest)
        shutil.copytree(whole, dest)
        left[0] = writes
        with monkeypatch.context() as patch:
            for name in ("write", "publish", "delete"):
                patch.setattr(Folder, name, dying(getattr(Folder, name)))
            try:
                cc.takedown(dest, PRIVATE)
                break
            except Killed:
                pass
        assert cc.takedown(dest).in_force == 1
        require_erased(origin, dest, *filled)
    assert writes > 20


@pytest.mark.slow
def test_readers_obey_while_a_run_keeps_the_page_from_being_erased(origin, dest):
    add_documents(origin, dest, NEW, site(), discard_sources=True)
    with cc.Feed(dest, "slow").read(), pytest.raises(cc.IncompleteError, match="end of feed slow"):
        cc.takedown(dest, PRIVATE)
    assert traces(dest) and "not all is erased" in cc.status(dest).problems[0]
    assert take(cc.Feed(dest, "index")) == column(cc.open_documents(dest).locations) == sorted(OTHERS)
    assert column(cc.corpus(dest, "web").locations) == sorted(OTHERS)
    assert cc.takedown(dest).consumers == ["slow"]
    assert traces(dest) == [] and cc.verify(dest).damaged == {}


def test_a_damaged_file_is_named_and_its_repair_lacks_the_page(origin, dest):
    first = add_documents(origin, dest, NEW, site(), discard_sources=True)
    path = Path(cc.Snapshot(dest, first.data_version).locations[0])
    path.write_bytes(path.read_bytes()[:-4] + b"torn")
    with pytest.raises(cc.IncompleteError, match=f"{path.name} may hold a page.*Run the extraction again"):
        cc.takedown(dest, [PRIVATE, COPY])
    add_documents(origin, dest, NEW, site(), discard_sources=True)
    cc.takedown(dest)
    assert traces(dest) == [] and take(cc.Feed(dest, "index")) == sorted(OTHERS)


def test_a_copy_among_pages_without_documents_is_erased(origin, dest):
    html = f"<html><head><title>Another</title></head><body><p>{SECRET}</p></body></html>".encode()
    publish_pages(origin, NEW, site() | {COPY: html})
    cc.pages(NEW, dest, QUERY)
    assert cc.takedown(dest, PRIVATE).copies == [COPY]
    assert traces(dest) == [] and cc.pages(NEW, dest, QUERY).pages == len(OTHERS)


def test_a_query_of_only_that_page_is_left_empty(origin, dest):
    publish_pages(origin, NEW, site())
    query = cc.Query(urls=PRIVATE)
    cc.pages(NEW, dest, query, extract=True)
    cc.takedown(dest, PRIVATE)
    events = []
    assert cc.pages(NEW, dest, query, extract=True, on_event=events.append).pages == 0
    assert any("1 page that a takedown covers" in getattr(event, "message", "") for event in events)
    assert traces(dest) == [] and cc.verify(dest).damaged == {}


@pytest.mark.slow
def test_a_copy_without_its_hidden_folder_is_erased_too(origin, dest):
    fill(origin, dest)
    shutil.rmtree(dest / ".cc-dagster")
    cc.takedown(dest, PRIVATE)
    assert traces(dest) == [] and cc.verify(dest).damaged == {}


@pytest.mark.slow
def test_documents_are_erased_after_their_pages_were_removed(origin, dest):
    publish_pages(origin, NEW, site())
    cc.pages(NEW, dest, QUERY, extract=True)
    cc.remove(dest, only="pages")
    cc.takedown(dest, PRIVATE)
    assert column(cc.corpus(dest, "web").locations) == sorted(OTHERS)
    assert traces(dest) == []


@pytest.mark.parametrize("are_too_large", [False, True])
def test_whole_archives_are_named_with_a_command_that_removes_them(origin, dest, monkeypatch, are_too_large):
    if are_too_large:
        monkeypatch.setattr("cc_dagster.takedowns.archives._MOST_BYTES_SEARCHED", 0)
    keys = publish(origin, NEW, site(), {"https://other.example/": prose("other")})
    cc.extract(keys, dest)
    command = f"cc-dagster remove {dest} --crawl {NEW} --subset wet --only files"
    for _ in range(2):  # also once the documents no longer tell
        report = cc.takedown(dest, PRIVATE)
        assert report.archives == {str(dest / keys[0]): command}
        assert report.archives_not_searched == ({command: 1} if are_too_large else {})
    assert traces(dest) == keys[:1]
    cc.remove(dest, crawl=NEW, subset="wet", only="files")
    assert traces(dest) == [] and len(take(cc.Feed(dest, "index"))) == len(OTHERS) + 1


def test_a_page_that_lies_only_in_an_archive_takes_its_copies(origin, dest):
    keys = publish(origin, NEW, site())
    cc.extract(keys, dest, domains="mirror.example")
    assert cc.takedown(dest, PRIVATE).copies == [COPY]
    cc.extract(keys, dest)
    assert take(cc.Feed(dest, "index")) == sorted(OTHERS) and traces(dest) == keys


@pytest.mark.slow
def test_a_version_that_kept_a_near_copy_in_the_pages_place_is_deleted(origin, dest):
    add_documents(origin, dest, OLD, site())
    add_documents(origin, dest, NEW, {NEAR: site(near=True)[NEAR]})
    older = cc.corpus(dest, "web")
    assert NEAR in column(older.locations) and PRIVATE not in column(older.locations)
    report = cc.takedown(dest, PRIVATE)
    assert (report.near_copies, report.corpus_versions) == ([NEAR], [older.location])
    assert not Path(older.location).exists()
    assert column(cc.corpus(dest, "web", dedup="none").locations) == sorted(OTHERS)
    assert NEAR in take(cc.Feed(dest, "index"))


@pytest.mark.slow
def test_what_the_last_release_stored_is_erased(web):
    dest = web.folder / "sites"
    url = max(column(cc.open_documents(dest).locations), key=len)  # so that no other starts with it
    needle = url.partition("://")[2]
    assert any(name.endswith("corpus.lock") for name in traces(dest, needle))
    cc.takedown(dest, url)
    assert traces(dest, needle) == [] and cc.verify(dest).damaged == {}


@pytest.mark.slow
def test_on_a_bucket(origin, bucket):
    keys, *_ = fill(origin, bucket)
    assert traces(bucket, *NEEDLES)
    assert cc.takedown(bucket, PRIVATE).copies == [COPY]
    assert traces(bucket) == [] and cc.verify(bucket).damaged == {}
    origin.requests.clear()
    assert cc.extract(keys, bucket, discard_sources=True).documents_kept == len(OTHERS) + 1
    assert cc.pages(NEW, bucket, QUERY).pages == len(OTHERS) and origin.data_requests == []
    cc.takedown(bucket, PRIVATE, undo=True)
    assert cc.pages(NEW, bucket, QUERY).pages == len(site())
