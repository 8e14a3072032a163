"""The benchmarks that need realistic text: the gzip fallback, and WET and HTML to Parquet."""

import gzip
import html
import os
import random
import re
import shutil
import string
import sys
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import pyarrow.dataset

from benchmarks.clients import CC_DAGSTER, OURS, Measure, Run, measure, median, print_times
from benchmarks.sandbox import Lab
from cc_dagster import fetch
from cc_dagster.core.workers import default_workers
from cc_dagster.testing import StandIn, make_wet

_WET_SIZE = 65_000_000
_FILES = 4
_PAGES = 200
_CRAWL = "CC-MAIN-2099-01"
_DATATROVE = """
import sys
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.extractors import Trafilatura
from datatrove.pipeline.readers import WarcReader
from datatrove.pipeline.writers import ParquetWriter

if __name__ == "__main__":
    source, output, logs, cores, subset = sys.argv[1:]
    extractors = [Trafilatura(timeout=10, deduplicate=False)] if subset == "warc" else []
    steps = [WarcReader(source), *extractors, ParquetWriter(output)]
    LocalPipelineExecutor(steps, tasks=int(cores), workers=int(cores), logging_dir=logs).run()
"""


def _model(wet: Path | None) -> list[bytes]:
    """The records of a WET file, of which the first is its warcinfo."""
    plain = gzip.decompress(wet.read_bytes() if wet else make_wet("model", 500))
    return re.split(rb"(?<=\r\n\r\n)(?=WARC/1\.0\r\n)", plain)


def wet_like(model: Path | None) -> Iterator[bytes]:
    """The model's records over and over, with letters swapped so that no compressor sees a repeat."""
    info, *records = _model(model)
    rng, letters, size = random.Random(0), string.ascii_lowercase.encode(), 0
    yield gzip.compress(info)
    while size < _WET_SIZE:
        cipher = bytes.maketrans(letters, bytes(rng.sample(letters, len(letters))))
        for record in records:
            head, _, text = record.partition(b"\r\n\r\n")
            head = re.sub(
                rb"(?<=WARC-Record-ID: <urn:uuid:)[^>]+",
                str(uuid.UUID(int=rng.getrandbits(128))).encode(),
                head,
            )
            size += len(member := gzip.compress(head + b"\r\n\r\n" + text.translate(cipher), 6))
            yield member


def gzip_fallback(lab: Lab) -> None:
    """10 WET files of 65 MB with no rate limit, verified by ETag and by the gzip fallback"""
    members, results = list(wet_like(lab.wet)), {}
    for name in ("etag", "gzip"):
        keys, sha256 = lab.publish(name, 10, members, md5_etag=name == "etag")
        results[name] = [Run(lab, OURS, keys, "--rate", 0).once(sha256) for _ in range(lab.rounds)]
    print_times(results, "etag")
    print(
        ", ".join(f"{name}: {10 * _WET_SIZE / 1e6 / median(runs):.0f} MB/s" for name, runs in results.items())
    )


def wet_to_parquet(lab: Lab) -> None:
    """4 WET files of 65 MB to Parquet, on all cores"""
    run = Run(lab, OURS, lab.publish("wet", _FILES, wet_like(lab.wet))[0])
    run.go()
    results = _race(lab, run.folder, run.output, "wet")
    our_texts, their_texts = _fingerprints(run.output / "documents"), _fingerprints(run.folder / "datatrove")
    # datatrove drops the texts that libmagic does not call text/plain.
    if not their_texts or their_texts - our_texts:
        sys.exit("datatrove wrote documents that cc-dagster did not.")
    print(f"documents: {OURS} {our_texts.total():,}, datatrove {their_texts.total():,}, all among ours")
    print_times(results, OURS)


def html_to_parquet(lab: Lab) -> None:
    """4 WARC files of 200 generated HTML pages to Parquet, on all cores, beside datatrove with trafilatura"""
    (folder := lab.folder / "runs" / "html").mkdir(parents=True)
    texts = [record.partition(b"\r\n\r\n")[2].decode(errors="replace") for record in _model(lab.wet)[1:]]
    with StandIn() as origin:
        for number, key in enumerate(origin.add_crawl(_CRAWL, "warc", files=_FILES)):
            pages = range(number * _PAGES, (number + 1) * _PAGES)
            origin.put(key, b"".join(_response(page, texts[page % len(texts)]) for page in pages))
        fetch(_CRAWL, "warc", folder / "out", settings=origin.settings())
    results = _race(lab, folder, folder / "out", "warc")
    ours, theirs = (_fingerprints(folder / name).total() for name in ("out/documents", "datatrove"))
    if min(ours, theirs) < 0.9 * _FILES * _PAGES:
        sys.exit(f"Too few pages gave a document: {OURS} {ours:,}, datatrove {theirs:,}.")
    print(f"documents: {OURS} {ours:,} with their languages detected, datatrove {theirs:,} without")
    print_times(results, OURS)


def _response(number: int, text: str) -> bytes:
    """The text as an article among a script, menus and a footer, as on most sites."""
    links = "".join(
        f'<li class="item"><a href="/topic/{n}"><span>Topic {n}</span></a></li>' for n in range(80)
    )
    article = "".join(f"<p>{html.escape(line)}</p>" for line in text.splitlines())
    page = (
        f'<!DOCTYPE html><html><head><meta charset="utf-8"><title>Page {number}</title>'
        f"<script>{'window.data.push({key: 1, value: [2, 3]});' * 400}</script></head><body>"
        f"<nav><ul>{links}</ul></nav>{'<div>' * 10}<article>{article}</article>{'</div>' * 10}"
        f"<footer><ul>{links}</ul></footer></body></html>"
    )
    http = b"HTTP/1.1 200 OK\r\nContent-Type: text/html; charset=utf-8\r\n\r\n" + page.encode()
    head = (
        "WARC/1.0\r\nWARC-Type: response\r\nWARC-Date: 2099-01-01T00:00:00Z\r\n"
        f"WARC-Record-ID: <urn:uuid:{uuid.UUID(int=number)}>\r\nWARC-Target-URI: https://example.org/{number}\r\n"
        "WARC-Identified-Payload-Type: text/html\r\nContent-Type: application/http; msgtype=response\r\n"
        f"Content-Length: {len(http)}\r\n\r\n"
    )
    return gzip.compress(head.encode() + http + b"\r\n\r\n", 6)


def _race(lab: Lab, folder: Path, destination: Path, subset: str) -> dict[str, list[Measure]]:
    """Time both tools on the sources in `destination`. datatrove writes to `folder`/datatrove."""
    (script := folder / "with_datatrove.py").write_text(_DATATROVE)
    theirs, logs, sources = folder / "datatrove", folder / "logs", destination / "crawl-data"
    commands = {
        OURS: [*CC_DAGSTER, "extract", _CRAWL, subset, destination],
        "datatrove": [sys.executable, script, sources, theirs, logs, default_workers(), subset],
    }
    results = defaultdict(list)
    for _ in range(lab.rounds):
        for written in (destination / "documents", destination / ".cc-dagster" / "documents", theirs, logs):
            shutil.rmtree(written, ignore_errors=True)
        for name, command in commands.items():
            os.sync()
            results[name].append(measure(command, folder))
    return results


def _fingerprints(folder: Path) -> Counter[int]:
    found: Counter[int] = Counter()
    for batch in pyarrow.dataset.dataset(folder).to_batches(columns=["id", "text"], batch_size=5000):
        found.update(map(hash, zip(batch["id"].to_pylist(), batch["text"].to_pylist(), strict=True)))
    return found
