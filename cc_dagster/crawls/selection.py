"""Choosing some of a list's keys."""

import hashlib
import heapq
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict
from typing import Any, ClassVar, Literal

from cc_dagster.core.errors import InputError
from cc_dagster.core.options import (
    Option,
    Options,
    Text,
    Whole,
    documented,
    model,
    options_of,
    require_known,
)
from cc_dagster.core.wording import printable, suggestion
from cc_dagster.crawls.days import NEW, keep_days, parse_days
from cc_dagster.crawls.keys import capture_batch, part_of, segment_of


class _FileCount(Option[int | str | None, int | None]):
    """A number of files, or `all`."""

    written_as: ClassVar[Any] = int | Literal["all"]

    def read(self, given: Any) -> int | None:
        text = str(given).lower() if type(given) in (int, str) else ""
        if text != "all" and not re.fullmatch(r"0*[1-9][0-9]{0,17}", text):
            raise self.refuse(
                given,
                "a whole number of at least 1",
                f"To take every file, leave it out or, in Dagster, write `{self.name}: all`.",
            )
        return None if text == "all" else int(text)


class ShardOption(Option[tuple[int, int] | str | None, tuple[int, int] | None]):
    """One of several equal shares of the work, as `(i, n)` or as "I/N"."""

    def read(self, given: Any) -> tuple[int, int]:
        written = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", given) if isinstance(given, str) else None
        match (int(written[1]), int(written[2])) if written else given:
            case (int(number), int(count)) if 0 <= number < count:
                return number, count
        raise InputError(f"--shard must be I/N with I from 0 to N-1, such as 0/4, not '{printable(given)}'.")


def _check_days(days: str) -> str:
    days = days.strip().lower()
    if days != NEW:
        parse_days(days)
    return days


@documented
@model
class Selection(Options):
    """Which of a list's files to take. By default that is all of them. The steps apply in this order.

    Raises:
        InputError: A value is of the wrong kind or out of range.
    """

    segment: Text = Text("Only this segment. Ids are text, so one that ends in .8 differs from .80.", "ID")
    part: Text = Text("Only this part of the index table: warc, robotstxt or crawldiagnostics.", "PART")
    days: Text = Text(
        "Only the news of these days, in UTC: 2025-01-03, 2025-01-03..2025-01-09, last:2 for the list's "
        "newest two, or `new` for all since the first such run. The file that was being written when the "
        "first day began is included.",
        "DAYS",
        check=_check_days,
    )
    sample: _FileCount = _FileCount(
        "N files, spread over the list, or `all`. A larger sample contains a smaller one, and WARC, WAT and "
        "WET samples match.",
        "N",
    )
    seed: Whole = Whole("Another seed gives another sample.", "S")
    limit: _FileCount = _FileCount("Only the first N files, or `all`. It applies after the sample.", "N")
    shard: ShardOption = ShardOption("Every N-th file from the I-th (from 0), at 1/N of the rate.", "I/N")

    def __post_init__(self) -> None:
        if self.days == NEW and (self.sample or self.limit):
            raise InputError(
                "--days new takes every new file, so it goes with neither --sample nor --limit. Leave them "
                "out, or try your options on --days last:1."
            )


SelectionLike = Selection | Mapping[str, Any] | str


class SelectionOption(Option[SelectionLike | None, Selection | None]):
    """A `Selection`, its fields as a mapping, or "all"."""

    written_as = Selection

    def read(self, given: Any) -> Selection:
        return read_selection(given)


def read_selection(given: object) -> Selection:
    """A selection from any of the forms that users write. Raises InputError."""
    if isinstance(given, Selection):
        return given
    if isinstance(given, str) and given.lower() == "all":
        return Selection()
    if not (isinstance(given, Mapping) and any(value is not None for value in given.values())):
        raise InputError(f"Give 'all' or a selection such as {{sample: 10}}, not '{printable(given)}'.")
    require_known(given, options_of(Selection), "A selection")
    if given.get("seed") is not None and given.get("sample") is None:
        raise InputError("--seed chooses among samples. Add --sample N, or drop --seed.")
    return Selection(**given)


def selection_record(selection: Selection) -> dict[str, Any]:
    """The steps that are in use, as plain data."""
    record = {name: value for name, value in asdict(selection).items() if value is not None}
    if selection.sample is None:
        del record["seed"]
    return record


def describe(selection: Selection) -> str:
    steps = selection_record(selection)
    return ", ".join(f"{name}={printable(value)}" for name, value in steps.items()) or "all"


def select(keys: Sequence[str], selection: Selection, new: Collection[str] | None = None) -> Sequence[str]:
    """The chosen keys, in the list's order. `new` are those that a destination says are the days `new`."""
    if selection.segment is not None:
        keys = keep_folders(keys, "segment", segment_of, [selection.segment])
    if selection.part is not None:
        keys = keep_folders(keys, "part", part_of, [selection.part])
    if selection.days == NEW:
        if new is None:
            raise InputError("--days new follows the crawl CC-NEWS. For a list, name days as FIRST..LAST.")
        keys = [key for key in keys if key in new]
    elif selection.days is not None:
        keys = keep_days(keys, selection.days)
    if selection.sample is not None:
        chosen = set(heapq.nsmallest(selection.sample, keys, key=lambda key: _rank(key, selection.seed)))
        keys = [key for key in keys if key in chosen]
    keys = keys[: selection.limit]
    if selection.shard:
        keys = keys[selection.shard[0] :: selection.shard[1]]
    return keys


def keep_folders(
    keys: Sequence[str], noun: str, read: Callable[[str], str | None], wanted: Sequence[str]
) -> list[str]:
    present = set(filter(None, map(read, keys)))
    if not present:
        raise InputError(f"These files are not divided by {noun}. Leave the {noun} out of the selection.")
    for name in wanted:
        if name not in present:
            hint = suggestion(name, present) or f" One that it has is {min(present)}."
            raise InputError(f"There is no {noun} '{printable(name)}' in this list.{hint}")
    return [key for key in keys if read(key) in wanted]


def _rank(key: str, seed: int) -> tuple[bytes, str]:
    """Never change this: users rely on getting the same sample from every release."""
    return hashlib.sha256(f"{seed}\t{capture_batch(key)}".encode()).digest(), key
