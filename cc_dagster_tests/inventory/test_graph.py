"""Jobs that share a destination do not harm each other."""

import asyncio
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import cc_dagster as cc
from cc_dagster.api.inventory import take_inventory
from cc_dagster.inventory.presence import snapshot_problems
from cc_dagster.inventory.retention import remove_snapshots
from cc_dagster.store import open_store
from cc_dagster.store.folder import Folder
from cc_dagster.store.targets import Target
from cc_dagster.testing import make_snapshot, make_wet
from cc_dagster_tests.inventory.helpers import (
    NEW,
    OLD,
    column,
    get_site,
    get_site_but_for_one,
    publish_site,
    take,
    url,
)


def crawls(holdings):
    return sorted((one.crawl, one.subset) for one in holdings)


def test_each_subset_and_each_query_counts_its_own_crawls(origin, dest):
    for crawl in (OLD, NEW):
        publish_site(origin, crawl)
        origin.add_crawl(crawl, "wat", files=1)
        cc.fetch(crawl, "wat", dest)
    origin.add_crawl(OLD, files=1)
    cc.extract(OLD, "wet", dest, selection=cc.Selection())
    other = cc.pages(OLD, dest, cc.Query(urls=url(0)))
    get_site(OLD, dest, 0)
    edited = get_site(NEW, dest, 0, 1)

    cc.remove(dest, keep_last=1)
    found = cc.status(dest)
    assert crawls(found.manifests) == [(OLD, "wet"), (NEW, "wat")]
    assert crawls(found.documents) == [(OLD, "wet"), (NEW, "pages")]
    assert [(one.crawl, one.name) for one in found.pages] == [(OLD, other.query), (NEW, edited.query)]


@pytest.mark.parametrize("snapshot_is_deleted", [False, True], ids=["kept", "as the last release did"])
def test_a_corpus_builds_after_dagster_has_removed_its_pages(origin, dest, snapshot_is_deleted):
    publish_site(origin, OLD)
    pages = get_site(OLD, dest)
    cc.corpus(dest, "site")
    for target, version in (
        (Target("pages", OLD, None, pages.query), pages.data_version),
        (Target("extract", OLD, "pages", pages.extraction.recipe), pages.extraction.data_version),
    ):
        removal = remove_snapshots(take_inventory(open_store(dest)), [target], [version])
    assert "the corpus site was built" in str(removal.spared) and not (dest / "pages").exists()
    assert pages.data_version in {one.data_version for one in cc.status(dest).snapshots}
    if snapshot_is_deleted:
        (dest / "snapshots" / f"{pages.data_version}.parquet").unlink()
    assert column(cc.corpus(dest, "site", where="url NOT LIKE '%0'").locations) == [url(1), url(2), url(3)]


def assert_spared_for(reader, dest):
    with pytest.raises(cc.InputError, match=f"A run is using {OLD} wet documents.*It is {reader}"):
        cc.remove(dest, only="documents")
    for options in ({"keep_last": 1}, {"missing": True}, {"partials": True}):
        reasons = cc.remove(dest, **options).spared
        assert any(name.startswith(f"{OLD} wet documents") and reader in reasons[name] for name in reasons)
    assert [one.crawl for one in cc.status(dest).documents] == [OLD, NEW]


def test_documents_stay_while_a_batch_is_open(dest):
    for crawl in (OLD, NEW):
        make_snapshot(dest, [crawl], crawl=crawl)
    with cc.Feed(dest, "index", crawls=OLD).read():
        assert_spared_for("feed index", dest)
        assert [run.description for run in cc.status(dest).runs] == ["feed index"]
        assert cc.remove(dest, crawl=NEW).files == 1
    assert cc.remove(dest, crawl=OLD).files == 1


def test_documents_stay_while_a_corpus_is_built(dest):
    for crawl in (OLD, NEW):
        make_snapshot(dest, [crawl], crawl=crawl)
    seen = []

    def try_to_remove(event):
        if isinstance(event, cc.Progress) and not seen:
            seen.append(event)
            assert_spared_for("corpus web", dest)

    built = asyncio.run(cc.corpus_async(dest, "web", on_event=try_to_remove))  # the build waits for its hook
    assert seen and built.documents_kept == 2


def test_pages_stay_while_they_are_extracted(origin, dest):
    publish_site(origin, OLD)
    refusals = []

    def try_to_remove(event):
        if isinstance(event, cc.Progress) and event.stage == "extract" and not refusals:
            with pytest.raises(cc.InputError, match="It is extract") as refusal:
                cc.remove(dest, only="pages")
            refusals.append(refusal)

    asyncio.run(cc.pages_async(OLD, dest, cc.Query(urls=url(0)), extract=True, on_event=try_to_remove))
    assert refusals


def test_a_dead_reader_blocks_nothing(dest):
    make_snapshot(dest, ["one"])
    code = f"import cc_dagster, os\nwith cc_dagster.Feed({str(dest)!r}, 'index').read():\n    os._exit(9)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 9
    assert cc.status(dest).problems == []
    assert cc.remove(dest, only="documents").files == 1


def test_only_recorded_files_go(origin, dest):
    publish_site(origin, OLD)
    origin.add_crawl(OLD, files=1)
    cc.extract(OLD, "wet", dest, selection=cc.Selection())
    pages = get_site(OLD, dest)
    cc.corpus(dest, "site", recipes=pages.query, where="url NOT LIKE '%0'")
    take(cc.Feed(dest, "index"))
    names = ["notes.json", "part-00000.notes.csv", "part-00007.parquet", "query.txt.bak"]
    names.append("mine-0123456789abcdef.parquet")
    folders = [dest, *(path for path in dest.rglob("*") if path.is_dir())]
    planted = [folder / name for folder in folders for name in names]
    planted = [path for path in planted if not path.match("hits/part-00007.parquet")]  # that name is ours
    for path in planted:
        path.write_text("mine")

    for options in ({"partials": True}, {"missing": True}, {"corpus": "site"}, {"crawl": OLD}):
        cc.remove(dest, **options)
    assert [path for path in planted if not path.exists()] == []
    left = {path for path in dest.rglob("*") if path.is_file()}.difference(planted)
    assert {path.relative_to(dest).parts[0] for path in left} == {".cc-dagster", "runs", "snapshots"}


@pytest.mark.parametrize("lost", ["documents", "source"])
def test_superseded_text_does_not_come_back(origin, dest, lost):
    first, second = origin.add_crawl(OLD, files=2, documents=0)
    origin.put(second, make_wet(second, ["other"]))
    for texts in (["old", "older"], ["new"]):
        origin.put(first, make_wet(first, texts))
        (dest / first).unlink(missing_ok=True)
        extracted = cc.extract(OLD, "wet", dest, selection=cc.Selection())
    Path(
        cc.Snapshot(dest, extracted.data_version).locations[0] if lost == "documents" else dest / first
    ).unlink()

    cc.remove(dest, missing=True)
    expected = ["other"] if lost == "documents" else ["new", "other"]
    assert take(cc.Feed(dest, "index"), "text") == expected
    assert column(cc.corpus(dest, "web").locations, "text") == expected
    assert cc.status(dest).documents[0].rows == len(expected)
    cc.extract(OLD, "wet", dest, selection=cc.Selection())
    assert take(cc.Feed(dest, "later"), "text") == ["new", "other"]


def test_a_corpus_applies_the_exclusions_of_the_query_that_ran_last(origin, dest):
    for crawl in (OLD, NEW):
        publish_site(origin, crawl, 3)
        first = get_site(crawl, dest, 0)
    get_site(NEW, dest, 0, 1)

    def build(**options):
        built = cc.corpus(dest, "site", **options)
        return column(built.locations), built

    for options in ({}, {"recipes": first.query}):
        assert build(**options)[0] == [url(2), url(2)]
    get_site(NEW, dest, 0)
    urls, both = build()
    assert urls == [url(1), url(1), url(2), url(2)]

    get_site(OLD, dest, 0, 1, 2)
    get_site(NEW, dest, 0, 1)
    cc.remove(dest, recipe=first.extraction.recipe, crawl=NEW)
    assert build(from_lock=both.lock_file)[1].data_version == both.data_version
    assert build()[0] == [url(2), url(2)], "a rebuild is not the run that came last"


@pytest.mark.parametrize("lacking", ["last-exclusions/*", "**/last-*.json"])
def test_the_exclusions_of_an_earlier_releases_query_hold(origin, dest, lacking):
    publish_site(origin, NEW, 3)
    for excluded in ([], [0], [0, 1]):
        get_site(NEW, dest, *excluded)
    for note in {*dest.glob(".cc-dagster/last-exclusions/*"), *dest.glob(f".cc-dagster/{lacking}")}:
        note.unlink()
    (dest / ".cc-dagster/layout.json").write_text('{"format_version": 1, "layout": "tree"}')
    assert column(cc.open_documents(dest).locations) == take(cc.Feed(dest, "index")) == [url(2)]


@pytest.mark.parametrize("documents_are_removed", [False, True])
def test_a_rebuild_takes_away_nothing(origin, dest, documents_are_removed):
    fewer = get_site_but_for_one(origin, NEW, dest, publish_site(origin, NEW))
    older = cc.corpus(dest, "site")
    lock = shutil.copy(older.lock_file, dest.parent)
    cc.remove(dest, corpus="site")
    if documents_are_removed:
        cc.remove(dest, only="documents")
    more = get_site(NEW, dest)
    origin.requests.clear()

    assert cc.corpus(dest, "site", from_lock=lock).data_version == older.data_version
    assert cc.download(dest / "snapshots" / f"{fewer.data_version}.parquet", dest).pages == 3
    assert origin.data_requests == []
    assert {one.name: one.rows for one in cc.status(dest).pages}[more.query] == 4
    assert cc.verify(dest, snapshot=more.data_version).damaged == {}
    assert cc.corpus(dest, "site").documents_kept == 4


def test_a_takedown_names_every_place_that_holds_the_text(origin, dest, tmp_path):
    rows = publish_site(origin, NEW, 3)
    pages = get_site(NEW, dest)
    cc.download([row["warc_filename"] for row in rows], dest)
    other = cc.corpus(dest, "other", where="url NOT LIKE '%0'")
    takedowns = tmp_path / "takedowns.txt"
    takedowns.write_text(url(0))
    built = cc.corpus(dest, "site", exclude=takedowns)
    assert built.still_held == {other.sample_file: 1, pages.location: 1, pages.extraction.location: 1}
    assert built.still_in_archives == {
        str(dest / row["warc_filename"]): 1 for row in rows if row["url"] == url(0)
    }


def test_looking_at_one_snapshot_lists_no_other_crawl(dest, monkeypatch):
    make_snapshot(dest, ["one"], crawl=OLD)
    version = make_snapshot(dest, ["two"], crawl=NEW).data_version
    listed = []
    real_list = Folder.list
    monkeypatch.setattr(Folder, "list", lambda *arguments: listed.append(real_list(*arguments)) or listed[-1])
    assert snapshot_problems(take_inventory(open_store(dest)), version) == {}
    assert {OLD in path for paths in listed for path in paths} == {False}
