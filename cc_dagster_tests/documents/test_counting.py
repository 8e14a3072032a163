"""A destination accumulates, and each record counts once, as it was last extracted, for every reader."""

import random
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import cc_dagster as cc
from cc_dagster.testing import Page, make_snapshot, make_wet
from cc_dagster.testing.archives import make_keys
from cc_dagster_tests.corpora.helpers import prose
from cc_dagster_tests.documents.helpers import notices
from cc_dagster_tests.helpers import CRAWL
from cc_dagster_tests.inventory.helpers import OLD, column, get_site, publish_site, take, url

SITES = ("a.example", "b.example", "c.example")


def urls_of(*sites):
    return sorted(f"https://{site}/{number}" for site in sites for number in range(20))


@pytest.fixture
def extract(origin, dest):
    """Two WET files, with twenty pages of each site between them."""
    keys = make_keys(CRAWL, "wet", 2)
    pages = [{"url": each, "text": prose(each, 30)} for each in urls_of(*SITES)]
    for number, key in enumerate(keys):
        origin.put(key, make_wet(key, pages[number::2]))
    origin.put_list(CRAWL, "wet", keys)
    return lambda **options: cc.extract(CRAWL, "wet", dest, selection=cc.Selection(), **options)


def excluding(dest, *urls):
    path = dest.with_name("excluded.txt")
    path.write_text("".join(f"{each}\n" for each in urls))
    return path


def read_by_all(dest, name="url"):
    """What a corpus, a new consumer and `open_documents` get. They must agree."""
    opened = column(cc.open_documents(dest).locations, name)
    assert take(cc.Feed(dest, f"c{random.getrandbits(32)}"), name) == opened
    built = cc.corpus(dest, "all", dedup="none")
    assert column(built.locations, name) == opened and built.documents_read == len(opened)
    return opened


def test_a_corpus_takes_all_records_when_a_query_gains_a_site_or_details(origin, dest, tmp_path):
    pages = [Page(f"https://{site}/", prose(site, 60) + ".") for site in SITES]
    origin.add_indexed_crawl(CRAWL, pages)
    first = cc.pages(CRAWL, dest, cc.Query(domains=SITES[:2]), extract=True)
    cc.pages(CRAWL, dest, cc.Query(domains=SITES[1:]), extract=True, details=True)
    assert read_by_all(dest) == [page.url for page in pages]

    events = []
    built = cc.corpus(dest, "all", dedup="none", on_event=events.append)
    assert "2 documents from the pages with domain b.example or c.example" in notices(events)
    assert "1 document from the pages with domain a.example or b.example" in notices(events)
    rows = pq.read_table(built.locations[0]).sort_by("url")
    assert rows["mime"].to_pylist() == [None, "text/html", "text/html"]
    assert cc.corpus(tmp_path / "copy", "all", from_lock=built.lock_file).data_version == built.data_version
    for name in (first.extraction.recipe, first.query):
        assert column(cc.corpus(dest, "one", recipes=name).locations) == [page.url for page in pages[:2]]


@pytest.mark.parametrize("first_is_removed", [False, True])
def test_a_feed_gives_a_new_publisher_and_nothing_twice(dest, extract, first_is_removed):
    first = extract(domains=SITES[:1])
    assert take(cc.Feed(dest, "index")) == urls_of(SITES[0])
    if first_is_removed:
        cc.remove(dest, recipe=first.recipe)
    extract(domains=SITES[:2])
    assert [take(cc.Feed(dest, "index")) for _ in range(2)] == [urls_of(SITES[1]), []]


def test_a_feed_gives_everything_once_a_typing_error_is_corrected(dest, extract):
    extract(domains="a.exmaple")
    assert take(cc.Feed(dest, "index")) == []
    extract(domains="a.example")
    assert take(cc.Feed(dest, "index")) == urls_of("a.example")


def test_overlapping_recipes_give_every_record_once(dest, extract):
    for sites in (SITES[:2], SITES[1:], SITES[1:2]):
        extract(domains=sites)
    assert read_by_all(dest) == urls_of(*SITES)
    assert sorted(one for _ in range(6) for one in take(cc.Feed(dest, "slow"), limit=1)) == urls_of(*SITES)


def test_a_record_left_to_a_later_recipe_comes_after_that_is_removed(origin, dest, extract):
    keys = make_keys(CRAWL, "wet", 2)
    cc.extract(keys[:1], dest, domains=SITES[:2])
    later = cc.extract(keys[:1], dest, domains=SITES[1:])
    cc.extract(keys[1:], dest, domains=SITES[:2])
    taken = take(cc.Feed(dest, "index"), limit=2)
    assert len(taken) == 30
    cc.remove(dest, recipe=later.recipe)
    assert sorted(taken + take(cc.Feed(dest, "index"))) == urls_of(*SITES[:2])


def test_a_record_counts_as_the_last_run_extracted_it(dest, extract):
    extract()
    extract(details=True)
    assert set(read_by_all(dest, "mime")) == {"text/plain"}
    assert extract().sources_extracted == 0
    assert "mime" not in pq.read_schema(cc.open_documents(dest).locations[0]).names


@pytest.mark.parametrize("discard", [False, True])
def test_every_reader_applies_the_latest_exclusions_of_extract(origin, dest, extract, discard):
    one, two, *rest = urls_of(*SITES)
    extract(discard_sources=discard, exclude=excluding(dest, "other.example"))
    extract(discard_sources=discard, exclude=excluding(dest, one, two))
    assert read_by_all(dest) == take(cc.Feed(dest, "index")) == rest
    extract(discard_sources=discard, exclude=excluding(dest, two))
    assert take(cc.Feed(dest, "index")) == [one]
    assert read_by_all(dest) == [one, *rest]
    assert len(origin.data_requests) == 2


def test_every_reader_applies_the_latest_exclusions_of_a_query_to_every_crawl(origin, dest):
    for crawl in (OLD, CRAWL):
        publish_site(origin, crawl, 3)
        get_site(crawl, dest)
    get_site(CRAWL, dest, 0, extract=False)
    assert read_by_all(dest) == [url(1), url(1), url(2), url(2)]


def test_a_backlog_obeys_exclusions_that_came_later(dest, extract):
    extract(discard_sources=True)
    taken = take(cc.Feed(dest, "index"), limit=1)
    excluded, *rest = sorted(set(urls_of(*SITES)) - set(taken))
    extract(discard_sources=True, exclude=excluding(dest, excluded))
    assert take(cc.Feed(dest, "index"), limit=1) == rest


def test_damaged_exclusions_stop_the_readers_until_the_command_runs_again(dest, extract):
    extract(discard_sources=True)
    extract(discard_sources=True, exclude=excluding(dest, "a.example"))
    (note,) = dest.glob(".cc-dagster/last-exclusions/*")
    note.write_bytes(note.read_bytes()[:-9])
    with pytest.raises(cc.InputError, match="Run that command again"):
        cc.open_documents(dest)
    extract(discard_sources=True, exclude=excluding(dest, "a.example"))
    assert column(cc.open_documents(dest).locations) == urls_of(*SITES[1:])


@pytest.mark.parametrize("has_rival", [False, True])
def test_a_file_with_a_flipped_bit_is_held_back_until_it_is_rebuilt(dest, extract, has_rival):
    if has_rival:
        extract(details=True)
    damaged, sound = cc.Snapshot(dest, extract().data_version).locations
    lacking = column([damaged])
    data = bytearray(Path(damaged).read_bytes())
    data[100] ^= 1
    Path(damaged).write_bytes(data)
    with pytest.warns(UserWarning, match="holds back 1 damaged file"):
        assert take(cc.Feed(dest, "index")) == column([sound])
    assert extract().sources_extracted == 1
    assert take(cc.Feed(dest, "index")) == lacking


def test_an_empty_choice_of_documents_says_why(dest):
    make_snapshot(dest, ["one"])
    with pytest.raises(cc.InputError, match="holds no such documents"):
        cc.open_documents(dest, crawls="news")
