"""Extractors, details, types and sites in the factory and the launchpad."""

from dataclasses import replace

import pytest

from cc_dagster import InputError
from cc_dagster.documents.options import DocumentOptions
from cc_dagster.orchestration.recorded import Materialization
from cc_dagster.orchestration.wiring import _has_filters
from cc_dagster_tests.documents.helpers import response, zipped
from cc_dagster_tests.orchestration.conftest import launchpad, shown


@pytest.mark.slow
def test_news_of_some_sites_with_details(origin, project, tmp_path):
    (key,) = origin.add_crawl("CC-NEWS-2016-08", "warc", files=1)
    head = b'<title>Rain at last</title><meta property="article:published_time" content="2016-08-01">'
    page = b"<html><head>%b</head><body><p>It rained.</p></body></html>" % head
    origin.put(key, zipped(*(response(n, page, url=f"https://{n}.example/") for n in range(3))))
    (tmp_path / "out.txt").write_text("1.example\n")
    options = {
        "details": True,
        "extractor": "fast",
        "domains": "0.example,1.example",
        "discard_sources": True,
    }
    built = project(subsets=["wet", "news"], **options)
    config = launchpad("news_documents", exclude=[str(tmp_path / "out.txt")])
    found = built.materialize("news_documents", "2016-08", config=config)
    assert shown(found["preview"]) == [
        "https://0.example/ title: Rain at last published 2016-08-01, eng > It rained."
    ]
    assert (
        found["extractor"].startswith("fast/2")
        and found["dagster/column_schema"].columns[-1].name == "opt_out"
    )

    made = Materialization(found, 0, "", None)
    wanted = DocumentOptions(**options)
    assert _has_filters(wanted, "warc", None, made)
    for change in ({"details": False}, {"extractor": None}, {"domains": "0.example"}, {"mime": "text/plain"}):
        assert not _has_filters(replace(wanted, **change), "warc", None, made)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"extractor": "fast"}, "extractor would apply to no asset"),
        ({"subsets": ["news"], "extractor": "best"}, "main, markdown or fast"),
        ({"queries": {"a": {"domains": "a.example", "extract": False, "details": True}}}, "details applies"),
    ],
)
def test_an_option_that_cannot_work_is_refused(project, arguments, words):
    with pytest.raises(InputError, match=words):
        project(**arguments)
