"""The floor for single records: a bare aiohttp loop that fetches ranges and checks their digests.

Its argument is a JSON file with the URL, offset, length and payload digest of each record.
"""

import asyncio
import base64
import hashlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import aiohttp
from isal import igzip

_AT_ONCE = 10  # as many as cc-dagster's default


async def _fetch_each(session: aiohttp.ClientSession, records: Iterator[tuple[str, int, int, str]]) -> None:
    for url, offset, length, digest in records:
        async with session.get(url, headers={"Range": f"bytes={offset}-{offset + length - 1}"}) as reply:
            record = igzip.decompress(await reply.read())
        payload = record.split(b"\r\n\r\n", 2)[2].removesuffix(b"\r\n\r\n")
        if base64.b32encode(hashlib.sha1(payload).digest()).decode() != digest:
            sys.exit(f"The record at {offset} of {url} has another digest.")


async def _fetch_all(listing: Path) -> None:
    records = iter(json.loads(listing.read_bytes()))
    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(_fetch_each(session, records) for _ in range(_AT_ONCE)))


if __name__ == "__main__":
    asyncio.run(_fetch_all(Path(sys.argv[1])))
