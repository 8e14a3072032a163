"""The pages about documents, run as they stand."""

import pyarrow.dataset
import pytest

from cc_dagster_tests.helpers import CRAWL, manifest, posix_only

pytestmark = [posix_only, pytest.mark.slow]


def test_documents(origin, run_page, tmp_path):
    origin.add_crawl(CRAWL, files=4)
    assert "│ deu" in run_page("documents.md")
    languages = pyarrow.dataset.dataset(tmp_path / "icelandic" / "documents").to_table()["language"]
    assert languages.to_pylist() == ["isl"] * 8
    assert not (tmp_path / "icelandic" / "crawl-data").exists()


def test_snapshots(origin, run_page, tmp_path):
    origin.add_crawl(CRAWL, files=4)
    run_page("snapshots.md")
    assert pyarrow.dataset.dataset(tmp_path / "copy" / "documents").count_rows() == 4
    assert len(manifest(tmp_path / "sources")) == 2


def test_feed(origin, run_page):
    origin.add_crawl("CC-NEWS-2024-05", "warc")
    assert "24 new articles\n0 new articles\nindexing 3 files" in run_page("feed.md")


def test_testing(origin, run_page):
    assert "3 files were requested" in run_page("testing.md")
    assert not origin.requests


def test_extractors(origin, run_page, tmp_path):
    origin.add_crawl("CC-NEWS-2025-01", "warc", files=1, documents=2)
    assert "2 documents kept" in run_page("extractors.md")
    files = (tmp_path / "news").glob("documents/*/*/*/*.parquet")
    assert {"title" in pyarrow.dataset.dataset(file).schema.names for file in files} == {True, False}
