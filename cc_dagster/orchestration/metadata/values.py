"""Metadata that every job shares. Text from servers and pages goes only into plain text and table cells."""

from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg
import pyarrow as pa

from cc_dagster.core.wording import as_written, human_duration, plural, printable
from cc_dagster.crawls.selection import Selection, describe, selection_record
from cc_dagster.orchestration.metadata.previews import wrapped
from cc_dagster.store.base import Store
from cc_dagster.store.layout import read_layout
from cc_dagster.store.snapshot_files import present_version, read_snapshot, snapshot_path

Metadata = dict[str, Any]

_MOST_ROWS = 20
_MOST_WARNINGS = 20
_LEADING_KEYS = (
    "summary",
    "warnings",
    "failure_kind",
    "error",
    "changes",
    "coverage",
    "selection",
    "filters",
    "run_summary",
    "chart",
    "preview",
    "dropped_preview",
    "ledger",
)


def in_display_order(metadata: Metadata) -> Metadata:
    """The UI lists metadata in the order given, so words come first and values for programs last."""

    def rank(name: str) -> int:
        stem = name.rstrip("0123456789").removesuffix("_")  # a long preview goes on under numbered keys
        if stem in _LEADING_KEYS:
            return _LEADING_KEYS.index(stem)
        return len(_LEADING_KEYS) + name.endswith("_values")

    return {name: metadata[name] for name in sorted(metadata, key=rank)}


def run_line(totals: Metadata) -> str:
    line = f"took {human_duration(totals['total_seconds'])}"
    if "total_retries" in totals:
        line += ", 1 retry" if totals["total_retries"] == 1 else f", {totals['total_retries']:,} retries"
    return line + (f" ({totals['list_retries']:,} for lists)" if totals.get("list_retries") else "")


def warnings_metadata(warnings: Sequence[str]) -> Metadata:
    """Each warning once. Of very many, the first say what was asked, and the last how it ended."""
    shown = list(dict.fromkeys(warnings))
    if len(shown) > _MOST_WARNINGS:
        half = _MOST_WARNINGS // 2
        shown[half:-half] = [f"The run's log has {len(shown) - _MOST_WARNINGS:,} more."]
    return {"warnings": wrapped(shown)} if shown else {}


def table(columns: Mapping[str, str], rows: Sequence[tuple[Any, ...]]) -> dg.TableMetadataValue:
    return dg.MetadataValue.table(
        [dg.TableRecord(dict(zip(columns, row, strict=True))) for row in rows],
        dg.TableSchema([dg.TableColumn(name, kind) for name, kind in columns.items()]),
    )


def counts_table(noun: str, unit: str, counts: Mapping[str, int], longest: int = 60) -> dg.TableMetadataValue:
    """The largest counts, and one row for the sum of the others."""
    ranked = sorted(counts.items(), key=lambda item: -item[1])
    rows = [(printable(name, longest), count) for name, count in ranked[:_MOST_ROWS]]
    rest = ranked[_MOST_ROWS:]
    if rest:
        rows.append((f"{len(rest):,} more", sum(count for _, count in rest)))
    return table({noun: "string", unit: "int"}, rows)


def failures_table(failures: Mapping[str, str]) -> dg.TableMetadataValue:
    rows = list(failures.items())
    if len(rows) > _MOST_ROWS:
        rows[_MOST_ROWS:] = [(f"{len(rows) - _MOST_ROWS:,} more", "")]
    return table({"path": "string", "error": "string"}, rows)


def problem_tables(**problems: Mapping[str, str]) -> Metadata:
    return {name: failures_table(by_path) for name, by_path in problems.items() if by_path}


def unmatched_exclusions(lines: Sequence[str]) -> Metadata:
    shown = [(as_written(line),) for line in lines[:_MOST_ROWS]]
    return {"exclusions_unmatched": table({"matched nothing": "string"}, shown)} if lines else {}


def numbers(report: Mapping[str, Any]) -> Metadata:
    """The values of a report's `as_dict()` that Dagster can plot."""
    return {name: value for name, value in report.items() if isinstance(value, int | float)}


def coverage(done: int, selected: int, listed: int, missing: int = 0) -> str:
    """`missing` are the files that `allow_missing` let the run finish without."""
    if done + missing < selected:
        return f"incomplete: {done:,} of the {plural(selected, 'file')} selected"
    if done >= listed:
        return f"all {plural(listed, 'file')}"
    return f"{done:,} of {plural(listed, 'file')}" + (
        f"; {missing:,} missing at the origin" if missing else ""
    )


def selection_metadata(selection: Selection) -> Metadata:
    return {
        "selection": describe(selection),
        "selection_values": dg.MetadataValue.json(selection_record(selection)),
    }


def total_size(files: pa.Table) -> int:
    return sum(files["size"].to_pylist())


def stored_metadata(store: Store, version: str) -> tuple[pa.Table, Metadata]:
    """A snapshot's files, and the metadata from which downstream assets find it again."""
    layout = read_layout(store)
    version = present_version(store, layout, version)
    files = read_snapshot(store, layout, version)[0]
    return files, {
        "size_gb": round(total_size(files) / 1e9, 6),
        "data_version": version,
        "snapshot": dg.MetadataValue.path(store.location(snapshot_path(layout, version))),
        "destination": dg.MetadataValue.path(store.root),
    }
