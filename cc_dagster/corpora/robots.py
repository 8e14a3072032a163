"""The robots.txt records that a destination holds, and what their rules say of a URL.

The records of each stored file are read once, into a pack among the records of its download or query.
"""

import hashlib
import io
import re
from collections.abc import Iterator, Sequence
from importlib import metadata
from typing import Any, NamedTuple
from urllib.parse import urljoin

import pyarrow as pa
from fastwarc.warc import WarcRecord, WarcRecordType

from cc_dagster.core.errors import IncompleteError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.wording import plural
from cc_dagster.corpora.work.cache import Pack, read_pack, write_pack
from cc_dagster.crawls.surt import ascii_host, split_url
from cc_dagster.documents.reading.text import BAD_RECORD_ERRORS, NotADocument
from cc_dagster.inventory.graph import Inventory
from cc_dagster.queries.folder import parse_rows
from cc_dagster.sources.records import DamagedSource, records_in
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.targets import Target

SUBSET = "robotstxt"
QUESTIONS = pa.schema({"record": pa.int64(), "url": pa.string()})  # `record` is a row of a pack of records
CLOSED = pa.schema({"url": pa.string(), "reason": pa.string()})

# Of a record that answers, `redirect` is null. `rules` is empty if it has none.
_RECORDS = pa.schema(
    {"slot": pa.int32(), **dict.fromkeys(["address", "date", "redirect", "rules"], pa.string())}
)
_MOST_BYTES = 500 << 10  # RFC 9309
_TOO_MANY_REQUESTS = 429
_NAMES_AN_AGENT = re.compile("user.?agent", re.IGNORECASE)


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


class Questions(NamedTuple):
    """A stored table of `QUESTIONS` about one pack of records. `sha256` also covers the agents."""

    records: Pack
    folder: str
    pack: Pack
    size: int
    sha256: str


def held_files(inventory: Inventory, crawl: str, emit: OnEvent) -> list[RobotsFile]:
    """All that can hold robots.txt records of this crawl."""
    downloads = [one for one in inventory.of_kind("download", crawl) if one.target.subset == SUBSET]
    found = []
    unusable = 0
    for holding in [*downloads, *inventory.of_kind("pages", crawl)]:
        files = [file for file in holding.files() if not file.path.endswith(".parquet")]
        sizes = inventory.store.sizes([file.path for file in files])
        sound = [file for file in files if not file.damage and sizes.get(file.path) == file.size]
        unusable += len(files) - len(sound)
        found += [RobotsFile(crawl, holding.query(), holding.folder, *file[:3]) for file in sound]
    if unusable:
        emit(
            Notice(
                f"--opt-outs cannot read {plural(unusable, 'missing or damaged file')} of {crawl}, which may "
                "hold robots.txt records. `cc-dagster status` says how to repair them."
            )
        )
    return sorted(found, key=lambda file: (file.folder, file.path))


def records_folder(folder: str) -> str:
    return f"{PRIVATE}/{folder}/robots/records1"


def answers_folder(folder: str) -> str:
    return f"{PRIVATE}/{folder}/robots/answers1-protego{metadata.version('protego')}"


def robots_address(url: str) -> str | None:
    """That of the robots.txt which governs this URL: one for each scheme, host and port."""
    address = _address(url)
    return address and "/".join([*address.split("/", 3)[:3], "robots.txt"])


def read_files(store: Store, batch: Sequence[RobotsFile]) -> None:
    """Store the robots.txt records of these files as one pack. This runs in a worker."""
    tables = (
        pa.Table.from_pylist([row | {"slot": slot} for row in _records_of(store, file)], _RECORDS)
        for slot, file in enumerate(batch)
    )
    write_pack(store, records_folder(batch[0].folder), batch, _RECORDS, tables, {})


def answer(store: Store, batch: Sequence[Questions], agents: Sequence[str]) -> None:
    """Store those of the URLs that are closed to any of the agents. This runs in a worker."""
    # A page that is closed to everyone has no single agent as its reason.
    ordered = sorted(agents, key=lambda agent: agent != "*")
    for questions in batch:
        closed = pa.Table.from_pylist(list(_closed(store, questions, ordered)), CLOSED)
        write_pack(store, answers_folder(questions.folder), [questions], CLOSED, [closed], {})


def _closed(store: Store, questions: Questions, agents: Sequence[str]) -> Iterator[dict[str, str]]:
    from protego import Protego  # a build without opt-outs must work where an upgrade did not bring it

    rules = read_pack(store, questions.records)["rules"]
    asked = read_pack(store, questions.pack).group_by("record").aggregate([("url", "list")])
    for record, urls in zip(asked["record"].to_pylist(), asked["url_list"], strict=True):
        parsed = Protego.parse(rules[record].as_py())
        for url in urls.as_py():
            plain = "http://host/" + str(_address(url)).split("/", 3)[3]  # an odd host can upset its parser
            agent = next((agent for agent in agents if not parsed.can_fetch(plain, agent)), None)
            if agent:
                yield {"url": url, "reason": f"robots.txt: {agent}"}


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
    """None if it tells nothing, as a server's error does not."""
    try:
        url = (record.headers.get("WARC-Target-URI") or "").strip("<>")
        address = _address(url)
        record.parse_http(auto_decode="none")
        if not address or not record.is_http_parsed:
            return None
        row = {"address": address, "date": record.headers.get("WARC-Date") or "", "rules": ""}
        status = record.http_headers.status_code or 0
        if 200 <= status < 300:
            return row | {"rules": _rules_of(record)}
        if 300 <= status < 400:
            target = _address(urljoin(url, record.http_headers.get("Location") or ""))
            return row | {"redirect": target} if target not in (None, address) else None
        return row if 400 <= status < 500 and status != _TOO_MANY_REQUESTS else None
    except (*BAD_RECORD_ERRORS, NotADocument):
        return None


def _rules_of(record: WarcRecord) -> str:
    from cc_dagster.documents.reading.payloads import LARGEST_PAGE, body_of  # as protego above

    headers = [(name.lower(), value) for name, value in record.http_headers.astuples()]
    payload = body_of(record.reader.read(LARGEST_PAGE), headers, truncated="WARC-Truncated" in record.headers)
    if len(payload) > _MOST_BYTES:  # half a rule would close more than the whole one
        payload = payload[:_MOST_BYTES].rpartition(b"\n")[0]
    text = payload.decode("utf-8-sig", "replace")
    return text if _NAMES_AN_AGENT.search(text) else ""


def _address(url: str) -> str | None:
    """The URL with its scheme and host in one spelling, and without a default port."""
    try:
        host, port, path, query = split_url(url)
        host = ascii_host(host)
    except ValueError:
        return None
    scheme = url.strip().partition("://")[0].lower()
    if scheme not in ("http", "https"):
        return None
    return f"{scheme}://{host}{port}{path or '/'}{'?' if '?' in url.partition('#')[0] else ''}{query}"


def _damaged(store: Store, path: str) -> IncompleteError:
    error = IncompleteError(
        f"{store.location(path)} is missing or damaged. Run `cc-dagster verify` on the destination, repeat "
        "the download or the query that made the file, and then build the corpus again."
    )
    error.can_pass = False
    return error
