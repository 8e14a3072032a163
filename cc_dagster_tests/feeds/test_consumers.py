"""`status` and `remove` know what each consumer has not had."""

import cc_dagster as cc
from cc_dagster.cli.status_text import describe_status
from cc_dagster_tests.helpers import CRAWL

OLDER = "CC-MAIN-2024-10"


def backlogs(dest):
    return {one.name: (one.unread_documents, one.unread_files) for one in cc.status(dest).consumers}


def test_the_backlog_is_what_the_next_read_gives_and_a_removal_names_it(origin, dest):
    for crawl in (OLDER, CRAWL):
        origin.add_crawl(crawl, files=2, documents=4)
        cc.extract(crawl, "wet", dest, selection=cc.Selection(), languages="eng")
    with cc.Feed(dest, "slow").read(limit=1), cc.Feed(dest, "narrow", crawls=CRAWL).read():
        pass
    assert backlogs(dest) == {"narrow": (0, 0), "slow": (6, 3)}

    cc.extract(CRAWL, "wet", dest)  # each record counts once, though two recipes have it
    assert backlogs(dest) == {"narrow": (4, 2), "slow": (10, 3)}
    assert f"narrow    4 documents   {CRAWL}" in describe_status(cc.status(dest))
    (warning,) = cc.remove(dest, crawl=OLDER, dry_run=True).warnings
    assert "The consumer slow has not had 2 of these documents" in warning
    assert cc.remove(dest, only="files", dry_run=True).warnings == []

    with cc.Feed(dest, "slow").read():
        pass
    assert backlogs(dest)["slow"] == (0, 0) and cc.remove(dest, crawl=OLDER).warnings == []
