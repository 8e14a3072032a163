"""The benchmarks that need realistic text: the gzip fallback, and WET to Parquet."""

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

from benchmarks.clients import CC_DAGSTER, OURS, Run, measure, median, print_times
from benchmarks.sandbox import Lab
from cc_dagster.core.workers import default_workers
from cc_dagster.testing import make_wet

_WET_SIZE = 65_000_000
_FILES = 4
_DATATROVE = """
import sys
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import WarcReader
from datatrove.pipeline.writers import ParquetWriter

if __name__ == "__main__":
    source, output, logs, cores = sys.argv[1:]
    steps = [WarcReader(source), ParquetWriter(output)]
    LocalPipelineExecutor(steps, tasks=int(cores), workers=int(cores), logging_dir=logs).run()
"""


def wet_like(model: Path | None) -> Iterator[bytes]:
    """The model's records over and over, with letters swapped so that no compressor sees a repeat."""
    plain = gzip.decompress(model.read_bytes() if model else make_wet("model", 500))
    info, *records = re.split(rb"(?<=\r\n\r\n)(?=WARC/1\.0\r\n)", plain)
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
    (script := run.folder / "with_datatrove.py").write_text(_DATATROVE)
    theirs, logs = run.folder / "datatrove", run.folder / "logs"
    commands = {
        OURS: [*CC_DAGSTER, "extract", "CC-MAIN-2099-01", "wet", run.output],
        "datatrove": [sys.executable, script, run.output / "crawl-data", theirs, logs, default_workers()],
    }
    results = defaultdict(list)
    for _ in range(lab.rounds):
        for folder in (run.output / "documents", theirs, logs):
            shutil.rmtree(folder, ignore_errors=True)
        for name, command in commands.items():
            os.sync()
            results[name].append(measure(command, run.folder))
    our_texts, their_texts = _fingerprints(run.output / "documents"), _fingerprints(theirs)
    # datatrove drops the texts that libmagic does not call text/plain.
    if not their_texts or their_texts - our_texts:
        sys.exit("datatrove wrote documents that cc-dagster did not.")
    print(f"documents: {OURS} {our_texts.total():,}, datatrove {their_texts.total():,}, all among ours")
    print_times(results, OURS)


def _fingerprints(folder: Path) -> Counter[int]:
    found: Counter[int] = Counter()
    for batch in pyarrow.dataset.dataset(folder).to_batches(columns=["id", "text"], batch_size=5000):
        found.update(map(hash, zip(batch["id"].to_pylist(), batch["text"].to_pylist(), strict=True)))
    return found
