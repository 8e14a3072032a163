"""The texts of stored single pages, which may have no documents yet, or those of another extractor."""

import contextlib
import heapq
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from isal import isal_zlib

from cc_dagster.core.errors import InputError
from cc_dagster.crawls.exclusions import places_of
from cc_dagster.documents.extractors.names import CURRENT
from cc_dagster.inventory.erasure import Search, Sighting
from cc_dagster.inventory.holding import Holding
from cc_dagster.jobs.takedowns import text_hash
from cc_dagster.queries.folder import CheckedRecord, QueryFolder, pages_of, parse_rows
from cc_dagster.queries.hits import Hit
from cc_dagster.queries.records import parse_record
from cc_dagster.sources.records import DamagedSource
from cc_dagster.store.base import Store

_WORDS_OF_A_TEXT = 3
_MOST_TEXTS_SOUGHT = 200
_WORD = re.compile(r"[A-Za-z0-9]+")


class StoredRecords:
    """Extracts the records that an entry names, and those that may be their copies."""

    def __init__(self) -> None:
        self._sought: set[frozenset[bytes]] = set()
        self._texts: dict[str, list[str]] = {}  # by the record's address

    def look_for(self, text: str) -> None:
        """Extracting every record would take hours, so only those with a text's longest words are tried."""
        words = heapq.nlargest(_WORDS_OF_A_TEXT, sorted(set(_WORD.findall(text))), key=len)
        if words and len(self._sought) < _MOST_TEXTS_SOUGHT:
            self._sought.add(frozenset(word.encode() for word in words))

    def sightings(
        self, holding: Holding, search: Search, *, has_sighted: bool, has_documents: bool
    ) -> Iterator[Sighting]:
        """The taken-down records with their ids, which a list of pages lacks, and with their texts."""
        seeks_copies = bool(search.near_copies and self._sought) and not has_documents
        folder = QueryFolder(holding.store, str(holding.target.crawl), str(holding.query()))
        for _, part in folder.all_stored() if has_sighted or seeks_copies else ():
            found = parse_rows(folder.store.read(part.rows.path), part.rows.path)
            if not found:
                continue
            pages = pages_of(found[0])
            matches = search.takedowns.hashes.match(places_of(found[0]))
            is_covered = search.takedowns.covers(found[0]) & (matches.pages | ~matches.sites)
            wanted = range(len(pages)) if seeks_copies else np.flatnonzero(is_covered).tolist()
            rows = []
            for number, member in _members(folder.store, part.records.path, pages, wanted):
                hit = pages[number].hit
                needs_text = matches.pages[number] or (seeks_copies and self._may_be_a_copy(member))
                if needs_text or is_covered[number]:
                    texts = self._texts_of(hit, member) if needs_text and hit.status == 200 else []
                    address = {"url": hit.url, "file_path": hit.key, "offset": hit.offset}
                    record = parse_record(member).headers.get("warc-record-id")
                    rows += [
                        {**address, "refers_to": record, "text": text}
                        for text in texts or [""]
                        if is_covered[number] or (text and search.takedowns.still_has([text_hash(text)]))
                    ]
            if rows:
                yield Sighting.of(part.records.path, pa.Table.from_pylist(rows))

    def _texts_of(self, hit: Hit, member: bytes) -> list[str]:
        if hit.name not in self._texts:
            self._texts[hit.name] = list(texts_of(member))
        return self._texts[hit.name]

    def _may_be_a_copy(self, member: bytes) -> bool:
        block = bytes(parse_record(member).block)
        return any(all(word in block for word in words) for words in self._sought)


def _members(
    store: Store, path: str, pages: Sequence[CheckedRecord], numbers: Sequence[int]
) -> Iterator[tuple[int, bytes]]:
    """The records of these pages that are sound. After a kill, another page can lie at a page's offset."""
    if not numbers:
        return
    with contextlib.suppress(FileNotFoundError), store.local_copy(path) as copy, copy.open("rb") as file:
        for number in numbers:
            file.seek(pages[number].offset)
            member = file.read(pages[number].hit.length)
            if isal_zlib.crc32(member) == pages[number].crc32:
                yield number, member


def texts_of(member: bytes) -> Iterator[str]:
    """The text that each installed extractor makes of a response."""
    for extractor in CURRENT:
        with contextlib.suppress(ImportError, InputError, DamagedSource):  # its extra may be lacking
            from cc_dagster.documents.reading.page_reader import read_one_record

            document = read_one_record(member, extractor)
            if not isinstance(document, str):
                yield document.text
