"""Which sources are finished: what one run knows of a folder of outputs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from cc_dagster.core.concurrency import offload, run_together
from cc_dagster.core.events import Notice
from cc_dagster.core.wording import plural
from cc_dagster.jobs.job import Run
from cc_dagster.jobs.takedowns import Takedowns, read_takedowns
from cc_dagster.sources.examining import Examiner
from cc_dagster.sources.manifest import Output, Source, stem_and_identity
from cc_dagster.sources.outputs import Outputs, stem_of
from cc_dagster.sources.withholding import Withheld
from cc_dagster.store.formats import BATCH_ROWS, compress

_MANY_TO_EXAMINE = 50
_EXAMINED_AT_ONCE = 3
_ROWS_AT_ONCE = 1000


class Totals:
    """The sums over some outputs."""

    def __init__(self) -> None:
        self.files = self.bytes = self.rows = 0
        self.languages: Counter[str] = Counter()  # of the records that were kept
        self.dropped: Counter[str] = Counter()  # by reason
        self.counts: Counter[str] = Counter()  # any others that the reader keeps
        self.matched: set[str] = set()  # the requested languages that some record has

    def add(self, output: Output) -> None:
        facts = output.facts
        self.files += 1
        self.bytes += output.size
        self.rows += output.rows
        self.languages.update(facts["languages"])
        self.dropped.update(facts["dropped"])
        self.counts.update(facts.get("counts"))
        self.matched.update(facts.get("matched", facts["languages"]))


@dataclass
class Collected:
    """The outputs that are really there for some sources. `compressed` has their rows for a snapshot."""

    compressed: dict[str, list[pa.Buffer]] = field(default_factory=lambda: defaultdict(list))  # by folder
    files: Counter[str] = field(default_factory=Counter)  # by folder
    totals: Totals = field(default_factory=Totals)
    written: int = 0  # those of them that this run wrote
    lacking: list[Source] = field(default_factory=list)


class Finished:
    """The sources that have their file in a folder.

    A source that is no longer in the destination is also finished if one of the `earlier` folders has it.
    """

    def __init__(self, outputs: Outputs) -> None:
        self.outputs = outputs
        self.to_withhold: Mapping[Source, str] = {}  # the encoded rows that a rebuild is to be without
        self.earlier: Sequence[Finished] = ()
        self.lost: dict[str, Output] = {}  # by identity: files that were written, and are damaged or gone
        self.written = Totals()  # by this run
        self._store = outputs.store
        self._examiner = Examiner(outputs)
        self._absent: set[str] = set()  # keys
        self._identities: set[str] = set()
        self._identities_written: set[str] = set()

    async def survey(self, keys: Iterable[str], run: Run) -> None:
        """Learn which outputs are there. Any of these keys that the manifest lacks is read and recorded."""
        if self.earlier:
            keys = list(keys)
            self._absent = set(keys).difference(await offload(self._store.sizes, keys))
            for other in self.earlier:
                await other.survey(self._absent, run)
        unrecorded = await offload(self._read_manifest)
        if run.is_dry:
            self._identities.update(stem_and_identity(path)[1] for path in unrecorded)
            return
        stems = set(map(stem_of, keys)) if unrecorded else set()
        wanted = [path for path in unrecorded if stem_and_identity(path)[0] in stems]
        if not wanted:
            return
        if len(wanted) >= _MANY_TO_EXAMINE:
            run.emit(Notice(f"Reading {plural(len(wanted), 'stored file')} once, to record their rows."))
        remaining = iter(wanted)

        async def examine() -> None:
            for path in remaining:
                await self._record(await offload(self._examiner.examine, path))
                run.meter.advance()

        await offload(self._store.prepare)
        run.meter.begin(self.outputs.target.kind, len(wanted))
        await run_together(*(examine() for _ in range(_EXAMINED_AT_ONCE)))
        run.meter.end()

    def has(self, source: Source) -> bool:
        """Whether the source's rows are there, as far as this run knows."""
        identity = source.identity
        if identity in self._identities:
            return True
        earlier_will_do = source.key in self._absent and identity not in self.lost
        return earlier_will_do and any(other.has(source) for other in self.earlier)

    def lacking(self, files: pa.Table) -> dict[Source, int]:
        """The size of each source in the table that is not finished."""
        return {source: size for source, size in sources_in(files) if not self.has(source)}

    async def adopt(self, source: Source) -> bool:
        """Take over a sound file that another process has written meanwhile. True if the source has one."""
        path = self.outputs.path(source)
        is_new = source.identity not in self._identities and source.identity not in self.lost
        if is_new and await offload(self._store.size, path) is not None:
            await self._record(await offload(self._examiner.examine, path))
        return source.identity in self._identities

    async def record_written(self, output: Output) -> None:
        await self._record(output)
        self._identities_written.add(output.identity)
        self.written.add(output)

    def collect(self, files: pa.Table) -> Collected:
        """Look in the manifests and in the destination again, for the outputs of these sources."""
        found = Collected()
        wanted = {source.identity for source, _ in sources_in(files)}
        self._collect_own(wanted, found)
        if wanted and self.earlier:
            absent = {source.identity for source, _ in sources_in(files) if source.key in self._absent}
            left = (wanted & absent).difference(self.lost)
            wanted -= left
            for other in self.earlier:
                other._collect_own(left, found)
            wanted |= left
        if wanted:
            found.lacking = [source for source, _ in sources_in(files) if source.identity in wanted]
        return found

    def _collect_own(self, wanted: set[str], found: Collected) -> None:
        """Move the identities that this folder has from `wanted` to `found`."""
        folder = self.outputs.folder
        held = []
        for item in self.outputs.items():
            output = item.sound_row
            if not output or output.identity not in wanted:
                continue
            wanted.remove(output.identity)
            found.totals.add(output)
            found.files[folder] += 1
            found.written += output.identity in self._identities_written
            held.append(output)
            if len(held) == _ROWS_AT_ONCE:
                found.compressed[folder].append(compress(self.outputs.snapshot_rows(held)))
                held.clear()
        if held:
            found.compressed[folder].append(compress(self.outputs.snapshot_rows(held)))

    def _read_manifest(self) -> list[str]:
        """Note what the manifest records, and return the files that it lacks."""
        unrecorded = []
        takedowns = read_takedowns(self._store)
        for item in self.outputs.items():
            if not item.row:
                unrecorded.append(item.path)
            elif item.sound_row and not self._lacks_restored_rows(item.row, takedowns):
                self._identities.add(item.row.identity)
            else:
                # A whole crawl's files can be gone, and their facts are then many.
                self.lost[item.row.identity] = item.row if item.row.damage else item.row._replace(facts={})
        return unrecorded

    def _lacks_restored_rows(self, output: Output, takedowns: Takedowns) -> bool:
        """Whether a takedown that kept rows out of the file has been lifted."""
        if not (output.withheld and output.source) or takedowns.still_has(output.facts["withheld_by"]):
            return False
        return Withheld.of(None, output.withheld).rows != self.to_withhold.get(output.source)

    async def _record(self, output: Output) -> None:
        await offload(self.outputs.manifest.append, [output])
        if output.damage:
            self.lost[output.identity] = output
        else:
            self.lost.pop(output.identity, None)
            self._identities.add(output.identity)


def sources_in(files: pa.Table) -> Iterator[tuple[Source, int]]:
    """Each row's source and size."""
    for batch in files.to_batches(BATCH_ROWS):
        columns = (batch[name].to_pylist() for name in ("path", "sha256", "size"))
        yield from ((Source(key, sha256), size) for key, sha256, size in zip(*columns, strict=True))
