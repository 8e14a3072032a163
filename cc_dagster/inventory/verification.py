"""Verifying holdings against their records or against a snapshot, and marking the damaged files."""

import errno
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cc_dagster.core.concurrency import offload, run_together
from cc_dagster.core.errors import InputError, NewerFormat
from cc_dagster.core.user_files import open_user_file
from cc_dagster.core.wording import printable
from cc_dagster.inventory.graph import Inventory
from cc_dagster.inventory.holding import MISSING, Holding, StoredFile, is_safe_path, size_problem
from cc_dagster.store.base import Store
from cc_dagster.store.snapshot_files import parse_snapshot, read_snapshot
from cc_dagster.store.targets import Target

SnapshotRows = dict[str, dict[str, Any]]  # by path

_FILES_AT_ONCE = 4
# Other errors, such as too many open files or a lost network, say nothing about the file.
_SIGNS_OF_DAMAGE = (errno.EIO, errno.EBADMSG, getattr(errno, "EUCLEAN", errno.EIO))


@dataclass(frozen=True, kw_only=True)
class Verification:
    """What `verify` found.

    Attributes:
        files_checked: The files that were compared with their records.
        files_discarded: Sources that were deleted on purpose after extraction, and so were not checked.
        damaged: What is wrong with each bad file, by its key or its path in the destination. A manifest
            or other record that cannot be read is listed too, under its folder.
        not_marked: Why the damage could not be recorded, as on a read-only disk, or None if it was.
        advice: What repairs the damaged files, in sentences.
    """

    files_checked: int
    files_discarded: int
    damaged: Mapping[str, str]
    not_marked: str | None = None
    advice: Sequence[str] = ()


@dataclass
class _Findings:
    checked: int = 0
    discarded: int = 0
    damaged: dict[str, str] = field(default_factory=dict)
    advice: set[str] = field(default_factory=set)
    not_marked: str | None = None


async def verify_inventory(
    inventory: Inventory, snapshot: str | None = None, only: Target | None = None
) -> Verification:
    """With a snapshot, check exactly its files, whether or not a holding has recorded them.

    `snapshot` is a version or a file. With `only`, no other holding's records are read, and its own must be
    readable.
    """
    store = inventory.store
    remaining = None if snapshot is None else await offload(_snapshot_rows, inventory, snapshot)
    if only:
        holdings = [
            one for one in await offload(inventory.of_kind, only.kind, only.crawl) if one.target == only
        ]
    else:
        holdings = await offload(lambda: inventory.holdings)
    findings = _Findings()
    for holding in holdings:
        if remaining == {}:
            break
        try:
            await _verify_holding(store, holding, remaining, findings)
        except NewerFormat:
            raise
        except InputError as error:
            if remaining is None or only:
                findings.damaged[holding.folder] = str(error)
    unrecorded = {name: _expected(name, entry) for name, entry in (remaining or {}).items()}
    problems = await _rehash(store, unrecorded)
    if problems:
        findings.damaged |= problems
        findings.advice.add(
            "Run the job that made the snapshot again, or `cc-dagster download` the snapshot."
        )
    return Verification(
        files_checked=findings.checked + len(unrecorded),
        files_discarded=findings.discarded,
        damaged=dict(sorted(findings.damaged.items())),
        not_marked=findings.not_marked,
        advice=sorted(findings.advice),
    )


async def _verify_holding(
    store: Store, holding: Holding, remaining: SnapshotRows | None, findings: _Findings
) -> None:
    """Takes the entries that this holding has recorded out of `remaining`."""
    recorded = await offload(lambda: {file.name: file for file in holding.files()})
    discarded = await offload(holding.discarded)
    entries: SnapshotRows = {}
    if remaining is None:
        expected = recorded
        findings.discarded += len(discarded)
    else:
        for name in discarded.keys() & remaining.keys():
            if discarded[name] == remaining[name]["sha256"]:
                findings.discarded += 1
                del remaining[name]
        entries = {name: remaining.pop(name) for name in recorded.keys() & remaining.keys()}
        expected = {name: _expected(recorded[name].path, entry) for name, entry in entries.items()}
    problems = await _rehash(store, expected)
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
    if problems:
        findings.advice.add(holding.how_to_repair)
    try:
        if marks:
            await offload(holding.mark_damaged, marks)
    except (OSError, InputError) as error:
        findings.not_marked = printable(error)


def _expected(path: str, entry: Mapping[str, Any]) -> StoredFile:
    return StoredFile(path, entry["size"], entry["sha256"])


def _snapshot_rows(inventory: Inventory, snapshot: str) -> SnapshotRows:
    if os.path.isfile(snapshot):
        with open_user_file(snapshot, "Name a file from a snapshots/ folder.") as file:
            files = parse_snapshot(file.read(), file.name)[0]
    else:
        files = read_snapshot(inventory.store, inventory.layout, snapshot)[0]
    columns = [name for name in files.column_names if name not in ("sources", "records")]
    rows = {row["path"]: row for row in files.select(columns).to_pylist()}
    for path in rows:
        if not is_safe_path(path):
            raise InputError(
                f"{printable(snapshot)} holds the unsafe path '{printable(path)}'. Do not use it."
            )
    return rows


async def _rehash(store: Store, files: Mapping[str, StoredFile]) -> dict[str, str]:
    """What is wrong with each damaged file, under the name that `files` gives it."""
    sizes = await offload(store.sizes, [file.path for file in files.values()])
    remaining = iter(files.items())
    problems = {}

    async def work() -> None:
        for name, file in remaining:
            problem = size_problem(file.size, sizes.get(file.path)) or await offload(
                _hash_problem, store, file
            )
            if problem:
                problems[name] = problem

    await run_together(*(work() for _ in range(_FILES_AT_ONCE)))
    return problems


def _hash_problem(store: Store, file: StoredFile) -> str | None:
    try:
        return None if store.sha256(file.path) == file.sha256 else "the file's sha256 differs"
    except FileNotFoundError:
        return MISSING
    except OSError as error:
        if store.is_local and error.errno in _SIGNS_OF_DAMAGE:
            return f"the file cannot be read ({error.strerror})"
        raise
