"""The memory that an extraction needs beside the finished sources of a whole crawl."""

import hashlib
import os
import random
import sys
from collections import defaultdict
from pathlib import Path

from benchmarks.clients import CC_DAGSTER, measure, print_times
from benchmarks.sandbox import Lab
from cc_dagster import Selection, extract
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.crawls.languages import LABELS
from cc_dagster.sources.manifest import Output, Source
from cc_dagster.sources.outputs import Outputs
from cc_dagster.store import open_store
from cc_dagster.store.manifest import Manifest, Row
from cc_dagster.testing import StandIn, make_wet

_FINISHED = 100_000
_WET = CrawlSubset("CC-MAIN-2099-01", "wet")


def one_more_source(lab: Lab) -> None:
    """One more source beside 100,000 that are extracted and discarded"""
    folder = lab.folder / "runs" / "large"
    folder.mkdir(parents=True)
    destination = folder / "out"
    keys = keys_of_a_crawl(_WET.crawl, _FINISHED + 1)
    first, *finished, last = keys
    results = defaultdict(list)
    with StandIn() as origin:
        for key in (first, last):
            origin.put(key, make_wet(key))
        origin.put_list(*_WET, keys)
        options = {"selection": Selection(limit=1), "discard_sources": True, "settings": origin.settings()}
        outputs = Outputs(open_store(destination), _WET, extract(*_WET, destination, **options).recipe)
        _record_as_finished(outputs, finished)
        new_file = destination / outputs.path(Source(last, hashlib.sha256(origin.get(last)).hexdigest()))
        ways = [("downloading as it goes", ["--discard-sources"]), ("from its snapshot", [])]
        for name, flags in ways * lab.rounds:
            new_file.unlink(missing_ok=True)
            command = [*CC_DAGSTER, "extract", *_WET, destination, *flags, "--base-url", origin.base_url]
            results[name].append(measure(command, folder))
            if f"1 extracted, {_FINISHED:,} already done" not in (folder / "log").read_text():
                sys.exit(f"The run did something else:\n{(folder / 'log').read_text()[-2000:]}")
    print_times(results, "from its snapshot")
    print(f"highest peak: {max(run.peak_mb for runs in results.values() for run in runs):.0f} MB")


def keys_of_a_crawl(crawl: str, count: int) -> list[str]:
    """As in a real crawl: segments of 1,000 files, begun three hours apart."""
    return [
        f"crawl-data/{crawl}/segments/{1715971057216 + n // 1000}.{n // 1000}/wet/"
        f"CC-MAIN-209901{1 + n // 8000:02}{n // 1000 % 8 * 3:02}3122-20990102023122-{n % 1000:05}.warc.wet.gz"
        for n in range(count)
    ]


def _record_as_finished(outputs: Outputs, keys: list[str]) -> None:
    """Write the records that extracting them would, each with 100 languages. The files are one byte long."""
    (model,), rng = outputs.manifest.rows(), random.Random(0)
    sources = [Source(key, rng.randbytes(32).hex()) for key in keys]
    counts = [
        {label: int(rng.paretovariate(0.5)) for label in sorted(rng.sample(sorted(LABELS), 100))}
        for _ in range(5000)
    ]

    def row(source: Source) -> Output:
        languages = rng.choice(counts)
        return model._replace(
            path=outputs.path(source),
            size=1,
            sha256=rng.randbytes(32).hex(),
            source=source,
            row_digest=rng.randbytes(32).hex(),
            rows=sum(languages.values()),
            facts={**model.facts, "languages": languages},
        )

    for source in sources:
        location = outputs.store.location(outputs.path(source))
        Path(location).touch()
        os.truncate(location, 1)
    outputs.manifest.append(map(row, sources))
    outputs.manifest.compact()
    rows = [
        Row(key, key, "discarded", 65_000_000, sha256, f'"{sha256[:32]}"', verified="etag", finished_at=1)
        for key, sha256 in sorted(sources)
    ]
    Manifest(outputs.store, "tree", outputs.crawl_subset).compact(lambda: rows)
