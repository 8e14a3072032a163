"""The documents assets."""

import pyarrow.parquet as pq
import pytest
from dagster._core.definitions.data_version import CachingStaleStatusResolver
from dagster._core.loader import LoadingContextForTest

from cc_dagster import Snapshot, extract
from cc_dagster.testing import make_wet
from cc_dagster_tests.helpers import CRAWL, manifest
from cc_dagster_tests.orchestration.conftest import DOCUMENTS, WET, failure, launchpad, rows, shown

LATER = "CC-MAIN-2024-26"


def staleness(built, key, partition):
    resolver = CachingStaleStatusResolver(
        built.instance, built.defs.resolve_asset_graph(), LoadingContextForTest(built.instance)
    )
    return resolver.get_status(key, partition).value


@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.slow
def test_staleness_follows_content_and_not_the_catalog(origin, project, dest, shards):
    keys = origin.add_crawl(CRAWL)
    built = project(shards=shards)
    assert built.run("wet", "documents", partition=CRAWL).success
    origin.add_crawl(LATER)
    built.run("catalog")
    built.materialize("wet", CRAWL)
    assert staleness(built, WET, CRAWL) == staleness(built, DOCUMENTS, CRAWL) == "FRESH"
    origin.put(keys[0], make_wet(keys[0], 2))
    (dest / keys[0]).unlink()
    built.materialize("wet", CRAWL)
    assert staleness(built, DOCUMENTS, CRAWL) == "STALE"


def test_a_new_extractor_marks_documents_stale(project, monkeypatch):
    def code_version():
        return project(languages=["isl"]).defs.resolve_asset_graph().get(DOCUMENTS).code_version

    assert code_version() == "1 isl 0"  # Dagster has stored this, so any other text marks partitions as stale
    monkeypatch.setattr("cc_dagster.documents.extractors.names.WET", "wet/2")
    assert code_version() == "1 isl 0 wet/2"


def test_documents_metadata(origin, project):
    origin.add_crawl(CRAWL)
    built = project(languages=["isl"])
    assert "common_crawl/wet is not materialized for CC-MAIN-2024-22" in failure(
        built.run("documents", partition=CRAWL)
    )
    built.materialize("wet", CRAWL)
    found = built.materialize("documents", CRAWL)
    assert found["documents_kept"] == found["dagster/partition_row_count"] == 6
    assert (rows(found["languages"]), rows(found["dropped_by_reason"])) == (
        [("isl", 6)],
        [("other_language", 18)],
    )
    assert found["summary"].startswith("6 documents, ") and found["filters"] == "first language isl"
    assert found["filter_values"]["languages"] == ["isl"]
    assert found["content_version"] == Snapshot(found["destination"], found["data_version"]).content_version
    assert "isl > Generated page 3" in shown(found["preview"])[0]
    assert all(column.description for column in found["dagster/column_schema"].columns)
    assert found["dagster/column_lineage"].deps_by_column["text"][0].asset_key == WET


def test_documents_that_discard_their_sources(origin, project, dest):
    origin.add_crawl("CC-NEWS-2016-08", "warc")
    found = project(subsets=["news"], discard_sources=True).materialize("news_documents", "2016-08")
    assert (found["documents_kept"], found["requests"]) == (24, 3)
    assert {row["status"] for row in manifest(dest).values()} == {"discarded"}


def test_documents_that_discard_show_the_origin_as_their_upstream(project):
    graph = project(discard_sources=True).defs.resolve_asset_graph()
    (parent,) = graph.get(DOCUMENTS).parent_keys
    assert parent.path == ["common_crawl", "wet_at_origin"] and not graph.get(parent).is_materializable
    assert graph.get(DOCUMENTS).pools == {"common_crawl"}
    assert project().defs.resolve_asset_graph().get(DOCUMENTS).pools == {"common_crawl_extraction"}


@pytest.mark.parametrize("discard_sources", [False, True])
@pytest.mark.slow
def test_shards_make_one_snapshot(origin, project, dest, tmp_path, discard_sources):
    origin.add_crawl(CRAWL)
    built = project(shards=2, discard_sources=discard_sources)
    if not discard_sources:
        built.materialize("wet", CRAWL)
    found = built.materialize("documents", CRAWL)
    assert (found["shards"], found["sources_extracted"], found["documents_kept"]) == (2, 3, 24)
    assert len(origin.data_requests) == 3
    assert len(list(dest.glob("snapshots/*"))) == 2  # of the sources, and of the documents
    plain = extract(CRAWL, "wet", tmp_path / "plain", discard_sources=True)
    assert (found["data_version"], found["content_version"]) == (plain.data_version, plain.content_version)


def test_real_pages_are_previewed_as_stored_and_filtered_by_any_label(origin, project, dest, real_data):
    (key,) = origin.add_crawl(CRAWL, files=1)
    origin.put(key, max((path.read_bytes() for path in real_data.glob("records/*.wet.gz")), key=len))
    built = project(discard_sources=True)
    found = built.materialize("documents", CRAWL)
    stored = pq.read_table(Snapshot(dest, found["data_version"]).locations[0]).to_pylist()
    entries = [entry.replace(" ", "") for entry in shown(found["preview"])]
    assert len(entries) >= 3 and all(map(str.startswith, entries, (row["url"] for row in stored)))

    wide = built.materialize(
        "documents", CRAWL, config=launchpad("documents", languages=["en"], any_language=True)
    )
    assert wide["filters"] == "any language eng"
    assert wide["documents_kept"] == sum("eng" in row["languages"] for row in stored)
    assert wide["documents_kept"] > sum(row["language"] == "eng" for row in stored)
