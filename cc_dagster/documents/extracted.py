"""What one run knows of a recipe's documents: which sources are done, lost, newly written or failed."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from cc_dagster.core.concurrency import offload, run_together
from cc_dagster.core.events import Notice
from cc_dagster.core.wording import plural
from cc_dagster.documents.counts import DocumentCounts
from cc_dagster.jobs.job import Run
from cc_dagster.sources.examining import Examiner
from cc_dagster.sources.manifest import Output, Source, stem_and_identity
from cc_dagster.sources.outputs import Outputs, stem_of
from cc_dagster.store.formats import BATCH_ROWS, pack
from cc_dagster.store.snapshot_files import DOCUMENTS_SCHEMA
from cc_dagster.transfer.failures import FileFailed

_MANY_TO_EXAMINE = 50
_EXAMINED_AT_ONCE = 3
_ROWS_AT_ONCE = 1000


@dataclass
class Collected:
    """The documents files that are really there for some sources. `packed` has their rows for a snapshot."""

    packed: dict[str, list[pa.Buffer]] = field(default_factory=lambda: defaultdict(list))  # by folder
    files: Counter[str] = field(default_factory=Counter)  # by folder
    counts: DocumentCounts = field(default_factory=DocumentCounts)
    written: int = 0  # those of them that this run wrote
    lacking: list[Source] = field(default_factory=list)


class Extracted:
    """The writer adds to it. Sources only read it, to learn what they need not supply.

    A source that is no longer in the destination also counts as done if one of `stand_ins` has it.
    """

    def __init__(self, outputs: Outputs) -> None:
        self.stand_ins: Sequence[Extracted] = ()
        self._absent: set[str] = set()  # keys
        self.outputs = outputs
        self.store = outputs.store
        self.crawl_subset = outputs.crawl_subset
        self.lost: dict[str, Output] = {}  # by identity: documents that were written, and are damaged or gone
        self.failures: dict[str, FileFailed] = {}  # by key
        self.counts = DocumentCounts()  # of the files that this run wrote
        self._done: set[str] = set()  # identities
        self._written: set[str] = set()  # identities
        self._examiner = Examiner(outputs)

    async def survey(self, keys: Iterable[str], run: Run) -> None:
        """Learn which documents are there. Files of these keys that the index lacks are read and recorded."""
        if self.stand_ins:
            keys = list(keys)
            self._absent = set(keys).difference(await offload(self.store.sizes, keys))
            for other in self.stand_ins:
                await other.survey(self._absent, run)
        unrecorded = await offload(self._read_index)
        if run.is_dry:
            self._done.update(stem_and_identity(path)[1] for path in unrecorded)
            return
        stems = set(map(stem_of, keys)) if unrecorded else set()
        wanted = [path for path in unrecorded if stem_and_identity(path)[0] in stems]
        if not wanted:
            return
        if len(wanted) >= _MANY_TO_EXAMINE:
            run.emit(Notice(f"Reading {plural(len(wanted), 'documents file')} once, to record their rows."))
        remaining = iter(wanted)

        async def examine() -> None:
            for path in remaining:
                await self._record(await offload(self._examiner.examine, path, unrecorded[path]))
                run.meter.advance()

        await offload(self.store.prepare)
        run.meter.begin("extract", len(wanted))
        await run_together(*(examine() for _ in range(_EXAMINED_AT_ONCE)))
        run.meter.end()

    def has(self, key: str, sha256: str) -> bool:
        """Whether a source's documents are there, as far as this run knows."""
        identity = Source(key, sha256).identity
        if identity in self._done:
            return True
        can_stand_in = key in self._absent and identity not in self.lost
        return can_stand_in and any(other.has(key, sha256) for other in self.stand_ins)

    def has_by_now(self, key: str, sha256: str) -> bool:
        """Like `has`, but it also looks for what another process has written since the survey."""
        source = Source(key, sha256)
        if source.identity not in self.lost and self.store.size(self.outputs.path(source)) is not None:
            self._done.add(source.identity)
        return self.has(key, sha256)

    def lacking(self, files: pa.Table) -> dict[Source, int]:
        """The size of each source in the table that has no documents yet."""
        return {source: size for source, size in sources_in(files) if not self.has(*source)}

    async def adopt(self, source: Source) -> bool:
        """Take over a sound file that another process has written meanwhile. True if the source is done."""
        path = self.outputs.path(source)
        is_new = source.identity not in self._done and source.identity not in self.lost
        if is_new and await offload(self.store.size, path) is not None:
            await self._record(await offload(self._examiner.examine, path, None))
        return source.identity in self._done

    async def record_written(self, output: Output) -> None:
        await self._record(output)
        self._written.add(output.identity)
        self.counts.add(output)

    def collect(self, files: pa.Table) -> Collected:
        """Looks in the indexes and in the destination again, for the documents of these sources."""
        found = Collected()
        wanted = {source.identity for source, _ in sources_in(files)}
        self._collect_own(wanted, found)
        if wanted and self.stand_ins:
            absent = {source.identity for source, _ in sources_in(files) if source.key in self._absent}
            left = (wanted & absent).difference(self.lost)
            wanted -= left
            for other in self.stand_ins:
                other._collect_own(left, found)
            wanted |= left
        if wanted:
            found.lacking = [source for source, _ in sources_in(files) if source.identity in wanted]
        return found

    def _collect_own(self, wanted: set[str], found: Collected) -> None:
        """Moves the identities that this folder has from `wanted` to `found`."""
        folder = self.outputs.folder
        rows = []
        for item in self.outputs.items():
            output = item.sound_row
            if not output or output.identity not in wanted:
                continue
            wanted.remove(output.identity)
            facts = output.facts
            found.counts.add(output, facts)
            found.files[folder] += 1
            found.written += output.identity in self._written
            about_file = {"path": output.path, "size": output.size, "sha256": output.sha256}
            rows.append(
                about_file | {"sources": [facts.get("source")], "row_digest": facts.get("row_digest")}
            )
            if len(rows) == _ROWS_AT_ONCE:
                found.packed[folder].append(pack(pa.Table.from_pylist(rows, DOCUMENTS_SCHEMA)))
                rows.clear()
        if rows:
            found.packed[folder].append(pack(pa.Table.from_pylist(rows, DOCUMENTS_SCHEMA)))

    def _read_index(self) -> dict[str, Output | None]:
        """Returns the files that must be read before they count as done, with any row that they have."""
        unrecorded: dict[str, Output | None] = {}
        for item in self.outputs.items():
            row = item.row
            if not row:
                unrecorded[item.path] = None
            elif not item.sound_row:
                self.lost[row.identity] = row._replace(counts=row.counts if row.is_marked_damaged else "{}")
            elif row.has_digest:
                self._done.add(row.identity)
            else:
                unrecorded[row.path] = row._replace(counts="{}")
        return unrecorded

    async def _record(self, output: Output) -> None:
        await offload(self.outputs.index.append, [output])
        if output.is_marked_damaged:
            self.lost[output.identity] = output
        else:
            self.lost.pop(output.identity, None)
            self._done.add(output.identity)


def sources_in(files: pa.Table) -> Iterator[tuple[Source, int]]:
    """Each row's source and size."""
    for batch in files.to_batches(BATCH_ROWS):
        columns = (batch[name].to_pylist() for name in ("path", "sha256", "size"))
        yield from ((Source(key, sha256), size) for key, sha256, size in zip(*columns, strict=True))
