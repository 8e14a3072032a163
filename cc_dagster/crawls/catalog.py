"""The list of crawls: parsing collinfo.json, and the copy of it that is kept between runs."""

import contextlib
import hashlib
import json
import os
import time
import uuid
from pathlib import Path

from cc_dagster.core.settings import state_dir
from cc_dagster.crawls.series import MAIN
from cc_dagster.crawls.shipped import SHIPPED_CRAWLS

_SECONDS_BETWEEN_ASKS = 8 * 3600


def parse_catalog(body: bytes) -> list[str]:
    """The ids of the crawls that have path lists. Raises ValueError if the reply is garbled."""
    try:
        crawls = [entry["id"] for entry in json.loads(body) if MAIN.id_pattern.fullmatch(entry["id"])]
    except (TypeError, KeyError, RecursionError, ValueError):
        raise ValueError("the reply is not a list of crawls") from None
    if not crawls:
        raise ValueError("the reply names no crawl")
    return crawls


class CachedCatalog:
    """The crawls that one catalog URL has ever named, and when it was last asked."""

    def __init__(self, url: str) -> None:
        name = hashlib.sha256(url.encode()).hexdigest()[:16]
        self._path: Path = state_dir() / "catalog-v1" / f"{name}.json"
        self.lock_path = self._path.with_suffix(".lock")

    def _fetched(self) -> list[str]:
        try:
            return parse_catalog(self._path.read_bytes())
        except (OSError, ValueError):
            return []

    def crawls(self) -> list[str]:
        """Oldest first."""
        return sorted(self._fetched() or SHIPPED_CRAWLS)

    def is_due(self) -> bool:
        try:
            return abs(time.time() - self._path.stat().st_mtime) > _SECONDS_BETWEEN_ASKS
        except OSError:
            return True

    def record_ask(self, crawls: list[str]) -> None:
        """Note that the catalog was asked just now. A failed ask passes no crawls and loses none."""
        entries = [{"id": crawl} for crawl in sorted({*self._fetched(), *crawls})]
        temporary = self._path.with_name(uuid.uuid4().hex)
        with contextlib.suppress(OSError):  # an unwritable state folder is reported by the request budget
            self._path.parent.mkdir(parents=True, exist_ok=True)
            temporary.write_text(json.dumps(entries))
            os.replace(temporary, self._path)
