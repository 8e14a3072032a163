"""Writes what a release stores, from generated data, as a fixture for test_releases.py.

Run it from a checkout of that release: `python path/to/freeze.py path/to/COMMIT.tar.gz`.
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

sys.path.insert(0, os.getcwd())

import cc_dagster as cc
from cc_dagster.testing import Fault, StandIn

CRAWL = "CC-MAIN-2024-22"
BYTES_BEFORE_THE_KILL = 1000


def kill_a_download(origin, keys, destination):
    origin.script(keys[1], Fault(stall_after=BYTES_BEFORE_THE_KILL))
    run = subprocess.Popen([sys.executable, "-m", "cc_dagster", "fetch", "latest", "wet", destination, "-t1"])
    staged = destination / ".cc-dagster" / "partial"
    while [path.stat().st_size for path in staged.glob("*.part")] != [BYTES_BEFORE_THE_KILL]:
        time.sleep(0.5)
    run.kill()
    run.wait()


def freeze_the_later_jobs(origin, destination):
    """Pages, a corpus, a feed, a removal and the table of runs, which the first release did not have."""
    origin.add_indexed_crawl(CRAWL)
    found = cc.pages(CRAWL, destination, cc.Query(domains=["saga.example"]))
    cc.extract(CRAWL, "wet", destination, selection=cc.Selection())
    built = cc.corpus(destination, "all")
    with cc.Feed(destination, "reader").read(limit=1):
        pass
    cc.remove(destination, crawl=CRAWL, only="files")
    return {"pages": found.data_version, "corpus": built.data_version}


def freeze(folder):
    with StandIn() as origin:
        os.environ.update(origin.environment, CC_DAGSTER_STATE_DIR=str(folder / "state"), CC_DAGSTER_RATE="0")
        keys = origin.add_crawl(CRAWL, files=3, documents=4)
        for key in keys:
            (folder / "origin" / key).parent.mkdir(parents=True, exist_ok=True)
            (folder / "origin" / key).write_bytes(origin.get(key))
        tree = cc.extract(CRAWL, "wet", folder / "tree", selection=cc.Selection())
        discarded = cc.extract(CRAWL, "wet", folder / "discarded", languages=["eng"], discard_sources=True)
        cc.download(keys, folder / "numbered", numbered=True)
        kill_a_download(origin, keys, folder / "killed")
        later = freeze_the_later_jobs(origin, folder / "later") if hasattr(cc, "corpus") else None
    facts = {
        "later": later,
        "keys": keys,
        "base_url": origin.base_url,
        "catalog_url": origin.catalog_url,
        "files": tree.download.data_version,
        "tree": {"recipe": tree.recipe, "data_version": tree.data_version},
        "discarded": {"recipe": discarded.recipe, "data_version": discarded.data_version},
    }
    (folder / "facts.json").write_text(json.dumps(facts))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, tarfile.open(sys.argv[1], "w:gz") as archive:
        freeze(Path(name))
        archive.add(name, ".")
