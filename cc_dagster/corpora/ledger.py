"""The ledger of a corpus: a row for each document that its last build dropped."""

import pyarrow as pa

from cc_dagster.corpora.table import DocumentTable
from cc_dagster.corpora.versions import Versions
from cc_dagster.store.formats import Format

_FORMAT = Format(version=1)
_SCHEMA = pa.schema(dict.fromkeys(["id", "url", "crawl", "step", "reason", "kept_id"], pa.string()))
_DOCUMENTS_FOR_A_FILE = 2_000_000  # of those that were read


def write_ledger(table: DocumentTable, versions: Versions) -> list[str]:
    """Returns its paths. A file may have no rows, so that a query always finds its columns."""
    table.execute(
        "CREATE TABLE crawls AS FROM given",
        given=pa.table({"rank": range(len(table.crawls)), "name": table.crawls}),
    )
    paths = []
    for number, first in enumerate(range(0, table.count, _DOCUMENTS_FOR_A_FILE)):
        rows = table.stream(
            f"""SELECT id, url, name AS crawl, step, reason, kept_id
                FROM drops LEFT JOIN crawls ON crawl = rank
                WHERE number >= {first} AND number < {first + _DOCUMENTS_FOR_A_FILE} ORDER BY number""",
            _SCHEMA,
        )
        paths.append(versions.ledger_path(number))
        table.store.write(paths[-1], _FORMAT.to_parquet(_SCHEMA, rows, {}))
        table.on_step()
    return paths
