"""Keeping a table whole: it has one definition, one schema, and one file for each source."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import pyarrow as pa

from cc_dagster.core.concurrency import stop_check
from cc_dagster.core.errors import InputError
from cc_dagster.core.files import file_sha256
from cc_dagster.core.wording import printable
from cc_dagster.crawls.exclusions import Exclusions, Mask
from cc_dagster.inventory.graph import Inventory
from cc_dagster.inventory.removal import Cut, RemovalPlan
from cc_dagster.jobs.heartbeats import read_heartbeats
from cc_dagster.sources.examining import DamagedOutput, describe_new, read_whole
from cc_dagster.sources.manifest import Output, Source
from cc_dagster.sources.outputs import Outputs
from cc_dagster.store.snapshot_files import readable_snapshots, replace_snapshot, snapshot_path
from cc_dagster.tables.columns import Misfit, fingerprint
from cc_dagster.tables.definition import Definition
from cc_dagster.tables.holdings import holdings_of
from cc_dagster.tables.scan import Scan
from cc_dagster.tables.table import Table
from cc_dagster.tables.writer import rewrite


def changes_to(table: Table, scan: Scan) -> list[str]:
    """Why the table's rows are not those that this scan would make. Empty if they are, or if it has none."""
    if not table.has_files():
        return []
    note = table.note()
    if not note:
        return ["nothing readable is left that tells how it was made"]
    changes = list(note.definition.changes_to(scan.definition))
    if not (scan.sites.exclusions or Exclusions()).includes(table.exclusions()):
        changes.append("--exclude left out pages that it no longer names")
    return changes


def empty(table: Table, run_id: str) -> None:
    """Delete the table's files and manifests. The note stays until they are gone, so a kill mixes nothing."""
    for beat in read_heartbeats(table.store).values():
        if (beat.kind, beat.name) == ("scan", table.name) and beat.run_id != run_id and not beat.has_ended:
            raise InputError(
                f"Another run is writing the table, so it was not replaced. Stop it or wait for its end. "
                f"It is {printable(beat.description)} (process {beat.pid} on {printable(beat.host)})."
            )
    plan = RemovalPlan(Inventory(table.store, "tree", {}))
    for holding in holdings_of(table):
        plan.carry_out_cut(Cut.of(holding))


def drop_other_versions(outputs: Outputs, current: Iterable[Source]) -> None:
    """Delete the files of sources that have since been read in another version."""
    wanted = dict(current)
    sizes = outputs.sizes()
    old = [
        row.path
        for row in outputs.manifest.rows()
        if row.source
        and wanted.get(row.source.key, row.source.sha256) != row.source.sha256
        and outputs.path(Source(row.source.key, wanted[row.source.key])) in sizes
    ]
    if old:
        outputs.store.delete(old)
        outputs.manifest.forget(old)


def bring_in_line(table: Table, scan: Scan) -> None:
    """Rewrite the files, of any crawl, that lack a column or were made under fewer exclusions."""
    note = table.note()
    if not note or note.definition != scan.definition or not (scan.function or scan.sites.exclusions):
        return
    exclusions = scan.sites.exclusions_digest
    is_excluded = partial(_excluded, scan.sites.exclusions) if scan.sites.exclusions else None
    for holding in holdings_of(table):
        outputs = holding.outputs
        rewritten = {}
        for output in list(_out_of_line(outputs, fingerprint(note.schema), exclusions)):
            stop_check()()
            rewritten[output.path, output.sha256] = _rewrite(
                outputs, output, note.schema, is_excluded, exclusions
            )
        if rewritten:
            outputs.manifest.compact()
            _renew_snapshots(table, outputs, rewritten)


def drop_snapshots(table: Table, definition: Definition) -> None:
    """Delete the snapshots of other definitions, as new files will take the names that they list."""
    for version, _, about in _snapshots_of(table):
        if about["definition"] != definition.record():
            table.store.delete([snapshot_path("tree", version)])


def _snapshots_of(table: Table) -> list[tuple[str, pa.Table, dict[str, Any]]]:
    return [one for one in readable_snapshots(table.store, "tree", {}) if one[2].get("table") == table.name]


def _renew_snapshots(table: Table, outputs: Outputs, rewritten: Mapping[tuple[str, str], Output]) -> None:
    """Have each snapshot that lists a rewritten file lead to one that lists it as it is now."""
    for version, files, about in _snapshots_of(table):
        new = [
            rewritten.get((row["path"], row["sha256"]))
            for row in files.select(["path", "sha256"]).to_pylist()
        ]
        if any(new):
            kept = files.filter(pa.array([not one for one in new]))
            renewed = outputs.snapshot_rows(filter(None, new))
            replace_snapshot(table.store, version, pa.concat_tables([kept, renewed]), about)


def _out_of_line(outputs: Outputs, schema: str, exclusions: str | None) -> Iterator[Output]:
    for output in filter(None, (item.sound_row for item in outputs.items())):
        if (output.facts["schema"], output.facts["exclusions"]) != (schema, exclusions):
            yield output


def _rewrite(
    outputs: Outputs,
    output: Output,
    schema: pa.Schema,
    is_excluded: Callable[[pa.Table], Mask] | None,
    exclusions: str | None,
) -> Output:
    store = outputs.store
    staged = store.partials / f"{output.identity}-{uuid.uuid4().hex[:8]}.parquet"
    with store.lock("documents", output.identity), store.local_copy(output.path) as file:
        try:
            if file_sha256(file) != output.sha256:  # a kill, or another run, came between file and manifest
                read_whole(file, output.path)
            rewrite(file, staged, schema, is_excluded, exclusions=exclusions)
            new = describe_new(staged, output.path, output)
            store.publish(staged, output.path)
        except DamagedOutput as damage:
            new = output.amended(damage=str(damage))
        except Misfit as misfit:
            raise InputError(
                f"The rows in {store.location(output.path)} do not fit the later ones, as {misfit}. Have the "
                "function yield one type, and add --replace."
            ) from None
        finally:
            staged.unlink(missing_ok=True)
        outputs.manifest.append([new], durable=True)
    return new


def _excluded(exclusions: Exclusions, rows: pa.Table) -> Mask:
    return exclusions.covers(pa.table({"url": rows["url"], "id": rows["record_id"]}))
