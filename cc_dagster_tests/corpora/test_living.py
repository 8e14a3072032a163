"""Kills, damage, lock files, shards and buckets."""

import asyncio
import io
import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import cc_dagster as cc
from cc_dagster.core.events import ignore
from cc_dagster.corpora.job import CorpusJob
from cc_dagster.corpora.options import Steps
from cc_dagster.jobs.shards import ShardedRun
from cc_dagster.store import open_store
from cc_dagster_tests.corpora.conftest import publish_crawls
from cc_dagster_tests.corpora.helpers import NEW, OLD, rows, stamps, versions
from cc_dagster_tests.helpers import cli, flipped, posix_only
from cc_dagster_tests.services import objects

# Dies, as if by kill -9, just before or after the given rename. Every durable step is a rename.
KILLED = """
import os, sys
import cc_dagster as cc
from cc_dagster.corpora import job
from cc_dagster.corpora.output import writer

writer.PART_BYTES, rename, renames = 8000, os.replace, 0

def counted(source, target):
    global renames
    if "corpora" in str(target) or "signatures" in str(target):
        if (renames := renames + 1) == fatal:
            os._exit(9)
    rename(source, target)

os.replace = counted
for line in sys.stdin:
    destination, fatal = line.split()[0], int(line.split()[1])
    if not os.fork():
        cc.corpus(destination, "web")
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def damage(path):
    Path(path).write_bytes(flipped(Path(path).read_bytes(), 100))


def drop_short(document):
    return "too_short" if len(document.text) < 10 else None


@posix_only
@pytest.mark.slow
def test_a_kill_at_any_step_leaves_no_partial_version_and_a_rerun_continues(held, tmp_path, monkeypatch):
    monkeypatch.setattr("cc_dagster.corpora.output.writer.PART_BYTES", 8000)
    expected, hashed = cc.corpus(shutil.copytree(held, tmp_path / "whole"), "web"), []
    files = {path.relative_to(expected.location) for path in Path(expected.location).rglob("*")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", KILLED], **pipes) as killer:
        for step in range(1, 100):
            dest = shutil.copytree(held, tmp_path / str(step))
            print(dest, step, file=killer.stdin, flush=True)
            if killer.stdout.readline() != "9\n":
                break
            for version in dest.glob("corpora/web/*/"):
                assert {path.relative_to(version) for path in version.rglob("*")} == files
            parts = {path.stat().st_ino for path in dest.rglob("part-*")}
            result = cc.corpus(dest, "web")
            assert (result.data_version, rows(result)) == (expected.data_version, rows(expected))
            assert parts <= {Path(path).stat().st_ino for path in result.locations}
            assert not cc.verify(dest).damaged
            hashed.append(result.documents_hashed)
    assert len(hashed) >= 12
    assert (hashed[0], hashed[-1]) == (13, 0)


@posix_only
@pytest.mark.slow
def test_a_full_disk_is_explained_and_two_processes_then_share_one_version(held, spawn):
    import resource

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))

    cc.corpus(held, "signed", where="language = 'isl'")
    assert "is full" in cli("corpus", held, "web", status=1, preexec_fn=fill_disk).stderr
    assert not versions(held, "web")
    both = [spawn("corpus", held, "web", "--json") for _ in range(2)]
    reports = [json.loads(process.communicate()[0]) for process in both]
    assert sorted(report["is_new"] for report in reports) == [False, True]
    assert versions(held, "web") == {report["data_version"] for report in reports}


def test_a_rerun_filters_only_what_a_stopped_build_had_not(held, tmp_path):
    log, trap = tmp_path / "seen", tmp_path / "trap"

    def check(document):
        if trap.exists() and "b.example" in document.url:
            raise RuntimeError("stop")
        with log.open("a") as file:
            print(document.url, file=file)

    options = {"filters": {"check@1": check}, "settings": cc.Settings(workers=1)}
    trap.touch()
    with pytest.raises(cc.InputError, match="stop"):
        cc.corpus(held, "web", **options)
    assert len(log.read_text().split()) == 6
    trap.unlink()
    cc.corpus(held, "web", **options)
    assert len(log.read_text().split()) == 13


def test_damaged_signatures_are_computed_again(held):
    first = cc.corpus(held, "web")
    damage(sorted(held.glob(".cc-dagster/documents/**/signatures/*/*.parquet"))[0])
    damage(sorted(held.glob(".cc-dagster/documents/**/signatures/*/*.json"))[1])
    again = cc.corpus(held, "web")
    assert (again.data_version, again.documents_hashed) == (first.data_version, 13)


def test_damaged_documents_are_refused_and_the_advice_works(origin, held):
    damage(next(held.glob("documents/*/*/*/*")))
    with pytest.raises(cc.IncompleteError, match=r"is damaged\. Run `cc-dagster verify`"):
        cc.corpus(held, "web")
    cc.verify(held)
    cc.extract(publish_crawls(origin), held)
    assert cc.corpus(held, "web").documents_kept == 8


def test_verify_finds_a_damaged_file_and_a_rerun_replaces_only_that(held):
    first = cc.corpus(held, "web")
    expected, lock = rows(first), Path(first.lock_file).stat()
    damage(first.locations[0])
    assert [Path(held, path) for path in cc.verify(held).damaged] == [Path(first.locations[0])]
    assert rows(cc.corpus(held, "web")) == expected
    assert Path(first.lock_file).stat().st_ino == lock.st_ino
    assert not cc.verify(held).damaged


def test_status_shows_versions_and_remove_deletes_them(held):
    older, newer = cc.corpus(held, "web", dedup="none"), cc.corpus(held, "web", where="language = 'eng'")
    listed = repr(cc.status(held))
    assert older.data_version in listed and newer.data_version in listed
    cc.remove(held, corpus="web", version=older.data_version[:12])
    assert versions(held, "web") == {newer.data_version} and Path(newer.sample_file).exists()
    with pytest.raises(cc.InputError, match="dropped every document"):
        cc.corpus(held, "web", where="false")
    cc.remove(held, corpus="web")
    cc.remove(held, only="documents")
    left = [path.relative_to(held).as_posix() for path in held.rglob("*") if path.is_file()]
    assert not [path for path in left if "corpora" in path or "signatures" in path]


def test_a_version_that_lost_its_record_or_its_folder_is_taken_back(held):
    first = cc.corpus(held, "web")
    before = stamps(first.location)
    damage(held / ".cc-dagster" / "corpora" / "web" / f"{first.data_version}.json")
    cc.corpus(held, "web")
    assert stamps(first.location) == before
    shutil.rmtree(first.location)
    assert len(rows(cc.corpus(held, "web"))) == 8


@pytest.mark.slow
def test_a_lock_file_rebuilds_the_version_with_its_steps(origin, held, tmp_path):
    (takedowns := tmp_path / "takedowns.txt").write_text("gone.example\nhttps://a.example/near\n")
    steps = {"exclude": takedowns, "where": "language != 'zho'", "dedup": "crawl"}
    first = cc.corpus(held, "web", filters={"short": drop_short}, **steps)
    copy, options = tmp_path / "copy", {"from_lock": first.lock_file, "settings": origin.settings(workers=1)}
    publish_crawls(origin)

    with pytest.raises(cc.InputError, match=r'Supply short from Python.*"short": '):
        cc.corpus(copy, "web", **options)
    assert cc.corpus(copy, "web", filters={"short": len}, dry_run=True, **options).documents_read == 13
    assert not origin.requests and not copy.exists()
    with pytest.raises(cc.InputError, match=f"and the lock file {first.data_version}, so it was not written"):
        cc.corpus(copy, "web", filters={"short": lambda document: None}, discard_sources=True, **options)
    assert not versions(copy, "web") and not list(copy.rglob("*.wet.gz"))
    again = cc.corpus(copy, "web", filters={"short": drop_short}, discard_sources=True, **options)
    assert (again.data_version, again.dropped_by_step) == (first.data_version, first.dropped_by_step)
    assert len(origin.data_requests) == 3


@pytest.mark.slow
def test_documents_of_pages_go_in_and_are_rebuilt_from_the_lock_file(origin, dest, tmp_path):
    query, settings = cc.Query(domains="example.org"), origin.settings(workers=1)
    for crawl in (OLD, NEW):
        origin.add_indexed_crawl(crawl)
        cc.pages(crawl, dest, query, extract=True, settings=settings)
    first = cc.corpus(dest, "site", recipes=query.hash)
    assert (first.documents_read, first.dropped_by_step["exact_duplicates"]) == (36, 15)
    places = [(row["crawl"], row["file_path"], row["offset"]) for row in rows(first)]
    assert places == sorted(places) and places[0][1].startswith("crawl-data/")
    again = cc.corpus(tmp_path / "copy", "site", from_lock=first.lock_file, settings=settings)
    assert again.data_version == first.data_version


def test_a_damaged_or_newer_lock_file_is_refused(held, tmp_path):
    lock = Path(cc.corpus(held, "web").lock_file)
    with zipfile.ZipFile(newer := tmp_path / "newer.lock", "w") as archive:
        archive.writestr("corpus.json", '{"format_version": 4}')
    with pytest.raises(cc.InputError, match="format version 4"):
        cc.corpus(tmp_path / "copy", "web", from_lock=newer)
    damage(lock)
    with pytest.raises(cc.InputError, match=r"is no lock file of a corpus \(Bad CRC"):
        cc.corpus(tmp_path / "copy", "web", from_lock=lock)


@pytest.mark.slow
def test_shards_build_the_same_version_in_a_bucket(origin, held, bucket, tmp_path):
    (takedowns := tmp_path / "takedowns.txt").write_text("https://a.example/near\n")
    options = {"name": "web", "exclude": takedowns}
    expected = cc.corpus(held, filters={"short": drop_short}, **options)
    cc.extract(publish_crawls(origin), bucket)
    older = cc.corpus(bucket, "web", crawls="latest")

    def step(machine):
        settings = cc.Settings(staging_dir=tmp_path / machine, workers=1)
        store, steps = open_store(bucket, settings), Steps(filters={"short": drop_short})
        return ShardedRun(store, "run", "id"), CorpusJob(
            store=store, settings=settings, steps=steps, **options
        )

    asyncio.run(ShardedRun.plan(*step("planner"), ignore))
    takedowns.unlink()
    for index in (0, 2):  # the last step makes up for the shard that is lacking
        asyncio.run(ShardedRun.run_shard(*step(f"shard{index}"), (index, 3), ignore))
    result = asyncio.run(ShardedRun.gather(*step("gatherer"), ignore))[0]

    assert (result.data_version, result.documents_hashed) == (expected.data_version, 6)
    assert result.still_held[older.location] == 1
    stored = objects(result.location).get("data/part-00000-of-00001.parquet").bytes()
    assert pq.read_table(io.BytesIO(stored)).to_pylist() == rows(expected)
    assert not [entry for page in objects(bucket).list(".cc-dagster/corpora/web/work") for entry in page]
    assert not list(tmp_path.glob("gatherer/**/*.parquet"))
    assert not cc.verify(bucket).damaged
