"""All steps together: in a lock file, in shards and after damage."""

import asyncio
import json
import zipfile
from importlib import metadata

import pytest

import cc_dagster as cc
from cc_dagster.core.events import ignore
from cc_dagster.corpora.job import CorpusJob
from cc_dagster.corpora.options import Steps
from cc_dagster.jobs.shards import ShardedRun
from cc_dagster.store import open_store
from cc_dagster_tests.corpora.helpers import NEW, NEWER, OLD, add_documents, card, ledger, prose, with_notices
from cc_dagster_tests.corpora.test_opt_outs import CLOSED, fetch_robots, robots
from cc_dagster_tests.helpers import flipped

STEPS = {"opt_outs": NEWER, "newest": True, "strip_boilerplate": True, "validation": "40%"}
ONE_WORKER = cc.Settings(workers=1)


def add_sites(origin, dest):
    for crawl, pages in ((OLD, (0, 1, 2)), (NEW, (1, 2, 3))):
        files = [
            {
                f"https://s{site}.example/{page}": f"Menu {site}\n{prose(f'{site} {page}', 30)}"
                for site in range(8)
            }
            for page in pages
        ]
        add_documents(origin, dest, crawl, *files)
    fetch_robots(origin, dest, robots("s0", CLOSED), robots("s1"))


def edited_lock(lock, copy, change):
    with zipfile.ZipFile(lock) as source, zipfile.ZipFile(copy, "w") as target:
        about = json.loads(source.read("corpus.json"))
        change(about)
        for name in source.namelist():
            target.writestr(name, json.dumps(about) if name == "corpus.json" else source.read(name))
    return copy


@pytest.mark.slow
def test_a_lock_file_rebuilds_all_steps_and_damaged_packs_are_made_again(origin, dest, tmp_path):
    add_sites(origin, dest)
    first = cc.corpus(dest, "web", **STEPS)
    assert list(first.dropped_by_step.values()) == [6, 14, 0, 0, 0] and len(first.locations) == 2
    again = cc.corpus(
        tmp_path / "copy", "web", from_lock=first.lock_file, settings=origin.settings(workers=1)
    )
    assert (again.data_version, card(again)) == (first.data_version, card(first))
    for kind in ("signatures", "lines", "robots"):
        for pack in dest.glob(f".cc-dagster/**/{kind}/*/*.parquet"):
            pack.write_bytes(flipped(pack.read_bytes(), 50))
    repaired, notices = with_notices(dest, **STEPS)
    assert (repaired.data_version, ledger(repaired)) == (first.data_version, ledger(first))
    assert notices.count("is being computed again") >= 3


def test_a_rebuild_that_differs_names_only_the_libraries_that_differ(held, tmp_path):
    lock = cc.corpus(held, "web", where="language = 'eng'").lock_file
    other_rows = edited_lock(lock, tmp_path / "same.lock", lambda about: about.update(where="true"))
    with pytest.raises(cc.InputError, match="Every library that the lock file names has the same") as raised:
        cc.corpus(held, "copy", from_lock=other_rows)
    assert "pip install" not in str(raised.value)
    older = edited_lock(
        other_rows, tmp_path / "old.lock", lambda about: about["written_by"].update(duckdb="1.0")
    )
    advice = f"duckdb 1.0 where this machine has {metadata.version('duckdb')}. Run `pip install duckdb==1.0`"
    with pytest.raises(cc.InputError, match=advice):
        cc.corpus(held, "copy", from_lock=older)


@pytest.mark.slow
def test_a_wrong_filter_under_the_right_name_does_not_spoil_the_next_rebuild(held, without_workers):
    def build(check, **options):
        return cc.corpus(held, "web", filters={"short@1": check}, settings=ONE_WORKER, **options)

    def right(document):
        return "short" if len(document.text) < 10 else None

    first = build(right)
    for pack in held.glob(".cc-dagster/documents/**/verdicts/*/*"):
        pack.unlink()
    with pytest.raises(cc.InputError, match="Supply the very filters"):
        build(lambda document: None, from_lock=first.lock_file)
    assert build(right, from_lock=first.lock_file).data_version == first.data_version


@pytest.mark.slow
def test_shards_in_a_bucket_give_the_version_that_one_process_gives(origin, dest, bucket, tmp_path):
    add_sites(origin, dest)
    add_sites(origin, bucket)
    options = STEPS | {"filters": {"some@1": lambda document: "three" if "s3." in document.url else None}}
    expected = cc.corpus(dest, "web", **options, settings=ONE_WORKER)

    def step(machine):
        settings = cc.Settings(staging_dir=tmp_path / machine, workers=2)
        store = open_store(bucket, settings)
        job = CorpusJob(store=store, settings=settings, name="web", steps=Steps(**options))
        return ShardedRun(store, "run", "id"), job

    asyncio.run(ShardedRun.plan(*step("planner"), ignore))
    for index in (0, 2):
        asyncio.run(ShardedRun.run_shard(*step(f"shard{index}"), (index, 3), ignore))
    result = asyncio.run(ShardedRun.gather(*step("gatherer"), ignore))[0]
    assert (result.data_version, result.by_split) == (expected.data_version, expected.by_split)
    assert result.documents_without_robots == expected.documents_without_robots > 0
    assert not cc.verify(bucket).damaged
