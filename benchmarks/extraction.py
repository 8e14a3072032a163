"""The benchmarks that need realistic text: the gzip fallback, and WET and HTML to Parquet."""

import gzip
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

from benchmarks.clients import CC_DAGSTER, OURS, Measure, Run, measure, median, print_start, print_times
from benchmarks.quality import SETS, read_pages
from benchmarks.sandbox import Lab
from cc_dagster import fetch
from cc_dagster.core.workers import default_workers
from cc_dagster.testing import StandIn, make_wet

_WET_SIZE = 65_000_000
_FILES = 8
_CRAWL = "CC-MAIN-2099-01"
_DATATROVE = """
import sys
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.extractors import Trafilatura
from datatrove.pipeline.readers import WarcReader
from datatrove.pipeline.writers import ParquetWriter

if __name__ == "__main__":
    source, output, logs, cores, subset, limit = sys.argv[1:]
    is_html = subset == "warc"
    extractors = [Trafilatura(favour_precision=False, timeout=10, deduplicate=False)] if is_html else []
    reader = WarcReader(source, compression=None, limit=int(limit))  # warcio unpacks the records itself
    steps = [reader, *extractors, ParquetWriter(output, use_content_defined_chunking=False)]
    LocalPipelineExecutor(steps, tasks=int(cores), logging_dir=logs, start_method="fork").run()
"""


def _model(wet: Path | None) -> list[bytes]:
    """The records of a WET file, of which the first is its warcinfo."""
    plain = gzip.decompress(wet.read_bytes() if wet else make_wet("model", 500))
    return re.split(rb"(?<=\r\n\r\n)(?=WARC/1\.0\r\n)", plain)


def _with_type(record: bytes, mime: str) -> bytes:
    """datatrove runs libmagic on each record that states no type. Real WET records state none."""
    return record.replace(b"\r\n", f"\r\nWARC-Identified-Payload-Type: {mime}\r\n".encode(), 1)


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
            member = gzip.compress(_with_type(head, "text/plain") + b"\r\n\r\n" + text.translate(cipher), 6)
            size += len(member)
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
    """8 WET files of 65 MB to Parquet, on all cores"""
    run = Run(lab, OURS, lab.publish("wet", _FILES, wet_like(lab.wet))[0])
    run.go()
    results = _race(lab, run.folder, run.output, "wet", {OURS: []})
    our_texts, their_texts = _fingerprints(run.output / "documents"), _fingerprints(run.folder / "datatrove")
    if not their_texts or their_texts != our_texts:
        sys.exit("The two wrote different documents.")
    print(f"both wrote the same {our_texts.total():,} documents")
    print_times(results, OURS)


def html_to_parquet(lab: Lab) -> None:
    """A WARC file of the real pages for each core, to Parquet, beside datatrove with trafilatura"""
    folder = lab.folder / "runs" / "html"
    folder.mkdir(parents=True)
    records = [page.record for name in SETS for page in read_pages(lab.real_pages, name)]
    archive = b"".join(gzip.compress(_with_type(record, "text/html"), 6) for record in records)
    with StandIn() as origin:
        keys = origin.add_crawl(_CRAWL, "warc", files=default_workers())
        for key in keys:
            origin.put(key, archive)
        fetch(_CRAWL, "warc", folder / "out", settings=origin.settings())
    flags = {name: ["--extractor", name] for name in ("main", "fast")}
    results = _race(lab, folder, folder / "out", "warc", flags)
    pages = len(keys) * len(records)
    ours, theirs = (_fingerprints(folder / name).total() for name in ("out/documents", "datatrove"))
    if min(ours / len(flags), theirs) < 0.9 * pages:
        sys.exit(f"Too few pages gave a document: {OURS} {ours:,}, datatrove {theirs:,}.")
    print(f"{pages:,} pages; {OURS} also detects their languages")
    print_times(results, "datatrove")


def _race(
    lab: Lab, folder: Path, destination: Path, subset: str, flags: dict[str, list[str]]
) -> dict[str, list[Measure]]:
    """Time both tools on the sources in `destination`. datatrove writes to `folder`/datatrove.

    `flags` has the name and the flags of each run of ours.
    """
    script = folder / "with_datatrove.py"
    script.write_text(_DATATROVE)
    theirs, logs, sources = folder / "datatrove", folder / "logs", destination / "crawl-data"
    datatrove = [sys.executable, script, sources, theirs, logs, default_workers(), subset]
    start = measure([*datatrove, 1], folder)
    commands = {
        **{name: [*CC_DAGSTER, "extract", _CRAWL, subset, destination, *own] for name, own in flags.items()},
        "datatrove": [*datatrove, -1],
    }
    results = defaultdict(list)
    for _ in range(lab.rounds):
        for written in (destination / "documents", destination / ".cc-dagster" / "documents", theirs, logs):
            shutil.rmtree(written, ignore_errors=True)
        for name, command in commands.items():
            os.sync()
            results[name].append(measure(command, folder))
    print_start("datatrove", start, results["datatrove"])
    return results


def _fingerprints(folder: Path) -> Counter[int]:
    found: Counter[int] = Counter()
    for batch in pyarrow.dataset.dataset(folder).to_batches(columns=["id", "text"], batch_size=5000):
        found.update(map(hash, zip(batch["id"].to_pylist(), batch["text"].to_pylist(), strict=True)))
    return found
