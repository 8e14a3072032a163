"""The steps that decide which documents a corpus keeps, from their signatures and verdicts alone."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cc_dagster.corpora.names import COPIES, EXCLUDE, OLDER, OPTED_OUT
from cc_dagster.corpora.options import Steps
from cc_dagster.corpora.packs import Pack, Shelf, write_pack
from cc_dagster.corpora.signatures import FACTS, MEASURES
from cc_dagster.corpora.splits import TRAIN, VALIDATION
from cc_dagster.corpora.table import NUMBERS, DocumentTable
from cc_dagster.crawls.exclusions import Exclusions

_RECORDS = pa.schema({"id": pa.string(), "file_path": pa.string(), "offset": pa.int64()})


class Matched(NamedTuple):
    for_lock: Exclusions  # they leave out the same documents
    listed: Exclusions  # those of the user's that matched a document


class Excluded(NamedTuple):
    """What the exclusions took, the copies of pages included."""

    records: Pack  # the id, file_path and offset of each page that is named by itself, and of its copies
    by_archive: dict[str, int]  # by the key of Common Crawl's file
    by_folder: dict[str, int]


def load_documents(
    table: DocumentTable, signatures: Shelf, exclusions: Exclusions, detailed: Collection[str]
) -> Matched:
    """Also makes the tables that optional steps fill. `detailed` are the recipes that have details."""
    ranks = np.array([table.crawls.index(file.crawl) for file in table.files], np.int16)
    has_details = np.array([file.recipe in detailed for file in table.files], np.bool_)
    for_lock = []
    listed = []

    def described() -> Iterator[pa.Table]:
        for rows in table.numbered(signatures, FACTS):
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
            CREATE TABLE unstripped AS SELECT number, characters, text_hash FROM documents LIMIT 0"""
    )
    return Matched(Exclusions.joined(for_lock), Exclusions.joined(listed))


def drop_excluded(table: DocumentTable, folder: str) -> Excluded:
    """The ledger learns only the id of an excluded page, and of another capture of its URL."""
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
    for rows in table.stream("SELECT number FROM excluded", NUMBERS):
        np.add.at(by_input, np.searchsorted(table.firsts, rows["number"].to_numpy(), side="right") - 1, 1)
    by_folder = Counter[str]()
    for file, count in zip(table.files, by_input.tolist(), strict=True):
        by_folder[file.folder] += count
    records = table.stream("FROM excluded WHERE is_copy OR is_excluded_page", _RECORDS)
    return Excluded(
        records=write_pack(table.store, folder, [], _RECORDS, records, {}),
        by_archive=dict(
            table.execute("SELECT file_path, count(DISTINCT id) FROM excluded GROUP BY file_path")
        ),
        by_folder=by_folder,
    )


def drop_unwanted(table: DocumentTable, steps: Steps) -> None:
    if steps.opt_outs:
        table.drop(OPTED_OUT, "SELECT number, reason, NULL FROM opted_out")
    if steps.newest:
        table.drop(OLDER, "SELECT number, 'its URL has a newer capture', newest FROM older")


def apply_verdicts(table: DocumentTable, verdicts: Shelf, steps: Steps) -> None:
    table.create("verdicts", table.numbered(verdicts, ["step", "reason", *MEASURES.names]))
    for step in steps.judges:  # their names hold no quote
        table.drop(step, f"SELECT number, reason, NULL FROM verdicts WHERE step = '{step}'")
    table.execute(
        f"""INSERT INTO edits SELECT number, {", ".join(MEASURES.names)}
            FROM verdicts SEMI JOIN documents USING (number) WHERE step IS NULL;
            DROP TABLE verdicts"""
    )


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
