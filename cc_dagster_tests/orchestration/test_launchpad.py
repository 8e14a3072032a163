"""What the launchpad's values do, and what a run says about them."""

import logging
import re
from unittest import mock

import dagster as dg
import pytest

from cc_dagster import Selection, remove
from cc_dagster.orchestration.recorded import recorded_selection
from cc_dagster.testing import StandIn
from cc_dagster.testing.archives import make_file
from cc_dagster_tests.helpers import CRAWL
from cc_dagster_tests.orchestration.conftest import WET, failure, launchpad, logged, shown, values


@pytest.fixture
def built(origin, project):
    origin.add_crawl(CRAWL, files=6, documents=1)
    return project(selection={"sample": 2})


def launch(built, name="wet", **config):
    """The number of files that the run took, and its warnings."""
    result = built.run(name, partition=CRAWL, config=launchpad(name, **config))
    assert result.success, failure(result)
    found = values(result.get_asset_materialization_events()[-1].materialization)
    files = found.get("sources_selected") or found["files_selected"]
    warnings = shown(found.get("warnings", ""))
    assert warnings == logged(built.instance, result, logging.WARNING)
    return files, " ".join(warnings)


@pytest.mark.parametrize(
    ("name", "arguments"), [("wet", {}), ("wet", {"shards": 2}), ("documents", {"discard_sources": True})]
)
@pytest.mark.slow
def test_a_default_run_never_shrinks_a_partition(origin, project, name, arguments):
    origin.add_crawl(CRAWL, files=6, documents=1)
    built = project(selection={"sample": 2}, **arguments)
    raised = built.materialize(name, CRAWL, config=launchpad(name, sample=4))
    again = built.materialize(name, CRAWL)
    assert (again["data_version"], again["selection"]) == (raised["data_version"], "sample=4, seed=0")


def terminate(built, **config):
    """Launches a run, and terminates it as soon as its step looks at the partition's history."""
    instance, fetch = built.instance, built.instance.fetch_materializations

    def fetch_and_terminate(*arguments, **keywords):
        instance.report_run_canceling(instance.get_runs()[0])
        return fetch(*arguments, **keywords)

    with (
        mock.patch("cc_dagster.orchestration.monitor._CHECK_RUN_EVERY", 0),
        mock.patch.object(instance, "fetch_materializations", fetch_and_terminate),
    ):
        result = built.run("wet", partition=CRAWL, config=launchpad("wet", **config))
    assert result.dagster_run.status == dg.DagsterRunStatus.CANCELED


def test_a_click_resumes_a_raised_selection_that_did_not_finish(built, dest):
    terminate(built, sample=3)
    assert launch(built) == (3, "")
    terminate(built, sample="all")
    terminate(built)
    assert launch(built) == (6, "")
    terminate(built, sample=1)
    assert launch(built) == (6, "")

    terminate(built, sample=5)
    remove(dest, crawl=CRAWL)
    assert launch(built) == (2, "")
    remove(dest, crawl=CRAWL)
    terminate(built, sample=5)
    assert launch(built) == (5, "")


def test_a_selection_that_was_given_up_or_is_wrong_is_not_resumed(built):
    terminate(built, sample="all")
    assert launch(built, shrink=True)[0] == 2
    assert not built.run("wet", partition=CRAWL, config=launchpad("wet", segment="none")).success
    assert launch(built) == (2, "")


def test_warnings_come_first_from_every_step_and_name_keys(origin, project):
    keys = origin.add_crawl(CRAWL, files=4, documents=1)
    origin.remove(keys[0])
    built = project(shards=2)
    refusal = failure(built.run("wet", partition=CRAWL))
    assert "To finish without such files, add `allow_missing`." in refusal
    found = built.materialize("wet", CRAWL, config=launchpad("wet", allow_missing=True, seed=3))
    assert list(found)[:2] == ["summary", "warnings"]
    assert shown(found["warnings"]) == [
        "`seed` has no effect without a sample. Set `sample` to a number of files.",
        "`allow_missing` left out the 1 that `missing` names.",
    ]


@pytest.mark.parametrize("shards", [1, 2])
def test_a_base_url_in_the_launchpad_reaches_the_run(origin, project, shards):
    origin.add_crawl(CRAWL)
    with StandIn() as mirror:
        mirror.add_crawl(CRAWL)
        built = project(shards=shards)
        settings = {"destination": built.defs.resources["common_crawl"].destination}
        settings["base_url"] = mirror.environment["CC_DAGSTER_BASE_URL"]
        built.materialize("wet", CRAWL, config={"resources": {"common_crawl": {"config": settings}}})
        assert (len(mirror.data_requests), origin.data_requests) == (3, [])


def test_events_that_were_reported_by_hand_are_ignored(built):
    launch(built, sample=4)
    for _ in range(3):
        built.instance.report_runless_asset_event(dg.AssetMaterialization(WET, partition=CRAWL))
    assert launch(built, "documents") == (4, "")
    assert launch(built) == (4, "")


def test_turning_on_discard_sources_does_not_shrink_the_documents(built):
    launch(built, sample=3)
    launch(built, "documents")
    assert launch(built, "documents", discard_sources=True)[0] == 3


def test_any_other_selection_is_honoured_and_says_when_it_shrinks(built):
    assert launch(built, sample="all") == (6, "")
    files, warnings = launch(built, sample=4)
    assert files == 4 and "shrinks the partition from 6 to 4 files" in warnings
    files, warnings = launch(built, shrink=True)
    assert files == 2 and "from 4 to 2 files" in warnings
    launch(built, sample=1)
    assert launch(built) == (2, "")


@pytest.mark.parametrize(
    ("config", "files", "warning"),
    [
        ({"sample": None}, 6, "`sample` is blank, which takes every file"),
        ({"limit": 5}, 2, "`limit: 5` adds no files, because `sample: 2` also applies. Set `sample: all`"),
        ({"sample": "all", "seed": 3}, 6, "`seed` has no effect"),
    ],
)
def test_a_surprising_value_gets_a_warning(built, config, files, warning):
    took, warnings = launch(built, **config)
    assert took == files and warning in warnings


def test_the_advice_for_a_bad_number_works(built):
    assert "write `sample: all`" in failure(
        built.run("wet", partition=CRAWL, config=launchpad("wet", sample=0))
    )
    assert launch(built, sample="all", limit=5) == (5, "")


def test_the_documents_launchpad_names_what_it_ignores(built, tmp_path):
    launch(built)
    assert launch(built, "documents") == (2, "")
    config = launchpad("documents", sample=5)
    config["resources"] = {"common_crawl": {"config": {"destination": str(tmp_path / "other")}}}
    ignored = logged(built.instance, built.run("documents", partition=CRAWL, config=config), logging.WARNING)
    assert [text.partition(",")[0] for text in ignored] == [
        "`sample` has no effect here",
        "`destination` has no effect here",
    ]


@pytest.mark.parametrize(
    ("words", "selection"),
    [
        ("all", Selection()),
        ("sample=10, seed=-3, limit=5", Selection(sample=10, seed=-3, limit=5)),
        ("segment=17.80, part=warc", Selection(segment="17.80", part="warc")),
    ],
)
def test_a_selection_that_was_recorded_only_in_words(words, selection):
    assert recorded_selection({"selection": words}) == selection


@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.slow
def test_a_log_opens_with_the_files_and_their_size(origin, project, instance, shards):
    origin.add_crawl(CRAWL, files=6, documents=1)
    built = project(selection={"sample": 2}, shards=shards)
    opening = logged(instance, built.run("wet", partition=CRAWL))[0]
    assert opening.startswith("Taking 2 of 6 files (sample=2, seed=0), about 130.0 MB")
    opening = logged(instance, built.run("documents", partition=CRAWL))[0]
    assert re.fullmatch(r"Taking the 2 files of common_crawl/wet, [\d.]+ kB in all.", opening)


def test_news_can_be_chosen_by_day(origin, project):
    folder = "crawl-data/CC-NEWS/2025/01"
    keys = [f"{folder}/CC-NEWS-202501{day:02}000000-0000{day}.warc.gz" for day in range(1, 6)]
    for key in keys:
        origin.put(key, make_file(key, 1))
    origin.put_list("CC-NEWS-2025-01", "warc", keys)
    built = project(subsets=["news"], selection={"days": "last:2"})
    found = built.materialize("news", "2025-01")
    assert found["selection_values"] == {"days": "last:2"}
    taken = {request.key for request in origin.data_requests}
    assert set(keys[3:]) <= taken and taken.isdisjoint(keys[:2])
