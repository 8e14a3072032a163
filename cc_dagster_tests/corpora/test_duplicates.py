"""Copies go, and no page goes that has a paragraph of its own."""

import gzip
import json
from collections import Counter

import pytest

import cc_dagster as cc
from benchmarks.families import FAMILIES, TextGenerator, drifting_versions, passages_of
from cc_dagster.corpora.texts.copies import near_copies, print_of
from cc_dagster.corpora.texts.minhash import MOST_CHARACTERS, band_hashes
from cc_dagster_tests.corpora.helpers import (
    NEW,
    OLD,
    add_documents,
    ledger,
    prose,
    rows,
    store_pages,
    texts,
    urls,
)


def lines(seed, count, words):
    return "\n".join(prose(f"{seed} {line}", words) for line in range(count))


def edited(text, *positions):
    return " ".join("edit" if at in positions else word for at, word in enumerate(text.split(" ")))


def chinese(seed, length):
    return "".join(chr(0x4E00 + (seed + number) ** 2 % 9973) for number in range(length))


START, END = lines("start", 5, 100), lines("end", 5, 100)
PAGE = f"Published 3 May 2024\n{START}\n{END}"
COPIES = {
    "date": PAGE.replace("3 May 2024", "17 June 2025"),
    "teaser": f"{PAGE}\nRead next: {prose('teaser', 16)}",
    "teasers": f"{prose('one', 15)}\n{PAGE}\n{prose('two', 15)}",
    "edits": edited(PAGE, 50, 51, 300, 420, 700, 900),
    "print": f"{START}\n{END[:-500]}",
    "menus": f"{lines('menu', 15, 2)}\n{PAGE}\n{lines('footer', 10, 3)}",
}
DISTINCT = {
    "first": f"{prose('own', 30)}\n{PAGE}",
    "last": f"{PAGE}\n{prose('own last', 30)}",
    "inside": f"{START}\n{prose('own inside', 30)}\n{END}",
    "unbroken": f"{START} {prose('own unbroken', 30)} {END}".replace("\n", " "),
    "wrapped": f"{PAGE}\n{lines('wrapped', 4, 9)}",
    "list": f"{START}\n{lines('list', 10, 3)}\n{END}",
    "quote": f"{PAGE}\n{prose('before', 18)} {' '.join(START.split()[:8])} {prose('after', 18)}",
    "chinese": f"{PAGE}\n{chinese(1, 40)}",
}


def store_variants(dest):
    store_pages(dest, {"https://a.example/page": PAGE}, NEW)
    variants = {
        f"https://{'ab'[len(name) % 2]}.example/{name}": text for name, text in (COPIES | DISTINCT).items()
    }
    store_pages(dest, variants, OLD)


def names(result):
    return {url.rpartition("/")[2] for url in urls(result)}


def test_every_variant_is_a_candidate_so_the_comparison_decides():
    bands = band_hashes([PAGE, *COPIES.values(), *DISTINCT.values()])
    assert (bands == bands[0]).any(axis=1).all()


def test_copies_go_on_one_host_and_across_hosts_and_a_page_with_a_paragraph_of_its_own_stays(dest):
    store_variants(dest)
    result = cc.corpus(dest, "web")
    assert names(result) == {"page", *DISTINCT}
    (largest,) = result.largest_duplicate_sets
    assert (largest["documents"], largest["kept_url"]) == (7, "https://a.example/page")
    assert largest["hosts"] == {"a.example": 3, "b.example": 4}


def test_the_copies_of_an_excluded_page_are_judged_in_the_same_way(dest, tmp_path):
    store_variants(dest)
    (tmp_path / "takedowns.txt").write_text("https://a.example/page")
    result = cc.corpus(dest, "web", exclude=tmp_path / "takedowns.txt", dedup="none")
    assert names(result) == set(DISTINCT)


def test_and_so_are_those_of_a_page_of_which_only_hashes_are_left():
    stored = print_of(PAGE)
    assert near_copies([print_of("Short."), stored], list(COPIES.values())).all()
    assert not near_copies([stored], [*DISTINCT.values(), "", "Short."]).any()
    assert START.split()[0].encode() + b" " not in stored
    with pytest.raises(cc.InputError, match="format version 2"):
        near_copies([b"\2" + stored[1:]], [PAGE])


@pytest.mark.slow
@pytest.mark.parametrize("strip", [False, True])
def test_later_copies_of_a_takedown_stay_out_and_the_lock_file_rebuilds_that_elsewhere(
    origin, dest, tmp_path, strip
):
    add_documents(origin, dest, OLD, {"https://a.example/page": PAGE})
    cc.takedown(dest, ["https://a.example/page"])
    variants = {f"https://{name}.example/{name}": text for name, text in (COPIES | DISTINCT).items()}
    framed = {"framed": PAGE, "other": prose("other")}  # the menu is too long to pass for a copy's
    variants |= {
        f"https://b.example/{name}": f"{lines('b', 100, 3)}\n{text}" for name, text in framed.items()
    }
    add_documents(origin, dest, NEW, variants)
    result = cc.corpus(dest, "web", crawls=NEW, dedup="none", strip_boilerplate=strip)
    assert names(result) == {*DISTINCT, "other", *([] if strip else ["framed"])}
    again = cc.corpus(
        tmp_path / "copy", "web", from_lock=result.lock_file, settings=origin.settings(workers=1)
    )
    assert (again.data_version, again.dropped_by_step) == (result.data_version, result.dropped_by_step)


@pytest.mark.slow
def test_near_duplicates_are_found_by_the_text_that_the_filters_leave(dest):
    from datatrove.pipeline.formatters.base import BaseFormatter

    class WithoutLastLine(BaseFormatter):
        def format(self, text):
            return text.rpartition("\n")[0]

    store_pages(dest, numbered(f"{text}\n{prose(text, 200)}" for text in (PAGE, COPIES["date"])))
    assert cc.corpus(dest, "web").documents_kept == 2
    assert cc.corpus(dest, "web", filters={"cut": WithoutLastLine()}).dropped_by_step["near_duplicates"] == 1


def test_a_print_finds_the_bare_article_of_a_page_with_a_long_menu():
    assert near_copies([print_of(f"{lines('menu', 800, 3)}\n{START}")], [START]).all()


def test_a_page_is_not_dropped_for_a_page_that_is_dropped(dest):
    """Each differs from the next by a teaser, and so the first from the last by a paragraph."""
    pages = [PAGE, f"{PAGE} {prose('a', 15)}", f"{PAGE} {prose('a', 15)} {prose('b', 15)}"]
    store_pages(
        dest, {f"https://a.example/{n}": {"text": text, "id": f"<{n}>"} for n, text in enumerate(pages)}
    )
    result = cc.corpus(dest, "web")
    assert [(row["id"], row["duplicates"]) for row in rows(result)] == [("<0>", 1), ("<2>", 0)]


def test_a_paragraph_past_the_characters_that_are_hashed_counts():
    huge = prose("huge", 1000) * (MOST_CHARACTERS // 5000)
    assert len(huge) > MOST_CHARACTERS
    assert not near_copies([print_of(huge)], [f"{huge}\n{prose('own', 30)}"]).any()


@pytest.fixture(scope="module")
def families():
    writer = TextGenerator()
    return [text for make in FAMILIES.values() for text in make(writer)]


def numbered(pages, host="family.example"):
    return {f"https://{host}/{number}": text for number, text in enumerate(pages)}


@pytest.mark.slow
def test_families_keep_all_their_pages_and_lose_the_copies_among_them(dest, families):
    copies = [f"{text}\nUpdated on 3 May" for text in families[::50]]
    store_pages(dest, numbered(families), NEW)
    store_pages(dest, numbered(copies, "mirror.example"), OLD)
    hosts = Counter(row["host"] for row in rows(cc.corpus(dest, "web")))
    assert hosts == {"family.example": len(families)}


def test_excluding_one_product_takes_no_other(dest, families, tmp_path):
    store_pages(dest, numbered(families[2000:2300]))
    (tmp_path / "takedowns.txt").write_text("https://family.example/0\nhttps://family.example/1")
    assert cc.corpus(dest, "web", exclude=tmp_path / "takedowns.txt").documents_kept == 298


@pytest.mark.parametrize("order", [1, -1])
def test_a_drifting_text_keeps_nine_in_ten_of_its_passages(dest, order):
    versions = drifting_versions(TextGenerator(), 500)[::order]
    store_pages(dest, numbered({"text": text, "id": f"<{n:03}>"} for n, text in enumerate(versions)))
    result = cc.corpus(dest, "web")
    assert len(passages_of(texts(result).values())) >= 0.9 * len(passages_of(versions))
    assert {row["kept_id"] for row in ledger(result)} <= {row["id"] for row in rows(result)}


def test_pairs_that_differ_in_scattered_words_are_merged(dest):
    writer = TextGenerator()
    store_pages(dest, numbered(text for _ in range(200) for text in map(" ".join, writer.pair(0.9, 0.92))))
    assert cc.corpus(dest, "web").documents_kept == 200


def test_of_real_pages_only_those_go_that_have_a_twin(real_data, dest):
    """Two are the same page, one lists the same sofas in other colours, and the last has no text."""
    store_pages(
        dest, json.loads(gzip.decompress((real_data / "real-pages/sites-whole.json.gz").read_bytes()))
    )
    dropped = [row["url"] for row in ledger(cc.corpus(dest, "web"))]
    twins = ["/collection/moseley-coffee", "/sql-select.html", "/cat/sofas-", "home-assistant.io/t/"]
    assert [sum(twin in url for url in dropped) for twin in twins] == [1, 1, 1, 1] and len(dropped) == 4
