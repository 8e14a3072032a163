"""The manual's examples, run as they stand against the stand-in."""

import gzip
import re

import pyarrow.dataset
import pytest

from cc_dagster.core.settings import SPECS
from cc_dagster_tests.helpers import CRAWL, REPOSITORY, assert_mirrored, manifest, posix_only

DOCS = REPOSITORY / "docs"


@posix_only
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
def test_download_examples(origin, run_page, tmp_path, page, folder, files):
    origin.add_crawl(CRAWL, files=6)
    run_page(page)
    keys = list(manifest(tmp_path / folder))
    assert len(keys) == files
    assert_mirrored(origin, tmp_path / folder, keys)


@posix_only
def test_documents_examples(origin, run_page, tmp_path):
    origin.add_crawl(CRAWL, files=4)
    assert "│ deu" in run_page("documents.md")
    languages = pyarrow.dataset.dataset(tmp_path / "icelandic" / "documents").to_table()["language"]
    assert languages.to_pylist() == ["isl"] * 8
    assert not (tmp_path / "icelandic" / "crawl-data").exists()


@posix_only
def test_web_graphs_and_contributed_lists(origin, run_page, tmp_path):
    graph = "projects/hyperlinkgraph/{0}/domain/{0}-domain".format("cc-main-2025-mar-apr-may")
    keys = [f"{graph}-{part}.txt.gz" for part in ("vertices", "edges", "ranks")]
    for key in [*keys, "contrib/example/a=1/b.gz"]:
        origin.put(key, gzip.compress(key.encode()))
    origin.put("contrib/example/example.paths.gz", gzip.compress(b"contrib/example/a=1/b.gz\n"))
    run_page("lists.md")
    assert_mirrored(origin, tmp_path / "graphs", keys)
    assert_mirrored(origin, tmp_path / "contributed", ["contrib/example/a=1/b.gz"])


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
