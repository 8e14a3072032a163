"""The manual's examples, run as they stand against the stand-in."""

import gzip
import inspect
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

import cc_dagster
from cc_dagster.core.settings import SPECS
from cc_dagster.testing import make_warc, make_wet
from cc_dagster_tests.helpers import CRAWL, REPOSITORY, assert_mirrored, manifest, posix_only

DOCS = REPOSITORY / "docs"


@posix_only
@pytest.mark.slow
def test_coming_from_cc_downloader(origin, run_page, tmp_path):
    keys, news = origin.add_crawl(CRAWL), origin.add_crawl("CC-NEWS-2024-05", "warc")
    table = [
        f"cc-index/table/cc-main/warc/crawl={CRAWL}/subset={part}/part-0.gz.parquet"
        for part in ("crawldiagnostics", "robotstxt", "warc")
    ]
    origin.put_list(CRAWL, "cc-index-table", table)
    origin.put("contrib/example/example.paths.gz", gzip.compress(b"contrib/example/a.zstd\n"))

    run_page("from-cc-downloader.md")

    lists = {
        path.name: gzip.decompress(path.read_bytes()).decode().split() for path in tmp_path.glob("lists/*")
    }
    assert lists == {
        "wet.paths.gz": keys,
        "warc.paths.gz": news,
        "cc-index-table.paths.gz": table[1:],
        "example.paths.gz": ["contrib/example/a.zstd"],
    }
    assert_mirrored(origin, tmp_path / "tree", keys)
    for number, key in enumerate(keys):
        assert (tmp_path / "flat" / key.rpartition("/")[2]).read_bytes() == origin.get(key)
        assert (tmp_path / "numbered" / f"{number}.txt.gz").read_bytes() == origin.get(key)
    assert len(origin.data_requests) == 3 * len(keys)


@posix_only
@pytest.mark.parametrize(
    ("page", "folder", "files"),
    [("command-line.md", "data", 4), ("library.md", "more", 2), ("storage.md", "copy", 3)],
)
@pytest.mark.slow
def test_download_examples(origin, run_page, tmp_path, page, folder, files):
    origin.add_crawl(CRAWL, files=6)
    run_page(page)
    keys = list(manifest(tmp_path / folder))
    assert len(keys) == files
    assert_mirrored(origin, tmp_path / folder, keys)


@posix_only
@pytest.mark.slow
def test_web_graphs_and_contributed_lists(origin, run_page, tmp_path):
    graph = "projects/hyperlinkgraph/{0}/domain/{0}-domain".format("cc-main-2025-mar-apr-may")
    keys = [f"{graph}-{part}.txt.gz" for part in ("vertices", "edges", "ranks")]
    for key in [*keys, "contrib/example/a=1/b.gz"]:
        origin.put(key, gzip.compress(key.encode()))
    origin.put("contrib/example/example.paths.gz", gzip.compress(b"contrib/example/a=1/b.gz\n"))
    run_page("lists.md")
    assert_mirrored(origin, tmp_path / "graphs", keys)
    assert_mirrored(origin, tmp_path / "contributed", ["contrib/example/a=1/b.gz"])


@posix_only
@pytest.mark.slow
def test_the_common_jobs(origin, run_page, tmp_path):
    story = "The harbour of the town was opened again this morning, after a long winter of repairs. " * 5
    sites = ["example.org", "www.example.net", "other.example"]
    for month in cc_dagster.list_crawls("CC-NEWS-last:2"):
        (key,) = origin.add_crawl(month, "warc", files=1)
        origin.put(key, make_warc(key, [{"url": f"https://{site}/{month}", "text": story} for site in sites]))
    origin.add_indexed_crawl(CRAWL)
    (key,) = origin.add_crawl(CRAWL, files=1)
    pages = [
        {"url": f"https://site{n // 3}.is/{n}", "language": "isl", "text": f"Forsíða\nSaga númer {n}."}
        for n in range(120)
    ]
    origin.put(key, make_wet(key, [*pages, "An English page."]))

    printed = run_page("common-jobs.md")

    assert "120 rows from 120 records. 1 other record dropped (no_match 1)" in printed and "(120,)" in printed
    articles = re.findall(r"https://(\S+)/CC-NEWS", printed)
    assert sorted(articles) == ["example.org", "www.example.net"]
    site = duckdb.read_parquet(f"{tmp_path}/site/corpora/retrieval/*/data/*.parquet")
    ((text,),) = site.filter("url = 'https://example.org/articles/1'").select("text").fetchall()
    assert printed.rstrip().endswith(text[-40:].rstrip())
    splits = [
        duckdb.read_parquet(f"{tmp_path}/icelandic/corpora/isl/*/data/{split}-*").select("text").fetchall()
        for split in ("train", "validation")
    ]
    assert all(splits)
    assert sorted(text for split in splits for (text,) in split) == sorted(
        f"Saga númer {n}." for n in range(120)
    )


def blocks_of(path):
    return re.findall(r"```(\w+)\n(.*?)```", path.read_text("utf-8"), re.S)


def run_in_bash(script, folder, words=("bash", "-e")):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "SHELL": "bash"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(words, input=script, cwd=folder, env=environment, text=True, **pipes)
    assert done.returncode == 0, done.stdout
    return done.stdout


@posix_only
@pytest.mark.slow
def test_the_readme(origin, tmp_path):
    """Its lines that install are those of .ci/run and of the test of the demo."""
    origin.add_indexed_crawl(CRAWL)
    keys = origin.add_crawl(CRAWL)
    blocks = [code for _, code in blocks_of(REPOSITORY / "README.md") if not code.startswith("pip install")]
    run_in_bash("".join(blocks), tmp_path)
    hosts = duckdb.sql(
        f"select distinct host from '{tmp_path}/data/corpora/my-corpus/*/data/*.parquet' order by 1"
    )
    assert hosts.fetchall() == [("blog.example.org",), ("docs.example.org",), ("example.org",)]
    assert_mirrored(origin, tmp_path / "data", keys)


@pytest.mark.slow
@posix_only
def test_the_tutorial_prints_what_it_says(tmp_path):
    script, expected = "set -e\n", []
    for language, code in blocks_of(DOCS / "tutorial.md"):
        if language == "python":
            (tmp_path / code.split()[1]).write_text(code)
        elif language == "text":
            expected += [".*".join(map(re.escape, line.split("…"))) for line in code.splitlines()]
        elif not code.startswith(("pip install", "python offline.py", "dagster dev")):
            script += code
    printed = run_in_bash(script, tmp_path, [sys.executable, "offline.py"])
    remaining = iter(printed.splitlines())
    for pattern in expected:
        assert any(re.fullmatch(pattern, line) for line in remaining), f"{pattern}\n{printed}"


def test_the_api_reference_is_current():
    reference = runpy.run_path(str(DOCS / "make_api_reference.py"))["reference"]()
    assert (DOCS / "api.md").read_text("utf-8") == reference, "run python docs/make_api_reference.py"


def test_the_library_page_knows_which_functions_take_on_event():
    rows = re.findall(r"^\| `(\w+)\(.* \| (yes|no) \|$", (DOCS / "library.md").read_text("utf-8"), re.M)
    functions = [name.removesuffix("_async") for name in cc_dagster.__all__ if name.endswith("_async")]
    assert {name: answer == "yes" for name, answer in rows} == {
        name: "on_event" in inspect.signature(getattr(cc_dagster, name)).parameters for name in functions
    }


def test_the_files_that_the_development_page_names_exist():
    names = re.findall(r"`((?!docs)\w+/\w+\.py)`", (DOCS / "development.md").read_text("utf-8"))
    assert names and [name for name in names if not (REPOSITORY / "cc_dagster" / name).exists()] == []


def test_some_test_names_each_page_that_has_examples():
    """The benchmarks are the exception: they need a machine to themselves."""
    tests = "".join(path.read_text("utf-8") for path in Path(__file__).parent.rglob("test_*.py"))
    pages = [page.name for page in DOCS.glob("*.md") if {"sh", "python"} & dict(blocks_of(page)).keys()]
    assert [page for page in pages if f'"{page}"' not in tests and page != "benchmarks.md"] == []


def test_every_setting_is_documented():
    page = (DOCS / "settings.md").read_text(encoding="utf-8")
    assert [name for name in SPECS if f"`{name}`" not in page] == []


def test_links_lead_somewhere():
    for page in [REPOSITORY / "README.md", *DOCS.glob("*.md")]:
        for name, anchor in re.findall(
            r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
        ):
            target = page.parent / (name or page.name)
            assert target.exists(), f"{page.name} links to {name}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
                assert anchor in [heading.lower().replace(" ", "-") for heading in headings], page.name
