"""A snapshot of documents rebuilds the same rows somewhere else."""

import json
import shutil
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pytest

from cc_dagster import IncompleteError, InputError, Selection, Snapshot, extract, fetch, verify
from cc_dagster.documents.reading.reader import DocumentReader
from cc_dagster.documents.recipe import Recipe
from cc_dagster.store import open_store
from cc_dagster.store.snapshot import combine
from cc_dagster.store.snapshot_files import parse_snapshot, write_snapshot
from cc_dagster.testing import make_snapshot, make_wet
from cc_dagster_tests.documents.helpers import ALL, documents, lock_file, notices, overwrite
from cc_dagster_tests.helpers import CRAWL, cli_json, place

OTHER = "CC-MAIN-2024-26"


def test_the_content_version_never_changes(tmp_path):
    row = {"id": "<urn:x:1>", "url": "https://example.org/", "file_path": "a/b.warc.wet.gz", "offset": 7}
    snapshot = make_snapshot(tmp_path, [row | {"text": "Halló", "languages": ["isl", "eng"]}])
    assert snapshot.content_version == "84f9be5551a76ab7fd25c2d6c4a39158bb30aca8b8a435076d83fccd100c7173"


def test_other_bytes_with_the_same_rows_pass_for_the_snapshot(origin, dest, tmp_path, monkeypatch):
    """Smaller row groups take the place of another version of pyarrow."""
    origin.add_crawl(CRAWL)
    first, copy = extract(CRAWL, "wet", dest, selection=ALL), tmp_path / "copy"

    def write_otherwise(*arguments):
        with mock.patch("cc_dagster.documents.writer._ROW_GROUP_ROWS", 3):
            DocumentReader.write(*arguments)

    monkeypatch.setattr(
        DocumentReader, "run", lambda self, workers, *files: workers.run(write_otherwise, self, *files)
    )
    rebuilt = extract(lock_file(dest, first), copy)
    assert rebuilt.data_version != first.data_version and rebuilt.content_version == first.content_version
    assert verify(copy, snapshot=lock_file(dest, first)).damaged == {}
    overwrite(path := Snapshot(copy, rebuilt.data_version).locations[0])
    assert list(verify(copy, snapshot=lock_file(dest, first)).damaged) == [
        Path(path).relative_to(copy).as_posix()
    ]


@pytest.mark.slow
def test_a_snapshot_is_rebuilt_with_its_own_filters_on_a_small_disk(origin, dest, tmp_path):
    origin.add_crawl(CRAWL, files=4)
    first = extract(CRAWL, "wet", dest, selection=Selection(sample=2), languages=["deu"], min_length=300)
    rebuilt = cli_json("extract", lock_file(dest, first), copy := tmp_path / "copy", "--discard-sources")
    assert (rebuilt["recipe"], rebuilt["content_version"]) == (first.recipe, first.content_version)
    assert Snapshot(copy, rebuilt["data_version"]).content_version == first.content_version
    assert not (copy / "crawl-data").exists() and not Snapshot(copy, rebuilt["data_version"]).is_whole_crawl
    assert verify(copy, snapshot=lock_file(dest, first)).damaged == {}
    with pytest.raises(InputError, match="its own filters"):
        extract(lock_file(dest, first), copy, languages=["eng"])


def test_a_source_that_changed_at_the_origin_fails_the_rebuilding(origin, dest, tmp_path):
    (key,) = origin.add_crawl(CRAWL, files=1)
    first = extract(CRAWL, "wet", dest, selection=ALL)
    origin.put(key, make_wet(key, 2))
    with pytest.raises(IncompleteError, match="its sha256 at the origin is"):
        extract(lock_file(dest, first), tmp_path / "copy")


def test_a_union_records_each_crawls_recipe_and_loads_without_writing(origin, dest, tmp_path):
    results = []
    for crawl, language in ((CRAWL, "eng"), (OTHER, "deu")):
        origin.add_crawl(crawl, files=1)
        results.append(extract(crawl, "wet", dest, selection=ALL, languages=[language]))
    parts = [Snapshot(dest, result.data_version) for result in results]

    shutil.rmtree(dest / ".cc-dagster" / "tmp")
    place(dest / ".cc-dagster" / "tmp", b"with this in the way, nothing can be written, even by root")
    unstored = combine(parts)
    assert len(unstored.locations) == 2 and not lock_file(dest, unstored).exists()
    (dest / ".cc-dagster" / "tmp").unlink()

    union = combine(parts)
    rebuilt = extract(lock_file(dest, union), tmp_path / "copy")
    assert (rebuilt.languages, rebuilt.content_version) == ({"eng": 4, "deu": 2}, union.content_version)
    assert rebuilt.recipe == ",".join(result.recipe for result in results)


def relabelled(dest, result, extractor, digests=True):
    """The snapshot as another extractor would have written it."""
    files, about = parse_snapshot(lock_file(dest, result).read_bytes(), "")
    recipe = Recipe(extractor, [], 0)
    rows = [
        row
        | {"path": row["path"].replace(result.recipe, recipe.hash)}
        | ({} if digests else {"row_digest": "0" * 64})
        for row in files.to_pylist()
    ]
    about |= {"recipe": recipe.record(), "recipes": None}
    version = write_snapshot(open_store(dest), "tree", pa.Table.from_pylist(rows, files.schema), about)
    return dest / "snapshots" / f"{version}.parquet"


def test_another_extractor_is_named(origin, dest, tmp_path):
    origin.add_crawl(CRAWL, "warc", files=1)
    first = extract(CRAWL, "warc", dest, selection=ALL)
    origin.requests.clear()
    with pytest.raises(InputError, match=r"cc-dagster 0.1.0 .* with resiliparse==2.1.0,"):
        extract(relabelled(dest, first, "html/1 resiliparse/2.1.0"), tmp_path / "copy")
    assert not origin.requests

    same_rows = relabelled(dest, first, "main/2 trafilatura/0.1")
    assert extract(same_rows, tmp_path / "copy").content_version == first.content_version
    with pytest.raises(InputError, match=r"differ from the snapshot's.*trafilatura==0.2"):
        extract(relabelled(dest, first, "main/2 trafilatura/0.2", digests=False), tmp_path / "copy")


def test_a_snapshot_of_the_first_release_is_rebuilt_from_its_sources(origin, tmp_path):
    shutil.unpack_archive(Path(__file__).parent.parent / "releases/152eee4.tar.gz", tmp_path, filter="data")
    facts, events = json.loads((tmp_path / "facts.json").read_text()), []
    for key in facts["keys"]:
        origin.put(key, (tmp_path / "origin" / key).read_bytes())
    old = Snapshot(tmp_path / "discarded", facts["discarded"]["data_version"])
    rebuilt = extract(lock_file(tmp_path / "discarded", old), tmp_path / "copy", on_event=events.append)
    assert documents(tmp_path / "copy", rebuilt) == documents(tmp_path / "discarded", old)
    assert old.content_version is None and "no digests" in notices(events)


def test_a_users_list_of_several_crawls(origin, dest, tmp_path):
    keys = [*origin.add_crawl(CRAWL), *origin.add_crawl(OTHER, "warc", files=2)]
    (listing := tmp_path / "list.txt").write_text("\n".join(keys))
    assert extract(listing, dest, dry_run=True).download.would_fetch == tuple(keys) and not dest.exists()
    result = extract(listing, dest, selection=Selection(limit=4), languages=["isl"])
    assert (result.files_listed, result.sources_extracted, result.languages) == (5, 4, {"isl": 8})
    assert {row["file_path"] for row in documents(dest, result)} == set(keys[:4])
    assert result.location == str(dest / "documents")


def test_a_snapshot_of_downloads_is_a_list(origin, dest, tmp_path):
    origin.add_crawl(CRAWL)
    files = fetch(CRAWL, "wet", dest, selection=Selection(limit=2))
    assert (
        extract(lock_file(dest, files), destination=tmp_path / "copy", languages=["isl"]).documents_kept == 4
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([CRAWL, "wet"], "Give a crawl, a subset and a destination"),
        ([CRAWL, "./data"], "Give a crawl, a subset and a destination"),
        ([[f"crawl-data/{CRAWL}/segments/1.0/wat/a.warc.wat.gz"], "./data"], "holds no documents"),
        (["no-such-list", "./data"], "Cannot read the list"),
    ],
)
def test_bad_arguments(arguments, words):
    with pytest.raises(InputError, match=words):
        extract(*arguments)
