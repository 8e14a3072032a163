"""The pages that a crawl found to be gone, which a query notes beside its hits.

They are held as hashes of their URLs, so that no exclusion or takedown needs to look here.
"""

import hashlib
import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.queries.conditions import GONE_STATUSES
from cc_dagster.queries.folder import QueryFolder
from cc_dagster.queries.hits import HITS
from cc_dagster.store.formats import Format

GONE = pa.schema([("url_hash", pa.binary()), HITS.field("fetch_time"), HITS.field("fetch_status")])

_FORMAT = Format(version=1)


def url_hash(url: str) -> bytes:
    """Never change this: notes and lock files hold these hashes."""
    return hashlib.sha256(url.encode()).digest()[:8]


def url_hash_in_sql(expression: str) -> str:
    return f"unhex(sha256({expression})[:16])"


def hashes_that_end(url: str) -> set[bytes]:
    """Those of the URLs whose 404 shows that this page is gone.

    Another spelling does not, as many sites answer 404 to a final slash or to a host without `www.`.
    """
    return {url_hash(url), url_hash(re.sub("^http:", "https:", url))}


def hashes_that_end_in_sql(column: str) -> str:
    secure = f"regexp_replace({column}, '^http:', 'https:')"
    return f"[{url_hash_in_sql(column)}, {url_hash_in_sql(secure)}]"


def gone_among(hits: pa.Table) -> pa.Table:
    gone = hits.filter(pc.field("fetch_status").isin(GONE_STATUSES) & pc.field("url").is_valid())
    hashes = pa.array(map(url_hash, gone["url"].to_pylist()), pa.binary())
    return pa.table([hashes, gone["fetch_time"], gone["fetch_status"]], GONE)


def save_gone(folder: QueryFolder, gone: pa.Table) -> None:
    if gone.num_rows:
        folder.store.write(_path(folder), _FORMAT.to_parquet(GONE, [gone], {}))
    else:
        folder.store.delete([_path(folder)])


def read_gone(folder: QueryFolder) -> Iterator[pa.Table]:
    """Raises InputError if the note is damaged."""
    data = folder.store.read(_path(folder))
    if data is None:
        return iter(())
    hits = folder.store.location(f"{folder.private}/hits.json")
    remedy = f"Delete {hits}, and run that query again. It keeps its records."
    return _FORMAT.from_parquet(data, folder.store.location(_path(folder)), remedy, GONE)[0]


def _path(folder: QueryFolder) -> str:
    return f"{folder.private}/gone.parquet"
