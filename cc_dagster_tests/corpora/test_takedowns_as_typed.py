import cc_dagster as cc
from cc_dagster.cli.corpus import summarize
from cc_dagster_tests.corpora.helpers import NEW, add_documents, prose, urls

TAKEDOWNS = """\
https://example.org/people/the-joneses'
https://example.org/wiki/École
https://example.org/shop?item=4&PHPSESSID=0123456789abcdef0123456789abcdef
example.net/forum/*
straße.example
https://example.org/never-crawled?page=2
"""
GONE = [
    "https://example.org/people/the-joneses'",
    "https://example.org/wiki/%C3%89cole",
    "https://example.org/wiki/%C3%A9cole",
    "https://example.org/shop?item=4",
    "https://example.net/forum/thread/1",
    "https://xn--strae-oqa.example/",
    "https://www2.example.com/",
    "https://a.xxx/",
]
KEPT = ["https://example.org/shop?item=5", "https://example.net/forums", "https://example.com/"]


def test_every_page_goes_and_the_lock_file_rebuilds_that(origin, dest, tmp_path):
    add_documents(origin, dest, NEW, *({url: prose(url, 30) for url in some} for some in (KEPT, GONE)))
    settings, events = origin.settings(workers=1), []
    files = [tmp_path / "takedowns.txt", tmp_path / "blocklist.txt"]
    files[0].write_text(TAKEDOWNS, "utf-8")
    files[1].write_text("Blocked\nwww2.example.com\nxxx\nabsent.example\n")
    result = cc.corpus(dest, "web", exclude=files, settings=settings, on_event=events.append)
    assert urls(result) == set(KEPT)
    assert (result.exclusion_lines, result.exclusion_lines_matched) == (9, 7)
    assert "7 of 9 lines" in summarize(result)
    assert "matched nothing:\n  https://example.org/never-crawled?page=2\n" in summarize(result) + "\n"
    assert "'Blocked', was skipped" in str(events) and "under .xxx" in str(events)
    rebuilt = cc.corpus(dest, "copy", from_lock=result.lock_file, settings=settings)
    assert rebuilt.data_version == result.data_version
