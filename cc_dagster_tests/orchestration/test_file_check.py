"""Damaged, missing and removed files: the asset check, and what downstream assets are handed."""

import shutil

import dagster as dg
import pytest

from cc_dagster import Snapshot, crawl_partitions, remove
from cc_dagster_tests.helpers import CRAWL, flipped, place
from cc_dagster_tests.orchestration.conftest import DOCUMENTS, WET, failure, launchpad, rows, values

LATER = "CC-MAIN-2024-26"


def consumer_of(key):
    @dg.asset(key_prefix="mine", ins={"files": dg.AssetIn(key)}, partitions_def=crawl_partitions)
    def consumer(files: Snapshot) -> None:
        assert files.locations

    return consumer


def check_after_run(built, partition=CRAWL, **options):
    evaluations = built.run("wet", partition=partition, **options).get_asset_check_evaluations()
    (evaluation,) = (one for one in evaluations if one.check_name == "files_match_manifest")
    return evaluation


def check_alone(built, key=WET):
    job = built.defs.resolve_implicit_global_asset_job_def()
    alone = job.get_subset(
        asset_selection=set(), asset_check_selection={dg.AssetCheckKey(key, "files_match_manifest")}
    )
    (evaluation,) = alone.execute_in_process(instance=built.instance).get_asset_check_evaluations()
    return evaluation


def test_the_check_fails_until_the_damaged_crawl_is_repaired(origin, project, dest):
    keys = origin.add_crawl(CRAWL)
    origin.add_crawl(LATER)
    built = project(consumer_of(WET), check_files=True)
    first = check_after_run(built)
    assert first.passed and values(first)["files_checked"] == 3

    place(dest / keys[0], flipped(origin.get(keys[0]), 99))
    assert not check_after_run(built).passed
    other = check_after_run(built, LATER)
    assert (other.passed, values(other)["files_checked"], values(other)["damaged_partitions"]) == (
        False,
        3,
        CRAWL,
    )
    refusal = failure(built.run("mine/consumer", partition=CRAWL))
    assert keys[0] in refusal and f"Materialize {CRAWL}" in refusal
    assert built.run("mine/consumer", partition=LATER).success

    assert check_after_run(built).passed
    assert built.run("mine/consumer", partition=CRAWL).success


def test_the_check_fails_when_the_destination_is_gone(origin, project, dest):
    origin.add_crawl(CRAWL)
    built = project(consumer_of(WET), check_files=True)
    built.materialize("wet", CRAWL)
    assert check_alone(built).passed
    shutil.rmtree(dest)
    evaluation = check_alone(built)
    assert not evaluation.passed and "mounted" in rows(values(evaluation)["damaged"])[0][1]
    assert f"Materialize {CRAWL}" in failure(built.run("mine/consumer", partition=CRAWL))
    assert not dest.exists()


@pytest.mark.parametrize(
    ("name", "folder", "harm"),
    [
        ("wet", "manifests", "truncated"),
        ("wet", "manifests", "deleted"),
        ("documents", ".cc-dagster/documents", "truncated"),  # deleted, it is read back from the files
    ],
)
def test_the_check_fails_on_a_harmed_manifest_and_its_advice_works(origin, project, dest, name, folder, harm):
    origin.add_crawl(CRAWL, files=1, documents=1)
    built = project(check_files=True)
    assert built.run("wet", "documents", partition=CRAWL).success
    (manifest,) = (dest / folder).rglob("*.parquet")
    if harm == "truncated":
        manifest.write_bytes(manifest.read_bytes()[:100])
    else:
        manifest.unlink()
    key = dg.AssetKey(["common_crawl", name])
    evaluation = check_alone(built, key)
    (named,) = map(" ".join, rows(values(evaluation)["damaged"]))
    assert not evaluation.passed and CRAWL in named
    if harm == "truncated":
        assert str(manifest) in named and "Move it out of the way and materialize again" in named
        manifest.unlink()
    built.materialize(name, CRAWL)
    assert check_alone(built, key).passed


def test_a_file_outside_the_selection_may_be_deleted(origin, project, dest):
    keys = origin.add_crawl(CRAWL)
    built = project(check_files=True)
    built.materialize("wet", CRAWL)
    (dest / keys[2]).unlink()
    assert not check_alone(built).passed
    evaluation = check_after_run(built, config=launchpad("wet", limit=2))
    assert evaluation.passed and values(evaluation)["files_checked"] == 2


@pytest.mark.parametrize("how", ["by hand", "with remove"])
def test_a_downstream_run_on_a_removed_partition_fails_and_names_it(origin, project, dest, how):
    origin.add_crawl(CRAWL)
    built = project(consumer_of(WET))
    built.materialize("wet", CRAWL)
    if how == "by hand":
        shutil.rmtree(dest / "crawl-data")
    else:
        remove(dest, crawl=CRAWL)
    assert f"The partition {CRAWL} of common_crawl/wet" in failure(
        built.run("mine/consumer", partition=CRAWL)
    )


def test_a_removed_partition_starts_afresh(origin, project, dest):
    origin.add_crawl(CRAWL)
    built = project(selection={"limit": 1}, check_files=True)
    built.materialize("wet", CRAWL, config=launchpad("wet", limit="all"))
    remove(dest, crawl=CRAWL)
    assert check_alone(built).passed
    assert f"{CRAWL} of common_crawl/wet was removed" in failure(built.run("documents", partition=CRAWL))
    assert built.materialize("wet", CRAWL)["coverage"] == "1 of 3 files"


@pytest.mark.slow
def test_damaged_documents_are_found_refused_and_rebuilt(origin, project, dest):
    origin.add_crawl(CRAWL)
    built = project(consumer_of(DOCUMENTS), check_files=True, discard_sources=True)
    sound = built.materialize("documents", CRAWL)
    smallest, _, largest = sorted(
        dest.glob("documents/*/*/*/*.parquet"), key=lambda file: file.stat().st_size
    )

    place(smallest, flipped(smallest.read_bytes(), 99))
    assert not check_alone(built, DOCUMENTS).passed
    assert smallest.name in failure(built.run("mine/consumer", partition=CRAWL))
    assert built.materialize("documents", CRAWL)["sources_extracted"] == 1

    place(largest, flipped(largest.read_bytes(), 4))  # the preview reads this one
    repaired = built.materialize("documents", CRAWL)
    assert (repaired["sources_extracted"], repaired["data_version"]) == (1, sound["data_version"])
    assert check_alone(built, DOCUMENTS).passed
