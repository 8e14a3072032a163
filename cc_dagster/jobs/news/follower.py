"""Deciding which files of the news a repeated command has still to take."""

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import IncompleteError, InputError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.wording import human_size, plural
from cc_dagster.crawls.days import NEW, NoFileOfDays, day_of, is_last_days, keep_since, month_of
from cc_dagster.crawls.keys import CrawlSubset, base_name
from cc_dagster.crawls.selection import Selection
from cc_dagster.crawls.series import MEAN_SIZES, NEWS, NoListYet, series_of
from cc_dagster.jobs.heartbeats import delete_heartbeats, read_heartbeats
from cc_dagster.jobs.job import Run
from cc_dagster.jobs.news.commands import first_day, note_of_list
from cc_dagster.jobs.news.note import Month, Note, change_note, describe_holes, read_note, read_notes
from cc_dagster.origin.listing import fetch_list_with_progress
from cc_dagster.store.base import Store
from cc_dagster.store.layout import claim_tree
from cc_dagster.store.targets import Target
from cc_dagster.transfer.origin import Origin

_MONTHS_TO_LOOK_BACK = 3  # for the newest day
_USUAL_DAYS = 2  # a daily run takes the rest of one day and the start of the next


@dataclass(frozen=True, kw_only=True)
class NewsFollower:
    """One command on the news, whatever its days, and however its list of publishers is edited.

    Attributes:
        writes: What it writes now, without the crawl.
        group: What it makes. A follower that is new in its group goes on where the others left off.
        variant: Tells it from the others of its group.
        words: The command's name, and then what follows the destination, without the selection.
        held: For a month and its `names`, the keys that have a recorded result, and whether each is sound.
        domains: The digest of its publishers.
        publishers: A short hash of each or, of a long list, the lowest of those.
        is_afresh: Whether this run deletes all that it holds. It then starts anew where it left off.
    """

    store: Store
    writes: Target
    group: str
    variant: str
    words: Sequence[str]
    held: Callable[[CrawlSubset, Collection[str | None]], Mapping[str, bool]]
    domains: str | None = None
    publishers: frozenset[str] = frozenset()
    is_afresh: bool = False

    @cached_property
    def _name(self) -> str:
        """The name of its note."""
        name = f"{self.group}/{self.variant}"
        if not self.domains:
            return name
        return note_of_list(read_notes(self.store, self.group), name, self.domains, self.publishers)

    def _note(self) -> Note:
        return read_note(self.store, self._name)

    def names(self) -> set[str | None]:
        """The names of what it has written, but for those that another command now writes. It blocks."""
        notes = read_notes(self.store, self.group)
        own = notes.pop(self._name, Note()).names
        return set(own).difference(note.names[-1] for note in notes.values() if note.start) | {
            self.writes.name
        }

    def start(self) -> str | None:
        """The day from which `--days new` takes the news, or None before its first run. It blocks."""
        return (not self.is_afresh and self._note().start) or self._first_day

    @cached_property
    def _first_day(self) -> str | None:
        return first_day(read_notes(self.store, self.group), self._name, self.domains, self.publishers)

    async def months_to_take(self, origin: Origin, emit: OnEvent) -> list[CrawlSubset]:
        """The months that have a file to take, or else the newest month. It says if that is a lot."""
        start = await offload(self.start)
        if not start:
            return [await _newest_month(origin, emit)]
        lacking: dict[CrawlSubset, list[str]] = {}
        months = [CrawlSubset(crawl, "warc") for crawl in NEWS.crawls(()) if crawl >= month_of(start)]
        for month in months:
            try:
                listed = await fetch_list_with_progress(origin, month, emit)
            except NoListYet:
                if month != months[-1]:
                    emit(Notice(f"The origin has no list of {month.crawl}. The next run looks again."))
                continue
            with contextlib.suppress(NoFileOfDays):
                wanted = await offload(self._wanted, month, listed, start)
                lacking[month] = [key for key, is_done in wanted.items() if not is_done]
        if not lacking:
            raise IncompleteError(
                f"The origin lists no news since {start}. Check base_url, or try again later."
            )
        _announce_a_catch_up([key for keys in lacking.values() for key in keys], emit)
        ended = set((await offload(self._ended_runs)).values())
        return [month for month, keys in lacking.items() if keys or month in ended] or [max(lacking)]

    async def new_keys(self, month: CrawlSubset, listed: Sequence[str], run: Run) -> Mapping[str, bool]:
        """The keys that `--days new` selects in this month's list, and whether each is done."""
        start = await offload(self.start)
        if not start and await _is_over(month, run):
            raise NoFileOfDays(
                f"--days new starts with the newest day, and {month.crawl} is over. Give the crawl CC-NEWS, "
                "or name this month's days as FIRST..LAST."
            )
        start = start or max(map(day_of, listed))
        wanted = await offload(self._wanted, month, listed, start)
        if message := await offload(self._begin, month.crawl, start, max(map(day_of, listed)), run.is_dry):
            run.emit(Notice(message))
        return wanted

    async def note_run(
        self, month: CrawlSubset, listed: Sequence[str], selection: Selection, run: Run
    ) -> None:
        """After a run on any crawl, note what is done of the news, and name the holes that are left."""
        if series_of(month.crawl) is not NEWS or run.is_dry or run.shard:
            return
        known = await offload(self._note)
        if known.start and known.domains != self.domains:
            return  # what a single run took for other publishers is not done for these
        takes_last_days = is_last_days(selection.days) and selection == Selection(days=selection.days)
        if not (takes_last_days or known.start or known.unbroken_from):
            return
        is_watched = takes_last_days or known.unbroken_from
        is_over = any(crawl > month.crawl for crawl in known.months) or bool(
            is_watched and await _is_over(month, run)
        )
        sound = {
            key
            for key, is_sound in (await offload(lambda: self.held(month, self.names()))).items()
            if is_sound
        }

        def change(note: Note) -> None:
            self._sign(note)
            note.months[month.crawl] = _as_seen(listed, sound, note.months.get(month.crawl), is_over)
            if takes_last_days:
                first = sorted({*map(day_of, listed)})[-int(str(selection.days).partition(":")[2]) :][0]
                # Whoever takes the last days of a past month does not mean to follow the news from there.
                note.unbroken_from = note.unbroken_from or (None if is_over else first)
                note.unbroken_until = max(note.unbroken_until or first, first)
            elif selection.days == NEW and note.unbroken_from:
                note.unbroken_until = max(str(note.unbroken_until), str(note.start))

        note = await offload(change_note, self.store, self._name, change)
        if selection.days == NEW and all(
            day < str(note.start) for day in note.months[month.crawl].lacking_days
        ):
            ended = await offload(self._ended_runs)
            await offload(delete_heartbeats, self.store, [name for name in ended if ended[name] == month])
        if not is_over:  # of several months, only the last speaks
            for hole in describe_holes(self.store, note):
                run.emit(Notice(hole))

    def _sign(self, note: Note) -> None:
        note.words = list(self.words)
        note.names = [*(name for name in note.names if name != self.writes.name), self.writes.name]
        note.publishers = sorted(self.publishers)

    def _ended_runs(self) -> dict[str, CrawlSubset]:
        """The month of each of its runs that failed or died, under whichever publishers, by the heartbeat."""
        names = self.names()
        return {
            name: CrawlSubset(str(target.crawl), str(target.subset))
            for name, beat in read_heartbeats(self.store).items()
            for target in beat.targets
            if beat.has_ended and target.kind == self.writes.kind and target.name in names
        }

    def _wanted(self, month: CrawlSubset, listed: Sequence[str], start: str) -> dict[str, bool]:
        """The keys since the start, without those whose results were removed, and whether each is done."""
        if self.is_afresh:
            return dict.fromkeys(keep_since(listed, start), False)
        held = self.held(month, self.names())
        noted = self._note().months.get(month.crawl)
        done = set(noted.done if noted else ())
        keys = keep_since(listed, start)
        return {key: held.get(key, False) for key in keys if key in held or base_name(key) not in done}

    def _begin(self, month: str, start: str, newest: str, is_dry: bool) -> str | None:
        """Note the start and the publishers, and return what the user should know of either."""

        def change(note: Note) -> None:
            self._sign(note)
            if note.domains != self.domains and (day := note.left_off_at()):
                note.edits[f"{note.domains} {self.domains}"] = day
            if self.is_afresh:
                note.start, note.months = start, {}
            note.start = note.start or start
            note.domains = self.domains

        note = self._note()
        is_first = not note.start or (self.is_afresh and month == month_of(start))
        is_edited = note.domains != self.domains
        if not is_dry and (is_first or is_edited or self.writes.name not in note.names):
            claim_tree(self.store)
            change_note(self.store, self._name, change)
        self._sign(note)
        if is_first:
            why = "where an earlier command left off" if self._first_day else "the newest day"
            return f"Following the news from {start}, which is {why}."
        if is_edited:
            last = max([newest, *(one.newest_day for one in note.months.values())])
            return (
                "The publishers have changed. One that you added counts from the next new file. To get its "
                f"earlier days, which downloads them again, run `{note.command(self.store, start, last)}`. "
                "With --dry-run, that tells their size."
            )
        return None


def _as_seen(listed: Sequence[str], sound: Collection[str], before: Month | None, is_over: bool) -> Month:
    done = {*map(base_name, sound), *(before.done if before else ())}
    lacking_days = {day_of(key) for key in listed if base_name(key) not in done}
    return Month(sorted(done), sorted(lacking_days), max(map(day_of, listed)), is_over)


async def _newest_month(origin: Origin, emit: OnEvent) -> CrawlSubset:
    recent = NEWS.crawls(())[-_MONTHS_TO_LOOK_BACK:]
    for month in (CrawlSubset(crawl, "warc") for crawl in reversed(recent)):
        with contextlib.suppress(NoListYet):
            await fetch_list_with_progress(origin, month, emit)
            return month
    raise InputError(
        f"{origin.name} has no list of news from {recent[0]} on. Check base_url, or name the newest month "
        "that it has in place of CC-NEWS."
    )


async def _is_over(month: CrawlSubset, run: Run) -> bool:
    """Whether the next month has a list."""
    later = [crawl for crawl in NEWS.crawls(()) if crawl > month.crawl]
    if later:
        with contextlib.suppress(NoListYet):
            await fetch_list_with_progress(await run.origin(), CrawlSubset(later[0], "warc"), run.emit)
            return True
    return False


def _announce_a_catch_up(keys: Sequence[str], emit: OnEvent) -> None:
    days = sorted({*map(day_of, keys)})
    if len(days) > _USUAL_DAYS:
        emit(
            Notice(
                f"There are {len(days):,} days to catch up on, from {days[0]} to {days[-1]}: "
                f"{plural(len(keys), 'file')}, about {human_size(len(keys) * MEAN_SIZES['warc'])}."
            )
        )
