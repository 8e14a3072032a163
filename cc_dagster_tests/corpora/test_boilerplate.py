import json

import pytest

import cc_dagster as cc
from benchmarks.quality import boilerplate_scores
from cc_dagster_tests.corpora.helpers import (
    NEW,
    OLD,
    card,
    ledger,
    prose,
    store_pages,
    texts,
    urls,
    with_notices,
)


def short_lines(seed, count):
    return "\n".join(prose(f"{seed} {line}", 3) for line in range(count))


MENU = short_lines("menu", 150)
FOOTER = short_lines("footer", 5)
ARTICLE = "\n".join(
    ["The headline", prose(1, 60) + ".", "A heading", "one", "two", prose(2, 60) + ".", "So it ends."]
)
ARTICLES = {f"https://news.example/{number}": prose(number, 12) for number in range(200)}


def framed(text):
    return f"{MENU}\n{text}\n{FOOTER}"


@pytest.fixture
def news(dest):
    store_pages(dest, {url: framed(text) for url, text in ARTICLES.items()})
    return dest


def test_short_articles_under_one_menu_all_stay(news):
    result, notices = with_notices(news, strip_boilerplate=True, where="length(text) < 200")
    assert (texts(result), notices) == (ARTICLES, "")
    assert result.boilerplate_characters == 200 * len(framed(""))
    assert (result.words, result.share_alone_on_host) == (200 * 12, 0)
    assert f"took out {result.boilerplate_characters:,} characters" in card(result)


def test_they_stay_without_the_flag_too(news):
    result, notices = with_notices(news)
    assert (urls(result), result.largest_duplicate_sets, notices) == (ARTICLES.keys(), [], "")


def test_an_excluded_article_takes_its_copies_and_not_its_neighbours(news, tmp_path):
    gone = "https://news.example/7"
    store_pages(
        news, {"https://whole.example/": framed(ARTICLES[gone]), "https://other.example/": prose("o")}
    )
    store_pages(news, {"https://bare.example/": ARTICLES[gone].upper()})
    takedowns = tmp_path / "takedowns.txt"
    takedowns.write_text(gone)
    others = ARTICLES.keys() - {gone} | {"https://other.example/"}
    assert urls(cc.corpus(news, "web", exclude=takedowns)) - {"https://bare.example/"} == others
    result, notices = with_notices(news, exclude=takedowns, strip_boilerplate=True)
    assert urls(result) == others
    assert not notices


@pytest.mark.parametrize("others", [0, 3])
def test_an_article_at_two_urls_survives_whole_once(dest, others):
    twins = {f"https://a.example/{side}": framed(f"{ARTICLE}\n{short_lines(side, 40)}") for side in "ab"}
    store_pages(dest, twins | {f"https://a.example/{n}": framed(prose(n + 10)) for n in range(others)})
    kept = "\n".join(texts(cc.corpus(dest, "web", strip_boilerplate=True)).values())
    assert kept.count(ARTICLE) == kept.count(prose(1, 60)) == 1
    assert MENU[:60] not in kept and FOOTER not in kept


def test_an_article_goes_with_its_excluded_url_and_stays_despite_an_opted_out_one(dest, tmp_path):
    longer = {"text": f"{ARTICLE}\n{short_lines('a', 50)}", "opt_out": ["noai"]}
    store_pages(
        dest, {"https://a.example/a": longer, "https://a.example/b": f"{ARTICLE}\n{short_lines('b', 40)}"}
    )
    takedowns = tmp_path / "takedowns.txt"
    takedowns.write_text("https://a.example/b")
    assert texts(cc.corpus(dest, "web", strip_boilerplate=True, exclude=takedowns)) == {
        "https://a.example/a": short_lines("a", 50)
    }
    store_pages(dest, {"https://a.example/a": {"text": "Moved.", "opt_out": [], "id": "<first>"}})
    result = cc.corpus(dest, "web", strip_boilerplate=True, newest=True, reset=True)
    assert ARTICLE in texts(result)["https://a.example/b"]


def test_only_different_pages_of_one_host_and_crawl_share_lines(dest):
    pages = {
        "https://alone.example/": framed("one"),
        "https://sub.alone.example/": framed("two"),
        "https://same.example/a": framed("same"),
        "https://same.example/b": framed("same"),
        "https://again.example/": framed("morning"),
        "http://again.example/": framed("evening"),
    }
    store_pages(dest, pages)
    store_pages(dest, {"https://alone.example/old": framed("three")}, OLD)
    result, notices = with_notices(dest, strip_boilerplate=True, dedup="none", crawls=[OLD, NEW])
    assert texts(result) == pages | {"https://alone.example/old": framed("three")}
    assert "100% of the documents had no second page" in notices
    assert "100.0% had no second page" in card(result)


def test_symbols_stay_with_their_text_and_an_emptied_page_is_accounted_for(dest):
    code = "def {}():\n\n    return (\n    )"
    pages = {f"https://a.example/{name}": f"Home\n|\nAbout\n\n{name}\n}}\n\nContact\n" for name in "ab"}
    store_pages(dest, pages | {"https://a.example/": "Home\n|\nAbout", "https://b.example/": code})
    result = cc.corpus(dest, "web", strip_boilerplate=True, where="host = 'b.example' OR text != 'b\n}'")
    assert texts(result) == {"https://a.example/a": "a\n}", "https://b.example/": code}
    assert {row["url"]: row["step"] for row in ledger(result)} == {
        "https://a.example/": "only_boilerplate",
        "https://a.example/b": "where",
    }
    with open(result.sample_file) as sample:
        assert json.load(sample)["text"] == "b\n}"


@pytest.mark.slow
def test_real_pages_come_closer_to_their_right_text(real_data, dest):
    assert boilerplate_scores(real_data / "real-pages", dest, strip_boilerplate=True)[0] >= 0.74
