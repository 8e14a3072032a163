"""What each release stored opens whole, and its work is finished without fetching anything again."""

import hashlib
import io
import json
import shutil
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pyarrow.parquet as pq
import pytest
from warcio.archiveiterator import ArchiveIterator

from cc_dagster import (
    Feed,
    Query,
    Selection,
    Snapshot,
    corpus,
    download,
    extract,
    fetch,
    list_crawls,
    pages,
    status,
    verify,
)
from cc_dagster_tests.helpers import CRAWL, assert_mirrored, manifest, ranges

FIXTURES = sorted(Path(__file__).parent.glob("*.tar.gz"))
FIXTURES_AFTER_THE_FIRST = [path for path in FIXTURES if path.name != "152eee4.tar.gz"]


def name_of(fixture):
    return fixture.name.partition(".")[0]


@pytest.fixture(params=FIXTURES, ids=name_of)
def release(request, origin, tmp_path, monkeypatch):
    folder = tmp_path / "release"
    shutil.unpack_archive(request.param, folder, filter="data")
    facts = SimpleNamespace(folder=folder, **json.loads((folder / "facts.json").read_text()))
    for key in facts.keys:
        origin.put(key, (folder / "origin" / key).read_bytes())
    origin.put_list(CRAWL, "wet", facts.keys)
    readdress_state(folder / "state", facts, origin)
    monkeypatch.setenv("CC_DAGSTER_STATE_DIR", str(folder / "state"))
    return facts


def readdress_state(state, then, now):
    """State files are named after their server, whose port differs in each run."""

    def names(servers):
        addresses = [urlsplit(servers.base_url).netloc, servers.catalog_url]
        return [hashlib.sha256(address.encode()).hexdigest()[:16] for address in addresses]

    for old, new in zip(names(then), names(now), strict=True):
        (path,) = state.glob(f"*/{old}.json")
        path.rename(path.with_stem(new))


def texts_at_the_origin(origin, keys, language=None):
    return [
        record.content_stream().read().decode()
        for key in keys
        for record in ArchiveIterator(io.BytesIO(origin.get(key)))
        if record.rec_type == "conversion"
        and language in (None, record.rec_headers["WARC-Identified-Content-Language"])
    ]


def stored_texts(dest, version):
    files = Snapshot(dest, version).locations
    return [row["text"] for path in files for row in pq.ParquetFile(path).read().to_pylist()]


def test_a_tree_with_documents(origin, release):
    dest = release.folder / "tree"
    assert_mirrored(origin, dest, release.keys)
    assert stored_texts(dest, release.tree["data_version"]) == texts_at_the_origin(origin, release.keys)
    assert {found.data_version for found in status(dest).snapshots} == {
        release.files,
        release.tree["data_version"],
    }
    assert verify(dest).damaged == verify(dest, snapshot=release.tree["data_version"]).damaged == {}
    for selection in (None, Selection()):
        result = extract(CRAWL, "wet", dest, selection=selection)
        assert {"recipe": result.recipe, "data_version": result.data_version} == release.tree
        assert (result.sources_extracted, result.documents_kept) == (0, 12)
    assert fetch(CRAWL, "wet", dest).data_version == release.files
    assert origin.data_requests == []


def test_discarded_sources(origin, release):
    dest = release.folder / "discarded"
    assert [row["status"] for row in manifest(dest).values()] == ["discarded"] * 3
    assert stored_texts(dest, release.discarded["data_version"]) == texts_at_the_origin(
        origin, release.keys, "eng"
    )
    checked = verify(dest)
    assert (checked.damaged, checked.files_discarded) == ({}, 3)
    result = extract(CRAWL, "wet", dest, languages=["eng"], discard_sources=True)
    assert {"recipe": result.recipe, "data_version": result.data_version} == release.discarded
    assert origin.data_requests == []


def test_a_numbered_folder(origin, release):
    dest = release.folder / "numbered"
    locations = Snapshot(dest, release.files).locations
    assert [Path(path).read_bytes() for path in locations] == [origin.get(key) for key in release.keys]
    assert (verify(dest).files_checked, status(dest).manifests[0].complete) == (3, 3)
    assert download(release.keys, dest, numbered=True).data_version == release.files
    assert origin.data_requests == []


def test_a_killed_download(origin, release):
    dest = release.folder / "killed"
    assert list(dest.glob(".cc-dagster/journals/manifests/*/*/*.json"))
    (found,) = status(dest).manifests
    assert (found.complete, found.pending) == (1, 2)
    assert fetch(CRAWL, "wet", dest).data_version == release.files
    assert [ranges(origin, key) for key in release.keys] == [[], ["bytes=1000-"], [None]]
    assert_mirrored(origin, dest, release.keys)


def test_the_cached_catalog(origin, release):
    origin.remove(f"crawl-data/{CRAWL}/wet.paths.gz")
    origin.crawls.clear()
    assert list_crawls() == [CRAWL]


@pytest.mark.parametrize("release", FIXTURES_AFTER_THE_FIRST, indirect=True, ids=name_of)
def test_pages_a_corpus_a_feed_and_the_runs(origin, release):
    dest, versions = release.folder / "later", release.later
    found = status(dest)
    assert (len(found.pages), len(found.documents), len(found.corpora), found.problems) == (1, 1, 1, [])
    assert verify(dest).damaged == {}
    runs = pq.read_table(dest / "runs")
    assert set(runs["kind"].to_pylist()) == {"pages", "download", "extract", "corpus"}

    (warc,) = dest.glob("pages/*/*/*.warc.gz")
    urls = [
        record.rec_headers["WARC-Target-URI"] for record in ArchiveIterator(io.BytesIO(warc.read_bytes()))
    ]
    assert (
        len(urls) == 7
        and urls == pq.ParquetFile(warc.with_name("part-00000.parquet")).read()["url"].to_pylist()
    )
    assert pages(CRAWL, dest, Query(domains=["saga.example"])).data_version == versions["pages"]

    rows = pq.read_table(dest / "corpora" / "all" / versions["corpus"] / "data")
    assert sorted(rows["text"].to_pylist()) == sorted(texts_at_the_origin(origin, release.keys))
    lock = dest / "corpora" / "all" / versions["corpus"] / "corpus.lock"
    assert (
        corpus(dest, "all").data_version
        == corpus(dest, "again", from_lock=lock, discard_sources=True).data_version
        == versions["corpus"]
    )

    with Feed(dest, "reader").read() as batch:
        assert len(batch) == 2
    assert origin.data_requests == []
