import hashlib
import time
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest

from cc_dagster import IncompleteError, InputError, Selection, Snapshot, extract, fetch
from cc_dagster.sources.manifest import Source
from cc_dagster.testing import make_wet
from cc_dagster_tests.documents.helpers import ALL, documents, extract_one, record, staged_files, zipped
from cc_dagster_tests.helpers import CRAWL, place, wait_for


def test_a_source_cut_on_disk_between_records_is_reported(origin, dest):
    keys = origin.add_crawl(CRAWL)
    fetch(CRAWL, "wet", dest)
    (dest / keys[0]).write_bytes(make_wet(keys[0], 2))
    with pytest.raises(IncompleteError, match=r"1 of 3 sources failed.*sha256 differs"):
        extract(CRAWL, "wet", dest)


def test_filters_make_recipes_side_by_side(origin, dest):
    origin.add_crawl(CRAWL)
    everything = extract(CRAWL, "wet", dest, selection=ALL)
    rows = documents(dest, everything)
    limit = sorted(len(row["text"]) for row in rows if row["language"] == "isl")[2]
    some = extract(CRAWL, "wet", dest, languages=["ISL"], min_length=limit)
    assert documents(dest, some) == [
        row for row in rows if row["language"] == "isl" and len(row["text"]) >= limit
    ]
    assert some.dropped_by_reason == {"other_language": 18, "too_short": 2}
    nothing = extract(CRAWL, "wet", dest, languages=["fao"])
    pattern = (dest / "documents/*/*/*/*.parquet").as_posix()
    counts = duckdb.sql(f"select recipe, count(*) from '{pattern}' group by all").fetchall()
    assert dict(counts) == {everything.recipe: 24, some.recipe: 4}
    assert documents(dest, nothing) == []


def test_language_filters_that_cannot_work_are_errors(origin, dest):
    with pytest.raises(InputError, match="For Icelandic, write isl"):
        extract(CRAWL, "wet", dest, languages=["icelandic"])
    with pytest.raises(InputError, match="For German, write deu"):
        extract(CRAWL, "wet", dest, languages=["ger"])
    with pytest.raises(InputError, match="no language data"):
        extract("CC-MAIN-2014-35", "wet", dest, selection=ALL, languages=["eng"])
    assert not origin.requests
    with pytest.raises(InputError, match="no language data"):
        extract_one(origin, dest, zipped(record(b"text", 1)), languages=["eng"])


def test_only_new_or_changed_sources_are_done_and_nothing_is_rewritten(origin, dest):
    keys = origin.add_crawl(CRAWL)
    with pytest.raises(InputError, match="no complete download"):
        extract(CRAWL, "wet", dest)
    first = extract(CRAWL, "wet", dest, selection=Selection(limit=2))
    stamps = {path: path.stat().st_mtime_ns for path in Path(first.location).iterdir()}
    origin.put(keys[0], make_wet(keys[0], 5))
    (dest / keys[0]).unlink()
    second = extract(CRAWL, "wet", dest, selection=ALL)
    assert (second.sources_extracted, second.sources_skipped, second.documents_kept) == (2, 1, 21)
    assert len({row["id"] for row in documents(dest, second)}) == 21
    assert len(Snapshot(dest, second.data_version).new_since(first.data_version)) == 2
    assert (
        Snapshot(dest, second.data_version).is_whole_crawl
        and not Snapshot(dest, first.data_version).is_whole_crawl
    )
    fetch(CRAWL, "wet", dest, selection=Selection(limit=1))
    assert extract(CRAWL, "wet", dest).documents_kept == 5
    assert {path: path.stat().st_mtime_ns for path in stamps} == stamps
    assert len(documents(dest, first)) == 16


def test_documents_that_the_index_lacks_count_as_skipped(origin, dest):
    origin.add_crawl(CRAWL)
    first = extract(CRAWL, "wet", dest, selection=ALL)
    (index,) = dest.glob(".cc-dagster/documents/**/index.parquet")
    index.unlink()
    again = extract(CRAWL, "wet", dest)
    assert (again.sources_extracted, again.sources_skipped) == (0, 3)
    assert again.data_version == first.data_version


def test_counts_stay_true_when_storage_fails_after_a_file_is_written(origin, dest):
    origin.add_crawl(CRAWL)
    place(dest / ".cc-dagster" / "journals" / "documents", b"in the way of the index")
    with pytest.raises(IncompleteError, match="Storage failed") as error:
        extract(CRAWL, "wet", dest, discard_sources=True)
    assert list(dest.glob("documents/*/*/*/*"))
    assert (error.value.report.sources_extracted, error.value.report.sources_skipped) == (0, 0)


@pytest.mark.parametrize("flags", [["--limit", 40], ["--discard-sources"]])
@pytest.mark.slow
def test_extraction_is_safe_to_kill(origin, dest, spawn, flags):
    last = origin.add_crawl(CRAWL, files=40, documents=100)[-1]
    for enough in (1, 10, 20):
        run = spawn("extract", CRAWL, "wet", dest, *flags)
        wait_for(lambda enough=enough: len(list(dest.glob("documents/*/*/*/*"))) >= enough)
        time.sleep(0.003)
        run.kill()
        run.wait()
    # Only a kill at the right moment leaves a half-written file, so make sure of one.
    source = Source(last, hashlib.sha256(origin.get(last)).hexdigest())
    place(dest / ".cc-dagster" / "partial" / f"{source.identity}-00000000.parquet", b"PAR1")
    for finished in dest.glob(f"documents/*/*/*/*-{source.identity}.parquet"):
        finished.unlink()
    result = extract(CRAWL, "wet", dest, selection=ALL, discard_sources="--discard-sources" in flags)
    assert result.sources_extracted <= 20
    assert (
        len({row["id"] for row in documents(dest, result)}) == pq.read_table(result.location).num_rows == 4000
    )
    assert not staged_files(dest)
