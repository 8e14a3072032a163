import json

from cc_dagster.testing import Fault
from cc_dagster_tests.helpers import CRAWL, assert_mirrored, cli

CRAWLS = [CRAWL, "CC-MAIN-2024-26", "CC-MAIN-2024-30"]


def test_a_failed_crawl_does_not_stop_the_rest(origin, dest):
    keys = [origin.add_crawl(crawl, files=2) for crawl in CRAWLS]
    origin.remove(keys[0][0])
    done = cli("fetch", "last:3", "wet", dest, "--json", status=1)
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(line["crawl"], line["files_downloaded"], "error" in line) for line in lines] == [
        (CRAWLS[0], 1, True),
        (CRAWLS[1], 2, False),
        (CRAWLS[2], 2, False),
    ]
    assert f"1 of 3 crawls failed: {CRAWL}" in done.stderr
    assert_mirrored(origin, dest, keys[1] + keys[2])
    asked = [request.key.split("/")[1] for request in origin.data_requests]
    assert asked == sorted(asked)


def test_a_dry_run_adds_them_up(origin, dest):
    for crawl in CRAWLS:
        origin.add_crawl(crawl, files=2)
    printed = cli("fetch", f"{CRAWLS[1]}..latest", "wet", dest, "--dry-run").stdout
    assert printed.endswith("In all, for 2 crawls: 4 files, about 260.0 MB.\n")


def test_a_block_is_waited_out_once(origin, dest):
    origin.fault_rule = lambda request: Fault.firewall()
    done = cli("fetch", ",".join(CRAWLS), "wet", dest, "--max-blocked", 0, status=3)
    assert (len(origin.requests), done.stderr.count("Not tried")) == (1, 2)


def test_lists_go_into_a_folder_each(origin, dest):
    for crawl in CRAWLS:
        origin.add_crawl(crawl)
    cli("download-paths", "last:2", "wet", dest)
    assert sorted(path.parent.name for path in dest.glob("*/wet.paths.gz")) == CRAWLS[1:]


def test_latest_says_what_it_means_and_when_the_list_is_stale(origin, dest):
    origin.add_crawl("CC-MAIN-2026-43")
    origin.script("collinfo.json", Fault.slow_down())
    said = cli("fetch", "latest", "wet", dest, "--dry-run").stderr
    assert "The latest crawl is CC-MAIN-2026-43" in said and "may be stale" in said
