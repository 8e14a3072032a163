from concurrent.futures import ThreadPoolExecutor

import pytest

from cc_dagster import InputError, fetch, list_crawls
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
