"""What a retired extractor made still opens, and an upgrade downloads nothing again."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from cc_dagster import Feed, InputError, Query, Selection, Snapshot, corpus, extract, pages
from cc_dagster.documents.extractors import names
from cc_dagster.store.snapshot import combine
from cc_dagster.testing import Page
from cc_dagster_tests.documents.helpers import documents, lock_file, make_pdf, notices, response, zipped
from cc_dagster_tests.helpers import CRAWL

FIXTURE = Path(__file__).parent.parent / "releases/html/6f6d5e4.tar.gz"


@pytest.fixture
def old(origin, tmp_path):
    folder = tmp_path / "release"
    shutil.unpack_archive(FIXTURE, folder, filter="data")
    facts = SimpleNamespace(folder=folder, **json.loads((folder / "facts.json").read_text()))
    facts.dest = folder / "dest"
    for key in facts.keys:
        origin.put(key, (folder / "origin" / key).read_bytes())
    origin.put_list(CRAWL, "warc", facts.keys)
    return facts


RETIRED = r"extractor html/2.* install cc-dagster 0.3.0 \(commit d259202\) with resiliparse=="


@pytest.mark.parametrize("dry_run", [False, True])
def test_rows_of_a_retired_extractor_are_refused_before_any_download(origin, old, tmp_path, dry_run):
    with pytest.raises(InputError, match=RETIRED):
        extract(lock_file(old.dest, old), tmp_path / "copy", dry_run=dry_run)
    for name in old.corpora:
        with pytest.raises(InputError, match=f"{RETIRED}|built with cc-dagster 0.2.0"):
            corpus(tmp_path / "copy", name, from_lock=old.folder / f"{name}.lock", dry_run=dry_run)
    with pytest.raises(InputError, match="main, markdown or fast"):
        extract(CRAWL, "warc", old.dest, extractor="html/2")
    assert not origin.requests


def test_a_lock_file_rebuilds_where_the_documents_of_its_retired_extractor_are_held(origin, old):
    for name, version in old.corpora.items():
        assert (
            corpus(old.dest, f"{name}-again", from_lock=old.folder / f"{name}.lock").data_version == version
        )
    assert not origin.requests


@pytest.mark.parametrize("discard", [True, False])
def test_discarded_sources_count_as_done(origin, old, discard):
    events = []
    result = extract(CRAWL, "warc", old.dest, discard_sources=discard, on_event=events.append)
    assert not origin.data_requests and result.data_version == old.data_version
    assert (result.sources_skipped, result.sources_from_earlier_recipes) == (2, 2)
    assert old.recipe in result.location and "add `--extractor main`" in notices(events)
    for other in ({"min_length": 5}, {"extractor": "main"}):
        planned = extract(CRAWL, "warc", old.dest, discard_sources=True, dry_run=True, **other)
        assert planned.sources_to_download_again == 2


def test_each_source_comes_from_the_newest_version_that_has_it(origin, old, tmp_path):
    added = old.keys[0].replace("00000.warc", "00009.warc")
    origin.put(added, zipped(response(1, b"<p>A new page</p>")))
    origin.put_list(CRAWL, "warc", [*old.keys, added])
    extract(CRAWL, "warc", old.dest, selection=Selection(limit=1), discard_sources=True, extractor="main")
    mixed = extract(CRAWL, "warc", old.dest, discard_sources=True)
    assert [request.key for request in origin.data_requests] == [old.keys[0], added]
    snapshot = Snapshot(old.dest, mixed.data_version)
    by_source = {
        row["sources"][0]["path"]: old.recipe in row["path"] for row in snapshot.to_arrow().to_pylist()
    }
    assert by_source == {old.keys[0]: False, old.keys[1]: True, added: False}
    with pytest.raises(InputError, match=RETIRED):
        extract(lock_file(old.dest, mixed), tmp_path / "copy")
    assert len(origin.data_requests) == 2
    assert len(combine([snapshot])._read()[1]["recipes"]) == 2

    shutil.rmtree(old.dest / f"documents/crawl={CRAWL}/subset=pages")
    shutil.rmtree(old.dest / f".cc-dagster/documents/crawl={CRAWL}/subset=pages")
    built = corpus(old.dest, "new", dry_run=True)
    assert set(built.recipes) == {old.recipe, mixed.recipe}
    assert (built.sources_selected, built.documents_read) == (3, mixed.documents_kept)

    events = []
    assert set(
        corpus(old.dest, "new", recipes=[old.recipe], dry_run=True, on_event=events.append).recipes
    ) == {old.recipe}
    assert f"has a successor, {mixed.recipe}" in notices(events)
    with (
        pytest.warns(match=f"has a successor, {mixed.recipe}"),
        Feed(old.dest, "a", recipe=old.recipe).read(),
    ):
        pass


@pytest.mark.slow
def test_a_newer_library_is_a_newer_version(origin, dest, monkeypatch):
    origin.add_crawl(CRAWL, "warc", files=1)
    first = extract(CRAWL, "warc", dest, discard_sources=True)
    installed = names.metadata.version
    monkeypatch.setattr(
        names.metadata, "version", lambda name: "10.0" if name == "w3lib" else installed(name)
    )
    second = extract(CRAWL, "warc", dest, discard_sources=True)
    assert second.recipe != first.recipe and len(origin.data_requests) == 1
    extract(CRAWL, "warc", dest, discard_sources=True, extractor="main")
    assert list(corpus(dest, "all", dry_run=True).recipes) == [second.recipe]


def test_a_lacking_library_is_named(old, monkeypatch):
    monkeypatch.setattr(names, "_is_installed", lambda library: library != "trafilatura")
    with pytest.raises(InputError, match="pip install trafilatura"):
        extract(CRAWL, "warc", old.dest, discard_sources=True)


def test_a_query_covers_its_versions_and_a_recipe_without_rows_is_no_reason_to_ask(origin, dest, monkeypatch):
    report = Page("https://a.example/report.pdf", make_pdf("A report in words."), mime="application/pdf")
    origin.add_indexed_crawl(CRAWL, [Page("https://a.example/", "A page in words."), report])
    query = Query(domains="a.example")
    with monkeypatch.context() as earlier:
        earlier.setitem(names.CURRENT, "main", "main/0")
        pages(CRAWL, dest, query, extract=True)
    found = pages(CRAWL, dest, query, extract=True)
    assert found.extraction.dropped_by_reason == {"not_html": 1}
    assert pages(CRAWL, dest, query, extract=True, min_length=999).extraction.documents_kept == 0
    for recipes in ([], [found.query]):
        assert list(corpus(dest, "all", recipes=recipes, dry_run=True).recipes) == [found.extraction.recipe]

    found = pages(CRAWL, dest, Query(domains="a.example", mime="application/*"), extract=True, details=True)
    (row,) = documents(dest, found.extraction)
    assert (row["text"], row["title"]) == ("A report in words.", "A report")
    assert origin.get(row["file_path"])[row["offset"] + row["length"] :][:2] in (b"", b"\x1f\x8b")


def test_a_dry_run_estimates_the_cpu_time(origin, dest):
    origin.add_crawl(CRAWL, "warc", files=10)

    def dry_run(files, **options):
        events = []
        selection = Selection(limit=files)
        result = extract(
            CRAWL, "warc", dest, selection=selection, dry_run=True, on_event=events.append, **options
        )
        return result.estimated_cpu_seconds, "--extractor fast" in notices(events)

    one, ten, fast = dry_run(1), dry_run(10), dry_run(10, extractor="fast")
    assert ten[0] == pytest.approx(10 * one[0]) and 0 < 4 * fast[0] < ten[0]
    assert (one[1], ten[1], fast[1]) == (False, True, False)
