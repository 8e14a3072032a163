"""The robots.txt records that a destination holds.

The records of each stored file are read once, into a pack among the records of its download or query.
"""

import hashlib
import io
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
from fastwarc.warc import WarcRecord, WarcRecordType

from cc_dagster.core.errors import IncompleteError
from cc_dagster.corpora.holdings import FINDERS
from cc_dagster.corpora.robots.rules import may_forbid
from cc_dagster.corpora.work.cache import write_pack
from cc_dagster.documents.reading.text import BAD_RECORD_ERRORS, NotADocument
from cc_dagster.inventory.graph import Inventory
from cc_dagster.queries.folder import parse_rows
from cc_dagster.queries.robots import SUBSET, address_of, is_redirect, is_usable, redirect_target
from cc_dagster.sources.records import DamagedSource, records_in
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.snapshot_files import readable_snapshots
from cc_dagster.store.targets import Target

# Of a record that answers, `redirect` is null. `rules` is empty if it forbids nothing.
_RECORDS = pa.schema(
    {"slot": pa.int32(), **dict.fromkeys(["address", "date", "redirect", "rules"], pa.string())}
)
_MOST_BYTES = 500 << 10  # RFC 9309


class RobotsFile(NamedTuple):
    """A file of the subset robotstxt, or one of a query's files of records."""

    crawl: str
    query: str | None
    folder: str
    path: str
    size: int
    sha256: str

    @property
    def target(self) -> Target:
        if self.query:
            return Target("pages", self.crawl, None, self.query)
        return Target("download", self.crawl, SUBSET)


def held_files(store: Store, crawl: str) -> list[RobotsFile]:
    """The sound files that can hold robots.txt records of this crawl."""
    inventory = Inventory(store, "tree", FINDERS)
    downloads = [one for one in inventory.of_kind("download", crawl) if one.target.subset == SUBSET]
    found = []
    for holding in [*downloads, *inventory.of_kind("pages", crawl)]:
        files = [file for file in holding.files() if not file.path.endswith(".parquet")]
        sizes = store.sizes([file.path for file in files])
        sound = [file for file in files if not file.damage and sizes.get(file.path) == file.size]
        found += [RobotsFile(crawl, holding.query(), holding.folder, *file[:3]) for file in sound]
    return sorted(found, key=lambda file: (file.folder, file.path))


def is_whole_subset(store: Store, files: Sequence[RobotsFile]) -> bool:
    """Whether these files of one crawl include all that its list of the subset robotstxt names."""
    downloaded = [file for file in files if not file.query]
    return bool(downloaded) and any(
        (about["crawl"], about.get("subset")) == (downloaded[0].crawl, SUBSET)
        and about["files_listed"] <= len(downloaded)
        for _, _, about in readable_snapshots(store, "tree", {})
    )


def records_folder(folder: str) -> str:
    return f"{PRIVATE}/{folder}/robots/records2"


def read_files(store: Store, batch: Sequence[RobotsFile]) -> None:
    """Store the robots.txt records of these files as one pack. This runs in a worker."""
    tables = (
        pa.Table.from_pylist([row | {"slot": slot} for row in _records_of(store, file)], _RECORDS)
        for slot, file in enumerate(batch)
    )
    write_pack(store, records_folder(batch[0].folder), batch, _RECORDS, tables, {})


def _records_of(store: Store, file: RobotsFile) -> Iterator[dict[str, Any]]:
    offsets = _offsets_in_query(store, file) if file.query else None
    if offsets == set():
        return
    data = store.read(file.path)
    if data is None or hashlib.sha256(data).hexdigest() != file.sha256:
        raise _damaged(store, file.path)
    try:
        for offset, _, record in records_in(io.BytesIO(data)):
            if isinstance(record, str) or record.record_type != WarcRecordType.response:
                continue
            row = _read_record(record) if offsets is None or offset in offsets else None
            if row:
                yield row
    except DamagedSource:
        raise _damaged(store, file.path) from None


def _offsets_in_query(store: Store, file: RobotsFile) -> set[int]:
    """A query can hold any pages. A redirect can lead to a name such as /static/robots-live.txt."""
    path = file.path.removesuffix(".warc.gz") + ".parquet"
    parsed = parse_rows(store.read(path), store.location(path))
    if not parsed:
        raise _damaged(store, path)
    return {
        row["local_offset"]
        for row in parsed[0].select(["url", "warc_filename", "local_offset"]).to_pylist()
        if f"/{SUBSET}/" in row["warc_filename"] or re.search(r"robots[^/]*\.txt", row["url"] or "")
    }


def _read_record(record: WarcRecord) -> dict[str, Any] | None:
    """The record's row, or None if it says nothing of the site's rules, as a server's error does not."""
    try:
        address = address_of((record.headers.get("WARC-Target-URI") or "").strip("<>"))
        record.parse_http(auto_decode="none")
        status = (record.is_http_parsed and record.http_headers.status_code) or 0
        if not address or not is_usable(status):
            return None
        row = {"address": address, "date": record.headers.get("WARC-Date") or "", "rules": ""}
        if is_redirect(status):
            target = redirect_target(address, record.http_headers.get("Location") or "")
            return row | {"redirect": target} if target else None
        return row | {"rules": _rules_of(record)} if status < 300 else row
    except (*BAD_RECORD_ERRORS, NotADocument):
        return None


def _rules_of(record: WarcRecord) -> str:
    from cc_dagster.documents.reading.payloads import (  # only opt-outs need its libraries
        LARGEST_PAGE,
        body_of,
    )

    headers = [(name.lower(), value) for name, value in record.http_headers.astuples()]
    payload = body_of(record.reader.read(LARGEST_PAGE), headers, truncated="WARC-Truncated" in record.headers)
    if len(payload) > _MOST_BYTES:  # half a rule would close more than the whole one
        payload = payload[:_MOST_BYTES].rpartition(b"\n")[0]
    text = payload.decode("utf-8-sig", "replace")
    return text if may_forbid(text) else ""


def _damaged(store: Store, path: str) -> IncompleteError:
    error = IncompleteError(
        f"{store.location(path)} is missing or damaged. Run `cc-dagster verify` on the destination, repeat "
        "the download or the query that made the file, and then build the corpus again."
    )
    error.can_pass = False
    return error
