import re
import sys
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest

import cc_dagster as cc
from cc_dagster.store.row_digest import RowDigest
from cc_dagster_tests.corpora.conftest import publish_crawls
from cc_dagster_tests.corpora.helpers import (
    NEW,
    NEWER,
    OLD,
    add_documents,
    prose,
    record_id,
    rows,
    stamps,
    urls,
    versions,
)
from cc_dagster_tests.helpers import cli


def duplicates(result):
    return {row["url"]: row["duplicates"] for row in rows(result) if row["duplicates"]}


def first_by_id(crawl, *candidates):
    return min(candidates, key=lambda url: record_id(crawl, url))


GONE = first_by_id(NEW, "https://www.gone.example/page", "https://not-gone.example/copy")


def test_the_newest_of_exact_and_near_duplicates_is_kept_and_counts_the_others(held):
    result = cc.corpus(held, "web")
    near = {"https://b.example/near": 1, "https://cn.example/new": 1}
    assert duplicates(result) == {"https://b.example/same": 2, GONE: 1, **near}
    assert result.dropped_by_step == {"exact_duplicates": 3, "near_duplicates": 2}
    assert (result.documents_read, result.documents_kept, len(rows(result))) == (13, 8, 8)
    assert result.languages == {"eng": 6, "isl": 1, "zho": 1}
    assert next(iter(result.top_hosts.items())) == ("b.example", 3)


def test_dedup_can_be_narrowed(held):
    assert duplicates(cc.corpus(held, "web", dedup="exact")) == {"https://b.example/same": 2, GONE: 1}
    old = first_by_id(OLD, "https://a.example/same", "https://mirror.example/same")
    assert duplicates(cc.corpus(held, "web", dedup="crawl")) == {old: 1, GONE: 1}
    everything = cc.corpus(held, "web", dedup="none")
    assert (len(rows(everything)), duplicates(everything)) == (13, {})


def test_rows_keep_their_columns_in_the_order_of_their_records(held):
    result = cc.corpus(held, "web", dedup="none")
    documents = [
        row
        for file in sorted(held.glob("documents/*/*/*/*"))
        for row in pq.ParquetFile(file).read().to_pylist()
    ]
    assert [{name: row[name] for name in documents[0]} for row in rows(result)] == documents
    query = f"SELECT crawl, host FROM '{result.location}/data/*.parquet' WHERE url LIKE '%post'"
    assert duckdb.connect().execute(query).fetchall() == [(NEW, "blog.gone.example")]


def test_the_version_is_a_digest_of_the_rows_alone_and_is_never_rewritten(held):
    first = cc.corpus(held, "web")
    (digest := RowDigest()).update(pq.read_table(first.locations[0]))
    assert first.is_new
    assert first.data_version == digest.hexdigest() == Path(first.location).name
    assert first.data_version == "1e19d1b50ab3602b901054319feb05d3ee95a9a5f9e2723704c469da5e92e2bd"
    before = stamps(first.location)
    assert cc.corpus(held, "web", where="length(text) > 1").data_version == first.data_version
    cc.corpus(held, "web", dedup="none")
    again = cc.corpus(held, "web")
    assert (again.data_version, again.is_new) == (first.data_version, False)
    assert stamps(first.location) == before


def test_files_and_workers_do_not_change_the_rows(held, monkeypatch):
    whole = cc.corpus(held, "one", settings=cc.Settings(workers=1))
    monkeypatch.setattr("cc_dagster.corpora.output.writer.PART_BYTES", 5000)
    monkeypatch.setattr("cc_dagster.corpora.output.writer._ROW_GROUP_BYTES", 2000)
    cut = cc.corpus(held, "many", settings=cc.Settings(workers=3))
    assert len(cut.locations) > 2
    assert (cut.data_version, rows(cut)) == (whole.data_version, rows(whole))


def test_no_document_is_hashed_twice(origin, held):
    assert cc.corpus(held, "web").documents_hashed == 13
    assert cc.corpus(held, "other", where="language = 'eng'", crawls=NEW).documents_hashed == 0
    add_documents(origin, held, NEWER, {"https://c.example/same": prose("same")})
    origin.requests.clear()
    grown = cc.corpus(held, "web")
    assert (grown.documents_hashed, duplicates(grown)["https://c.example/same"]) == (1, 3)
    assert not origin.requests


def test_crawls_are_chosen_among_those_that_have_documents(held):
    for text, crawls in {"latest": [NEW], "last:6": [OLD, NEW], f"CC-MAIN-2013-20..{OLD}": [OLD]}.items():
        assert cc.corpus(held, "web", crawls=text, dry_run=True).crawls == crawls
    with pytest.raises(cc.InputError, match=f"no such documents of {NEWER} here, but of {OLD}, {NEW}"):
        cc.corpus(held, "web", crawls=[NEW, NEWER])


def test_several_recipes_give_each_record_once(origin, held):
    everything = next(iter(cc.corpus(held, "web", dry_run=True).recipes))
    chinese = cc.extract(publish_crawls(origin), held, languages=["zho"]).recipe
    assert cc.corpus(held, "web", dedup="none").documents_kept == 13
    with pytest.raises(cc.InputError, match=f"Did you mean {chinese}"):
        cc.corpus(held, "web", recipes=chinese[:-1])
    assert urls(cc.corpus(held, "web", recipes=chinese)) == {"https://cn.example/new"}
    both = cc.corpus(held, "web", recipes=[chinese, everything], dedup="none")
    assert (both.documents_read, both.documents_kept, both.dropped_by_step) == (13, 13, {})


def test_the_card_says_what_was_done_and_keeps_crawled_text_as_text(origin, held):
    add_documents(origin, held, NEWER, {"https://<img>`|`*x*.example/": prose("odd")})
    card = Path(cc.corpus(held, "web", where="url || '' != 'x'").location, "README.md").read_text()
    assert card.startswith("---\nconfigs:")
    assert "    - data/part-00000-of-00001.parquet\n" in card
    assert re.search(rf"\| `{OLD}` \| `wet` \| `r\w+` \| 2 \| 6 \|", card)
    assert re.search(r"\| `near_duplicates` \| .* \| 2 \| 9 \|", card)
    assert "| `` <img>`\\|`*x*.example `` | 1 |" in card
    assert "Rows that fail `url \\|\\| '' != 'x'`." in card
    for words in ("| `zho` | 1 |", "terms-of-use", "cc-dagster corpus ./data web --from corpus.lock"):
        assert words in card


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "../web"}, "cannot be the name of a corpus"),
        ({"dedup": "exacct"}, "Did you mean exact"),
        ({"crawls": []}, "There is no crawl"),
        ({"exclude": "no-such-file"}, "Cannot read the list no-such-file"),
        ({"discard_sources": True}, "applies only to --from"),
        ({"from_lock": "corpus.lock", "dedup": "near"}, "A lock file fixes"),
        ({"from_lock": __file__}, "is no lock file"),
        ({"where": "false"}, r"dropped every document \(where 13\)"),
    ],
)
def test_bad_arguments_are_explained_and_write_no_version(held, arguments, message):
    with pytest.raises(cc.InputError, match=message):
        cc.corpus(held, **{"name": "web"} | arguments)
    assert not versions(held, "web")


def test_a_destination_without_documents_is_explained_and_left_alone(dest):
    with pytest.raises(cc.InputError, match="holds no documents"):
        cc.corpus(dest, "web")
    assert not dest.exists()


def test_without_the_extra_the_error_names_it(held, monkeypatch):
    monkeypatch.setitem(sys.modules, "rensa", None)
    with pytest.raises(cc.InputError, match="the extra `corpus`"):
        cc.corpus(held, "web")


@pytest.mark.slow
def test_the_command(held, tmp_path):
    before = stamps(held)
    assert re.match(
        r"Would read 13 documents \(.* kB\) from 3 sources of 2 crawls",
        cli("corpus", held, "web", "--dry-run").stdout,
    )
    assert stamps(held) == before
    (takedowns := tmp_path / "takedowns.txt").write_text("gone.example\n")
    shown = cli("corpus", held, "web", "--exclude", takedowns, "--dedup", "exact").stdout
    assert re.search(r"2 dropped: excluded\n.*2 dropped: exact_duplicates\n +9 kept", shown, re.DOTALL)
    assert "These still hold excluded pages" in shown
    assert "give it once" in cli("corpus", held, "web", "--where", "a", "--where", "b", status=2).stderr
    (run,) = (row for row in pq.read_table(held / "runs").to_pylist() if row["kind"] == "corpus")
    assert (run["name"], run["outcome"], run["documents_kept"]) == ("web", "complete", 9)
