"""Users' own assets, built on the resource."""

import dagster as dg
import pytest

from cc_dagster import CommonCrawlResource, Query, Selection, Snapshot, crawl_partitions, fetch
from cc_dagster.testing import Fault, StandIn
from cc_dagster_tests.helpers import CRAWL, assert_mirrored
from cc_dagster_tests.orchestration.conftest import observations, values
from cc_dagster_tests.services import module


def test_own_assets_fetch_and_extract(origin, instance, dest, tmp_path):
    keys = origin.add_crawl(CRAWL)
    origin.script(keys[0], Fault.slow_down())

    @dg.asset(partitions_def=crawl_partitions)
    def files(context: dg.AssetExecutionContext, cc: CommonCrawlResource) -> dg.MaterializeResult:
        return cc.fetch(context, "wet", selection=Selection(limit=2))

    @dg.asset(partitions_def=crawl_partitions)
    def texts(context: dg.AssetExecutionContext, cc: CommonCrawlResource, files: Snapshot):
        fetch(CRAWL, "wet", dest)  # a later download, which must not take the input's place
        return cc.extract(context, "wet", sources=files, languages=["isl"])

    resources = {"cc": CommonCrawlResource(destination=str(dest))}
    result = dg.materialize([files, texts], partition_key=CRAWL, instance=instance, resources=resources)
    downloaded, extracted = (event.materialization for event in result.get_asset_materialization_events())
    assert (values(downloaded)["coverage"], values(downloaded)["retries"]) == ("2 of 3 files", 1)
    assert values(extracted)["documents_kept"] == 4
    assert extracted.tags["dagster/data_version"] == result.output_for_node("texts").data_version


def test_an_own_asset_gets_pages_and_their_documents(origin, dest):
    origin.add_indexed_crawl(CRAWL)
    cc, query = CommonCrawlResource(destination=str(dest), workers=1), Query(domains=["example.org"])
    with dg.build_asset_context(partition_key=CRAWL) as context:
        assert cc.pages(context, query).metadata["pages"] == 21
        assert cc.pages(context, query, extract=True).metadata["documents_kept"] == 18


def test_an_own_asset_builds_a_corpus(origin, dest):
    module("duckdb"), module("rensa")
    origin.add_crawl(CRAWL, files=2)
    cc = CommonCrawlResource(destination=str(dest), workers=1)

    @dg.asset
    def training(context: dg.AssetExecutionContext):
        both = cc.extract(context, "wet", crawl=CRAWL, selection=Selection()).value
        first = cc.extract(context, "wet", crawl=CRAWL, selection=Selection(limit=1)).value
        assert len(both) == 2
        return cc.corpus(context, "mine", documents=[first], where="language = 'isl'", dedup="exact")

    result = dg.materialize([training])
    found = values(result.get_asset_materialization_events()[0].materialization)
    assert (found["documents_read"], found["documents_kept"]) == (8, 2)
    assert result.output_for_node("training").data_version == found["data_version"]


def test_an_own_asset_that_fails_keeps_its_stats(origin, instance, dest):
    keys = origin.add_crawl(CRAWL)
    origin.remove(keys[0])

    @dg.asset
    def listed(context: dg.AssetExecutionContext, cc: CommonCrawlResource):
        return cc.download(context, keys)

    with pytest.raises(dg.Failure, match="1 of 3 files failed"):
        dg.materialize(
            [listed], instance=instance, resources={"cc": CommonCrawlResource(destination=str(dest))}
        )
    (found,) = observations(instance, listed.key)
    assert (found["files_downloaded"], found["failure_kind"]) == (2, "origin")


def test_a_multi_asset_names_each_result(origin, instance, dest):
    keys = origin.add_crawl(CRAWL)

    @dg.multi_asset(specs=[dg.AssetSpec("one"), dg.AssetSpec("two")])
    def both(context: dg.AssetExecutionContext, cc: CommonCrawlResource):
        yield cc.download(context, keys[:1], files_only=True, asset_key=dg.AssetKey("one"))
        yield cc.download(context, keys[1:], files_only=True, asset_key=dg.AssetKey("two"))

    result = dg.materialize(
        [both], instance=instance, resources={"cc": CommonCrawlResource(destination=str(dest))}
    )
    events = result.get_asset_materialization_events()
    assert [
        (event.asset_key.path, values(event.materialization)["files_downloaded"]) for event in events
    ] == [
        (["one"], 1),
        (["two"], 2),
    ]


def test_a_unit_test_can_call_an_asset_with_a_stand_ins_settings(dest):
    @dg.asset
    def newest(context: dg.AssetExecutionContext, cc: CommonCrawlResource):
        return cc.fetch(context, "wet", crawl="latest")

    with StandIn() as origin:  # unlike the fixture, this leaves the environment pointing nowhere
        keys = origin.add_crawl(CRAWL)
        resource = CommonCrawlResource(destination=str(dest), settings=origin.settings(threads=2), threads=3)
        assert resource.settings().threads == 3
        assert newest(dg.build_asset_context(), resource).value.locations == [str(dest / key) for key in keys]
        assert dg.materialize([newest], resources={"cc": resource}).success
        origin.remove(f"crawl-data/{CRAWL}/wet.paths.gz")
        with pytest.raises(dg.Failure, match="no wet list"):
            newest(dg.build_asset_context(), resource)
        assert_mirrored(origin, dest, keys)


@pytest.mark.parametrize(("given", "kept"), [("10MB", "10MB"), (2e7, "20000000")])
def test_the_bandwidth_is_a_number_or_has_a_unit(given, kept):
    settings = CommonCrawlResource(destination="x", max_bandwidth=given, workers=3).settings()
    assert (settings.max_bandwidth, settings.workers) == (kept, 3)
