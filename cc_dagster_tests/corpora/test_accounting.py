"""The newest captures, the splits, the counts and the ledger."""

import re
from collections import Counter
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest

import cc_dagster as cc
from cc_dagster_tests.corpora.helpers import (
    NEW,
    OLD,
    card,
    ledger,
    prose,
    record_id,
    rows,
    store_pages,
    texts,
    urls,
    with_notices,
)
from cc_dagster_tests.helpers import REPOSITORY


def test_only_the_newest_capture_of_a_url_stays_whatever_becomes_of_it(dest):
    session = "https://a.example/s;jsessionid=" + "0" * 32  # the index keeps this apart
    old = ["http://www.A.example/page/?b=2&a=1", "https://a.example/gone", "https://a.example/old", session]
    new = {
        "https://a.example/page?a=1&b=2": "new",
        "https://a.example/gone": "404",
        "https://a.example/s": "s",
    }
    store_pages(dest, {url: url for url in old}, OLD)
    store_pages(dest, new, NEW)
    result = cc.corpus(dest, "web", newest=True, where="text != '404'")
    assert set(texts(result).values()) == {"new", "s", "https://a.example/old", session}
    assert result.dropped_by_step["older_captures"] == 2
    assert ledger(result)[0]["kept_id"] == record_id(NEW, "https://a.example/page?a=1&b=2")


def test_letter_case_counts_in_the_path_and_the_query_of_a_url(dest):
    older = ["/wiki/Red_Meat", "/watch?v=aB3", "/wiki/%C3%89cole"]
    newer = ["/wiki/Red_meat", "/watch?v=Ab3", "/wiki/%C3%A9cole"]
    again = {"/caf%c3%a9": "/caf%C3%A9", "/%41": "/A", "/s?PHPSESSID=" + "A" * 32: "/s"}
    for crawl, paths in ((OLD, [*older, *again]), (NEW, [*newer, *again.values()])):
        store_pages(dest, {f"https://a.example{path}": path for path in paths}, crawl)
    assert set(texts(cc.corpus(dest, "web", newest=True)).values()) == {*older, *newer, *again.values()}


def hosts_by_split(result):
    return {
        Path(file).name.partition("-")[0]: set(pq.read_table(file)["host"].to_pylist())
        for file in result.locations
    }


def test_whole_sites_go_to_one_side_and_stay_there(dest):
    sites = [f"s{n}.{ending}" for n in range(12) for ending in ("co.uk", "github.io", "example")]
    hosts = [*sites, *(f"blog.{site}" for site in sites), *(f"10.{n}.0.1" for n in range(12))]
    store_pages(dest, {f"https://{host}/": f"on {host}" for host in hosts})
    result = cc.corpus(dest, "web", validation="30%")
    found = hosts_by_split(result)
    assert found["train"] | found["validation"] == set(hosts)
    for own in found.values():
        assert all((site in own) == (f"blog.{site}" in own) for site in sites)
        assert {host.rpartition(".")[2] for host in own} == {"uk", "io", "example", "1"}
    assert sorted(host for host in found["validation"] if re.fullmatch(r"s\d+\.co\.uk", host)) == [
        "s10.co.uk"
    ]
    count = len(found["validation"])
    assert result.by_split["validation"]["documents"] == count and f"came to {count} rows" in card(result)
    assert "  - split: validation\n    path:\n    - data/validation-00000-of-00001.parquet\n" in card(result)

    versions = {cc.corpus(dest, "web", validation=share).data_version for share in (0.3, "50%", None)}
    assert len(versions) == 3 and result.data_version in versions
    store_pages(dest, {f"https://more{n}.example/": f"more {n}" for n in range(20)}, OLD)
    grown = hosts_by_split(cc.corpus(dest, "web", validation="30%"))
    assert all(found[split] < grown[split] for split in found)


def test_an_empty_split_is_explained_and_left_out_of_the_card(held):
    result, notices = with_notices(held, validation="0.001%")
    assert "No site fell to the split validation" in notices and "split: validation" not in card(result)
    assert list(hosts_by_split(result)) == ["train"]


def test_words_and_characters_are_counted_by_language(dest):
    pages = {
        "https://a.example/1": {"text": "One two,\nthree - four", "language": "eng"},
        "https://a.example/2": {"text": "Þú ert\u00a0hér", "language": "isl"},
        "https://a.example/3": {"text": "我们用Python。好", "language": "zho"},
    }
    store_pages(dest, pages)
    result = cc.corpus(dest, "web")
    assert {name: tuple(each.values()) for name, each in result.by_language.items()} == {
        "eng": (1, 5, 21),
        "isl": (1, 3, 10),
        "zho": (1, 5, 11),
    }
    assert result.by_split == {"train": {"documents": 3, "words": 13, "characters": 42}}
    assert "| `zho` | 1 | 5 | 11 |" in card(result) and "| `train` | 3 | 13 | 42 |" in card(result)


def test_the_ledger_has_each_dropped_row_and_each_build_replaces_it(held, tmp_path, monkeypatch):
    takedowns = tmp_path / "takedowns.txt"
    takedowns.write_text("https://www.gone.example/page\nold.example\n")
    with monkeypatch.context() as patch:
        patch.setattr("cc_dagster.corpora.output.ledger._DOCUMENTS_FOR_A_FILE", 5)
        result = cc.corpus(held, "web", exclude=takedowns, where="length(text) > 6")
    dropped = ledger(result)
    assert Counter(row["step"] for row in dropped) == result.dropped_by_step
    assert len({row["id"] for row in [*dropped, *rows(result)]}) == result.documents_read
    assert {row["kept_id"] for row in dropped if "duplicates" in row["step"]} <= {
        r["id"] for r in rows(result)
    }
    for row in dropped:
        known = {name for name, value in row.items() if value}
        assert known == {"id", "step"} if row["step"] == "excluded" else known >= {"url", "crawl", "reason"}

    (query,) = re.findall(r"```sql\n(.*?)```", (REPOSITORY / "docs" / "corpus.md").read_text("utf-8"), re.S)
    query = query.replace("data/corpora/nordic", f"{held}/corpora/web")
    answer = duckdb.connect().execute(query.replace("example.org/news/42", "a.example/near")).fetchall()
    assert answer == [(OLD, "near_duplicates", "nearly the same text", "https://b.example/near")]

    everything = cc.corpus(held, "web", dedup="none", reset=True)
    assert list(map(str, held.glob("corpora/web/*.parquet"))) == everything.ledger_files
    assert not ledger(everything)


def test_the_ledger_does_not_give_away_an_excluded_url_through_its_other_capture(dest, tmp_path):
    for crawl in (OLD, NEW):
        store_pages(dest, {"https://a.example/me": prose("me"), f"https://a.example/{crawl}": crawl}, crawl)
    takedowns = tmp_path / "takedowns.txt"
    takedowns.write_text(record_id(OLD, "https://a.example/me"))
    result = cc.corpus(dest, "web", exclude=takedowns)
    assert len(urls(result)) == 2 and [row["url"] for row in ledger(result)] == [None, None]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *(({"validation": share}, "needs a share") for share in ("1", "100%", 0, "0,5%", "nan", True, "")),
        *(({"opt_outs": crawl}, "has no robots.txt") for crawl in ("CC-MAIN-2015-11", "CC-NEWS-2024-05")),
        ({"opt_outs": True}, "opt_outs must be text"),
        ({"opt_outs": ""}, "There is no crawl"),
        ({"opt_out_agents": "GPTBot"}, "applies only to --opt-outs"),
        ({"opt_outs": NEW, "opt_out_agents": []}, "not the name of a crawler"),
        ({"newest": "no"}, "must be true or false"),
        ({"filters": {"quality@": len}}, "no usable version"),
        ({"from_lock": "corpus.lock", "newest": True}, "A lock file fixes"),
    ],
)
def test_bad_values_are_explained(dest, arguments, message):
    with pytest.raises(cc.InputError, match=message):
        cc.corpus(dest, "web", **arguments)
