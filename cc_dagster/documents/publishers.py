"""Counting a run's new documents by the domain that the user asked for."""

import threading
from collections import Counter
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from cc_dagster.crawls.places import Places
from cc_dagster.crawls.surt import host_key, host_name, split_url

_MOST_NAMED = 1000


class PublisherCounts:
    """It can be used in threads."""

    def __init__(self, domains: Places) -> None:
        self._keys = domains.domains | domains.hosts
        self._counts = Counter[str]()
        self._lock = threading.Lock()

    def add(self, file: Path) -> None:
        """Count the rows of a new documents file."""
        if not self._keys:
            return
        with pq.ParquetFile(file) as parquet:
            urls = parquet.read(["url"], use_threads=False)["url"].to_pylist()
        hosts = Counter(split_url(url)[0] for url in urls)
        with self._lock:
            for host, count in hosts.items():
                self._counts[host_name(self._listed_key(host_key(host)))] += count

    def report(self) -> dict[str, Any]:
        """The fields of `Extraction`."""
        with self._lock:
            counts = dict(self._counts.most_common())
        return {
            "domains_selected": len(self._names),
            "new_by_domain": counts,
            "domains_without_new": tuple(
                islice((one for one in self._names if one not in counts), _MOST_NAMED)
            ),
        }

    @cached_property
    def _names(self) -> list[str]:
        return sorted(set(map(host_name, self._keys)))

    def _listed_key(self, key: str) -> str:
        """The longest of the domains that hold this host."""
        while "," in key and key not in self._keys:
            key = key.rpartition(",")[0]
        return key
