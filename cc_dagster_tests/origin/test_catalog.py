import os
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from cc_dagster import InputError, fetch, list_crawls
from cc_dagster.core.settings import state_dir
from cc_dagster.testing import Fault
from cc_dagster_tests.helpers import CRAWL, wait_for


def test_offline_the_shipped_list_stands():
    events = []
    crawls = list_crawls(on_event=events.append)
    assert (crawls[0], crawls[-1], len(crawls)) == ("CC-MAIN-2013-20", "CC-MAIN-2026-43", 126)
    assert "last known list" in events[0].message


def test_the_real_catalog(origin, real_data):
    shipped = list_crawls()
    origin.put("collinfo.json", (real_data / "collinfo" / "collinfo-2026-08.json").read_bytes())
    assert list_crawls(refresh=True) == shipped[:118]


def test_the_catalog_is_cached(origin):
    origin.crawls += ["CC-MAIN-2024-26", CRAWL, "CC-MAIN-2012"]
    assert list_crawls() == list_crawls() == [CRAWL, "CC-MAIN-2024-26"]
    assert len(origin.requests) == 1


def test_callers_that_start_together_ask_once_and_agree(origin):
    origin.crawls.append(CRAWL)
    origin.script("collinfo.json", Fault(delay=0.5))
    with ThreadPoolExecutor() as pool:
        first = pool.submit(list_crawls)
        wait_for(lambda: origin.requests)
        assert list_crawls() == first.result() == [CRAWL]
    assert len(origin.requests) == 1


@pytest.mark.parametrize(
    "fault",
    [
        Fault(drop=True),
        Fault(cut_after=20),
        Fault.error_page(),
        Fault.slow_down(),
        Fault.firewall(),
        *(
            Fault(status=200, body=body)
            for body in (b"", b"[]", b"{}", b"[1]", b'[{"id": "../x"}]', b"\x1f\x8bx")
        ),
    ],
)
def test_a_bad_reply_keeps_the_last_list_and_is_not_repeated(origin, fault):
    origin.crawls.append(CRAWL)
    list_crawls()
    origin.script("collinfo.json", fault)
    assert list_crawls(refresh=True) == list_crawls() == [CRAWL]
    assert len(origin.requests) == 2


@pytest.mark.parametrize(
    ("crawl", "subset", "message"),
    [
        ("CC-MAIN-2024-23", "wet", f"no crawl 'CC-MAIN-2024-23'. Did you mean {CRAWL}"),
        ("CC-MIAN-2024-22", "wet", f"Did you mean {CRAWL}"),
        ("2024-22", "wet", f"Did you mean {CRAWL}"),
        ("lates", "wet", "Did you mean latest"),
        ("cc-main-2012", "warc", "ARC files.*CC-MAIN-2013-20"),
        (CRAWL, "wett", "Did you mean wet"),
        (CRAWL, "segment", "directories.*--segment"),
        (CRAWL, "wat", "no wat list.*not be published yet"),
        ("CC-MAIN-2014-35", "robotstxt", "starts with about CC-MAIN-2016-36"),
        ("CC-NEWS-2024-01", "wet", "only as warc"),
        ("CC-NEWS-2016-07", "warc", "first news month is CC-NEWS-2016-08"),
        ("CC-NEWS-2024-13", "warc", "CC-NEWS-YYYY-MM"),
        ("CC-NEWS-2090-01", "warc", "no list of files yet"),
    ],
)
def test_bad_names_get_the_nearest_choice(origin, dest, crawl, subset, message):
    origin.add_crawl(CRAWL)
    origin.add_crawl("CC-MAIN-2014-35")
    with pytest.raises(InputError, match=message):
        fetch(crawl, subset, dest)
    assert not dest.exists()


@pytest.mark.parametrize(
    ("crawl", "subset"), [("pdfs.warc.gz", "wet"), ("1999-01", "wet"), (CRAWL, "images")]
)
def test_nothing_is_suggested_for_a_far_miss(dest, crawl, subset):
    with pytest.raises(InputError, match="There is no") as error:
        fetch(crawl, subset, dest)
    assert "Did you mean" not in str(error.value)


def let_pass(seconds):
    for path in state_dir().glob("catalog*/*"):
        os.utime(path, (time.time(), path.stat().st_mtime - seconds))


def test_a_failed_request_is_repeated_with_backoff_and_named_meanwhile(origin):
    origin.crawls.append(CRAWL)
    list_crawls()
    let_pass(9 * 3600)
    origin.crawls.append("CC-MAIN-2024-26")
    origin.script("collinfo.json", Fault.slow_down(), Fault.slow_down())
    for seconds, requests in [(0, 2), (30, 2), (31, 3), (90, 3)]:
        let_pass(seconds)
        assert list_crawls("latest", on_event=(events := []).append) == [CRAWL]
        assert "503" in events[-1].message and "9 hours ago" in events[-1].message
        assert len(origin.requests) == requests
    let_pass(31)
    assert list_crawls("latest", on_event=(events := []).append) == ["CC-MAIN-2024-26"]
    assert events == []


@pytest.mark.parametrize("content", ["", "[]"])
def test_an_empty_cache_is_not_fresh(origin, content):
    origin.crawls.append(CRAWL)
    list_crawls()
    (cache,) = state_dir().glob("catalog*/*.json")
    cache.write_text(content)
    assert list_crawls("latest") == [CRAWL]


@pytest.mark.parametrize(
    ("text", "weeks"),
    [
        ("last:2", [26, 30]),
        ("LAST:9", [10, 22, 26, 30]),
        ("cc-main-2024-30, CC-MAIN-2024-10,latest,", [30, 10]),
        (f"{CRAWL}..latest", [22, 26, 30]),
        ("CC-MAIN-2024-26..CC-MAIN-2024-33", [26, 30, 33]),
    ],
)
def test_texts_that_name_several_crawls(origin, text, weeks):
    origin.crawls += [f"CC-MAIN-2024-{week}" for week in (10, 22, 26, 30)]
    assert list_crawls(text) == [f"CC-MAIN-2024-{week}" for week in weeks]


def test_news_months_need_no_catalog(origin):
    months = ["CC-NEWS-2024-11", "CC-NEWS-2024-12", "CC-NEWS-2025-01"]
    assert list_crawls("CC-NEWS-2024-11..CC-NEWS-2025-01") == months
    assert list_crawls("CC-NEWS-last:2")[1:] == [f"CC-NEWS-{datetime.now(UTC):%Y-%m}"]
    assert origin.requests == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("last:0", "needs a number"),
        (f"{CRAWL}..", "not a range"),
        (f"{CRAWL}..CC-MAIN-2020-05", f"Write CC-MAIN-2020-05..{CRAWL}"),
        (f"{CRAWL}..CC-NEWS-2025-01", "two crawls or two news months"),
        (",", "no crawl"),
    ],
)
def test_bad_ranges(origin, text, message):
    with pytest.raises(InputError, match=message):
        list_crawls(text)


def test_a_function_for_one_crawl_points_to_list_crawls(dest):
    with pytest.raises(InputError, match=r"list_crawls\('last:6'\)"):
        fetch("last:6", "wet", dest)
