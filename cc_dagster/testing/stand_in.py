"""What the stand-in holds, and which fault each request meets."""

import gzip
import hashlib
import json
import ssl
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from typing import Any, Self

from cc_dagster.core.settings import Settings
from cc_dagster.crawls.ids import list_key
from cc_dagster.crawls.series import series_of
from cc_dagster.testing.archives import make_file, make_keys
from cc_dagster.testing.faults import Fault
from cc_dagster.testing.indexes import Page, generate_pages, make_cdx_index, make_table_index, make_warcs
from cc_dagster.testing.server import Answer, Request, Server

__all__ = ["Request", "StandIn"]

_CATALOG_KEY = "collinfo.json"


class StandIn:
    """Two real HTTP servers on loopback, for the files and for the catalog. Use it in a `with` block.

    Args:
        tls: Serve HTTPS with this context.
        several_ranges: Answer a request for several ranges with all of them, as CloudFront can.
            Otherwise it gets status 200 and the whole object, as from S3.

    Attributes:
        crawls: The ids in the catalog, which you may change at any time.
        requests: Every request, in order of arrival.
        fault_rule: Decides the fault of any request that has none scripted.
        several_ranges: As above. You may change it at any time.
    """

    def __init__(self, *, tls: ssl.SSLContext | None = None, several_ranges: bool = False) -> None:
        self.several_ranges = several_ranges
        self.crawls: list[str] = []
        self.requests: list[Request] = []
        self.fault_rule: Callable[[Request], Fault | None] = lambda request: None
        self._objects: dict[str, tuple[bytes, str]] = {}
        self._scripts: dict[str, deque[Fault]] = defaultdict(deque)
        self._lock = threading.RLock()
        self._servers = [Server(self._answer, lambda: self.several_ranges, tls) for _ in range(2)]
        self.base_url = self._servers[0].url
        self.catalog_url = self._servers[1].url + _CATALOG_KEY

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for server in self._servers:
            server.stop()

    @property
    def environment(self) -> dict[str, str]:
        """The variables that point cc-dagster here."""
        return {"CC_DAGSTER_BASE_URL": self.base_url, "CC_DAGSTER_CATALOG_URL": self.catalog_url}

    def settings(self, **changes: Any) -> Settings:
        """Settings that point here, with no rate limit and waits of milliseconds."""
        quick = {"rate": 0, "backoff_min": 0.001, "backoff_max": 0.01}
        return Settings(**{"base_url": self.base_url, "catalog_url": self.catalog_url, **quick, **changes})

    @property
    def data_requests(self) -> list[Request]:
        """The requests that are for neither a list nor the catalog."""
        return [request for request in self.requests if not request.key.endswith((".paths.gz", _CATALOG_KEY))]

    def put(self, key: str, body: bytes, *, part_size: int | None = None, etag: str | None = None) -> None:
        """Its ETag is S3's: the MD5, or with `part_size` that of a multipart upload."""
        if etag is None and part_size:
            parts = [body[start : start + part_size] for start in range(0, len(body), part_size)]
            etag = f'"{_md5(b"".join(map(_md5, parts))).hex()}-{len(parts)}"'
        self._objects[key] = body, f'"{_md5(body).hex()}"' if etag is None else etag

    def get(self, key: str) -> bytes:
        return self._objects[key][0]

    def remove(self, key: str) -> None:
        del self._objects[key]

    def put_list(self, crawl: str, subset: str, keys: Iterable[str]) -> None:
        """Publish a list, and name its crawl in the catalog."""
        self.put(
            list_key(crawl, subset), gzip.compress("".join(f"{key}\n" for key in keys).encode(), 1, mtime=0)
        )
        if series_of(crawl).is_in_catalog and crawl not in self.crawls:
            self.crawls.append(crawl)

    def add_crawl(self, crawl: str, subset: str = "wet", *, files: int = 3, documents: int = 8) -> list[str]:
        """Publish generated files and their list, and return the keys. Call again to grow the list."""
        keys = make_keys(crawl, subset, files)
        for key in keys:
            self.put(key, make_file(key, documents))
        self.put_list(crawl, subset, keys)
        return keys

    def add_indexed_crawl(
        self,
        crawl: str,
        pages: Iterable[Page] | None = None,
        *,
        files: int = 3,
        block_lines: int = 5,
        group_rows: int = 8,
    ) -> list[dict[str, Any]]:
        """Publish WARC files with the CDX index and the columnar index that describe them.

        As at Common Crawl, the indexes of an old crawl lack some fields. Files from `add_crawl` stay as
        they are, and are in neither index.

        Args:
            crawl: The crawl's id, such as CC-MAIN-2024-22.
            pages: The captures. By default, each of seven sites has six HTML pages, a PDF, a 404 and a
                robots.txt. Three of the sites are in the domain example.org.
            files: How many WARC files the pages are spread over.
            block_lines: The lines in each block of the CDX index.
            group_rows: The rows in each row group of the columnar index.

        Returns:
            The rows of the columnar index, each with its `subset`.
        """
        warcs, rows = make_warcs(crawl, generate_pages(crawl) if pages is None else pages, files)
        cdx = make_cdx_index(crawl, rows, block_lines)
        table = make_table_index(crawl, rows, group_rows)
        for key, body in (warcs | cdx | table).items():
            self.put(key, body)
        self.put_list(crawl, "cc-index", sorted(cdx))
        self.put_list(crawl, "cc-index-table", sorted(table))
        if list_key(crawl, "warc") not in self._objects:
            self.put_list(crawl, "warc", sorted(key for key in warcs if "/warc/" in key))
        return rows

    def script(self, key: str, *faults: Fault) -> None:
        """The next requests for a key meet these faults, one each. The catalog's key is collinfo.json."""
        self._scripts[key].extend(faults)

    def _answer(self, request: Request) -> Answer:
        with self._lock:
            self.requests.append(request)
            script = self._scripts.get(request.key)
            fault = (script.popleft() if script else self.fault_rule(request)) or Fault()
        body, etag = self._objects.get(request.key, (None, ""))
        if request.key == _CATALOG_KEY:
            entries = [{"id": crawl, "name": f"{crawl} Index"} for crawl in sorted(self.crawls, reverse=True)]
            headers = {"Server": "nginx", "Content-Encoding": "gzip", "Transfer-Encoding": "chunked"}
            body = gzip.compress(json.dumps(entries).encode() if body is None else body)
            return fault, body, headers | {"Content-Type": "application/json"}
        return (
            fault,
            body,
            {"Last-Modified": "Sat, 18 May 2024 02:08:09 GMT"} | ({"ETag": etag} if etag else {}),
        )


def _md5(data: bytes) -> bytes:
    return hashlib.md5(data, usedforsecurity=False).digest()
