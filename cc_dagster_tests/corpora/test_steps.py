import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import cc_dagster as cc
from cc_dagster_tests.corpora.helpers import NEW, OLD, record_id, rows, urls, versions


@pytest.fixture
def listing(tmp_path):
    def write(*lines):
        (path := tmp_path / "takedowns.txt").write_text("\n".join(lines))
        return path

    return write


def sample(result):
    return [json.loads(line) for line in Path(result.sample_file).read_text().splitlines()]


def test_a_domain_takes_its_subdomains_and_leaves_copies_on_other_sites(held, listing):
    result = cc.corpus(
        held, "web", exclude=listing("# asked in May", "GONE.example  # by letter", "b.example")
    )
    assert result.dropped_by_step["excluded"] == 5
    assert result.dropped_by_step["copies_of_excluded"] == 0
    assert {"https://not-gone.example/copy", "https://a.example/near"} <= urls(result)
    assert not {"www.gone.example", "blog.gone.example", "b.example"} & {row["host"] for row in rows(result)}


@pytest.mark.parametrize(
    "line",
    [
        "http://www.a.example/near/",
        record_id(OLD, "https://a.example/near"),
        record_id(OLD, "https://a.example/near", "response").strip("<>").upper(),
    ],
)
def test_a_page_takes_its_copies_whatever_the_other_steps(held, listing, line):
    result = cc.corpus(held, "web", exclude=listing(line), where=f"crawl = '{NEW}'", dedup="none")
    assert result.dropped_by_step == {"excluded": 1, "copies_of_excluded": 1, "where": 5}
    assert not [url for url in urls(result) if url.endswith("/near")]


def test_a_takedown_names_what_still_holds_the_pages_and_leaves_the_sample(held, listing):
    older = cc.corpus(held, "web", where="url != 'https://mirror.example/same'")
    assert [line["url"] for line in sample(older)] == ["https://mirror.example/same"]
    unaffected = cc.corpus(held, "chinese", where="language = 'zho'")
    events = []
    takedowns = listing("https://a.example/same", "old.example")
    result = cc.corpus(held, "web", exclude=takedowns, where="url NOT LIKE '%same' AND language != 'isl'")
    assert [line["url"] for line in sample(result)] == ["https://b.example/tiny"]
    old, new = sorted(map(str, held.glob("documents/*/*/*")))
    assert result.still_held == {older.location: 2, old: 3, new: 1, unaffected.sample_file: 4}
    assert unaffected.location not in result.still_held
    assert b"old.example" not in Path(result.lock_file).read_bytes()

    cc.corpus(held, "web", reset=True, on_event=events.append)
    assert any("had --exclude" in str(event) for event in events)
    assert not Path(result.sample_file).exists()


def test_documents_that_were_not_read_are_searched_too_or_else_named(held, listing, monkeypatch):
    options, events = {"crawls": NEW, "exclude": listing("a.example")}, []
    old = min(held.glob("documents/*/*/*"))
    assert cc.corpus(held, "web", **options).still_held == {str(old): 3}
    monkeypatch.setattr("cc_dagster.corpora.still_held._ALWAYS_WORTH_SEARCHING", 0)
    assert not cc.corpus(held, "web", on_event=events.append, **options).still_held
    assert any(f"too large or too damaged to search: documents/crawl={OLD}" in str(each) for each in events)


def test_where_sees_every_column_in_utc(held):
    where = "host LIKE '%.example' AND hour(date) = 0 AND 'isl' = ANY(languages) AND \"offset\" > 0 -- note"
    assert urls(cc.corpus(held, "web", where=where)) == {"https://b.example/tiny"}
    assert cc.corpus(held, "web", where="nullif(language, 'eng') > ''", dedup="none").documents_kept == 3


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("lenght(text) > 1", "Did you mean"),
        ("text::INTEGER > 1", "Could not convert"),
        ("url IN (SELECT content FROM read_text('{own}'))", "disabled by configuration"),
        ("url IN (FROM 'http://127.0.0.1:9/x.csv')", "disabled by configuration|httpfs"),
        ("st_point(1, 2) IS NULL", "spatial"),
        ("true; COPY (SELECT 1) TO '{own}'", "Cannot use the condition"),
        ("row_number() OVER () < 3", "window"),
    ],
)
def test_where_is_one_expression_that_reaches_no_file_and_no_extension(held, listing, where, message):
    own = listing("https://a.example/same")
    with pytest.raises(cc.InputError, match=message):
        cc.corpus(held, "web", where=where.format(own=own))
    assert own.read_text() == "https://a.example/same"
    assert not versions(held, "web")


def test_filters_run_in_order_before_deduplication_and_see_no_excluded_page(held, listing):
    def short(document):
        assert isinstance(document, cc.Document)
        assert "gone.example" not in document.url.replace("not-gone", "")
        return "too_short" if len(document.text) < 10 else None

    filters = {"short": short, "site": lambda document: "b" if "b.example" in document.url else None}
    result = cc.corpus(held, "web", filters=filters, exclude=listing("gone.example"))
    assert list(result.dropped_by_step.items())[2:4] == [("short", 2), ("site", 2)]
    assert result.dropped_by_reason == {"short": {"too_short": 2}, "site": {"b": 2}}
    assert "https://a.example/near" in urls(result)  # its newer copy was filtered out
    assert sample(result)[0].items() >= {"step": "short", "reason": "too_short", "text": "Short."}.items()
    assert not Path(result.sample_file).is_relative_to(result.location)
    assert not list(held.glob(".cc-dagster/corpora/web/work/**/*"))


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ([len], "Give each filter a name"),
        ({"where": len}, "name of a built-in step"),
        ({"odd": "len"}, "is a str"),
        ({"odd": lambda document, lock=threading.Lock(): None}, "cannot be sent"),  # noqa: B008
        ({"keep": lambda document: True}, "keep returned True. Return a reason"),
        (
            {"odd": lambda document: 1 / 0},
            r"odd raised ZeroDivisionError on the document <urn.*<lambda>, line",
        ),
    ],
)
def test_a_bad_filter_is_named(held, filters, message):
    with pytest.raises(cc.InputError, match=message):
        cc.corpus(held, "web", filters=filters, settings=cc.Settings(workers=1))


def test_a_filters_fingerprint_follows_its_code_and_data_in_any_process(tmp_path):
    source = """
import re
from cc_dagster.corpora.options import Steps
WORDS, LIMIT = {"one", "two", "three"}, 10
def helper(text):
    return any(word in WORDS or word in {"a", "b", "c"} for word in text.split())
class Check:
    def __init__(self, pattern):
        self.pattern, self.words, self.counts = re.compile(pattern), tuple(WORDS), dict.fromkeys(WORDS)
    def __call__(self, document):
        return "bad" if helper(document.text) and len(document.url) > LIMIT else None
print(Steps(filters={"check": Check("x+")}).fingerprint())
"""
    edits = [("", ""), ("three", "four"), ("10", "11"), ("any(", "all("), ("x+", "y+"), ("bad", "worse")]
    program = f"for edit in {edits!r}: exec({source!r}.replace(*edit), {{'__name__': '__main__'}})"
    (script := tmp_path / "script.py").write_text(program)
    first, second = (
        subprocess.check_output([sys.executable, script], env=os.environ | {"PYTHONHASHSEED": seed}).split()
        for seed in "12"
    )
    assert first == second
    assert len(set(first)) == len(edits)
