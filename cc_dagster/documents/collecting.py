"""The end of an extraction: finding each source's documents file in the index and in the destination."""

import gc
from dataclasses import dataclass, field

import pyarrow as pa

from cc_dagster.documents.converter import Converter, sources_in
from cc_dagster.documents.supply import Supplied
from cc_dagster.documents.tally import Tally
from cc_dagster.store.packing import pack
from cc_dagster.store.snapshot_files import DOCUMENTS_SCHEMA

_ROWS_AT_ONCE = 1000


@dataclass
class Collected:
    """`packed` has the rows for a snapshot. `done` counts sources, and `written` those that this run did."""

    packed: list[pa.Buffer] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)
    done: int = 0
    written: int = 0
    failures: dict[str, str] = field(default_factory=dict)


def collect(converter: Converter, supplied: Supplied) -> Collected:
    gc.collect()  # the finished download leaves its plan in reference cycles: 45 MB for a whole crawl
    outputs, found = converter.outputs, Collected()
    if not converter.dry_run:
        outputs.index.compact()
    wanted = {
        source.identity for source, _ in sources_in(supplied.files) if source.key not in supplied.missing
    }
    entries = []
    for entry in outputs.entries():
        if not (row := entry.sound_row) or row.identity not in wanted:
            continue
        wanted.remove(row.identity)
        found.tally.add(row, facts := row.facts)
        found.written += row.identity in converter.written
        entries.append(
            {"path": row.path, "size": row.size, "sha256": row.sha256}
            | {"sources": [facts.get("source")], "row_digest": facts.get("row_digest")}
        )
        if len(entries) == _ROWS_AT_ONCE:
            found.packed.append(pack(pa.Table.from_pylist(entries, DOCUMENTS_SCHEMA)))
            entries.clear()
    found.packed += [pack(pa.Table.from_pylist(entries, DOCUMENTS_SCHEMA))] if entries else []
    found.done = found.tally.files

    failures = {**supplied.failures, **{key: str(error) for key, error in converter.failures.items()}}
    for source, _ in sources_in(supplied.files) if wanted else ():
        if source.identity in wanted and converter.dry_run:
            found.done += converter.has(*source)  # a file that the index lacks
        elif source.identity in wanted:
            failures.setdefault(source.key, "its documents were deleted or found damaged during the run")
    found.failures = {key: reason for key, reason in failures.items() if key not in supplied.missing}
    return found
