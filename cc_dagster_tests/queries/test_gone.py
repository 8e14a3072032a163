import pytest

import cc_dagster as cc
from cc_dagster.testing import Page

OLD, NEW, NEWER = "CC-MAIN-2024-18", "CC-MAIN-2024-22", "CC-MAIN-2024-26"
URL = "https://example.org/page"


@pytest.mark.parametrize(
    ("later", "is_gone"),
    [
        ({NEW: Page(URL, "No.", status=404)}, True),
        ({NEW: Page(URL, "No.", status=410), NEWER: Page(URL, "Later.", status=503)}, True),
        ({NEW: Page(URL, "No.", status=404), NEWER: Page(URL, "The text.")}, False),
        ({NEW: Page(URL + "/", "No.", status=404)}, False),
    ],
)
def test_get_says_that_a_page_is_gone(origin, later, is_gone):
    crawls = {OLD: Page(URL, "The text."), **later}
    for crawl, page in crawls.items():
        origin.add_indexed_crawl(crawl, [page, Page("https://example.org/other")])
    events = []
    page = cc.get(URL, crawl=",".join(crawls), settings=origin.settings(), on_event=events.append)
    assert page.status == 200
    notices = [event.message for event in events if isinstance(event, cc.Notice)]
    said = f"This page is gone: it answered {later[NEW].status} on 2024-05-27. This is an earlier capture."
    assert notices == [said] * is_gone
