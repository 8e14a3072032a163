"""`scan` beside the loops that people write themselves, and its memory as the work grows."""

import json
import os
import random
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import pyarrow.dataset
from ada_url import normalize_url

from benchmarks.clients import CC_DAGSTER, OURS, Measure, measure, median, print_start, print_times
from benchmarks.extraction import wet_like
from benchmarks.sandbox import Lab
from cc_dagster import fetch
from cc_dagster.core.workers import default_workers
from cc_dagster.testing import StandIn, make_wet
from cc_dagster.testing.archives import make_keys

_CRAWL = "CC-MAIN-2099-01"
_ONION = r"[a-z2-7]{56}\.onion"
_WET_FILES = 24
_WARC_FILES = 12
_COPIES_IN_A_WARC = 4
_ON_ALL_CORES = """
import json, multiprocessing, sys
from pathlib import Path

def run(path):
    with open(path, "rb") as file, open(Path(sys.argv[2], path.name + ".jsonl"), "w") as output:
        output.writelines(json.dumps(row) + "\\n" for row in rows(file))

with multiprocessing.get_context("fork").Pool(int(sys.argv[3])) as pool:
    pool.map(run, sorted(Path(sys.argv[1]).rglob("*.gz")), chunksize=1)
"""
_BARE = f"""
import re2
from fastwarc.warc import ArchiveIterator, WarcRecordType

pattern = re2.compile({_ONION.encode()!r})

def rows(file):
    for record in ArchiveIterator(file, record_types=WarcRecordType.conversion, parse_http=False):
        for match in pattern.finditer(record.reader.read()):
            yield record.headers["WARC-Target-URI"], match.group().decode()
"""
_WITH_RE = f"""
import re
from warcio.archiveiterator import ArchiveIterator

pattern = re.compile({_ONION!r})

def rows(file):
    for record in ArchiveIterator(file):
        if record.rec_type == "conversion":
            for match in pattern.finditer(record.content_stream().read().decode(errors="replace")):
                yield record.rec_headers["WARC-Target-URI"], match.group()
"""
_WITH_SOUP = """
from urllib.parse import urljoin
from bs4 import BeautifulSoup
from warcio.archiveiterator import ArchiveIterator

def rows(file):
    for record in ArchiveIterator(file):
        if record.rec_type == "response":
            url = record.rec_headers["WARC-Target-URI"]
            soup = BeautifulSoup(record.content_stream().read(), "lxml")
            base = urljoin(url, soup.base.get("href", "")) if soup.base else url
            for link in soup.find_all(["a", "area"], href=True):
                try:
                    target = urljoin(base, link["href"].strip())
                except ValueError:
                    continue
                if target.lower().startswith(("http:", "https:")):
                    yield url, target, link.get_text(" ", strip=True), link.get("rel")
"""


def matches(lab: Lab) -> None:
    """A pattern over 24 WET files of 65 MB, on all cores"""
    folder = _with_sources(lab, "matches", "wet", b"".join(_with_onions(wet_like(lab.wet))), _WET_FILES)
    peers = {"fastwarc and RE2": (_BARE, lab.rounds), "warcio and re": (_WITH_RE, 1)}
    results = _race(lab, folder, ["wet", "matches", "--grep", _ONION], peers)
    ours = _our_rows(folder, "match")
    if not ours or any(_their_rows(folder / peer, str) != ours for peer in peers):
        sys.exit("They found different matches.")
    print(f"all found the same {ours.total():,} matches")
    print_times(results, OURS)


def links(lab: Lab) -> None:
    """The links of 48 copies of the real pages `mixed`, on all cores"""
    pages = (lab.real_pages / "mixed.warc.gz").read_bytes()
    folder = _with_sources(lab, "links", "warc", pages * _COPIES_IN_A_WARC, _WARC_FILES)
    peer = "warcio and BeautifulSoup"
    results = _race(lab, folder, ["warc", "links"], {peer: (_WITH_SOUP, 1)})
    ours = _our_rows(folder, "target", _comparable)
    theirs = _their_rows(folder / peer, _comparable)
    share = (ours & theirs).total() / (ours | theirs).total()
    if share < 0.99:
        sys.exit(f"They agree on only {share:.1%} of the links.")
    print(f"{ours.total():,} links against {theirs.total():,}; {share:.2%} of all are the same")
    print_times(results, OURS)


def memory(lab: Lab) -> None:
    """The memory of a scan's largest process, for ten times the sources and ten times the rows of one"""
    pages = (lab.real_pages / "mixed.warc.gz").read_bytes()
    few_rows = ["wet", "matches", "--grep", "page"]
    many_rows = ["warc", "links"]
    for name, words, sizes in (
        ("sources", few_rows, [(make_wet("a", 50), 50), (make_wet("a", 50), 500)]),
        ("rows", many_rows, [(pages * 2, 1), (pages * 20, 1)]),
    ):
        peaks = []
        for number, (archive, files) in enumerate(sizes):
            folder = _with_sources(lab, f"{name}-{number}", words[0], archive, files)
            peaks.append(median([_scan(folder, words) for _ in range(lab.rounds)], "peak_mb"))
            rows = pyarrow.dataset.dataset(folder / "out" / "tables").count_rows()
            print(f"{files:,} sources, {rows:,} rows: {peaks[-1]:.0f} MB")
        print(f"ten times the {name} take {peaks[1] / peaks[0]:.2f} times the memory")


def _with_onions(members: Iterable[bytes]) -> Iterator[bytes]:
    rng = random.Random(0)
    for number, member in enumerate(members):
        yield member
        if number % 500 == 0:
            address = "".join(rng.choices("abcdefghijklmnopqrstuvwxyz234567", k=56))
            yield make_wet(f"onion-{number}", [f"Visit {address}.onion today."])


def _with_sources(lab: Lab, name: str, subset: str, archive: bytes, files: int) -> Path:
    """A folder whose destination `out` has downloaded these files. They are links to one, to save room."""
    folder = lab.folder / "runs" / name
    folder.mkdir(parents=True)
    (folder / "source").write_bytes(archive)
    keys = make_keys(_CRAWL, subset, files)
    with StandIn() as origin:
        for key in keys:
            origin.put(key, archive)
            (folder / "out" / key).parent.mkdir(parents=True, exist_ok=True)
            os.link(folder / "source", folder / "out" / key)
        origin.put_list(_CRAWL, subset, keys)
        fetch(_CRAWL, subset, folder / "out", settings=origin.settings())
    return folder


def _scan(folder: Path, words: list[str]) -> Measure:
    subset, *rest = words
    return measure([*CC_DAGSTER, "scan", _CRAWL, subset, folder / "out", *rest, "--replace"], folder)


def _race(
    lab: Lab, folder: Path, words: list[str], peers: dict[str, tuple[str, int]]
) -> dict[str, list[Measure]]:
    """`peers` has each one's script, and its number of rounds. A slow one runs only once."""
    results: dict[str, list[Measure]] = {name: [] for name in (OURS, *peers)}
    for number in range(lab.rounds):
        results[OURS].append(_scan(folder, words))
        for name, (script, rounds) in peers.items():
            if number < rounds:
                (folder / name).mkdir(exist_ok=True)
                arguments = [folder / "out" / "crawl-data", folder / name, default_workers()]
                results[name].append(
                    measure([sys.executable, "-c", script + _ON_ALL_CORES, *arguments], folder)
                )
    tiny = _with_sources(lab, "tiny", words[0], make_wet("a", 0), default_workers())
    print_start(OURS, _scan(tiny, words), results[OURS])
    shutil.rmtree(tiny)
    return results


def _our_rows(folder: Path, column: str, plain: Callable[[str], str] = str) -> Counter[tuple[str, str]]:
    rows = pyarrow.dataset.dataset(folder / "out" / "tables").to_table(["url", column])
    return Counter(zip(rows["url"].to_pylist(), map(plain, rows[column].to_pylist()), strict=True))


def _their_rows(folder: Path, plain: Callable[[str], str]) -> Counter[tuple[str, str]]:
    lines = (line for file in folder.iterdir() for line in file.read_text().splitlines())
    return Counter((url, plain(value)) for url, value, *_ in map(json.loads, lines))


def _comparable(target: str) -> str:
    """urljoin neither escapes an address as a browser does, nor keeps an empty query or fragment."""
    try:
        return normalize_url(target).rstrip("#?")
    except ValueError:
        return target
