"""The list of crawls: parsing collinfo.json, and the copy of it that is kept between runs."""

import contextlib
import hashlib
import json
import time
from dataclasses import dataclass, replace
from pathlib import Path

from cc_dagster.core.files import write_atomically
from cc_dagster.core.settings import state_dir
from cc_dagster.core.wording import human_duration, printable
from cc_dagster.crawls.ids import SHIPPED_CRAWLS
from cc_dagster.crawls.series import MAIN

_FRESH_SECONDS = 8 * 3600
_FIRST_PAUSE = 60
_LONGEST_PAUSE = 3600


def parse_catalog(body: bytes) -> list[str]:
    """The ids of the crawls that have path lists. Raises ValueError if the reply is garbled."""
    try:
        crawls = [entry["id"] for entry in json.loads(body) if MAIN.id_pattern.fullmatch(entry["id"])]
    except (TypeError, KeyError, RecursionError, ValueError):
        raise ValueError("the reply is not a list of crawls") from None
    if not crawls:
        raise ValueError("the reply names no crawl")
    return crawls


@dataclass(frozen=True)
class Catalog:
    """What is known of the crawls at one moment. Times are in seconds."""

    crawls: list[str]  # oldest first
    age: float | None  # None if the catalog has never answered, and `crawls` is the shipped list
    failure: str | None = None  # why the last request failed, if it did
    failures_in_a_row: int = 0
    retry_in: float = 0

    @property
    def is_due(self) -> bool:
        if self.failure:
            return self.retry_in <= 0
        return self.age is None or self.age > _FRESH_SECONDS

    @property
    def trouble(self) -> str | None:
        """Two sentences for the user, if newer crawls may be missing."""
        if not self.failure:
            return None
        origin = "came with cc-dagster" if self.age is None else f"is from {human_duration(self.age)} ago"
        return (
            f"Could not refresh the catalog ({self.failure}); the next try is due in "
            f"{human_duration(self.retry_in)}. The last known list of crawls {origin}, and may be stale."
        )


class CachedCatalog:
    """The crawls that one catalog URL has ever named, and its last failure. A file's date is its event's."""

    def __init__(self, url: str) -> None:
        name = hashlib.sha256(url.encode()).hexdigest()[:16]
        self._answer = state_dir() / "catalog-v1" / f"{name}.json"
        self._failure = self._answer.with_suffix(".failure")
        self.lock_path = self._answer.with_suffix(".lock")

    def read(self) -> Catalog:
        crawls = list(SHIPPED_CRAWLS)
        age = None
        with contextlib.suppress(OSError, ValueError):
            crawls = sorted(parse_catalog(self._answer.read_bytes()))
            age = _age(self._answer)
        with contextlib.suppress(OSError, ValueError, TypeError, OverflowError):
            count, cause = json.loads(self._failure.read_bytes())
            pause = min(_FIRST_PAUSE * 2.0 ** (count - 1), _LONGEST_PAUSE)
            return Catalog(crawls, age, printable(cause), count, max(0, pause - _age(self._failure)))
        return Catalog(crawls, age)

    def record_answer(self, crawls: list[str]) -> Catalog:
        before = self.read()
        crawls = sorted({*crawls, *(() if before.age is None else before.crawls)})
        with contextlib.suppress(OSError):  # the result holds even if the state folder is full
            self._failure.unlink(missing_ok=True)
            write_atomically(self._answer, json.dumps([{"id": crawl} for crawl in crawls]).encode())
        return Catalog(crawls, 0)

    def record_failure(self, cause: str) -> Catalog:
        before = self.read()
        with contextlib.suppress(OSError):
            write_atomically(self._failure, json.dumps([before.failures_in_a_row + 1, cause]).encode())
        return replace(self.read(), failure=cause)


def _age(path: Path) -> float:
    return abs(time.time() - path.stat().st_mtime)  # a clock that was set back must not stop refreshes
