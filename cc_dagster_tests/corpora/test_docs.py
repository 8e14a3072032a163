import re
import sqlite3

import pytest

import cc_dagster as cc
from cc_dagster.testing import Page
from cc_dagster_tests.corpora.helpers import NEW, OLD, prose, versions
from cc_dagster_tests.helpers import posix_only
from cc_dagster_tests.test_docs import DOCS, run_in_bash


@posix_only
@pytest.mark.slow
def test_the_page_on_corpora(origin, run_page, tmp_path):
    for crawl in (OLD, NEW):
        origin.add_crawl(crawl)
    assert "'few_words@1': " in run_page("corpus.md")
    assert len(versions(tmp_path / "data", "nordic")) == 1
    assert versions(tmp_path / "copy", "nordic") == versions(tmp_path / "data", "nordic")


@posix_only
@pytest.mark.slow
def test_the_recipe_for_retrieval_keeps_an_index_up_to_date(origin, tmp_path, monkeypatch, capsys):
    section = (DOCS / "common-jobs.md").read_text().partition("## Get the pages of a site")[2]
    commands, script = re.findall(r"```\w+\n(.*?)```", section, re.S)[:2]
    monkeypatch.chdir(tmp_path)

    def update(crawl, **texts):
        pages = [
            Page(f"https://example.org/{name}", prose(text), status=200 if text else 404)
            for name, text in texts.items()
        ]
        origin.add_indexed_crawl(crawl, pages)
        cc.list_crawls(refresh=True)
        origin.requests.clear()
        said = run_in_bash(commands.partition("\n")[2], tmp_path)
        assert {key.split("/")[1] for key in (r.key for r in origin.requests) if "/warc/" in key} == {crawl}
        exec(script, {})
        index = dict(sqlite3.connect("index.db").execute("SELECT url, text FROM pages"))
        assert index == {page.url: page.text for page in pages if page.status == 200}
        return said, sorted(capsys.readouterr().out.replace("https://example.org/", "").splitlines())

    for crawl in cc.list_crawls("last:2"):
        origin.add_indexed_crawl(crawl, [Page("https://example.net/")])
    _, touched = update("CC-MAIN-2031-05", same="same", edited="first", deleted="deleted")
    assert touched == ["added deleted", "added edited", "added same"]
    said, touched = update("CC-MAIN-2031-09", same="same", edited="second", deleted="", new="new")
    assert touched == ["added new", "changed edited", "removed deleted"]
    assert "1 added, 1 changed, 1 removed" in said and "1 dropped: gone" in said
    _, touched = update("CC-MAIN-2031-13", same="same", edited="second", deleted="deleted", new="new")
    assert touched == ["added deleted"]
