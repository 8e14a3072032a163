"""The queries, news, corpora and cursors of d259202 open, and go on with no request."""

import pyarrow.parquet as pq
import pytest

import cc_dagster as cc
from cc_dagster_tests.releases.freeze import CRAWL, NEWS, STEPS


def urls_of(snapshot):
    return [url for path in snapshot.locations for url in pq.ParquetFile(path).read()["url"].to_pylist()]


def read_feed(dest, **options):
    with cc.Feed(dest, "reader", **options).read() as batch:
        return urls_of(batch)


@pytest.mark.parametrize("name", ["text", "sites", "one-shard", "news", "removed"])
def test_each_destination_is_sound(web, name):
    assert cc.status(web.folder / name).problems == []
    assert cc.verify(web.folder / name).damaged == {}


def test_queries_are_complete(origin, web):
    dest, saga = web.folder / "sites", cc.Query(domains="saga.example")
    both = cc.Query(domains=["saga.example", "example.org"], exclude=web.folder / "takedowns.txt")
    assert [cc.pages(CRAWL, dest, query).data_version for query in (saga, both)] == web.sites["pages"]
    assert cc.pages(CRAWL, web.folder / "one-shard", saga).data_version == web.sites["pages"][0]
    assert [len(urls_of(cc.Snapshot(dest, version))) for version in web.sites["documents"]] == [6, 23]
    assert origin.data_requests == []


def test_a_consumer_of_pages_gets_only_what_it_lacks(web):
    dest = web.folder / "sites"
    had, later = (set(urls_of(cc.Snapshot(dest, version))) for version in web.sites["documents"])
    assert sorted(read_feed(dest)) == sorted(later - had)
    assert read_feed(dest) == []


def test_a_consumer_of_news_goes_on_where_it_was(origin, web):
    dest = web.folder / "news"
    snapshot = cc.Snapshot(dest, web.news["data_version"])
    had = pq.ParquetFile(snapshot.locations[0]).metadata.num_rows
    assert sorted(read_feed(dest, crawls="news")) == sorted(urls_of(snapshot)[had:])
    again = cc.extract(NEWS, "warc", dest, selection=cc.Selection(), details=True, discard_sources=True)
    assert again.content_version == web.news["content_version"]
    assert read_feed(dest, crawls="news") == []
    assert origin.data_requests == []


def test_a_consumer_does_not_get_again_what_was_removed(web):
    dest = web.folder / "removed"
    assert cc.extract(NEWS, "warc", dest, selection=cc.Selection(), details=True).documents_kept
    assert read_feed(dest) == []


def test_corpora_are_listed_and_built_again(origin, web):
    assert len(cc.status(web.folder / "sites").corpora) == len(web.sites["corpora"])
    assert cc.corpus(web.folder / "news", "news", dedup="exact").data_version == web.news["corpus"]
    built = cc.corpus(web.folder / "text", "steps", exclude=web.folder / "one-page.txt", **STEPS)
    assert built.data_version == web.text["corpus"]
    assert origin.data_requests == []


def test_a_lock_file_with_older_rules_rebuilds_only_where_that_needs_no_download(web, origin, dest):
    lock = web.folder / "text" / "corpora" / "steps" / web.text["corpus"] / "corpus.lock"
    options = {"from_lock": lock, "filters": STEPS["filters"]}
    with pytest.raises(cc.InputError, match=r"other rules for .*duplicates.*0\.3\.0 \(commit d259202"):
        cc.corpus(dest, "copy", **options)
    assert cc.corpus(web.folder / "text", "copy", **options).data_version == web.text["corpus"]
    assert not origin.requests


def test_the_last_build_opens_and_its_exclusions_and_opt_outs_are_still_required(web):
    sites = web.folder / "sites"
    assert cc.open_corpus(sites, "site").data_version in str(web.sites["corpora"])
    with pytest.raises(cc.InputError, match="had an exclusion file and --opt-outs CC-MAIN-"):
        cc.corpus(sites, "site")
    news = cc.open_corpus(web.folder / "news", "news")
    assert news.changes().read_all()["change"].to_pylist() == ["added"] * news.documents_kept


def test_the_news_is_followed_from_what_an_earlier_extractor_made(origin, web):
    dest, options = web.folder / "news", {"details": True, "discard_sources": True}
    later = web.news["keys"][0].replace("20240501", "20240509")
    assert (
        cc.extract(NEWS, "warc", dest, selection=cc.Selection(days="last:1"), **options).sources_skipped == 4
    )
    assert cc.extract(NEWS, "warc", dest, selection=cc.Selection(days="new"), **options).sources_skipped == 4
    origin.put(later, origin.get(web.news["keys"][0]))
    origin.put_list(NEWS, "warc", [*web.news["keys"], later])
    cc.extract(NEWS, "warc", dest, selection=cc.Selection(days="last:1"), **options)
    assert [request.key for request in origin.data_requests] == [later]
    assert cc.status(dest).problems == []
