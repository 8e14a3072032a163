"""Choosing some of a list's keys."""

import hashlib
import heapq
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable, suggestion
from cc_dagster.crawls.days import keep_days, parse_days
from cc_dagster.crawls.keys import capture_batch, part_of, segment_of


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which of a list's files to take. By default that is all of them. The steps apply in this order.

    Args:
        segment: Only this segment. Ids are text, so one that ends in ".8" differs from ".80".
        part: Only this part of the index table: "warc", "robotstxt" or "crawldiagnostics".
        days: Only the news files of these days, in UTC: "2025-01-03", "2025-01-03..2025-01-09", or
            "last:2" for the newest two days in the list. The file that was being written when the first
            day began is included.
        sample: This many files, spread over the list. A larger sample contains a smaller one, and WARC,
            WAT and WET samples match.
        seed: Another seed gives another sample.
        limit: Only the first files.
        shard: (i, n) takes every n-th file from the i-th, counting from 0, at an n-th of the request rate.

    Raises:
        InputError: A value is of the wrong kind or out of range.
    """

    segment: str | None = None
    part: str | None = None
    days: str | None = None
    sample: int | None = None
    seed: int = 0
    limit: int | None = None
    shard: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        for name, value in (("sample", self.sample), ("limit", self.limit)):
            if value is not None and (type(value) is not int or value < 1):
                raise InputError(
                    f"{name} must be a whole number of at least 1, not '{printable(value)}'. "
                    "To take every file, leave it out or, in Dagster, write `all`."
                )
        if type(self.seed) is not int:
            raise InputError(f"seed must be a whole number, not '{printable(self.seed)}'.")
        for name, text in (("segment", self.segment), ("part", self.part), ("days", self.days)):
            if text is not None and not isinstance(text, str):
                raise InputError(f"{name} must be text, not {printable(text)}. Put it in quotes.")
        if self.days is not None:
            parse_days(self.days)
        match self.shard:
            case None:
                pass
            case (int(index), int(count)) if 0 <= index < count:
                pass
            case _:
                raise InputError("shard must be I/N with I from 0 to N-1, such as 0/4 for the first of four.")


def selection_record(selection: Selection) -> dict[str, Any]:
    """The steps that are in use, as plain data."""
    record = {name: value for name, value in asdict(selection).items() if value is not None}
    if selection.sample is None:
        del record["seed"]
    return record


def describe(selection: Selection) -> str:
    steps = selection_record(selection)
    return ", ".join(f"{name}={printable(value)}" for name, value in steps.items()) or "all"


def select(keys: Sequence[str], selection: Selection) -> Sequence[str]:
    """The chosen keys, in the list's order."""
    if selection.segment is not None:
        keys = keep_folders(keys, "segment", segment_of, [selection.segment])
    if selection.part is not None:
        keys = keep_folders(keys, "part", part_of, [selection.part])
    if selection.days is not None:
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
