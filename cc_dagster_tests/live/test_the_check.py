"""Runs check_service.py against the stand-in: once sound, and once with each assumption broken."""

import gzip
import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from cc_dagster.testing import Fault, Page
from cc_dagster_tests.helpers import CRAWL, REPOSITORY
from cc_dagster_tests.live import check_service
from cc_dagster_tests.live.check_service import ASSUMPTIONS, SWITCH, URLS

pytestmark = pytest.mark.slow

LIST = f"crawl-data/{CRAWL}/robotstxt.paths.gz"
SMALL = f"crawl-data/{CRAWL}/segments/1800000000000.0/robotstxt/SITES-00000.warc.gz"
WARC = SMALL.replace("robotstxt", "warc")
CLUSTER = f"cc-index/collections/{CRAWL}/indexes/cluster.idx"
TABLE = f"cc-index/table/cc-main/warc/crawl={CRAWL}/subset=warc/part-00000.gz.parquet"
PAGES = [Page(f"https://example.org/{path}") for path in ("a", "b", "c", "d", "robots.txt")]


@pytest.fixture
def service(origin):
    origin.several_ranges = True
    origin.add_indexed_crawl(CRAWL, PAGES, files=1, block_lines=3)
    origin.put_list(CRAWL, "robotstxt", [SMALL])
    origin.put(WARC, origin.get(WARC), part_size=64 << 20)
    put_catalog(origin, "2024-05-31T01:00:00")
    return origin


def put_catalog(origin, to):
    origin.put("collinfo.json", json.dumps([{"id": CRAWL, "from": "2024-05-17T23:00:00", "to": to}]).encode())


def run_check(without=()):
    """The exit status, the verdict on each assumption by its function's name, and the output."""
    environment = {name: value for name, value in os.environ.items() if name not in (SWITCH, *without)}
    words = [sys.executable, "-m", "pytest", "-n0", "-p", "no:cacheprovider", check_service.__file__]
    words += ["--basetemp", Path(os.environ["CC_DAGSTER_STATE_DIR"]).with_name("check")]
    done = subprocess.run(words, env=environment, cwd=REPOSITORY, capture_output=True, text=True)
    held = dict(re.findall(r"^\| (.+?) \| (yes|NO|not tried) \|", done.stdout, re.MULTILINE))
    return done.returncode, {each.__name__: held.get(each.__doc__) for each in ASSUMPTIONS}, done.stdout


def test_a_sound_service_passes(service):
    status, held, printed = run_check()
    assert (status, set(held.values())) == (0, {"yes"}), printed
    assert f": {len(service.requests)} requests" in printed


def test_it_asks_nobody_unless_it_is_told_whom(service):
    status, _, printed = run_check(without=URLS)
    assert status == 0 and f"set {SWITCH}=1" in printed and not service.requests


def test_it_keeps_to_forty_requests_at_an_overloaded_service(service):
    service.fault_rule = lambda request: Fault.slow_down() if len(service.requests) % 4 != 1 else None
    status, _, printed = run_check()
    assert (status, len(service.requests)) == (1, 40) and "allowance" in printed


def when_asked(origin, header, start, fault):
    origin.fault_rule = lambda request: fault if request.headers.get(header, "").startswith(start) else None


def drop_a_column(origin):
    table = pq.read_table(io.BytesIO(origin.get(TABLE))).drop_columns("content_languages")
    pq.write_table(table, file := io.BytesIO())
    origin.put(TABLE, file.getvalue())


def reindex(origin, name, changed):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(f"cc_dagster.testing.indexes.{name}", changed)
        origin.add_indexed_crawl(CRAWL, PAGES, files=1, block_lines=3)
    origin.put(WARC, origin.get(WARC), part_size=64 << 20)


BREAKS = {
    "catalog": lambda origin: origin.put("collinfo.json", b'{"crawls": []}'),
    "dates": lambda origin: put_catalog(origin, "2024-07-01T00:00:00"),
    "a_list": lambda origin: origin.put(LIST, gzip.compress(f"common-crawl/{SMALL}\n".encode())),
    "a_missing_key": lambda origin: origin.script(LIST.replace("robotstxt", "absent"), Fault.access_denied()),
    "a_small_files_etag": lambda origin: origin.put(SMALL, origin.get(SMALL), etag='"opaque"'),
    "a_suffix_range": lambda origin: when_asked(origin, "Range", "bytes=-100", Fault(ignore_range=True)),
    "resuming": lambda origin: when_asked(origin, "If-Range", '"', Fault(headers={"ETag": '"other"'})),
    "several_ranges": lambda origin: setattr(origin, "several_ranges", False),
    "the_columnar_index": drop_a_column,
    "the_cdx_index": lambda origin: origin.put(CLUSTER, b"".join(origin.get(CLUSTER).splitlines(True)[::-1])),
    "keys": lambda origin: reindex(
        origin, "_key_in", lambda _, url: f"org,example){url[19:]}".replace("b", "b/")
    ),
    "one_page": lambda origin: origin.put(WARC, b"\0" + origin.get(WARC), part_size=64 << 20),
    "a_warcs_etag": lambda origin: origin.put(WARC, origin.get(WARC), part_size=1000),
}


@pytest.mark.parametrize("name", [assumption.__name__ for assumption in ASSUMPTIONS])
def test_a_broken_assumption_fails_and_is_named(service, name):
    BREAKS[name](service)
    status, held, printed = run_check()
    assert (status, [each for each, verdict in held.items() if verdict == "NO"]) == (1, [name]), printed
