"""Which sources a run takes, what it says about that, and how shards share them."""

import asyncio
import shutil
from dataclasses import replace

import pytest

from cc_dagster import (
    IncompleteError,
    InputError,
    Selection,
    Settings,
    extract,
    extract_async,
    fetch,
    status,
    status_async,
)
from cc_dagster.core.events import ignore
from cc_dagster.core.wording import human_size
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.documents.extraction import ExtractionJob, sources_of_crawl
from cc_dagster.documents.options import ExtractionOptions
from cc_dagster.documents.recipe import make_recipe
from cc_dagster.jobs.shards import ShardedRun
from cc_dagster.store import open_store
from cc_dagster_tests.documents.helpers import ALL, notices
from cc_dagster_tests.helpers import CRAWL, cli


def test_without_a_selection_it_says_which_download_it_takes(origin, dest):
    origin.add_crawl(CRAWL, files=6)
    said = []
    for selection in (ALL, Selection(limit=1)):
        fetch(CRAWL, "wet", dest, selection=selection)
        extract(CRAWL, "wet", dest, dry_run=True, on_event=(events := []).append)
        said.append(notices(events))
    assert "6 files (the whole list)" in said[0] and "leaves out" not in said[0]
    assert "1 file (--limit 1)" in said[1] and "downloaded 5 more, which this run leaves out" in said[1]


def test_a_copy_without_the_hidden_folder_still_has_its_download(origin, dest, tmp_path):
    origin.add_crawl(CRAWL)
    first = extract(CRAWL, "wet", dest, selection=Selection(limit=2))
    copy = shutil.copytree(dest, tmp_path / "copy", ignore=shutil.ignore_patterns(".cc-dagster"))
    again = extract(CRAWL, "wet", copy)
    assert (again.sources_skipped, again.data_version) == (2, first.data_version)


def test_new_filters_after_a_discard_say_what_must_be_downloaded(origin, dest):
    keys = origin.add_crawl(CRAWL, files=6)[:4]
    size, first_four = sum(len(origin.get(key)) for key in keys), Selection(limit=4)
    extract(CRAWL, "wet", dest, selection=first_four, discard_sources=True)
    origin.requests.clear()
    preview = cli("extract", CRAWL, "wet", dest, "--min-length", 1, "--dry-run")
    with pytest.raises(IncompleteError) as error:
        extract(CRAWL, "wet", dest, min_length=1)
    for words in (preview.stderr, str(error.value)):
        assert f"4 sources ({human_size(size)})" in words and "`--discard-sources --limit 4`" in words
    assert "4 of them must be downloaded again" in preview.stdout and not origin.requests

    def on_event(event):
        if "downloaded again" in notices([event]):
            said.append((len(origin.data_requests), event.message))

    for dry_run in (True, False):
        said, options = (
            [],
            {"min_length": 1, "discard_sources": True, "dry_run": dry_run, "on_event": on_event},
        )
        result = asyncio.run(extract_async(CRAWL, "wet", dest, selection=first_four, **options))
        ((requests_before, message),) = said
        assert requests_before == 0 and human_size(size) in message
        assert (result.sources_to_download_again, result.bytes_to_download_again) == (4, size)


def test_status_shows_each_recipe(origin, dest):
    origin.add_crawl(CRAWL)
    results = [
        extract(CRAWL, "wet", dest, selection=ALL, languages=["isl"], min_length=1),
        extract(CRAWL, "wet", dest, selection=Selection(limit=2)),
    ]
    shown = {found.name: found for found in status(dest).documents}
    for result in results:
        found = shown[result.recipe]
        assert (found.files, found.rows, found.bytes) == (
            result.sources_selected,
            result.documents_kept,
            result.bytes_stored,
        )
    assert shown[results[0].recipe].description == "first language isl, at least 1 character; wet/1"


@pytest.mark.parametrize("discard", [False, True])
def test_shards_give_the_snapshot_of_an_unsharded_run(origin, dest, tmp_path, discard):
    keys = origin.add_crawl(CRAWL, files=3)
    expected = extract(CRAWL, "wet", tmp_path / "whole", selection=Selection(limit=2), languages=["eng"])
    origin.requests.clear()
    if not discard:
        fetch(CRAWL, "wet", dest, selection=Selection(limit=2))
    store = open_store(dest)
    run = ShardedRun(store, "run", "id")

    def job(**changes):
        crawl_subset = CrawlSubset(CRAWL, "wet")
        sources = sources_of_crawl(
            Selection(limit=2) if discard else None, discard=discard, allow_missing=False
        )
        recipe = replace(make_recipe(crawl_subset, ExtractionOptions(languages=["eng"])), **changes)
        return ExtractionJob(
            store=store, settings=Settings(), crawl_subset=crawl_subset, recipe=recipe, sources=sources
        )

    async def steps():
        await run.plan(job(), ignore)
        await asyncio.gather(*(run.run_shard(job(), (index, 3), ignore) for index in range(3)))
        assert len(list(dest.glob("documents/*/*/*/*"))) == 2
        assert not any(found.recipe for found in (await status_async(dest)).snapshots)
        return (await run.gather(job(), ignore))[0]

    result = asyncio.run(steps())
    assert (result.data_version, result.sources_extracted, result.documents_kept) == (
        expected.data_version,
        2,
        8,
    )
    assert sorted(request.key for request in origin.data_requests) == keys[:2]

    with pytest.raises(InputError, match="same versions on every worker"):
        asyncio.run(run.run_shard(job(extractor="wet/0"), (0, 3), ignore))
