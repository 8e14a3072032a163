"""Run the benchmarks in a private network, and print medians and ratios."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks import (
    corpus,
    downloads,
    extraction,
    large_destination,
    pages,
    quality,
    scale,
    scan,
    searches,
    simulation,
)
from benchmarks.sandbox import Lab, enter_sandbox

WORK = {
    "small": downloads.small_files,
    "large": downloads.large_files,
    "link": downloads.shaped_link,
    "faults": downloads.half_refused,
    "tiny": downloads.tiny_files,
    "memory": downloads.memory_by_file_size,
    "fallback": extraction.gzip_fallback,
    "extract": extraction.wet_to_parquet,
    "html": extraction.html_to_parquet,
    "quality": quality.beside_the_libraries,
    "matches": scan.matches,
    "links": scan.links,
    "rows": scan.memory,
    "finished": large_destination.one_more_source,
    "pages": pages.beside_cdx_toolkit,
    "paced": pages.at_default_rates,
    "records": pages.records_a_second,
    "hits": pages.a_million_hits,
    "index": pages.index_requests,
    "get": pages.look_ups,
    "search": searches.memory_of_outputs,
    "dedup": corpus.beside_datatrove,
    "boilerplate": quality.without_boilerplate,
    "copies": corpus.planted_copies,
    "families": corpus.wrong_drops,
    "million": scale.many_documents,
    "files": scale.many_files,
    "takedown": scale.one_more_takedown,
    "simulation": simulation.compare_strategies,
}

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("work", nargs="*", help=f"any of {', '.join(WORK)}; all by default")
parser.add_argument("--rounds", type=int, default=3, help="runs of each client (default 3)")
parser.add_argument("--wet", type=Path, help="a real WET file to model the text on; generated text otherwise")
parser.add_argument(
    "--real-pages",
    type=Path,
    default=Path("../shared/data/real-pages"),
    help="the folder of real pages for the benchmarks that need them; see docs/benchmarks.md",
)
arguments = parser.parse_args()
unknown = set(arguments.work) - set(WORK)
if unknown:
    parser.error(f"no benchmark {', '.join(unknown)}; choose from {', '.join(WORK)}")

enter_sandbox([sys.executable, "-m", "benchmarks", *sys.argv[1:]])
with (
    tempfile.TemporaryDirectory() as folder,
    Lab(Path(folder), arguments.rounds, arguments.wet, arguments.real_pages) as lab,
):
    for name in arguments.work or WORK:
        print(f"\n## {WORK[name].__doc__}", flush=True)
        WORK[name](lab)
        lab.clear()
