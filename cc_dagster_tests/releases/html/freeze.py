"""Writes what a release makes of generated HTML, as a fixture for documents/test_upgrades.py.

Run it with a checkout of that release as PYTHONPATH: `python freeze.py COMMIT.tar.gz`.
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import cc_dagster as cc
from cc_dagster.testing import StandIn

CRAWL = "CC-MAIN-2024-22"


def freeze(folder):
    dest = folder / "dest"
    with StandIn() as origin:
        os.environ.update(origin.environment, CC_DAGSTER_RATE="0")
        origin.add_indexed_crawl(CRAWL, files=2)
        extracted = cc.extract(CRAWL, "warc", dest, discard_sources=True)
        keys = [
            row["sources"][0]["path"]
            for row in cc.Snapshot(dest, extracted.data_version).to_arrow().to_pylist()
        ]
        found = cc.pages(CRAWL, dest, cc.Query(domains="saga.example"), extract=True)
        recipes = [extracted.recipe, found.extraction.recipe]
        built = cc.corpus(dest, "all", recipes=recipes[:1])
        of_pages = cc.corpus(dest, "pages", recipes=recipes[1:])
        for key in keys:
            (folder / "origin" / key).parent.mkdir(parents=True, exist_ok=True)
            (folder / "origin" / key).write_bytes(origin.get(key))
    shutil.copy(built.lock_file, folder / "all.lock")
    shutil.copy(of_pages.lock_file, folder / "pages.lock")
    facts = {
        "keys": keys,
        "recipe": extracted.recipe,
        "data_version": extracted.data_version,
        "content_version": extracted.content_version,
        "corpora": {"all": built.data_version, "pages": of_pages.data_version},
    }
    (folder / "facts.json").write_text(json.dumps(facts))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, tarfile.open(sys.argv[1], "w:gz") as archive:
        os.environ["CC_DAGSTER_STATE_DIR"] = str(Path(name, "state"))
        freeze(Path(name, "frozen"))
        archive.add(Path(name, "frozen"), ".")
