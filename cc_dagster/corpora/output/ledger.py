"""The ledger of a corpus: a row for each document that its last build dropped."""

import pyarrow as pa

from cc_dagster.corpora.names import EXCLUDE
from cc_dagster.corpora.versions import Versions
from cc_dagster.corpora.work.table import DocumentTable
from cc_dagster.store.formats import Format

_FORMAT = Format(version=1)
_SCHEMA = pa.schema(dict.fromkeys(["id", "url", "crawl", "step", "reason", "kept_id"], pa.string()))
_DOCUMENTS_FOR_A_FILE = 2_000_000  # of those that were read


def write_ledger(table: DocumentTable, versions: Versions) -> list[str]:
    """Write the ledger, and return its paths. A file may have no rows, so that a query finds its columns.

    It does not tell the URL of an excluded page, not even through another capture of that URL.
    """
    table.execute(
        "CREATE TABLE crawls AS FROM given",
        given=pa.table({"rank": range(len(table.crawls)), "name": table.crawls}),
    )
    table.execute(
        f"""CREATE TABLE secret_pages AS SELECT DISTINCT page_key, true AS is_secret
            FROM drops JOIN documents USING (number) WHERE step = '{EXCLUDE}'"""
    )
    paths = []
    for number, first in enumerate(range(0, table.count, _DOCUMENTS_FOR_A_FILE)):
        rows = table.stream(
            f"""SELECT own.id, if(is_secret, NULL, own.url) AS url, if(is_secret, NULL, name) AS crawl,
                       step, reason, other.id AS kept_id
                FROM drops JOIN documents AS own USING (number) JOIN crawls ON own.crawl = rank
                LEFT JOIN secret_pages USING (page_key)
                LEFT JOIN documents AS other ON other.number = drops.kept
                WHERE drops.number >= {first} AND drops.number < {first + _DOCUMENTS_FOR_A_FILE}
                ORDER BY drops.number""",
            _SCHEMA,
        )
        paths.append(versions.ledger_path(number))
        table.store.write(paths[-1], _FORMAT.to_parquet(_SCHEMA, rows, {}))
        table.on_step()
    return paths
