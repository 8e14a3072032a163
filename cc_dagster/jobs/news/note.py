"""What a destination remembers of a command that is run on the news again and again."""

import contextlib
import shlex
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field
from datetime import date, timedelta

from cc_dagster.core.errors import InputError, NewerFormat
from cc_dagster.crawls.days import month_of
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.formats import Format

_FOLDER = f"{PRIVATE}/news"
_FORMAT = Format(version=1)
_DAY = timedelta(days=1)


@dataclass
class Month:
    """A month's list, as the last run saw it. Here and below, a day is written as in 2025-01-03."""

    done: list[str]  # the names of the files. They outlast a removal, which must not bring them back
    lacking_days: list[str]
    newest_day: str
    is_over: bool  # whether the next month had begun


@dataclass
class Note:
    """The state of one command."""

    words: list[str] = field(default_factory=list)  # the command's name, and then its flags
    start: str | None = None  # where `--days new` began
    domains: str | None = None  # the digest of those that `--days new` last had
    publishers: list[str] = field(default_factory=list)  # as `NewsFollower` has them
    edits: dict[str, str] = field(default_factory=dict)  # the day of each, by "OLD NEW" of those digests
    names: list[str | None] = field(
        default_factory=list
    )  # of its table or recipes, with the current one last
    unbroken_from: str | None = None  # where `--days last:N` began
    unbroken_until: str | None = None  # where its latest run began
    months: dict[str, Month] = field(default_factory=dict)

    def command(self, store: Store, first: str, last: str) -> str:
        """The command line that takes these days."""
        name, *rest = self.words
        months = "..".join(dict.fromkeys([month_of(first), month_of(last)]))
        days = "..".join(dict.fromkeys([first, last]))
        return shlex.join(["cc-dagster", name, months, "warc", store.root, *rest, "--days", days])

    def holes(self) -> list[tuple[str, str]]:
        """The first and last day of each stretch that `--days last:N` has passed over."""
        if not (self.unbroken_from and self.unbroken_until):
            return []
        day, until = date.fromisoformat(self.unbroken_from), date.fromisoformat(self.unbroken_until)
        holes: list[tuple[str, str]] = []
        while day < until:
            if self._lacks(str(day)):
                is_next = holes and holes[-1][1] == str(day - _DAY)
                holes.append((holes.pop()[0] if is_next else str(day), str(day)))
            day += _DAY
        return holes

    def left_off_at(self) -> str | None:
        """The first day of which `--days new` may still have a file to take."""
        if not self.start:
            return None
        lacking = [day for month in self.months.values() for day in month.lacking_days if day >= self.start]
        return min(lacking or [max([self.start, *(month.newest_day for month in self.months.values())])])

    def _lacks(self, day: str) -> bool:
        month = self.months.get(month_of(day))
        return not month or day in month.lacking_days or (day >= month.newest_day and not month.is_over)


def read_note(store: Store, name: str) -> Note:
    """The note of this name, which is empty if there is none. Raises InputError if it is damaged."""
    return _parse(store, name, store.read(_path(name)))


def read_notes(store: Store, group: str) -> dict[str, Note]:
    return {name: read_note(store, name) for name in note_names(store, group)}


def change_note(store: Store, name: str, change: Callable[[Note], None]) -> Note:
    """Have `change` edit the stored note, without losing what another run writes meanwhile."""
    note = Note()

    def rewrite(old: bytes | None) -> bytes:
        nonlocal note
        note = _parse(store, name, old)
        change(note)
        return _FORMAT.to_checked_json(asdict(note))

    while not store.update(_path(name), rewrite):
        pass
    return note


def note_names(store: Store, group: str = "") -> list[str]:
    """The names of the stored notes, or of those of one group."""
    paths = store.list(f"{_FOLDER}/{group}".rstrip("/"))
    return sorted(path.removeprefix(f"{_FOLDER}/").removesuffix(".json") for path in paths)


def count_holes(store: Store) -> dict[str, int]:
    """The number of holes in each note that has any."""
    counts = {}
    for name in note_names(store):
        with contextlib.suppress(InputError):  # `status` names a damaged one
            counts[name] = len(read_note(store, name).holes())
    return {name: count for name, count in counts.items() if count}


def forget_holes(store: Store, names: Iterable[str]) -> None:
    def forget(note: Note) -> None:
        note.unbroken_from = note.unbroken_until

    for name in names:
        change_note(store, name, forget)


def describe_holes(store: Store, note: Note) -> Iterator[str]:
    """A sentence for each hole, with the command that fills it."""
    for first, last in note.holes():
        days = first if first == last else f"{first} to {last}"
        yield (
            f"The news of {days} was passed over, wholly or in part. To get it, run "
            f"`{note.command(store, first, last)}`. With `--days new`, a pause leaves no such hole."
        )


def news_problems(store: Store) -> Iterator[str]:
    """A sentence for each hole and each damaged note."""
    for name in note_names(store):
        try:
            for hole in describe_holes(store, read_note(store, name)):
                yield f"{hole} `cc-dagster remove DEST --missing` accepts it."
        except NewerFormat:
            raise
        except InputError as error:
            yield str(error)


def _parse(store: Store, name: str, data: bytes | None) -> Note:
    if data is None:
        return Note()
    where = store.location(_path(name))
    values = _FORMAT.from_checked_json(data, where)
    if values is None:
        raise InputError(
            f"{where} is damaged. It records which news a command has taken. Restore it from a backup, or "
            "delete it: `--days new` then starts at the newest day, and `--days FIRST..LAST` gets the others."
        )
    months = {crawl: Month(**month) for crawl, month in values.pop("months").items()}
    return Note(**values, months=months)


def _path(name: str) -> str:
    return f"{_FOLDER}/{name}.json"
