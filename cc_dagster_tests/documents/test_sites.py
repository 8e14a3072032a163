"""--domain, --domains-from and --exclude."""

import shutil
import zipfile

import pyarrow.parquet as pq
import pytest

from cc_dagster import InputError, Snapshot, corpus, extract, open_documents, remove, verify
from cc_dagster.documents.reading import page_reader
from cc_dagster.testing.archives import make_keys
from cc_dagster_tests.documents.helpers import (
    converted,
    documents,
    lock_file,
    notices,
    record,
    response,
    zipped,
)
from cc_dagster_tests.helpers import CRAWL, cli

URLS = [
    "https://www.a.example/",
    "https://blog.a.example:8443/post",
    "https://a.example/secret-page",
    "https://not-a.example/",
    "https://b.example/",
    "https://private.b.example/",
    "no url at all",
]
WARC = zipped(*(response(n, f"<p>Page {n} of the test</p>".encode(), url=url) for n, url in enumerate(URLS)))
WET = zipped(*(record(b"Text", number, url=url) for number, url in enumerate(URLS)))


@pytest.fixture
def lists(tmp_path):
    (tmp_path / "sites.csv").write_text("name,domain\nB,https://www.B.example/about\n")
    (tmp_path / "out.txt").write_text("http://a.example/secret-page/\nprivate.b.example\n")
    return {"domains": "a.example", "domains_from": tmp_path / "sites.csv", "exclude": tmp_path / "out.txt"}


@pytest.mark.parametrize(("subset", "source"), [("warc", WARC), ("wet", WET)], ids=["warc", "wet"])
def test_only_wanted_pages_are_parsed(tmp_path, lists, monkeypatch, subset, source):
    unwrapped = []
    monkeypatch.setattr(
        page_reader, "body_of", lambda payload, *_, **__: unwrapped.append(payload) or payload
    )
    rows, dropped = converted(tmp_path, source, subset, **lists)
    assert [row["url"] for row in rows] == [URLS[0], URLS[1], URLS[4]]
    assert dropped == {"other_site": 2, "excluded": 2} and len(unwrapped) == (3 if subset == "warc" else 0)


def test_the_recipe_depends_on_what_the_files_hold(origin, dest, tmp_path, lists):
    origin.add_crawl(CRAWL, "warc")

    def recipe(**options):
        return extract(CRAWL, "warc", dest, discard_sources=True, dry_run=True, **options).recipe

    first = recipe(**lists)
    assert (
        recipe(domains=["b.example,A.example"], exclude=shutil.copy(lists["exclude"], tmp_path / "b"))
        == first
    )
    lists["domains_from"].write_text("c.example\n")
    assert len({first, recipe(**lists), recipe(), recipe(details=True), recipe(mime="text/plain")}) == 5
    assert recipe(mime="text/html") == recipe(extractor="main") == recipe()
    with pytest.raises(InputError, match=r"absent\.txt"):
        recipe(exclude=tmp_path / "absent.txt")


def test_one_more_takedown_downloads_nothing_again(origin, dest, tmp_path, lists):
    keys = make_keys(CRAWL, "warc", 2)
    for key in keys:
        origin.put(key, WARC)
    origin.put_list(CRAWL, "warc", keys[:1])
    options = {**lists, "discard_sources": True, "extractor": "fast", "details": True}
    first = extract(CRAWL, "warc", dest, **options)
    with lists["exclude"].open("a") as file:
        file.write("blog.a.example\n")
    events = []
    narrowed = extract(CRAWL, "warc", dest, on_event=events.append, **options)
    assert [row["url"] for row in documents(dest, narrowed)] == [URLS[0], URLS[4]]
    assert extract(CRAWL, "warc", dest, **options).data_version == narrowed.data_version
    assert "Counted as done: 1 discarded source" in notices(events)
    assert corpus(dest, "all", dry_run=True).documents_read == first.documents_kept - 1

    origin.put_list(CRAWL, "warc", keys)
    second = extract(CRAWL, "warc", dest, **options)
    assert [request.key for request in origin.data_requests] == keys
    assert [row["url"] for row in documents(dest, second)] == [URLS[0], URLS[4]] * 2
    assert (
        "sites" not in Snapshot(dest, second.data_version).to_arrow().column_names
        and not verify(dest).damaged
    )

    # The lists that made them are gone, and so is the hidden folder.
    lists["exclude"].unlink()
    shutil.rmtree(dest / ".cc-dagster/documents")
    built = corpus(dest, "all", dedup="none")
    assert built.documents_read == 4
    snapshot = pq.read_table(lock_file(dest, second))
    stored = repr([snapshot.to_pylist(), snapshot.schema.metadata]).encode()
    stored += zipfile.ZipFile(built.lock_file).read("corpus.json")
    assert b"example,a" in stored and not any(word in stored for word in (b"secret", b"private", b"blog"))
    assert extract(lock_file(dest, second), tmp_path / "copy").content_version == second.content_version
    assert corpus(tmp_path / "other", "all", from_lock=built.lock_file).data_version == built.data_version

    remove(tmp_path / "copy", recipe=second.recipe)
    assert len(list((tmp_path / "copy").rglob("sites.json"))) == 1


def test_a_lifted_exclusion_gives_its_page_back_without_a_download(origin, dest, tmp_path):
    (key,) = make_keys(CRAWL, "wet", 1)
    origin.put(key, WET)
    excluded = tmp_path / "out.txt"
    extract([key], dest, discard_sources=True)
    for line in (URLS[2], URLS[3], "unrelated.example"):
        excluded.write_text(line)
        result = extract([key], dest, discard_sources=True, exclude=excluded)
        left = [url for url in URLS if url != line]
        assert [row["url"] for row in documents(dest, result)] == left
        assert sorted(pq.read_table(open_documents(dest).locations)["url"].to_pylist()) == sorted(left)
    assert len(origin.data_requests) == 1 and not verify(dest).damaged


@pytest.mark.slow
def test_the_command_follows_publishers_over_months(origin, dest, lists):
    for month in ("01", "02"):
        key = f"crawl-data/CC-NEWS/2025/{month}/CC-NEWS-2025{month}03000000-00001.warc.gz"
        origin.put(key, WARC)
        origin.put_list(f"CC-NEWS-2025-{month}", "warc", [key])
    words = ["extract", "CC-NEWS-2025-01..CC-NEWS-2025-02", "warc", dest, "--discard-sources", "--details"]
    words += ["--domain", "a.example", "--domains-from", lists["domains_from"], "--exclude", lists["exclude"]]
    done = cli(*words, "--extractor", "fast", "--mime", "text/html", "--days", "2025-02-03")
    assert "Skipped CC-NEWS-2025-01" in done.stderr and "3 documents kept" in done.stdout
    assert "None of these months" in cli(*words, "--days", "2025-03-03", status=2).stderr
