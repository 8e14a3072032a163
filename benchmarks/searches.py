"""The benchmarks of `search`: one URL's history, and the memory of large results."""

import gzip
import json
import random
import sys
import tempfile
from pathlib import Path

from benchmarks.clients import CC_DAGSTER, Measure, measure
from benchmarks.sandbox import Lab
from cc_dagster.crawls.ids import SHIPPED_CRAWLS
from cc_dagster.testing import Page, StandIn
from cc_dagster.testing.indexes import cdx_line, make_warcs

_LINE = 125
_LINES = 1_200_000
_LINES_IN_A_BLOCK = 3000


class _GeneratedCluster:
    """A cluster.idx of 150 MB whose bytes are made as they are asked for. One line leads to a real block."""

    def __init__(self, real_line: int, block_size: int) -> None:
        self._real_line = real_line
        self._block_size = block_size

    def __len__(self) -> int:
        return _LINES * _LINE

    def __getitem__(self, wanted: slice) -> bytes:
        first = wanted.start // _LINE
        lines = b"".join(map(self._line, range(first, -(-wanted.stop // _LINE))))
        return lines[wanted.start - first * _LINE : wanted.stop - first * _LINE]

    def _line(self, number: int) -> bytes:
        ending = "com" if number < self._real_line else "org" if number == self._real_line else "pl"
        rest = f" 20990101000000\tcdx-00000.gz\t0\t{self._block_size}\t1\n"
        return (f"{ending},a{number:07})/".ljust(_LINE - len(rest), "x") + rest).encode()


def one_urls_history(lab: Lab) -> None:
    """One URL in 120 crawls, where its place in cluster.idx moves from crawl to crawl"""
    crawls = SHIPPED_CRAWLS[-120:]
    for name, move in (("by about 0.2%", 0.002), ("by about 2%", 0.02), ("at random", 10.0)):
        choose, share = random.Random(0), 0.7
        with StandIn() as origin:
            for crawl in crawls:
                share = (share + choose.gauss(0, move)) % 1
                _, (row,) = make_warcs(crawl, [Page("https://example.org/about", "x")], files=1)
                block = gzip.compress(cdx_line(crawl, row).encode())
                folder = f"cc-index/collections/{crawl}/indexes"
                origin.put(f"{folder}/cdx-00000.gz", block)
                origin.put(
                    f"{folder}/cluster.idx", _GeneratedCluster(int(share * _LINES), len(block)), etag=""
                )
            origin.crawls += crawls
            _, log = _search(lab, origin, "last:120", "--url", "example.org/about", "--json")
        if json.loads(next(line for line in log.open() if line.startswith("{")))["pages"] != len(crawls):
            sys.exit("search did not find the URL in every crawl")
        size = sum(request.bytes_sent for request in origin.requests if request.key.endswith("cluster.idx"))
        requests = len(origin.data_requests)
        print(f"history, moving {name}: {size / 1e6:.0f} MB of cluster.idx; {requests} requests")


def memory_of_outputs(lab: Lab) -> None:
    """`search` for 600,000 and 1,800,000 hits, each with a digest of its own; one round"""
    crawl = SHIPPED_CRAWLS[-1]
    _, (row,) = make_warcs(crawl, [Page("https://example.org/", "x")], files=1)
    shard, cluster = bytearray(), []
    for start in range(0, 1_800_000, _LINES_IN_A_BLOCK):
        lines = []
        for number in range(start, start + _LINES_IN_A_BLOCK):
            host, path = f"h{number // 20:05}", f"articles/a-path-of-about-the-usual-length/{number:07}"
            part = "a" if number < 600_000 else "b"
            own = {
                "url": f"https://{host}.{part}.example.org/{path}",
                "content_digest": f"{number:032}"[::-1],
            }
            lines.append(cdx_line(crawl, row | own | {"url_surtkey": f"org,example,{part},{host})/{path}"}))
        block = gzip.compress("".join(lines).encode(), 1)
        cluster.append(f"{lines[0].partition(' {')[0]}\tcdx-00000.gz\t{len(shard)}\t{len(block)}\t1\n")
        shard += block
    outputs = {
        "--json": ["--json"],
        "--by digest": ["--by", "digest", "--output", lab.folder / "groups.parquet"],
    }
    with StandIn() as origin:
        origin.crawls.append(crawl)
        origin.put(f"cc-index/collections/{crawl}/indexes/cdx-00000.gz", bytes(shard))
        origin.put(f"cc-index/collections/{crawl}/indexes/cluster.idx", "".join(cluster).encode())
        for name, flags in outputs.items():
            peaks = []
            for domain in ("a.example.org", "example.org"):
                run, log = _search(lab, origin, crawl, "--domain", domain, *flags)
                peaks.append(f"{run.peak_mb:.0f} MB in {run.cpu_seconds:.0f} s of CPU")
                log.unlink()
            print(f"{name:24} peak {' and '.join(peaks)}", flush=True)


def _search(lab: Lab, origin: StandIn, *words: object) -> tuple[Measure, Path]:
    """Gives its measure, and the file with what it printed."""
    folder = Path(tempfile.mkdtemp(dir=lab.folder))
    where = ["--base-url", origin.base_url, "--catalog-url", origin.catalog_url, "--rate", 0]
    return measure([*CC_DAGSTER, "search", *words, *where], folder), folder / "log"
