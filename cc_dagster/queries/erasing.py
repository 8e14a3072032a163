"""Finding taken-down pages among a query's hits and records, and erasing them there."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import accumulate
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from isal import isal_zlib

from cc_dagster.inventory.erasure import UNREADABLE_FILE, Erasure, Sighting
from cc_dagster.jobs.takedowns import Takedowns
from cc_dagster.queries.folder import (
    CheckedRecord,
    FileNote,
    QueryFolder,
    StoredPart,
    pages_of,
    parse_rows,
    rows_as_parquet,
)
from cc_dagster.queries.hits import hits_of

PART = re.compile(r"/part-([0-9]{5,8})\.(?:warc\.gz|parquet)$")

_COUNTED_ANEW = ("description", "parts", "hosts", "top_hosts")


def sightings(folder: QueryFolder, takedowns: Takedowns) -> Iterator[Sighting]:
    for number in _numbers(folder):
        path = folder.records_path(number)
        found = parse_rows(folder.store.read(folder.rows_path(number)), path)
        if not found:
            yield Sighting.of_damaged(folder.rows_path(number))
            continue
        rows = found[0].filter(takedowns.covers(found[0]))
        if rows:
            # Error pages and redirects share their payloads with pages that are no copies.
            digests = pc.if_else(pc.equal(rows["fetch_status"], 200), rows["content_digest"], None)
            columns = {"file_path": rows["warc_filename"], "offset": rows["warc_record_offset"]}
            yield Sighting.of(path, pa.table({"url": rows["url"], "content_digest": digests, **columns}))


def erase_pages(folder: QueryFolder, erasure: Erasure) -> dict[str, str]:
    """Returns the files that are too damaged to be rewritten, with what is wrong."""
    _erase_hits(folder, erasure.takedowns)
    folder.scrub_description(erasure.takedowns)
    problems = (_erase_part(folder, number, erasure) for number in _numbers(folder))
    return dict(filter(None, problems))


def rows_without_pages(data: bytes, takedowns: Takedowns, *, have_left: bool) -> bytes:
    """The Parquet file beside some records, as a snapshot or a lock file holds it, without taken-down URLs.

    Unless their records `have_left` the file that it describes, the pages keep their rows.
    """
    found = parse_rows(data, "A list of pages")
    if not found:
        return data
    rows, about = found
    description = about.get("query", "")
    is_going = takedowns.covers(rows) & (have_left | rows["url"].is_valid().to_numpy())
    if not is_going.any() and takedowns.scrub(description) == description:
        return data
    pairs = list(zip(pages_of(rows), is_going, strict=True))
    if have_left:
        pages = _without_gaps([page for page, goes in pairs if not goes])
    else:
        pages = [page._replace(hit=page.hit._replace(url=None)) if goes else page for page, goes in pairs]
    return rows_as_parquet(pages, rows["local_file"][0].as_py(), takedowns.scrub(description))


def _numbers(folder: QueryFolder) -> list[int]:
    """By the files, since a kill or a copy of the destination can leave a part without its note."""
    return sorted({int(name[1]) for name in map(PART.search, folder.store.list(folder.path)) if name})


def _erase_hits(folder: QueryFolder, takedowns: Takedowns) -> None:
    store = folder.store
    store.delete(store.list(f"{folder.private}/scan"))
    found = folder.found()
    numbers = range(len(found.parts) if found else 0)
    in_use = {folder.hits_path(number) for number in numbers}
    store.delete(store.list(f"{folder.private}/hits").keys() - in_use)
    if not found:
        return
    by: set[int] = set()
    is_clean = takedowns.scrub([found.description, found.why_none]) == [found.description, found.why_none]
    for number in numbers:
        hits = folder.read_hits_unchecked(number)
        if hits is None:
            folder.forget_hits()
            store.delete(in_use)
            return
        by.update(takedowns.match(hits).by.tolist())
        is_clean &= hits.num_rows == found.parts[number][0]  # a killed erasing leaves fewer
    if by or not is_clean:
        found = replace(found, withheld_by=sorted(by.union(found.withheld_by)))
        folder.save_found(found)  # first, so that `--undo` works whenever this is killed
        about = {name: value for name, value in asdict(found).items() if name not in _COUNTED_ANEW}
        parts = (hits_of(folder.read_hits_unchecked(number)) for number in numbers)
        folder.save_hits(found.description, parts, **about)


def _erase_part(folder: QueryFolder, number: int, erasure: Erasure) -> tuple[str, str] | None:
    """The rows are replaced last. Until then they name the page, so a rerun after a kill comes back here."""
    store = folder.store
    takedowns = erasure.takedowns
    path = folder.records_path(number)
    data = store.read(folder.rows_path(number)) or b""
    found = parse_rows(data, path)
    if not found:
        return folder.rows_path(number), UNREADABLE_FILE
    pages = pages_of(found[0])
    is_going = takedowns.covers(found[0]).tolist()
    kept = _without_gaps([page for page, goes in zip(pages, is_going, strict=True) if not goes])
    if not kept:
        if store.size(path) is not None:
            erasure.note(path, store.sha256(path), None)
        store.delete([path])
        folder.withdraw(number)
        return None
    new_data = rows_without_pages(data, takedowns, have_left=True)
    if new_data == data:
        return None
    rows = FileNote(folder.rows_path(number), len(new_data), hashlib.sha256(new_data).hexdigest())
    stored = folder.stored(number)
    if store.size(path) is None:  # the next run fetches it again
        folder.withdraw(number)
        return None
    with store.local_copy(path) as file, erasure.temporary_file() as staged:
        hashes = _copy_records(file, staged, pages, is_going)
        if not hashes:
            return path, "its content differs from what was stored"
        before, after = hashes
        records = FileNote(path, staged.stat().st_size, after)
        if before != after:
            erasure.note(
                path, before, {"path": path, "size": records.size, "sha256": after, "row_digest": after}
            )
        if stored:
            folder.save_note_of(number, StoredPart.of(kept, records, rows))
        if before != after:
            store.publish(staged, path)
    store.write(rows.path, new_data)
    return None


def _copy_records(
    file: Path, target: Path, pages: Sequence[CheckedRecord], is_going: Sequence[bool]
) -> tuple[str, str] | None:
    """Copy the records that stay. Returns the sha256 of both files, or None if one of those is damaged."""
    before = hashlib.sha256()
    after = hashlib.sha256()
    with file.open("rb") as source, target.open("wb") as copy:
        for page, goes in zip(pages, is_going, strict=True):
            member = source.read(page.hit.length)
            if isal_zlib.crc32(member) != page.crc32:
                if not goes:
                    return None
                source.seek(-len(member), 1)  # a killed erasing has taken it out already
                continue
            before.update(member)
            if not goes:
                after.update(member)
                copy.write(member)
        if source.read(1):
            return None
    return before.hexdigest(), after.hexdigest()


def _without_gaps(pages: Sequence[CheckedRecord]) -> list[CheckedRecord]:
    """The pages with the offsets that they have in a file of just these records."""
    ends = accumulate(page.hit.length for page in pages)
    return [page._replace(offset=end - page.hit.length) for page, end in zip(pages, ends, strict=True)]
