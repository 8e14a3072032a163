"""Running a scan's reader in a worker: naming a function that hangs or crashes, and keeping one schema."""

import asyncio
import contextlib
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from cc_dagster.core.concurrency import offload, run_together
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.wording import as_written, human_duration
from cc_dagster.core.workers import WorkerDied, Workers
from cc_dagster.sources.reader import Archive, Reader
from cc_dagster.tables.columns import Misfit
from cc_dagster.tables.functions import Function, FunctionFailed
from cc_dagster.tables.reader import ScanReader, read_mark
from cc_dagster.tables.scan import Scan
from cc_dagster.tables.table import Table
from cc_dagster.tables.writer import beside, rewrite

SLOW_AFTER = 30.0  # seconds on one page
HUNG_AFTER = 300.0
_SECONDS_TO_LOAD = 600


async def check_function(function: Function) -> None:
    """Load it in a worker, so that a mistake shows before any download. Raises InputError."""
    try:
        with Workers(1) as workers:
            await asyncio.wait_for(workers.run(function.check), _SECONDS_TO_LOAD)
    except (WorkerDied, TimeoutError):
        raise InputError(
            f"Loading {function.name} crashed its process or never ended. Import it in Python to see why."
        ) from None


@dataclass
class Supervisor(Reader):
    scan: Scan
    table: Table
    emit: OnEvent

    async def run(self, workers: Workers, archive: Archive, output: Path) -> None:
        scan = self.scan
        schema = await offload(self.table.widen, scan.definition, scan.first_schema)
        if not scan.function:
            await workers.run(ScanReader(scan, schema).write, archive, output)
            await offload(self.table.widen, scan.definition, schema)  # it may have been replaced meanwhile
            return
        name = scan.function.name
        with _temporary_file() as mark:
            try:
                reading = workers.run(ScanReader(scan, schema, mark).write, archive, output)
                await run_together(reading, chores=[self._watch(name, mark)])
                await offload(self._give_the_tables_schema, name, output)
            except WorkerDied:
                if not read_mark(mark):
                    raise
                raise FunctionFailed.at(read_mark(mark), f"{name} crashed its worker process") from None
            except Misfit as misfit:
                raise FunctionFailed(f"The rows of {name} do not fit, as {misfit}. Yield one type.") from None

    async def _watch(self, name: str, mark: Path) -> None:
        page, since, has_warned = "", time.monotonic(), False
        while True:
            await asyncio.sleep(min(1, HUNG_AFTER / 4))
            now = read_mark(mark)
            if now != page or not now:
                page, since, has_warned = now, time.monotonic(), False
            seconds = time.monotonic() - since
            if seconds > HUNG_AFTER:
                raise FunctionFailed.at(page, f"{name} hung for {human_duration(seconds)}")
            if seconds > SLOW_AFTER and not has_warned:
                has_warned = True
                address, _, url = map(as_written, page.partition("\n"))
                self.emit(
                    Notice(
                        f"{name} has spent {human_duration(seconds)} on {url} (cc-dagster get {address}). "
                        f"The run stops if that takes {human_duration(HUNG_AFTER)}."
                    )
                )

    def _give_the_tables_schema(self, name: str, output: Path) -> None:
        """Other sources may have widened the table while this one was read."""
        own = pq.read_schema(output).remove_metadata()
        try:
            schema = self.table.widen(self.scan.definition, own)
        except Misfit as misfit:
            problem = f"A row of {name} does not fit, as {misfit}. It was yielded"
            raise FunctionFailed.at(_first_page_with(output, misfit.column), problem) from None
        if schema != own:
            narrow = output.rename(beside(output))
            try:
                rewrite(narrow, output, schema)
            finally:
                narrow.unlink()


def _first_page_with(file: Path, column: str) -> str:
    """The first page that gave the column a value, or else the file's first."""
    pages = pa.table({})
    with pq.ParquetFile(file) as parquet:
        for batch in parquet.iter_batches(columns=["file_path", "offset", "url", column]):
            pages = batch.filter(batch[column].is_valid()) or pages or batch
            if pages[column][0].is_valid:
                break
    return "{file_path}:{offset}\n{url}".format(**pages.slice(0, 1).to_pylist()[0]) if pages else ""


@contextlib.contextmanager
def _temporary_file() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="cc-dagster-") as folder:
        path = Path(folder) / "page"
        path.touch()
        yield path
