"""The benchmarks of corpora: speed and wrong drops beside datatrove, and planted copies."""

import contextlib
import gzip
import itertools
import json
import math
import shutil
import sys
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path

import psutil
import pyarrow.dataset
import pyarrow.parquet as pq

import cc_dagster as cc
from benchmarks.clients import CC_DAGSTER, OURS, Measure, measure, print_start, print_times
from benchmarks.families import FAMILIES, TextGenerator, Words, drifting_versions, passages_of
from benchmarks.sandbox import Lab
from cc_dagster.core.workers import default_workers
from cc_dagster.testing import StandIn
from cc_dagster.testing.archives import make_keys

_CRAWLS = ("CC-MAIN-2024-18", "CC-MAIN-2024-22")
_PAIRS = 5000
_DOCUMENTS = 100_000
_DATATROVE = """
import sys
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup import minhash as m
from datatrove.pipeline.readers import ParquetReader
from datatrove.pipeline.writers import ParquetWriter
from datatrove.utils.text import TextNormConfig
from datatrove.utils.word_tokenizers import WordTokenizer

class AtSpaces(WordTokenizer):  # in place of spaCy
    word_tokenize = staticmethod(str.split)
    sent_tokenize = span_tokenize = None

source, work, cores, limit = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
as_ours = TextNormConfig(norm_whitespace=False, norm_unicode_diacritics=False, norm_numbers=False)
config = m.MinhashConfig(n_grams=5, num_buckets=14, hashes_per_bucket=8, norm_config=as_ours)
texts, rows = (ParquetReader(source, limit=limit, read_metadata=whole) for whole in (False, True))
writer = ParquetWriter(f"{work}/data", use_content_defined_chunking=False)
stages = [
    ([texts, m.MinhashDedupSignature(f"{work}/signatures", config, AtSpaces())], cores),
    ([m.MinhashDedupBuckets(f"{work}/signatures", f"{work}/pairs", config=config)], 14),
    ([m.MinhashDedupCluster(f"{work}/pairs", f"{work}/remove", config=config)], 1),
    ([rows, m.MinhashDedupFilter(f"{work}/remove"), writer], cores),
]
for number, (steps, tasks) in enumerate(stages):
    logs = f"{work}/logs-{number}"
    LocalPipelineExecutor(steps, tasks, min(tasks, cores), logs, start_method="fork").run()
"""


def _extracted(folder: Path, texts: Iterable[Words], files: int, in_a_file: int) -> Path:
    """A destination with the texts as documents of two crawls. Each URL ends in its text's number."""
    numbered = enumerate(texts)
    keys = [key for crawl in _CRAWLS for key in make_keys(crawl, "wet", files // len(_CRAWLS))]
    with StandIn() as origin:
        for key in keys:
            records = (_record(*each) for each in itertools.islice(numbered, in_a_file))
            origin.put(key, b"".join(gzip.compress(record, 0) for record in records))
        cc.extract(keys, folder, discard_sources=True, settings=origin.settings())
    return folder


def _record(number: int, words: Sequence[str]) -> bytes:
    text = " ".join(words)
    url = f"https://site{number % 40_009}.example/{number}"
    record_id = uuid.uuid5(uuid.NAMESPACE_URL, url).urn
    return (
        f"WARC/1.0\r\nWARC-Type: conversion\r\nWARC-Target-URI: {url}\r\n"
        f"WARC-Date: 2024-05-18T01:58:10Z\r\nWARC-Record-ID: <{record_id}>\r\n"
        f"Content-Type: text/plain\r\nContent-Length: {len(text.encode())}\r\n\r\n{text}\r\n\r\n"
    ).encode()


def forget_builds(destination: Path) -> None:
    """Leaves nothing but the documents, with no signature kept."""
    kept = [*destination.glob(".cc-dagster/documents/*/*/*/signatures"), *destination.glob("**/corpora")]
    for folder in kept:
        shutil.rmtree(folder)


def build_anew(destination: Path) -> Measure:
    forget_builds(destination)
    return measure_all_processes([*CC_DAGSTER, "corpus", destination, "bench"], destination.parent)


def measure_all_processes(command: Sequence[object], folder: Path) -> Measure:
    """The peak is that of the sum over the command's processes, looked at 20 times a second."""
    others, peak = set(psutil.Process().children(recursive=True)), 0
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(measure, command, folder)
        while wait([running], 0.05).not_done:
            with contextlib.suppress(psutil.NoSuchProcess):
                own = set(psutil.Process().children(recursive=True)) - others
                peak = max(peak, sum(process.memory_info().rss for process in own))
    return replace(running.result(), peak_mb=max(peak / 1e6, running.result().peak_mb))


def kept_count(destination: Path) -> int:
    return sum(pq.read_metadata(path).num_rows for path in destination.glob("corpora/bench/*/data/*.parquet"))


def _kept_numbers(folder: Path) -> list[int]:
    files = [str(path) for path in folder.glob("corpora/bench/*/data/*.parquet")]
    urls = pyarrow.dataset.dataset(files).to_table(["url"])["url"].to_pylist()
    return [int(url.rpartition("/")[2]) for url in urls]


def _datatrove_command(destination: Path) -> list[object]:
    """The command but for its last argument, the limit. It writes to `datatrove` beside the destination."""
    script = destination.with_name("with_datatrove.py")
    script.write_text(_DATATROVE)
    output = destination.with_name("datatrove")
    return [sys.executable, script, destination / "documents", output, default_workers()]


def beside_datatrove(lab: Lab) -> None:
    """MinHash deduplication of 100,000 documents of 200 to 800 words, Parquet to Parquet, on all cores"""
    folder = lab.folder / "runs" / "beside"
    texts = TextGenerator().with_copies(_DOCUMENTS, 200, 800)
    destination = _extracted(folder / "dest", texts, 8, _DOCUMENTS // 8)
    theirs = _datatrove_command(destination)
    start, results = measure([*theirs, 1], folder), defaultdict(list)
    for _ in range(lab.rounds):
        shutil.rmtree(folder / "datatrove", ignore_errors=True)
        results[OURS].append(build_anew(destination))
        results["datatrove"].append(measure_all_processes([*theirs, -1], folder))
    kept = (
        kept_count(destination),
        pyarrow.dataset.dataset(folder / "datatrove" / "data").count_rows(),
    )
    originals = _DOCUMENTS * 7 // 10
    print(f"documents kept, of {originals:,} that are no copies: {OURS} {kept[0]:,}, datatrove {kept[1]:,}")
    if any(abs(count - originals) > originals / 200 for count in kept):
        sys.exit("The two did not do the same work.")
    print_start("datatrove", start, results["datatrove"])
    print_times(results, OURS)


def planted_copies(lab: Lab) -> None:
    """5,000 pairs of documents in each of two ranges of Jaccard similarity, and how many were merged"""
    writer, ranges = TextGenerator(), [(0.9, 0.92), (0.27, 0.3)]
    texts = (text for bounds in ranges for _ in range(_PAIRS) for text in writer.pair(*bounds))
    destination = _extracted(lab.folder / "runs" / "planted" / "dest", texts, 4, _PAIRS)
    build_anew(destination)
    left = Counter(number // 2 for number in _kept_numbers(destination))
    for index, (lowest, highest) in enumerate(ranges):
        merged = sum(left[pair] < 2 for pair in range(index * _PAIRS, (index + 1) * _PAIRS))
        print(f"similarity {lowest} to {highest}: {merged:,} merged, {merged / _PAIRS:.2%}")


def wrong_drops(lab: Lab) -> None:
    """What each tool drops from families of pages that are similar but distinct, and its time"""
    print(f"| pages | dropped by {OURS} | dropped by datatrove |\n|---|---|---|")
    for name, make in FAMILIES.items():
        _print_losses(lab, name, make(TextGenerator()), set)
    _print_losses(lab, "passages of a drifting text", drifting_versions(TextGenerator(), 500), passages_of)
    real = lab.real_pages / "sites-whole.json.gz"
    if real.exists():
        texts = json.loads(gzip.decompress(real.read_bytes())).values()
        _print_losses(lab, "different texts of real pages", list(texts), set)


def _print_losses(
    lab: Lab, name: str, texts: Sequence[str], units: Callable[[Sequence[str]], set[str]]
) -> None:
    folder = lab.folder / "runs" / name.replace(" ", "-")
    destination = _extracted(folder / "dest", ([text] for text in texts), 2, math.ceil(len(texts) / 2))
    whole = len(units(_texts_in(destination / "documents")))
    ours = build_anew(destination)
    theirs = measure([*_datatrove_command(destination), -1], folder)
    outputs = next(destination.glob("corpora/bench/*/data")), folder / "datatrove" / "data"
    cells = (
        f"{whole - len(units(_texts_in(output))):,} in {run.seconds:.1f} s"
        for output, run in zip(outputs, (ours, theirs), strict=True)
    )
    print(f"| {whole:,} {name} | {' | '.join(cells)} |", flush=True)


def _texts_in(folder: Path) -> list[str]:
    return [
        text
        for file in folder.rglob("*.parquet")
        for text in pq.ParquetFile(file).read(["text"])[0].to_pylist()
    ]
