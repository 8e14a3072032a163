"""Every later job obeys a takedown with no flag, until it is lifted."""

import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import cc_dagster as cc
from cc_dagster.cli import main
from cc_dagster.testing import make_snapshot
from cc_dagster_tests.corpora.helpers import NEW, NEWER, OLD, add_documents, publish, record_id
from cc_dagster_tests.inventory.helpers import column, take
from cc_dagster_tests.takedowns.helpers import (
    COPY,
    NEAR,
    OTHERS,
    PRIVATE,
    SECRET,
    SITES,
    publish_pages,
    site,
    traces,
)

QUERY = cc.Query(domains=SITES)


def lock_of(dest, report):
    return shutil.copy(dest / "snapshots" / f"{report.data_version}.parquet", dest.parent)


def test_later_captures_and_new_copies_stay_out(origin, dest):
    add_documents(origin, dest, OLD, {PRIVATE: SECRET, **OTHERS}, discard_sources=True)
    cc.takedown(dest, PRIVATE)
    later = site(near=True) | {PRIVATE: "It has been edited."}
    result = add_documents(origin, dest, NEW, later, discard_sources=True)
    assert (result.documents_kept, result.dropped_by_reason) == (len(OTHERS) + 1, {"taken_down": 2})
    assert take(cc.Feed(dest, "index", crawls=NEW)) == sorted([*OTHERS, NEAR])
    assert column(cc.corpus(dest, "web").locations) == sorted(OTHERS)

    rows = publish_pages(origin, NEWER, {PRIVATE: "It has been edited.", **OTHERS})
    (row,) = (row for row in rows if row["url"] == PRIVATE)
    found = cc.pages(NEWER, dest, QUERY, extract=True)
    assert (found.files_downloaded, found.extraction.documents_kept) == (len(OTHERS), len(OTHERS))
    hits = dest.with_name("hits.csv")
    names = "url,warc_filename,warc_record_offset,warc_record_length".split(",")
    for columns in (names, names[1:]):
        hits.write_text(f"{','.join(columns)}\n{','.join(str(row[name]) for name in columns)}\n")
        assert cc.download(hits, dest).pages == 0
    assert traces(dest, "example.org/private-matter", "It has been edited") == []


def test_a_domain_takes_no_copies_and_an_id_takes_its_url(origin, dest):
    add_documents(origin, dest, NEW, site(), discard_sources=True)
    assert cc.takedown(dest, "example.org").copies == []
    assert take(cc.Feed(dest, "index")) == [COPY] and traces(dest, "example.org") == []
    add_documents(origin, dest, OLD, {COPY: "An earlier text.", NEAR: "Another."}, discard_sources=True)
    assert cc.takedown(dest, record_id(NEW, COPY)).in_force == 2
    assert take(cc.Feed(dest, "late")) == [NEAR]


@pytest.mark.slow
def test_what_needs_the_page_is_refused_here_and_what_lacks_it_rebuilds_anywhere(origin, dest, tmp_path):
    excluded = tmp_path / "excluded.txt"
    first, *rest = OTHERS
    excluded.write_text(first)
    keys = publish(origin, NEW, site(near=True))
    snapshot = lock_of(dest, cc.extract(keys, dest, discard_sources=True))
    cc.extract(keys, dest, discard_sources=True, exclude=excluded)
    older = cc.corpus(dest, "web", dedup="none")
    lock = shutil.copy(older.lock_file, tmp_path)
    cc.takedown(dest, PRIVATE)
    with pytest.raises(cc.InputError, match="lock file needs a page that is taken down"):
        cc.corpus(dest, "web", from_lock=lock)
    with pytest.raises(cc.InputError, match="snapshot needs a page that is taken down"):
        cc.extract(snapshot, dest, discard_sources=True)

    newer = cc.corpus(dest, "web", dedup="none")
    assert column(newer.locations) == rest
    for name, locks in {"a": [newer.lock_file, lock], "b": [lock, newer.lock_file]}.items():
        versions = {cc.corpus(tmp_path / name, "web", from_lock=each).data_version for each in locks}
        assert versions == {older.data_version, newer.data_version}
    documents = cc.extract(keys, dest, discard_sources=True)
    rebuilt = cc.extract(lock_of(dest, documents), tmp_path / "c")
    assert rebuilt.content_version == documents.content_version
    assert cc.extract(keys, tmp_path / "c").documents_kept == len(site(near=True))


@pytest.mark.slow
def test_a_snapshot_and_a_lock_file_of_pages_do_not_bring_the_page_back(origin, dest, tmp_path):
    publish_pages(origin, NEW, site())
    snapshot = lock_of(dest, cc.pages(NEW, dest, QUERY, extract=True))
    lock = shutil.copy(cc.corpus(dest, "web").lock_file, tmp_path)
    cc.takedown(dest, PRIVATE)
    origin.requests.clear()
    with pytest.raises(cc.InputError, match="lock file needs a page that is taken down"):
        cc.corpus(dest, "web", from_lock=lock)
    assert cc.download(snapshot, dest).pages == len(OTHERS)
    assert origin.data_requests == [] and traces(dest) == []


@pytest.mark.parametrize("source", ["wet", "pages"])
def test_a_lock_file_is_refused_before_any_download_where_the_page_never_was(origin, dest, tmp_path, source):
    texts = {"https://example.org/forum/1": SECRET, COPY: "It is excluded.", **OTHERS}
    entries = ["http://www.example.org/forum/1", "example.org", "example.org/forum/*"]
    if source == "wet":
        add_documents(origin, dest, NEW, texts)
    else:
        publish_pages(origin, NEW, texts)
        cc.pages(NEW, dest, QUERY, extract=True)
    (tmp_path / "excluded.txt").write_text(COPY)
    built = cc.corpus(dest, "web", exclude=tmp_path / "excluded.txt")
    other = tmp_path / "other"
    make_snapshot(other, ["Something else."])
    cc.takedown(other, COPY)
    origin.requests.clear()
    for entry in entries:
        cc.takedown(other, entry)
        with pytest.raises(cc.InputError, match="lock file needs a page that is taken down"):
            cc.corpus(other, "web", from_lock=built.lock_file)
        cc.takedown(other, entry, undo=True)
    assert origin.data_requests == []
    assert cc.corpus(other, "web", from_lock=built.lock_file).data_version == built.data_version


def test_the_function_of_a_scan_never_sees_the_page(origin, dest, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("seeing.py").write_text(
        "def rows(record):\n    print(record.url, file=open('seen', 'a'))\n    yield {'one': 1}\n"
    )
    add_documents(origin, dest, NEW, site())
    cc.takedown(dest, PRIVATE)
    assert cc.scan(NEW, "wet", dest, "seeing:rows").dropped_by_reason == {"taken_down": 2}
    assert Path("seen").read_text().split() == list(OTHERS)
    elsewhere = cc.scan(NEW, "wet", dest, "seeing:rows", name="none", domains="elsewhere.example")
    assert elsewhere.dropped_by_reason == {"other_site": len(site())}


@pytest.mark.slow
def test_after_undo_the_next_run_restores_the_page_and_a_feed_repeats_nothing(origin, dest):
    keys = publish(origin, OLD, site(), {"https://other.example/": "Another page."})
    publish_pages(origin, NEW, site())

    def run():
        extracted = cc.extract(keys, dest, discard_sources=True)
        return extracted.content_version, cc.pages(NEW, dest, QUERY, extract=True).extraction.content_version

    before = run()
    take(cc.Feed(dest, "early"))
    cc.takedown(dest, [PRIVATE, "other.example"])
    take(cc.Feed(dest, "late"))
    with pytest.raises(cc.InputError, match="not an entry"):
        cc.takedown(dest, [PRIVATE, "https://other.example/"], undo=True)
    assert cc.takedown(dest, PRIVATE.replace("https://", "http://www."), undo=True).in_force == 1
    origin.requests.clear()
    assert run()[1] == before[1] and keys[1] not in [request.key for request in origin.data_requests]
    assert take(cc.Feed(dest, "early")) == []
    assert take(cc.Feed(dest, "late")) == sorted([PRIVATE, COPY] * 2)
    cc.takedown(dest, "other.example", undo=True)
    assert run() == before and cc.verify(dest).damaged == {}


@pytest.mark.slow
def test_tables_lose_the_page_and_its_copies_until_it_is_lifted(origin, dest):
    def scanned(crawl, subset):
        pattern = SECRET[200:260] + "|" + OTHERS["https://example.org/0"][:20]
        selection = cc.Selection() if subset == "wet" else None
        options = {
            "grep": pattern,
            "name": subset,
            "selection": selection,
            "discard_sources": subset == "wet",
        }
        return column(
            cc.Snapshot(dest, cc.scan(crawl, subset, dest, "matches", **options).data_version).locations
        )

    add_documents(origin, dest, OLD, site(), discard_sources=True)
    publish_pages(origin, NEW, site())
    publish(origin, NEWER, site())
    cc.pages(NEW, dest, QUERY)
    everything = scanned(OLD, "wet")
    assert everything == scanned(NEW, "pages") == sorted([PRIVATE, COPY, "https://example.org/0"])
    cc.takedown(dest, PRIVATE)
    assert scanned(OLD, "wet") == scanned(NEW, "pages") == scanned(NEWER, "wet") == ["https://example.org/0"]
    assert traces(dest, "private-matter", SECRET[170:200], SECRET[260:290]) == []
    assert cc.verify(dest).damaged == {}
    cc.takedown(dest, PRIVATE, undo=True)
    assert scanned(OLD, "wet") == scanned(NEWER, "wet") == everything


def test_no_job_runs_with_a_damaged_register(origin, dest):
    keys = publish(origin, NEW, site())
    make_snapshot(dest, ["one"])
    cc.takedown(dest, PRIVATE)
    register = Path(dest, "takedowns.parquet")
    register.write_bytes(register.read_bytes()[:-9])
    for job in (lambda: cc.extract(keys, dest), lambda: cc.corpus(dest, "web"), lambda: cc.takedown(dest)):
        with pytest.raises(cc.InputError, match="Restore it from a backup"):
            job()


def test_the_command_shows_what_it_found_and_asks(dest, tmp_path):
    def command(*words, answer=None, status=0):
        done = CliRunner().invoke(main, ["takedown", str(dest), *map(str, words)], input=answer)
        assert done.exit_code == status, done.output
        return done.output

    make_snapshot(dest, [{"url": url, "text": text} for url, text in site(near=True).items()])
    cc.corpus(dest, "web")
    assert "nobody to ask" in command(PRIVATE, status=2)
    shown = command(PRIVATE, "https://example.org/tpyo", answer="n\n", status=1)
    assert all(words in shown for words in ("Found 1 page", COPY, NEAR, "/tpyo", "Would erase", "2 records"))
    assert command() == "0 entries are in force.\n"

    listed = tmp_path / "takedowns.txt"
    listed.write_text(f"# Requests\n{PRIVATE}\nexample.net\n")
    assert "write --from" in command(listed, status=2)
    assert "'private' is not a domain" in command("private", PRIVATE, status=2)
    assert "2 entries are in force. Build the corpora again" in command("--from", listed, answer="y\n")
    assert "needs the entries" in command("--undo", status=2)
    assert "Lifted 1 entry. 1 entry is in force." in command("example.net", "--undo")


@pytest.mark.slow
def test_the_manual(origin, run_page):
    origin.add_crawl(NEW)
    assert "2 entries are in force" in run_page("takedowns.md")
