import gzip
import random
import uuid
from datetime import datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import cc_dagster as cc
from cc_dagster.testing import make_snapshot
from cc_dagster.testing.archives import make_keys

OLD, NEW, NEWER = "CC-MAIN-2024-18", "CC-MAIN-2024-22", "CC-MAIN-2024-26"
_DATES = {OLD: "2024-04-20T00:00:00Z", NEW: "2024-05-20T00:00:00Z", NEWER: "2024-06-20T00:00:00Z"}


def prose(seed, words=300):
    rng = random.Random(seed)
    return " ".join("".join(rng.choices("aeinrstlmo", k=rng.randint(2, 8))) for _ in range(words))


def nearly(text):
    return text + " and one more line"


def record_id(crawl, url, kind="conversion"):
    return f"<{uuid.uuid5(uuid.NAMESPACE_URL, f'{kind} {crawl} {url}').urn}>"


def wet(crawl, pages):
    """`pages` maps each URL to its text, or to its text and language."""
    members = []
    for url, page in pages.items():
        text, language = (page, "eng") if isinstance(page, str) else page
        head = (
            f"WARC/1.0\r\nWARC-Type: conversion\r\nWARC-Target-URI: {url}\r\nWARC-Date: {_DATES[crawl]}\r\n"
            f"WARC-Record-ID: {record_id(crawl, url)}\r\n"
            f"WARC-Refers-To: {record_id(crawl, url, 'response')}\r\n"
            f"WARC-Identified-Content-Language: {language}\r\nContent-Type: text/plain\r\n"
            f"Content-Length: {len(text.encode())}\r\n\r\n"
        )
        members.append(gzip.compress((head + text + "\r\n\r\n").encode(), 1, mtime=0))
    return b"".join(members)


def publish(origin, crawl, *files):
    keys = make_keys(crawl, "wet", len(files))
    for key, pages in zip(keys, files, strict=True):
        origin.put(key, wet(crawl, pages))
    origin.put_list(crawl, "wet", keys)
    return keys


def add_documents(origin, dest, crawl, *files, **filters):
    return cc.extract(publish(origin, crawl, *files), dest, settings=origin.settings(workers=1), **filters)


def store_pages(dest, pages, crawl=NEW):
    """Quicker than `add_documents`. `pages` maps each URL to its text, or to its columns."""
    common = {"date": datetime.fromisoformat(_DATES[crawl])}
    given = (page if isinstance(page, dict) else {"text": page} for page in pages.values())
    rows = [
        common | {"url": url, "id": record_id(crawl, url)} | page
        for url, page in zip(pages, given, strict=True)
    ]
    make_snapshot(dest, rows, crawl=crawl)


def rows(result):
    return pa.concat_tables(map(pq.read_table, result.locations)).to_pylist()


def urls(result):
    return {row["url"] for row in rows(result)}


def texts(result):
    return {row["url"]: row["text"] for row in rows(result)}


def ledger(result):
    return pa.concat_tables(map(pq.read_table, result.ledger_files)).to_pylist()


def card(result):
    return Path(result.location, "README.md").read_text()


def with_notices(dest, name="web", **options):
    """The report, and all notices as one text."""
    events = []
    result = cc.corpus(dest, name, on_event=events.append, **options)
    return result, "\n".join(event.message for event in events if isinstance(event, cc.Notice))


def versions(dest, name):
    return {path.name for path in Path(dest, "corpora", name).glob("*") if path.is_dir()}


def stamps(folder):
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in Path(folder).rglob("*")}
