"""The steps that decide which documents a corpus keeps, from their signatures and verdicts alone."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cc_dagster.corpora.duplicates import Crowd, find_copies
from cc_dagster.corpora.packs import Coverage
from cc_dagster.corpora.reading import Numbers
from cc_dagster.corpora.signatures import BAND_COLUMNS, MEASURES
from cc_dagster.corpora.splits import TRAIN, VALIDATION
from cc_dagster.corpora.steps import COPIES, EXCLUDE, OLDER, OPTED_OUT, Steps
from cc_dagster.corpora.table import DocumentTable
from cc_dagster.crawls.exclusions import Exclusions

_RECORDS = pa.schema({"id": pa.string(), "file_path": pa.string(), "offset": pa.int64()})
_NUMBERS = pa.schema({"number": pa.int64()})


class Matched(NamedTuple):
    for_lock: Exclusions  # they leave out the same documents
    listed: Exclusions  # those of the user's that matched a document


@dataclass(frozen=True, kw_only=True)
class Excluded:
    """What the exclusions took, the copies of pages included."""

    records: pa.Table  # the id, file_path and offset of each page that is named by itself, and of its copies
    by_archive: dict[str, int]  # by the key of Common Crawl's file
    by_input: Numbers
    crowds: list[Crowd]


def load_documents(
    table: DocumentTable, signatures: Coverage, exclusions: Exclusions, detailed: Collection[str]
) -> Matched:
    """Also makes the tables that optional steps fill. `detailed` are the recipes that have details."""
    ranks = np.array([table.crawls.index(file.crawl) for file in table.files], np.int16)
    has_details = np.array([file.recipe in detailed for file in table.files], np.bool_)
    for_lock = []
    listed = []

    def described() -> Iterator[pa.Table]:
        for rows in table.numbered(signatures):
            matches = exclusions.match(rows)
            for_lock.append(Exclusions(matches.hashes))
            listed.append(Exclusions(matches.listed))
            slots = rows["slot"].to_numpy()
            more = {
                "crawl": ranks[slots],
                "has_details": has_details[slots],
                "is_on_excluded_site": matches.sites,
                "is_excluded_page": matches.pages,
            }
            yield pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | more)

    table.create("documents", described(), '* EXCLUDE (slot, "row", url_hash, id_hash, refers_to_hash)')
    table.execute(
        f"""CREATE TABLE opted_out (number BIGINT, reason VARCHAR);
            CREATE TABLE older (number BIGINT, newest VARCHAR);
            CREATE VIEW unwanted AS SELECT number FROM opted_out UNION SELECT number FROM older;
            CREATE TABLE edits AS SELECT number, {", ".join(MEASURES.names)} FROM documents LIMIT 0;
            CREATE TABLE unstripped AS
            SELECT number, characters, text_hash, {", ".join(BAND_COLUMNS)} FROM documents LIMIT 0"""
    )
    return Matched(Exclusions.joined(for_lock), Exclusions.joined(listed))


def drop_excluded(table: DocumentTable) -> Excluded:
    """The ledger learns only the id of an excluded page, and of another capture of its URL."""
    crowds = find_copies(table)
    table.execute(
        """CREATE TABLE excluded AS
           SELECT number, id, file_path, "offset", index_key, is_excluded_page, root IS NOT NULL AS is_copy
           FROM documents LEFT JOIN copies USING (number)
           WHERE is_on_excluded_site OR is_excluded_page OR root IS NOT NULL"""
    )
    table.drop(EXCLUDE, "SELECT number, NULL, NULL FROM excluded WHERE NOT is_copy")
    table.drop(COPIES, "SELECT number, 'a copy of an excluded page', NULL FROM copies")
    table.execute(
        """UPDATE drops SET url = NULL, crawl = NULL WHERE number IN (
               SELECT number FROM excluded
               WHERE index_key IN (SELECT index_key FROM excluded WHERE NOT is_copy)
           )"""
    )
    by_input = np.zeros(len(table.files), np.int64)
    for rows in table.stream("SELECT number FROM excluded", _NUMBERS):
        np.add.at(by_input, np.searchsorted(table.firsts, rows["number"].to_numpy(), side="right") - 1, 1)
    records = table.columns('SELECT id, file_path, "offset" FROM excluded WHERE is_copy OR is_excluded_page')
    return Excluded(
        records=pa.table(records, _RECORDS),
        by_archive=dict(
            table.execute("SELECT file_path, count(DISTINCT id) FROM excluded GROUP BY file_path")
        ),
        by_input=by_input,
        crowds=crowds,
    )


def drop_unwanted(table: DocumentTable, steps: Steps) -> None:
    if steps.opt_outs:
        table.drop(OPTED_OUT, "SELECT number, reason, NULL FROM opted_out")
    if steps.newest:
        table.drop(OLDER, "SELECT number, 'its URL has a newer capture', newest FROM older")


def apply_verdicts(table: DocumentTable, verdicts: Coverage, steps: Steps) -> Coverage:
    """Returns those that hold a new text."""
    edited = set()

    def noting_edits() -> Iterator[pa.Table]:
        for rows in table.numbered(verdicts, ["step", "reason", *MEASURES.names]):
            edited.update(rows.filter(rows["step"].is_null())["slot"].unique().to_pylist())
            yield rows

    table.create("verdicts", noting_edits())
    for step in steps.judges:  # their names hold no quote
        table.drop(step, f"SELECT number, reason, NULL FROM verdicts WHERE step = '{step}'")
    table.execute(
        f"""INSERT INTO edits SELECT number, {", ".join(MEASURES.names)}
            FROM verdicts SEMI JOIN documents USING (number) WHERE step IS NULL;
            DROP TABLE verdicts"""
    )
    hashes = (table.files[slot].sha256 for slot in edited)
    return {sha256: verdicts[sha256] for sha256 in hashes}


def list_kept(table: DocumentTable) -> None:
    """Makes the view `kept`, which has the corpus's rows as they will be written."""
    measures = ", ".join(f"coalesce(edits.{name}, documents.{name}) AS {name}" for name in MEASURES.names)
    table.execute(
        f"""CREATE VIEW kept AS
            SELECT number, crawl, file_path, "offset", id, language, documents.host, {measures},
                   coalesce(duplicates, 0) AS duplicates,
                   if(validation_hosts.host IS NULL, '{TRAIN}', '{VALIDATION}') AS split
            FROM documents LEFT JOIN edits USING (number) LEFT JOIN winners USING (number)
            LEFT JOIN validation_hosts ON documents.host = validation_hosts.host"""
    )
