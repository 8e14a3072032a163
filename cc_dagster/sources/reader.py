"""What the loop asks of a reader, and what it gives one."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cc_dagster.core.workers import Workers
from cc_dagster.jobs.takedowns import Takedowns
from cc_dagster.sources.manifest import Source
from cc_dagster.sources.records import DamagedSource, LocatedRecord, Sieve, read_records


class Capture(NamedTuple):
    """Where Common Crawl keeps a record, and the languages that it gives the page."""

    file_path: str
    offset: int
    languages: Sequence[str] = ()
    length: int | None = None


Captures = Mapping[int, Capture]  # of records that were copied into another file, by the offset of the copy


class ChangedSource(DamagedSource):
    """The file is not the one that was downloaded, so the origin is not to blame."""


class Archive(NamedTuple):
    """A source on the local disk."""

    source: Source
    file: Path
    captures: Captures
    takedowns: Takedowns  # for a reader that must not see their records. The loop takes their rows out

    def records(self, sieve: Sieve | None = None) -> Iterator[LocatedRecord]:
        """Its records in order. Raises DamagedSource, perhaps only after the last."""
        with self.file.open("rb") as stream:
            if hashlib.file_digest(stream, "sha256").hexdigest() != self.source.sha256:
                raise ChangedSource("its sha256 differs from the snapshot's")
        return read_records(self.file, sieve)


class Reader(ABC):
    """Turns the records of one source into one Parquet file."""

    @abstractmethod
    async def run(self, workers: Workers, archive: Archive, output: Path) -> None:
        """Have a worker write the rows, with the metadata that `Output.of` and `Totals` read."""
