"""Verifying holdings against their records or against a snapshot, and marking the damaged files."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError, NewerFormat
from cc_dagster.core.wording import printable
from cc_dagster.mirror.hashing import rehash
from cc_dagster.store.base import Store
from cc_dagster.store.holdings import Holding, StoredFile

Entries = dict[str, dict[str, Any]]  # the rows of a snapshot, by path


@dataclass(frozen=True, kw_only=True)
class Verification:
    """What `verify` found.

    Attributes:
        files_checked: The files that were compared with their records.
        files_discarded: Sources that were deleted on purpose after extraction, and so were not checked.
        damaged: What is wrong with each bad file, by its key or its path in the destination. A manifest
            or index that cannot be read is listed too, under its folder.
        not_marked: Why the damage could not be recorded, as on a read-only disk, or None if it was.
    """

    files_checked: int
    files_discarded: int
    damaged: Mapping[str, str]
    not_marked: str | None = None


@dataclass
class _Findings:
    checked: int = 0
    discarded: int = 0
    damaged: dict[str, str] = field(default_factory=dict)
    not_marked: str | None = None


async def verify_holdings(
    store: Store, holdings: Iterable[Holding], entries: Entries | None = None
) -> Verification:
    """With `entries`, check exactly those files, whether or not a holding has recorded them."""
    findings, remaining = _Findings(), None if entries is None else dict(entries)
    for holding in holdings:
        if remaining == {}:
            break
        try:
            await _verify_holding(store, holding, remaining, findings)
        except NewerFormat:
            raise
        except InputError as error:
            if remaining is None:
                findings.damaged[holding.folder] = str(error)
    unrecorded = {name: _expected(name, entry) for name, entry in (remaining or {}).items()}
    findings.damaged |= await rehash(store, unrecorded)
    return Verification(
        files_checked=findings.checked + len(unrecorded),
        files_discarded=findings.discarded,
        damaged=dict(sorted(findings.damaged.items())),
        not_marked=findings.not_marked,
    )


async def _verify_holding(
    store: Store, holding: Holding, remaining: Entries | None, findings: _Findings
) -> None:
    """Takes the entries that this holding has recorded out of `remaining`."""
    recorded = await offload(lambda: {file.name: file for file in holding.files()})
    discarded = await offload(holding.discarded)
    entries: Entries = {}
    if remaining is None:
        expected, findings.discarded = recorded, findings.discarded + len(discarded)
    else:
        for name in discarded.keys() & remaining.keys():
            if discarded[name] == remaining[name]["sha256"]:
                findings.discarded += 1
                del remaining[name]
        entries = {name: remaining.pop(name) for name in recorded.keys() & remaining.keys()}
        expected = {name: _expected(recorded[name].path, entry) for name, entry in entries.items()}
    problems = await rehash(store, expected)
    # A file that differs only from the snapshot is sound as far as its own record goes.
    marks = {
        recorded[name].path: problem
        for name, problem in problems.items()
        if recorded[name].sha256 == expected[name].sha256 and not recorded[name].damage
    }
    for name in problems.keys() & entries.keys():
        if recorded[name].path not in marks and await offload(holding.has_content_of, entries[name]):
            del problems[name]
    findings.checked += len(expected)
    findings.damaged |= problems
    try:
        if marks:
            await offload(holding.mark_damaged, marks)
    except (OSError, InputError) as error:
        findings.not_marked = printable(error)


def _expected(path: str, entry: Mapping[str, Any]) -> StoredFile:
    return StoredFile(path, entry["size"], entry["sha256"])
