"""A build in rounds of shards, each of which has a machine of its own."""

import asyncio
from collections import defaultdict
from pathlib import Path

import pytest

import cc_dagster as cc
from cc_dagster.corpora.job import CorpusJob
from cc_dagster.corpora.options import Steps
from cc_dagster.corpora.output import writer
from cc_dagster.corpora.steps.order import WRITING, later_rounds
from cc_dagster.corpora.work import edits
from cc_dagster.jobs.shards import ShardedRun
from cc_dagster.store import open_store
from cc_dagster_tests.corpora.helpers import NEWER, add_documents, card, ledger, prose
from cc_dagster_tests.corpora.test_rebuilding import STEPS, add_sites
from cc_dagster_tests.helpers import flipped

SHARDS = 3
HEAVY = {
    *("hashing", "reading robots.txt", "applying robots.txt", "hashing lines", "stripping boilerplate"),
    *("applying the condition", "filtering", "reading similar pages", "writing"),
}


def drop_one_site(document):
    return "three" if "s3." in document.url else None


class Cluster:
    """Notes the stages in which each step had work, and the notices."""

    def __init__(self, destination, folder, exclude=None, **options):
        self.destination, self.folder, self.exclude = destination, folder, exclude
        self.steps = Steps(**options)
        self.run_id = "first"
        self.stages = defaultdict(set)
        self.notices = []

    def step(self, machine, method, *arguments, **keywords):
        def note(event):
            if isinstance(event, cc.Notice):
                self.notices.append(event.message)
            elif isinstance(event, cc.Progress) and event.report.files_selected:
                self.stages[machine].add(event.stage)

        settings = cc.Settings(staging_dir=self.folder / machine, workers=1)
        store = open_store(self.destination, settings)
        job = CorpusJob(
            store=store, settings=settings, name="web", steps=self.steps, exclude=self.exclude, shards=SHARDS
        )
        run = ShardedRun(store, "run", self.run_id)
        return asyncio.run(getattr(run, method)(job, *arguments, emit=note, **keywords))

    def run_rounds(self, after_step=lambda later_round: None):
        self.step("single", "plan")
        for later_round in [None, *later_rounds(self.steps)]:
            if later_round:
                self.step("single", "prepare", later_round)
                after_step(later_round)
            for index in range(SHARDS):
                self.step(f"shard{index}", "run_shard", (index, SHARDS), later_round=later_round)
            after_step(later_round)

    def gather(self):
        return self.step("single", "gather")[0]


@pytest.fixture
def options(tmp_path, monkeypatch, without_workers):
    monkeypatch.setattr(writer, "PART_BYTES", 2000)
    (tmp_path / "takedowns.txt").write_text("https://s4.example/2\n")
    return STEPS | {
        "where": "host != 's6.example'",
        "filters": {"some@1": drop_one_site},
        "exclude": tmp_path / "takedowns.txt",
    }


def add_sites_and_a_copy(origin, destination):
    add_sites(origin, destination)
    add_documents(origin, destination, NEWER, {"https://copy.example/": prose("5 3", 30).upper()})


def test_shards_do_every_heavy_stage_and_give_what_one_process_gives(origin, dest, tmp_path, options):
    for destination in (dest, tmp_path / "plain"):
        add_sites_and_a_copy(origin, destination)
    expected = cc.corpus(tmp_path / "plain", "web", **options)
    cluster = Cluster(dest, tmp_path, **options)
    cluster.run_rounds()
    result = cluster.gather()

    assert expected.dropped_by_step["near_duplicates"] == 1 and len(expected.locations) > SHARDS
    assert (result.data_version, card(result)) == (expected.data_version, card(expected))
    assert (ledger(result), result.documents_hashed) == (ledger(expected), 49)
    assert not cluster.stages.pop("single") & HEAVY
    assert set().union(*cluster.stages.values()) == HEAVY
    for stages in cluster.stages.values():
        assert {"hashing", "stripping boilerplate", "filtering", "reading similar pages", "writing"} <= stages
    assert not list(dest.glob(".cc-dagster/corpora/web/work/**/*.*"))


@pytest.mark.slow
def test_a_buckets_staging_folders_keep_no_part_of_the_corpus(origin, dest, bucket, tmp_path, options):
    for destination in (dest, bucket):
        add_sites_and_a_copy(origin, destination)
    expected = cc.corpus(dest, "web", **options)
    cluster = Cluster(bucket, tmp_path / "machines", **options)
    cluster.run_rounds()
    assert not [path for path in (tmp_path / "machines").rglob("*") if path.suffix in (".parquet", ".tmp")]
    result = cluster.gather()
    assert (result.data_version, result.by_split) == (expected.data_version, expected.by_split)
    assert not cluster.stages["single"] & HEAVY
    assert not cc.verify(bucket).damaged


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(flipped(path.read_bytes(), 9))])
def test_later_steps_make_up_for_what_is_lost_between_rounds(origin, dest, tmp_path, options, harm):
    add_sites_and_a_copy(origin, dest)

    def harm_the_work(later_round):
        if later_round != WRITING:
            for path in filter(Path.is_file, list(dest.glob(".cc-dagster/corpora/web/work/run-*/**/*"))):
                harm(path)

    cluster = Cluster(dest, tmp_path, **options)
    cluster.run_rounds(harm_the_work)
    assert cluster.gather().data_version == cc.corpus(dest, "plain", **options).data_version
    assert any("A later step makes up for this shard" in notice for notice in cluster.notices)


def test_a_step_that_is_run_again_does_not_trust_a_filter_without_a_version(held, tmp_path, without_workers):
    cluster = Cluster(held, tmp_path, filters={"some": lambda document: None})
    cluster.run_rounds()
    cluster.run_id = "second"
    cluster.steps = Steps(filters={"some": lambda document: "cn" if "//cn." in document.url else None})
    assert cluster.gather().dropped_by_step["some"] == 2


def test_a_takedown_and_a_new_crawl_hash_no_stripped_text_again(origin, dest, tmp_path, monkeypatch):
    add_sites(origin, dest)
    hashed = []
    bands_of = edits.bands_of
    monkeypatch.setattr(edits, "bands_of", lambda texts: hashed.extend(texts) or bands_of(texts))
    cc.corpus(dest, "web", strip_boilerplate=True)
    assert len(hashed) == 48

    hashed.clear()
    pages = {f"https://new.example/{page}": f"Menu\n{prose(f'new {page}', 30)}" for page in range(3)}
    add_documents(origin, dest, NEWER, pages)
    (tmp_path / "takedowns.txt").write_text("https://s4.example/2\n")
    again = cc.corpus(dest, "web", strip_boilerplate=True, exclude=tmp_path / "takedowns.txt")
    assert (len(hashed), again.documents_hashed) == (3, 3)
