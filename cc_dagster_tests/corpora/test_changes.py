"""Opening a corpus, what changed in it, and the pages that are gone."""

import hashlib
import shutil
from pathlib import Path

import pytest

import cc_dagster as cc
from cc_dagster.cli.corpus import summarize
from cc_dagster.cli.status_text import describe_status
from cc_dagster.corpora import changes
from cc_dagster.corpora.output import writer
from cc_dagster.testing import Page
from cc_dagster_tests.corpora.helpers import (
    NEW,
    NEWER,
    OLD,
    card,
    ledger,
    prose,
    rows,
    stamps,
    store_pages,
    urls,
)
from cc_dagster_tests.helpers import flipped


def site(**texts):
    return {f"https://a.example/{name}": prose(text, 20) for name, text in texts.items()}


def told(reader):
    return {
        row["url"] and row["url"].rpartition("/")[2]: row["change"] for row in reader.read_all().to_pylist()
    }


def counts(result):
    return result.pages_added, result.pages_changed, result.pages_removed


def test_changes_has_a_row_for_each_url_that_was_added_changed_or_removed(dest):
    store_pages(dest, site(same="same", edited="before", deleted="deleted"), OLD)
    first = cc.corpus(dest, "web")
    assert counts(first) == (3, 0, 0)
    assert told(cc.open_corpus(dest, "web").changes()) == dict.fromkeys(
        ["same", "edited", "deleted"], "added"
    )
    store_pages(dest, site(same="same", edited="after", new="new"), NEW)
    second = cc.corpus(dest, "web", crawls=NEW)
    assert "1 added, 1 changed, 1 removed." in summarize(second)

    before = stamps(dest)
    corpus = cc.open_corpus(dest, "web")
    assert (corpus.data_version, corpus.locations) == (second.data_version, second.locations)
    changed = {row.pop("change"): row for row in corpus.changes().read_all().to_pylist()}
    assert stamps(dest) == before
    for row in changed.values():
        assert row.pop("url_hash") == hashlib.sha256(row["url"].encode()).hexdigest()
    new_rows = {row["url"]: row for row in rows(second)}
    assert changed["added"] == new_rows["https://a.example/new"]
    assert changed["changed"] == new_rows["https://a.example/edited"]
    assert changed["removed"] == dict.fromkeys(changed["added"]) | {"url": "https://a.example/deleted"}
    lines = describe_status(cc.status(dest)).splitlines()
    assert [second.data_version[:12] in line for line in lines if "the last build" in line] == [True]

    assert counts(cc.corpus(dest, "web", crawls=NEW)) == (0, 0, 0)
    assert told(cc.open_corpus(dest, "web").changes()) == {}
    assert len(told(cc.open_corpus(dest, "web").changes(since=first.data_version[:8]))) == 3
    assert set(told(cc.open_corpus(dest, "web", first.data_version).changes()).values()) == {"added"}
    # Both captures of the edited page are rows now, and the newer one stands for it.
    assert counts(cc.corpus(dest, "web")) == (1, 0, 0)


def test_changes_are_found_across_files_row_groups_and_splits(dest, monkeypatch):
    monkeypatch.setattr(writer, "PART_BYTES", 9000)
    monkeypatch.setattr(writer, "_ROW_GROUP_BYTES", 2000)
    monkeypatch.setattr(changes, "_ROWS_AT_ONCE", 3)
    pages = {f"https://site{n}.example/{n}": prose(n, 20) for n in range(60)}
    store_pages(dest, pages, OLD)
    cc.corpus(dest, "web", newest=True, validation="30%")
    edited = {url: prose(url, 20) for url in list(pages)[::4]}
    store_pages(dest, pages | edited, NEW)
    assert len(cc.corpus(dest, "web", newest=True, validation="30%").locations) > 2
    found = cc.open_corpus(dest, "web").changes().read_all().to_pylist()
    assert sorted((row["url"], row["text"], row["change"]) for row in found) == sorted(
        (url, text, "changed") for url, text in edited.items()
    )


def test_changes_reach_back_past_a_takedown_without_telling_its_url(dest, tmp_path):
    store_pages(dest, site(same="same", edited="before", private="private", short="x"), OLD)
    (blocklist := tmp_path / "blocklist.txt").write_text("b.example")
    first = cc.corpus(dest, "web", exclude=blocklist)
    cc.takedown(dest, "https://a.example/private")
    with pytest.raises(cc.InputError, match=r"was deleted\. Build the corpus again"):
        cc.open_corpus(dest, "web")
    with pytest.raises(cc.InputError, match="add --reset"):
        cc.corpus(dest, "web")
    store_pages(dest, site(edited="after"), NEW)
    assert counts(cc.corpus(dest, "web", exclude=blocklist, where="url NOT LIKE '%short'")) == (0, 1, 2)
    corpus = cc.open_corpus(dest, "web")
    assert told(corpus.changes(since=first.data_version)) == {
        "edited": "changed",
        "short": "removed",
        None: "removed",
    }
    hashes = corpus.changes().read_all()["url_hash"].to_pylist()
    assert hashlib.sha256(b"https://a.example/private").hexdigest() in hashes

    Path(corpus.locations[0]).write_bytes(flipped(Path(corpus.locations[0]).read_bytes(), 40))
    shutil.rmtree(dest / ".cc-dagster/corpora/web/outlines")
    with pytest.raises(cc.IncompleteError, match="Run `cc-dagster verify`"):
        corpus.changes(since="").read_all()
    with pytest.raises(cc.IncompleteError, match="not all is erased"):
        cc.takedown(dest, "https://a.example/same")
    with pytest.raises(cc.InputError, match="is unfinished, so a corpus may still hold its pages"):
        cc.open_corpus(dest, "web")
    cc.remove(dest, corpus="web")
    assert not [path for path in dest.rglob("*") if path.is_file() and "corpora" in path.parts]


def test_what_cannot_be_opened_or_compared_says_why(dest):
    store_pages(dest, site(one="one"), OLD)
    with pytest.raises(cc.InputError, match=r"no finished corpus named web. `cc-dagster corpus` builds one"):
        cc.open_corpus(dest, "web")
    first = cc.corpus(dest, "web")
    with pytest.raises(cc.InputError, match="Did you mean"):
        cc.open_corpus(dest, "webb")
    with pytest.raises(cc.InputError, match="has no version '0123456789'"):
        cc.open_corpus(dest, "web").changes(since="0123456789")
    store_pages(dest, site(two="two"), NEW)
    second = cc.corpus(dest, "web")
    cc.remove(dest, corpus="web", version=first.data_version)
    with pytest.raises(cc.InputError, match=r'was removed .* `since=""`'):
        cc.open_corpus(dest, "web").changes()
    assert told(cc.open_corpus(dest, "web").changes(since="")) == {"one": "added", "two": "added"}
    Path(second.locations[0]).unlink()
    with pytest.raises(cc.InputError, match=r"unfinished or damaged. Build the corpus again"):
        cc.open_corpus(dest, "web")
    store_pages(dest, site(three="three"), NEWER)
    cc.corpus(dest, "web")
    cc.remove(dest, corpus="web")
    assert not [path for path in dest.rglob("*") if path.is_file() and "corpora" in path.parts]


@pytest.mark.parametrize("index", ["cdx", pytest.param("table", marks=pytest.mark.slow)])
def test_a_page_is_gone_until_a_later_capture_brings_it_back(origin, dest, tmp_path, index):
    def page(name, status=200, scheme="https"):
        return Page(f"{scheme}://example.org/{name}", prose(name, 30), status=status)

    crawls = {
        OLD: [*map(page, ("deleted", "back", "slash", "busy", "Case")), page("plain", scheme="http")],
        NEW: [
            *(page(name, 404) for name in ("back", "slash/", "case", "plain", "never")),
            *(page("deleted", 410), page("busy", 503), page("new")),
        ],
        NEWER: [page("back")],
    }
    settings = origin.settings(workers=1)
    results = []
    for crawl, pages in crawls.items():
        origin.add_indexed_crawl(crawl, pages)
        if index == "table":
            origin.remove(f"cc-index/collections/{crawl}/indexes/cluster.idx")
        query = cc.Query(domains="example.org", mime="text/html", languages="eng")
        assert cc.pages(crawl, dest, query, extract=True, extractor="fast", settings=settings).pages == sum(
            one.status == 200 for one in pages
        )
        results.append(cc.corpus(dest, "web", newest=True))
    assert [counts(result) for result in results] == [(6, 0, 0), (1, 0, 3), (1, 0, 0)]
    assert [result.dropped_by_step["gone"] for result in results] == [0, 3, 2]
    assert {row["url"]: row["reason"] for row in ledger(results[-1]) if row["step"] == "gone"} == {
        "https://example.org/deleted": "its URL has since answered 410",
        "http://example.org/plain": "its URL has since answered 404",
    }
    if index == "cdx":
        assert "crawldiagnostics" not in str(origin.requests)
        assert cc.corpus(dest, "then", newest=True, crawls=OLD).data_version == results[0].data_version
        assert "https://example.org/deleted" in urls(cc.corpus(dest, "all"))
        lock = shutil.copy(results[1].lock_file, tmp_path)
        assert card(cc.corpus(tmp_path / "copy", "web", from_lock=lock, settings=settings)) == card(
            results[1]
        )
