"""How the time and memory of jobs grow with the documents and files in a destination."""

import hashlib
import itertools
import shutil
import sys
import uuid
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from benchmarks.clients import CC_DAGSTER, Measure, measure, print_times
from benchmarks.corpus import TextGenerator, build_anew, forget_builds, kept_count, measure_all_processes
from benchmarks.large_destination import keys_of_a_crawl
from benchmarks.sandbox import Lab
from cc_dagster import Document, extract
from cc_dagster.core.workers import default_workers
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.documents.writer import DocumentWriter
from cc_dagster.sources.examining import describe_new
from cc_dagster.sources.manifest import Source
from cc_dagster.sources.outputs import Outputs
from cc_dagster.store import open_store
from cc_dagster.testing import StandIn, make_wet

_FEW_THEN_MANY_CRAWLS = (range(1, 3), range(3, 21))
_DATE = datetime(2099, 1, 1, tzinfo=UTC)
_FIRST_BATCH = """
import sys
from cc_dagster import Feed
with Feed(sys.argv[1], sys.argv[2]).read(limit=100) as batch:
    assert len(batch.locations) == 100
"""
_BY_STAGE = """
import collections, os, pathlib, sys, time
import cc_dagster as cc

destination = pathlib.Path(sys.argv[1])
seconds = collections.Counter()
last = "planning", time.monotonic()
most_bytes = 0

def stored(folder):
    return sum(size_of(pathlib.Path(top, name)) for top, _, names in os.walk(folder) for name in names)

def size_of(path):
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0

def note(event):
    global last, most_bytes
    if isinstance(event, cc.Progress):
        seconds[last[0]] += time.monotonic() - last[1]
        last = event.stage, time.monotonic()
        most_bytes = max(most_bytes, stored(destination))

before = stored(destination)
cc.corpus(destination, "bench", crawls=sys.argv[3], on_event=note)
with open(sys.argv[2], "w") as report:
    print(", ".join(f"{stage} {spent:.0f} s" for stage, spent in seconds.items()), file=report)
    sizes = stored(destination / "corpora"), stored(destination) - before, most_bytes - before
    print("MB of the corpus, added in all, added at most:", *(size // 10**6 for size in sizes), file=report)
"""
_FILTERED = """
import sys, time
import cc_dagster as cc

def slow(document):
    until = time.thread_time() + 0.002
    while time.thread_time() < until:
        pass
    return "short" if len(document.text) < 400 else None

cc.corpus(sys.argv[1], "bench", exclude=sys.argv[2], filters={"slow@1": slow})
"""


def many_documents(lab: Lab) -> None:
    """A corpus from 1 million and from 10 million documents of 50 to 150 words, in files of 10,000"""
    destination = lab.folder / "runs" / "documents" / "dest"
    report = destination.with_name("stages.txt")
    results = defaultdict(list)
    _add_crawls(destination, range(1, 21), files=50, in_a_file=10_000)
    # The small build comes before and after each large one, as a machine's speed can drift.
    for crawls in [2, *[20, 2] * lab.rounds]:
        forget_builds(destination)
        command = [sys.executable, "-c", _BY_STAGE, destination, report, f"last:{crawls}"]
        results[f"{crawls * 500_000:,}"].append(measure_all_processes(command, destination.parent))
        print(f"{report.read_text()}{kept_count(destination):,} of {crawls * 500_000:,} kept")
    print_times(results, "1,000,000")


def many_files(lab: Lab) -> None:
    """`status`, a feed's first batch and a corpus, with 20,000 and 200,000 files of one document"""
    folder = lab.folder / "runs" / "files"
    destination = folder / "dest"
    results: dict[str, dict[str, list[Measure]]] = defaultdict(lambda: defaultdict(list))
    for crawls in _FEW_THEN_MANY_CRAWLS:
        _add_crawls(destination, crawls, files=10_000, in_a_file=1)
        count = f"{crawls[-1] * 10_000:,}"
        for _ in range(lab.rounds):
            feed = [sys.executable, "-c", _FIRST_BATCH, destination, uuid.uuid4().hex]
            results["first batch"][count].append(measure(feed, folder))
            results["status"][count].append(measure([*CC_DAGSTER, "status", destination, "--check"], folder))
            results["corpus"][count].append(build_anew(destination))
    for job, measures in results.items():
        print(job)
        print_times(measures, "20,000")


def one_more_takedown(lab: Lab) -> None:
    """100,000 documents through a versioned filter of 2 ms each, and again with one more excluded URL"""
    folder = lab.folder / "runs" / "takedown"
    _add_crawls(folder / "unbuilt", range(1, 3), files=5, in_a_file=10_000)
    takedowns = folder / "takedowns.txt"
    results = defaultdict(list)
    for _ in range(lab.rounds):
        destination = shutil.copytree(folder / "unbuilt", folder / "dest")
        for name, excluded in (("first build", [0]), ("one more URL", [0, 1])):
            takedowns.write_text("".join(f"{_url(1, number)}\n" for number in excluded))
            command = [sys.executable, "-c", _FILTERED, destination, takedowns]
            results[name].append(measure_all_processes(command, folder))
        if len(list(destination.glob("corpora/bench/*/"))) != 2:
            sys.exit("The second URL did not change the corpus.")
        shutil.rmtree(destination)
    print_times(results, "first build")


def _add_crawls(destination: Path, numbers: Iterable[int], *, files: int, in_a_file: int) -> None:
    with ProcessPoolExecutor(default_workers()) as workers:
        list(workers.map(partial(_add_crawl, destination, files, in_a_file), numbers))


def _add_crawl(destination: Path, files: int, in_a_file: int, crawl_number: int) -> None:
    """One empty source is really extracted. The others' documents are written as an extraction would."""
    wet = CrawlSubset(f"CC-MAIN-2099-{crawl_number:02}", "wet")
    first, *keys = keys_of_a_crawl(wet.crawl, files + 1)
    with StandIn() as origin:
        origin.put(first, make_wet(first, 0))
        origin.put_list(*wet, [first])
        recipe = extract(*wet, destination, discard_sources=True, settings=origin.settings()).recipe
    outputs = Outputs(open_store(destination), wet, recipe)
    (model,) = outputs.manifest.rows()
    texts = enumerate(TextGenerator(crawl_number).with_copies(files * in_a_file, 50, 150))
    rows = []
    for key in keys:
        source = Source(key, hashlib.sha256(key.encode()).hexdigest())
        file = destination / outputs.path(source)
        with DocumentWriter(file) as writer:
            for number, words in itertools.islice(texts, in_a_file):
                writer.add(_document(key, crawl_number, number, " ".join(words)))
            writer.finish({**model.facts, "source": source.record()})
        rows.append(describe_new(file, outputs.path(source), None))
    outputs.manifest.append(rows)
    outputs.manifest.compact()


def _document(key: str, crawl_number: int, number: int, text: str) -> Document:
    return Document(
        text=text,
        id=f"<{uuid.uuid4().urn}>",
        url=_url(crawl_number, number),
        date=_DATE,
        language="eng",
        languages=["eng"],
        refers_to=None,
        file_path=key,
        offset=number,
    )


def _url(crawl_number: int, number: int) -> str:
    return f"https://site{number % 40_009}.example/{crawl_number}/{number}"
