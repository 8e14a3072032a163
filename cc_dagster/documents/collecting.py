"""The end of an extraction: finding each source's documents file in the index and in the destination."""

from dataclasses import dataclass, field

import pyarrow as pa

from cc_dagster.documents.converter import Converter, sources_in
from cc_dagster.documents.supply import Supplied
from cc_dagster.documents.tally import Tally
from cc_dagster.mirror.recorder import COMPACT_PATIENCE
from cc_dagster.store.snapshot_files import DOCUMENTS_SCHEMA

_ROWS_AT_ONCE = 1000


@dataclass
class Collected:
    """`files` has the rows for a snapshot. `done` counts sources, and `written` those that this run did."""

    files: pa.Table = field(default_factory=DOCUMENTS_SCHEMA.empty_table)
    tally: Tally = field(default_factory=Tally)
    done: int = 0
    written: int = 0
    failures: dict[str, str] = field(default_factory=dict)


def collect(converter: Converter, supplied: Supplied) -> Collected:
    outputs, found = converter.outputs, Collected()
    if not converter.dry_run:
        outputs.index.compact(patience=COMPACT_PATIENCE)
    wanted = {
        source.identity for source, _ in sources_in(supplied.files) if source.key not in supplied.missing
    }
    rows, sizes, tables, entries = outputs.rows(), outputs.sizes(), [found.files], []
    for row in rows:
        if row.identity not in wanted or row.is_marked_damaged or sizes.pop(row.path, None) != row.size:
            continue
        wanted.remove(row.identity)
        found.tally.add(row, facts := row.facts)
        found.written += row.identity in converter.written
        entries.append(
            {"path": row.path, "size": row.size, "sha256": row.sha256}
            | {"sources": [facts.get("source")], "row_digest": facts.get("row_digest")}
        )
        if len(entries) == _ROWS_AT_ONCE:
            tables.append(pa.Table.from_pylist(entries, DOCUMENTS_SCHEMA))
            entries.clear()
    found.files = pa.concat_tables([*tables, pa.Table.from_pylist(entries, DOCUMENTS_SCHEMA)])
    found.done = found.tally.files

    failures = {**supplied.failures, **{key: str(error) for key, error in converter.failures.items()}}
    for source, _ in sources_in(supplied.files) if wanted else ():
        if source.identity in wanted and converter.dry_run:
            found.done += converter.has(*source)  # a file that the index lacks
        elif source.identity in wanted:
            failures.setdefault(source.key, "its documents were deleted or found damaged during the run")
    found.failures = {key: reason for key, reason in failures.items() if key not in supplied.missing}
    return found
