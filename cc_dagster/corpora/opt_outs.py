"""Finding the documents that their sites have closed to AI crawlers.

DuckDB leads each document to the record that governs it, and workers apply that record's rules.
"""

import hashlib
import itertools
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.corpora.names import OPTED_OUT
from cc_dagster.corpora.robots import CLOSED, QUESTIONS, SUBSET, Questions, RobotsFile, robots_address
from cc_dagster.corpora.versions import Versions
from cc_dagster.corpora.work.cache import Coverage, Pack, read_pack, write_pack
from cc_dagster.corpora.work.table import DocumentTable
from cc_dagster.corpora.work.workspace import Workspace

CLOSED_HASHES = pa.schema({"url_hash": pa.binary(), "reason": pa.string()})

_URL_HASH = "unhex(sha256(url)[:16])"  # never change this: lock files hold these hashes
_QUESTIONS = "questions"
_MOST_REDIRECTS = 5  # RFC 9309
# A host takes a request to the index and one for its record, and the subset has 100,000 files.
_MOST_HOSTS_FOR_A_QUERY = 50_000
_ORIGIN = "regexp_extract(url, '^[^/]*//[^/?#]*')"
_ADDRESSES = pa.schema({"address": pa.string()})


class RobotsVerdicts(NamedTuple):
    """What a lock file holds in place of the records. The counts are of the corpus's own rows."""

    closed: Callable[[], Iterable[pa.Table]]  # of CLOSED_HASHES
    hosts_without_record: int
    documents_without_record: int


def load_records(table: DocumentTable, files: Sequence[RobotsFile], records: Coverage) -> dict[Pack, str]:
    """Fills the table `records` with the newest of each address.

    Returns the packs, in the order of its column `pack`, each with the folder of its files.
    """
    table.execute(
        """CREATE TABLE records (
               address VARCHAR, date VARCHAR, redirect VARCHAR, size BIGINT, pack INTEGER, record BIGINT
           )"""
    )
    slots: dict[Pack, list[int]] = {}
    for file in files:
        slots.setdefault(records[file.sha256].pack, []).append(records[file.sha256].number)
    for number, pack in enumerate(slots):
        rows = read_pack(table.store, pack)
        rows = rows.append_column("record", [np.arange(rows.num_rows)])
        table.execute(
            f"INSERT INTO records SELECT address, date, redirect, strlen(rules), {number}, record FROM given",
            given=rows.filter(pc.field("slot").isin(slots[pack])),
        )
        table.on_step()
    table.execute(
        """CREATE OR REPLACE TABLE records AS FROM records QUALIFY row_number() OVER (
               PARTITION BY address ORDER BY date DESC, redirect NULLS FIRST, size DESC, pack, record
           ) = 1"""
    )
    return {records[file.sha256].pack: file.folder for file in files}


def has_records(table: DocumentTable) -> bool:
    return bool(table.execute("FROM records LIMIT 1"))


def follow_redirects(table: DocumentTable) -> None:
    """Fills the table `governed` with each document's `record`, or else the address that is `lacking`."""
    table.execute("CREATE TABLE origins (origin VARCHAR, start VARCHAR)")
    for rows in table.stream(f"SELECT DISTINCT {_ORIGIN} AS address FROM documents", _ADDRESSES):
        starts = pa.array(map(robots_address, rows["address"].to_pylist()), pa.string())
        table.execute("INSERT INTO origins FROM given", given=rows.append_column("start", [starts]))
        table.on_step()
    table.execute("CREATE TABLE hops AS SELECT DISTINCT start, start AS address FROM origins")
    for _ in range(_MOST_REDIRECTS):
        table.execute(
            """CREATE OR REPLACE TABLE hops AS SELECT start, coalesce(redirect, address) AS address
               FROM hops LEFT JOIN records USING (address)"""
        )
    table.execute(
        f"""CREATE TABLE governed AS
           SELECT number, start, pack, records.size, if(redirect IS NULL, record, NULL) AS record,
                  if(record IS NULL, address, NULL) AS lacking
           FROM documents LEFT JOIN origins ON origin = {_ORIGIN}
           LEFT JOIN hops USING (start) LEFT JOIN records USING (address);
           DROP TABLE origins; DROP TABLE hops"""
    )


def handed_out_questions(work: Workspace) -> list[Questions] | None:
    handout = work.handout(work.folder(_QUESTIONS))
    if not handout:
        return None
    return [
        Questions(Pack(*records), folder, Pack(*pack), size, sha256)
        for records, folder, pack, size, sha256 in handout["questions"]
    ]


def hand_out_questions(
    table: DocumentTable, folders: Mapping[Pack, str], agents: Sequence[str], work: Workspace
) -> list[Questions]:
    """One for each pack of records that has rules for a document."""
    earlier = handed_out_questions(work)
    if earlier is not None:
        return earlier
    pieces = table.stream(
        """SELECT DISTINCT pack, record, url FROM governed JOIN documents USING (number)
           WHERE record IS NOT NULL AND governed.size > 0 ORDER BY ALL""",
        pa.schema([("pack", pa.int32()), *QUESTIONS]),
    )
    rows = (row for piece in pieces for row in piece.to_pylist())
    packs = list(folders)
    stored = []
    for number, group in itertools.groupby(rows, lambda row: row["pack"]):
        asked = pa.Table.from_pylist(list(group), QUESTIONS)
        digest = hashlib.sha256(ascii([packs[number].path, list(agents), asked.to_pydict()]).encode())
        pack = write_pack(table.store, work.folder(_QUESTIONS), [], QUESTIONS, [asked], {})
        # A short URL costs as much as a page of text does elsewhere.
        stored.append(
            Questions(packs[number], folders[packs[number]], pack, asked.nbytes * 20, digest.hexdigest())
        )
        table.on_step()
    work.hand_out(work.folder(_QUESTIONS), {"questions": stored})
    return stored


def load_answers(table: DocumentTable, answers: Iterable[Pack]) -> None:
    """Fills the table `closed` with the hashes of the URLs that a robots.txt closes."""
    tables = itertools.chain([CLOSED.empty_table()], (read_pack(table.store, pack) for pack in answers))
    table.create("closed", tables, f"{_URL_HASH} AS url_hash, reason")


def load_locked(table: DocumentTable, locked: RobotsVerdicts) -> None:
    """The same from a lock file."""
    table.create("closed", itertools.chain([CLOSED_HASHES.empty_table()], locked.closed()))


def store_closed(table: DocumentTable, folder: str) -> list[Pack]:
    pieces = table.stream("FROM closed ORDER BY ALL", CLOSED_HASHES)
    return [write_pack(table.store, folder, [], CLOSED_HASHES, [rows], {}) for rows in pieces]


def drop_opted_out(table: DocumentTable) -> None:
    """Drop the closed pages. A signal counts for every copy of the record that has it."""
    table.drop(
        OPTED_OUT,
        f"""SELECT number, min(reason), NULL FROM (
                SELECT number, reason FROM documents JOIN closed ON {_URL_HASH} = closed.url_hash
                UNION ALL
                SELECT number, 'the page: ' || signals FROM documents JOIN (
                    SELECT id, opt_out AS signals FROM documents WHERE opt_out != ''
                ) USING (id)
            ) GROUP BY number""",
    )


def count_without_record(table: DocumentTable) -> tuple[int, int]:
    """The hosts and the documents, among those that are left."""
    ((hosts, documents),) = table.execute(
        """SELECT count(DISTINCT host), count(*)
           FROM remaining JOIN governed USING (number) WHERE record IS NULL"""
    )
    return hosts, documents


def write_lacking(table: DocumentTable, versions: Versions, crawl: str) -> str | None:
    """Lists the addresses that have no record in a file, and returns the cheaper command that gets them."""
    ((count,),) = table.execute(
        """CREATE TABLE lacking AS
           SELECT DISTINCT lacking AS address FROM governed JOIN remaining USING (number)
           WHERE lacking IS NOT NULL"""
    )
    if not count:
        return None

    def lines() -> Iterator[str]:
        for piece in table.stream("FROM lacking ORDER BY ALL", _ADDRESSES):
            for address in piece["address"].to_pylist():
                # To `pages`, a star is a wildcard and a space is a mistake.
                yield address.replace("*", "%2A").replace(" ", "%20") + "\n"

    root = table.store.root
    file = str(versions.write_robots_urls(lines()))
    if count > _MOST_HOSTS_FOR_A_QUERY:
        return shlex.join(["cc-dagster", "fetch", crawl, SUBSET, root]) + "  # about 160 GB"
    return shlex.join(["cc-dagster", "pages", crawl, root, "--urls-from", file, "--status", "any"])
