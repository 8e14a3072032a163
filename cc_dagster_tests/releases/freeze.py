"""Writes what a release stores, from generated data, as a fixture for test_releases.py.

Run it where that release is installed: `python freeze.py COMMIT.tar.gz`.
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import pyarrow.parquet as pq

import cc_dagster as cc
from cc_dagster.testing import Fault, StandIn

CRAWL = "CC-MAIN-2024-22"
NEWS = "CC-NEWS-2024-05"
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
    """Pages, a corpus, a feed, a removal and the table of runs."""
    origin.add_indexed_crawl(CRAWL)
    found = cc.pages(CRAWL, destination, cc.Query(domains=["saga.example"]))
    cc.extract(CRAWL, "wet", destination, selection=cc.Selection())
    built = cc.corpus(destination, "all")
    with cc.Feed(destination, "reader").read(limit=1):
        pass
    cc.remove(destination, crawl=CRAWL, only="files")
    return {"pages": found.data_version, "corpus": built.data_version}


def long_enough(document):
    return None if len(document.text) > 20 else "short"


STEPS = {
    "newest": True,
    "strip_boilerplate": True,
    "where": "length(text) > 1",
    "filters": {"long_enough@1": long_enough},
    "validation": "50%",
}


def freeze_text(folder, origin):
    """A corpus whose lock file needs no extractor of HTML."""
    origin.add_crawl(CRAWL, files=2)
    extracted = cc.extract(CRAWL, "wet", folder / "text", selection=cc.Selection(), discard_sources=True)
    files = cc.Snapshot(folder / "text", extracted.data_version).locations
    (folder / "one-page.txt").write_text(pq.ParquetFile(files[0]).read()["url"][0].as_py())
    return {
        "corpus": cc.corpus(folder / "text", "steps", exclude=folder / "one-page.txt", **STEPS).data_version
    }


def freeze_sites(folder, origin):
    """Overlapping queries with exclusions, corpora with every step, and a consumer of single pages."""
    dest, exclusions = folder / "sites", folder / "takedowns.txt"
    origin.add_indexed_crawl(CRAWL, files=2)
    exclusions.write_text("https://saga.example/articles/1\n")
    first = cc.pages(CRAWL, dest, cc.Query(domains="saga.example"), extract=True)
    with cc.Feed(dest, "reader").read():
        pass
    query = cc.Query(domains=["saga.example", "example.org"], exclude=exclusions)
    second = cc.pages(CRAWL, dest, query, extract=True, details=True)
    cc.pages(CRAWL, dest, cc.Query(urls=["https://saga.example/robots.txt"], status="any"))
    recipe = second.extraction.recipe
    plain = cc.corpus(dest, "site", recipes=recipe)
    exclusions.with_name("more.txt").write_text("https://saga.example/articles/2\n")
    full = cc.corpus(dest, "site", recipes=recipe, exclude=folder / "more.txt", opt_outs=CRAWL, **STEPS)
    cc.pages(CRAWL, folder / "one-shard", cc.Query(domains="saga.example"), shard=(0, 2))
    return {
        "pages": [first.data_version, second.data_version],
        "documents": [first.extraction.data_version, second.extraction.data_version],
        "recipes": [first.extraction.recipe, recipe],
        "corpora": [plain.data_version, full.data_version],
    }


def freeze_news(folder, origin):
    """Articles whose sources were discarded, a consumer that has had some of them, and a removal."""
    dest = folder / "news"
    keys = origin.add_crawl(NEWS, "warc", files=4, documents=4)
    options = {"selection": cc.Selection(), "details": True, "discard_sources": True}
    extracted = cc.extract(NEWS, "warc", dest, **options)
    with cc.Feed(dest, "reader", crawls="news").read(limit=1):
        pass
    built = cc.corpus(dest, "news", dedup="exact")
    cc.extract(NEWS, "warc", folder / "removed", **options)
    with cc.Feed(folder / "removed", "reader").read():
        pass
    cc.remove(folder / "removed", crawl=NEWS)
    return {
        "keys": keys,
        "recipe": extracted.recipe,
        "data_version": extracted.data_version,
        "content_version": extracted.content_version,
        "corpus": built.data_version,
    }


def freeze_the_web(folder):
    """Sites, news and corpora. The origin's objects are frozen too, since the generator may change."""
    folder.mkdir()
    with StandIn() as origin:
        os.environ.update(origin.environment, CC_DAGSTER_STATE_DIR=str(folder / "state"))
        facts = {
            "text": freeze_text(folder, origin),
            "sites": freeze_sites(folder, origin),
            "news": freeze_news(folder, origin),
        }
        for key in origin._objects:
            save(origin, key, folder)
    facts |= {"base_url": origin.base_url, "catalog_url": origin.catalog_url}
    (folder / "facts.json").write_text(json.dumps(facts))


def save(origin, key, folder):
    (folder / "origin" / key).parent.mkdir(parents=True, exist_ok=True)
    (folder / "origin" / key).write_bytes(origin.get(key))


def freeze(folder):
    with StandIn() as origin:
        os.environ.update(origin.environment, CC_DAGSTER_STATE_DIR=str(folder / "state"), CC_DAGSTER_RATE="0")
        keys = origin.add_crawl(CRAWL, files=3, documents=4)
        for key in keys:
            save(origin, key, folder)
        tree = cc.extract(CRAWL, "wet", folder / "tree", selection=cc.Selection())
        discarded = cc.extract(CRAWL, "wet", folder / "discarded", languages=["eng"], discard_sources=True)
        cc.download(keys, folder / "numbered", numbered=True)
        kill_a_download(origin, keys, folder / "killed")
        later = freeze_the_later_jobs(origin, folder / "later")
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


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, tarfile.open(sys.argv[1], "w:gz") as archive:
        freeze(Path(name))
        freeze_the_web(Path(name, "web"))
        archive.add(name, ".", filter=without_owner)
