"""The benchmarks of single pages."""

import gzip
import json
import os
import random
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from warcio import ArchiveIterator

from benchmarks.clients import CC_DAGSTER, OURS, Measure, measure, median, print_start, print_times
from benchmarks.sandbox import URL, Lab
from benchmarks.searches import one_urls_history
from cc_dagster.testing import Fault, Page, StandIn
from cc_dagster.testing.indexes import Row, cdx_line, make_warcs

CRAWL = "CC-MAIN-2099-01"
TOOLKIT = "cdx_toolkit"

_BARE = "bare aiohttp loop"
_TOOLKIT_INTERVAL = 0.55  # its default for data.commoncrawl.org, which it knows by name
_DELAY = Fault(delay=0.02)
_LINES_IN_A_BLOCK = 3000
_PADDING = random.Random(0).randbytes(60_000).hex()  # keeps two hits too far apart to share a range


def _text(seed: int, size: int) -> str:
    """Text that packs to about this size, from five times as much, as HTML does."""
    return "".join(f"<div class='item'><a href='/x'>{word}</a></div>" for word in _words(seed, size // 10))


def _words(seed: int, count: int) -> list[str]:
    digits = random.Random(seed).randbytes(count * 7).hex()
    return [digits[start : start + 14] for start in range(0, len(digits), 14)]


def _scattered(count: int, size: int) -> list[Page]:
    wanted = [Page(f"https://example.org/{n:06}", _text(n, size)) for n in range(count)]
    return wanted + [Page(f"{page.url}/padding", _PADDING, mime="text/plain") for page in wanted]


def _new_folder(lab: Lab) -> Path:
    (lab.folder / "runs").mkdir(exist_ok=True)
    return Path(tempfile.mkdtemp(dir=lab.folder / "runs"))


def _run(lab: Lab, expected: int, *flags: object, paced: bool = False) -> tuple[Measure, dict[str, Any]]:
    """One query in a new destination, and its report."""
    folder = _new_folder(lab)
    rate = [] if paced else ["--rate", 0]
    result = measure([*CC_DAGSTER, "pages", CRAWL, folder / "out", *rate, "--json", *flags], folder)
    report = json.loads(next(line for line in (folder / "log").open() if line.startswith("{")))
    stored = sum(pq.read_metadata(path).num_rows for path in folder.glob("out/pages/*/*/*.parquet"))
    if stored != expected or report["wrong_digests"]:
        sys.exit(f"{flags} stored {stored} pages, not {expected}: {report}")
    shutil.rmtree(folder)
    return result, report


def beside_cdx_toolkit(lab: Lab) -> None:
    """1,200 pages of 20 kB scattered over 240 WARCs, with no pacing and 20 ms added to each reply"""
    count, results, requests = 1200, defaultdict(list), {}
    with StandIn() as origin:
        hits, query = _add_scattered(origin, count, files=240)
        start = _toolkit(lab, origin, hits[:1])
        for _ in range(lab.rounds):
            for name in (TOOLKIT, OURS, f"{OURS}, several"):
                origin.several_ranges = "several" in name
                origin.requests.clear()
                results[name].append(
                    _toolkit(lab, origin, hits) if name == TOOLKIT else _run(lab, count, *query)[0]
                )
                requests[name] = sum(request.key.startswith("crawl-data/") for request in origin.requests)
    print_start(TOOLKIT, start, results[TOOLKIT])
    print_times(results, TOOLKIT)
    for name, runs in results.items():
        print(
            f"{name:24} {count / median(runs):.0f} pages a second, "
            f"{median(results[TOOLKIT]) / median(runs):.1f}x; {requests[name]} requests for records"
        )


def at_default_rates(lab: Lab) -> None:
    """200 pages of 20 kB, one request each, at each tool's default rate and with 20 ms added to each reply"""
    count, rounds = 200, range(lab.rounds)
    with StandIn() as origin, ThreadPoolExecutor(2 * lab.rounds) as pool:  # they mostly sleep
        hits, query = _add_scattered(origin, count, files=count)  # or we would read across the gaps
        started = {
            TOOLKIT: pool.map(lambda _: _toolkit(lab, origin, hits, _TOOLKIT_INTERVAL), rounds),
            OURS: pool.map(lambda _: _run(lab, count, *query, paced=True)[0], rounds),
        }
        results = {name: list(measures) for name, measures in started.items()}
    requests = sum(request.key.startswith("crawl-data/") for request in origin.requests)
    if requests != 2 * lab.rounds * count:
        sys.exit(f"The runs sent {requests} requests for records, and not one for each page.")
    print_times(results, OURS)


def _add_scattered(origin: StandIn, count: int, *, files: int) -> tuple[list[Row], list[str]]:
    """Gives the rows of the pages, and the flags of our query for them."""
    rows = origin.add_indexed_crawl(
        CRAWL, _scattered(count, 20_000), files=files, block_lines=_LINES_IN_A_BLOCK, group_rows=10_000
    )
    origin.fault_rule = lambda request: _DELAY
    hits = [row for row in rows if row["content_languages"]]
    return hits, ["--domain", "example.org", "--mime", "text/html", "--base-url", origin.base_url]


def _served_line(row: Row) -> str:
    key, time, fields = cdx_line(CRAWL, row).split(" ", 2)
    return json.dumps({"urlkey": key, "timestamp": time, **json.loads(fields)}) + "\n"


def _toolkit(lab: Lab, origin: StandIn, hits: Sequence[Row], interval: float = 0) -> Measure:
    """It needs an index server, so one key plays that: all hits, and then the 400 that ends the pages."""
    folder = _new_folder(lab)
    index = f"index-{folder.name}"
    origin.put(index, "".join(map(_served_line, hits)).encode())
    origin.script(index, _DELAY, Fault(status=400))
    program = ["env", f"CDXT_DEFAULT_MIN_RETRY_INTERVAL={interval}", f"CDXT_CACHE_DIR={folder}"]
    program += [Path(sys.executable).with_name("cdxt"), "--source", origin.base_url + index, "warc"]
    program += ["--warc-download-prefix", origin.base_url.rstrip("/"), "--prefix", folder / "out"]
    result, stored = measure([*program, "example.org/*"], folder), 0
    for path in folder.glob("out*.warc.gz"):
        with path.open("rb") as file:
            stored += sum(record.rec_type == "response" for record in ArchiveIterator(file))
    if stored != len(hits):
        sys.exit(f"{TOOLKIT} stored {stored} pages, not {len(hits)}")
    shutil.rmtree(folder)
    return result


def _serve_warcs(lab: Lab, pages: Sequence[Page], count: int) -> tuple[list[str], list[Row]]:
    """`count` keys for one WARC of these pages, and its rows."""
    warcs, rows = make_warcs(CRAWL, pages, files=1)
    keys = [
        f"crawl-data/{CRAWL}/segments/1720763514759.{n // 1000}/warc/"
        f"CC-MAIN-20990101000000-20990101030000-{n:05}.warc.gz"
        for n in range(count)
    ]
    served = lab.folder / "served"
    served.mkdir(exist_ok=True)
    (served / "warc").write_bytes(*warcs.values())
    for key in keys:
        (served / key).parent.mkdir(parents=True, exist_ok=True)
        (served / key).symlink_to(served / "warc")
    return keys, rows


def _serve_index(lab: Lab, lines: Iterable[str], other_blocks: int = 0) -> int:
    """Sorted CDX lines of example.org, amid other blocks that only cluster.idx has. Returns its size."""
    folder = lab.folder / f"served/cc-index/collections/{CRAWL}/indexes"
    folder.mkdir(parents=True)
    lines, before = iter(lines), other_blocks * 3 // 4

    def others(ending: str, count: int) -> Iterator[str]:
        for n in range(count):
            key = f"{ending},site{n:07})/articles/a-path-of-about-the-usual-length/with-a-title?id={n}"
            yield f"{key} 20990101000000\tcdx-{1 + n // 4000:05}.gz\t{n % 4000 * 200_000}\t200000\t{n}\n"

    with (folder / "cluster.idx").open("w") as cluster, (folder / "cdx-00000.gz").open("wb") as shard:
        cluster.writelines(others("com", before))
        block = ["net,example)/ 20990101000000 {}\n"]
        while block:
            start, size = shard.tell(), shard.write(gzip.compress("".join(block).encode(), 1))
            cluster.write(f"{block[0].partition(' {')[0]}\tcdx-00000.gz\t{start}\t{size}\t1\n")
            block = list(islice(lines, _LINES_IN_A_BLOCK))
        cluster.writelines(others("pl", other_blocks - before))
        return cluster.tell()


def records_a_second(lab: Lab) -> None:
    """10,000 scattered pages of 20 kB from nginx with TLS, with no rate limit and no delay"""
    keys, rows = _serve_warcs(lab, _scattered(20, 20_000), 500)
    _serve_index(lab, (cdx_line(CRAWL, row | {"warc_filename": key}) for row in rows for key in keys))
    results, requests = defaultdict(list), {}
    for _ in range(lab.rounds):
        for name, setting in (("several ranges", ""), ("single ranges", "max_ranges 1;")):
            lab.serve(setting)
            result, report = _run(lab, 10_000, "--domain", "example.org", "--mime", "text/html")
            results[name].append(result)
            requests[name] = report["requests"]
        results[_BARE].append(_bare_loop(lab, keys, rows))
    print_times(results, _BARE)
    for name, count in requests.items():
        print(
            f"{name:24} {10_000 / median(results[name]):.0f} records a second, all included; {count} requests"
        )


def _bare_loop(lab: Lab, keys: Sequence[str], rows: Sequence[Row]) -> Measure:
    folder = _new_folder(lab)
    records = [
        (URL + key, row["warc_record_offset"], row["warc_record_length"], row["content_digest"])
        for key in keys
        for row in rows
        if row["content_mime_detected"] == "text/html"
    ]
    (folder / "records.json").write_text(json.dumps(records))
    return measure([sys.executable, "-m", "benchmarks.bare_records", folder / "records.json"], folder)


def a_million_hits(lab: Lab) -> None:
    """A query with a million hits in 10,000 WARCs, from the scan to the snapshot; one round"""
    pages = [
        Page(f"https://h{n % 5000}.example.org/articles/{'-'.join(_words(n, 3))}", str(n))
        for n in range(100_000)
    ]
    keys, rows = _serve_warcs(lab, pages, 10_000)
    place = {offset: n for n, offset in enumerate(sorted(row["warc_record_offset"] for row in rows))}
    lines = (
        (cdx_line(CRAWL, row), row["warc_filename"], place[row["warc_record_offset"]] // 100) for row in rows
    )
    _serve_index(lab, (line.replace(own, key) for line, own, first in lines for key in keys[first::1000]))
    lab.serve()
    os.sync()
    result, report = _run(lab, 1_000_000, "--domain", "example.org")
    print_times({OURS: [result]}, OURS)
    print(f"{report['pages'] / result.seconds:.0f} records a second, in {report['requests']} requests")


def index_requests(lab: Lab) -> None:
    """One domain in a cluster.idx of 1.2 million lines, and 100 domains in a table of 60 row groups"""
    keys, rows = _serve_warcs(lab, [Page(f"https://example.org/{n}", "x") for n in range(10_000)], 1)
    size = _serve_index(lab, (cdx_line(CRAWL, row | {"warc_filename": keys[0]}) for row in rows), 1_200_000)
    lab.serve()
    _, report = _run(lab, 10_000, "--domain", "example.org")
    seen = sum("/cc-index/" in path for path in lab.requests())
    print(
        f"cluster.idx of {size / 1e6:.0f} MB: {seen} index requests at the server, "
        f"{report['index_requests']} reported"
    )

    with StandIn() as origin:
        pages = [Page(f"https://site{n // 10:03}.example/{n}", "x") for n in range(6000)]
        origin.add_indexed_crawl(CRAWL, pages, block_lines=2, group_rows=100)
        sites = [f"site{n:03}" for n in range(600) if n % 60 < 10]
        domains = ",".join(f"{site}.example" for site in sites)
        _run(lab, 1000, "--domain", domains, "--base-url", origin.base_url)
        groups = list(_row_groups(origin, sites))
    print(
        f"table: read {sum(read for read, _ in groups)} of {len(groups)} row groups, and "
        f"{sum(read and not possible for read, possible in groups)} of the "
        f"{sum(not possible for _, possible in groups)} that statistics rule out"
    )


def look_ups(lab: Lab) -> None:
    """`get` in a cluster.idx of 1.2 million lines, with 20 ms added to each reply; then a URL's history"""
    hosts = ("example.org", "zz.example.za")
    texts = [" ".join(_words(number, 12)) for number in range(150)]
    article = "".join(f"<p>{text}</p>{_text(number, 100)}" for number, text in enumerate(texts))
    warcs, rows = make_warcs(CRAWL, [Page(f"https://{host}/about", article) for host in hosts], files=1)
    with StandIn() as origin:
        for key, body in (warcs | _index_with_full_blocks(rows)).items():
            origin.put(key, body)
        origin.crawls.append(CRAWL)
        origin.fault_rule = lambda request: _DELAY
        # A first run compiles the bytecode, as pip does when it installs a package.
        compiled = ["env", "-u", "PYTHONDONTWRITEBYTECODE", f"PYTHONPYCACHEPREFIX={lab.folder / 'bytecode'}"]
        program = [
            *compiled,
            *CC_DAGSTER,
            "get",
            "--base-url",
            origin.base_url,
            "--catalog-url",
            origin.catalog_url,
        ]
        measure([*program, "--rate", 0, f"https://{hosts[0]}/about"], _new_folder(lab))
        imports = [*compiled, sys.executable, "-c", "import aiohttp, pyarrow.compute, trafilatura"]
        print_times(
            {"imports alone": [measure(imports, _new_folder(lab)) for _ in range(lab.rounds)]},
            "imports alone",
        )
        for name, flags in (("no limit", ["--rate", 0]), ("default rate", [])):
            results: dict[str, list[Measure]] = defaultdict(list)
            requests = {}
            for _ in range(lab.rounds):
                folder = _new_folder(lab)
                for host, turn in zip(hosts, (f"{name}, first", f"{name}, second"), strict=True):
                    origin.requests.clear()
                    results[turn].append(measure([*program, *flags, f"https://{host}/about"], folder))
                    requests[turn] = len(origin.requests)
                    if texts[75] not in (folder / "log").read_text():
                        sys.exit(f"get printed the wrong text for {host}")
            print_times(results, f"{name}, first")
            print(", ".join(f"{turn}: {count} requests" for turn, count in requests.items()))
    one_urls_history(lab)


def _index_with_full_blocks(rows: Sequence[Row]) -> dict[str, bytes]:
    """Each row ends a block of the real size. Before each lie 600,000 blocks that only cluster.idx has."""
    shard = bytearray()
    cluster = []
    for row in rows:
        ending = row["url_surtkey"].partition(",")[0]
        keys = [
            f"{ending},a{n:07})/articles/a-path-of-about-the-usual-length/with-a-title"
            for n in range(600_001)
        ]
        cluster += [f"{key}?id=1234567 20990101000000\tcdx-00001.gz\t0\t200000\t1\n" for key in keys[:-1]]
        others = [row | {"url_surtkey": f"{keys[-1]}/{n:04}"} for n in range(_LINES_IN_A_BLOCK - 1)]
        lines = [cdx_line(CRAWL, other | {"url": "".join(_words(n, 7))}) for n, other in enumerate(others)]
        block = gzip.compress("".join([*lines, cdx_line(CRAWL, row)]).encode())
        cluster.append(f"{lines[0].partition(' {')[0]}\tcdx-00000.gz\t{len(shard)}\t{len(block)}\t1\n")
        shard += block
    folder = f"cc-index/collections/{CRAWL}/indexes"
    return {f"{folder}/cdx-00000.gz": bytes(shard), f"{folder}/cluster.idx": "".join(cluster).encode()}


def _row_groups(origin: StandIn, sites: Sequence[str]) -> Iterator[tuple[bool, bool]]:
    """For each, whether a range asked for any of it, and whether its statistics admit one of the sites."""
    for key in {request.key for request in origin.requests if request.key.endswith(".parquet")}:
        asked = [
            r.headers["Range"].removeprefix("bytes=").split("-") for r in origin.requests if r.key == key
        ]
        footer = pq.read_metadata(pa.BufferReader(origin.get(key)))
        for group in map(footer.row_group, range(footer.num_row_groups)):
            keys, last = group.column(0), group.column(group.num_columns - 1)
            start, end = keys.dictionary_page_offset, last.dictionary_page_offset + last.total_compressed_size
            least, greatest = (text[8:15] for text in (keys.statistics.min, keys.statistics.max))
            is_read = any(first and int(first) < end and start <= int(final) for first, final in asked)
            yield is_read, any(least <= site <= greatest for site in sites)
