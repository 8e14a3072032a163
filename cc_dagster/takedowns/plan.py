"""One takedown: find what the entries name, show it, put them in force, and erase."""

from collections.abc import Collection
from dataclasses import dataclass, field

from cc_dagster.core.errors import IncompleteError, InputError
from cc_dagster.core.progress import Meter
from cc_dagster.core.reports.takedown import Takedown
from cc_dagster.core.wording import as_written, plural, printable
from cc_dagster.corpora.holdings import unrecorded_versions
from cc_dagster.inventory.erasure import Erasure
from cc_dagster.inventory.graph import Inventory
from cc_dagster.inventory.holding import Holding
from cc_dagster.jobs.heartbeats import read_heartbeats
from cc_dagster.jobs.takedowns import Takedowns, change_takedowns, read_takedowns
from cc_dagster.store.targets import Target
from cc_dagster.takedowns import traces
from cc_dagster.takedowns.archives import Archives
from cc_dagster.takedowns.consumers import consumers_who_had
from cc_dagster.takedowns.entries import Entries
from cc_dagster.takedowns.finding import Findings

_MOST_NAMED = 3


@dataclass
class TakedownPlan:
    """Making one changes nothing. Without entries, it finishes an erasing that was stopped."""

    inventory: Inventory
    entries: Entries
    meter: Meter
    _searched: dict[Target, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.inventory.layout != "tree":
            raise InputError(
                f"{self.inventory.store.root} holds only whole archives, which a takedown cannot change. "
                "Delete them with `cc-dagster remove`."
            )
        self._register = read_takedowns(self.inventory.store)
        sought = self._register.only(self.entries.texts) if self._register.is_erased else self._register
        self._findings = Findings(sought.with_rows(self.entries.rows))
        if not self.is_empty:
            self._archives = Archives(self.inventory)
            self._findings.search_archives(self._archives, self.meter)
            self._search(self.inventory)

    @property
    def is_empty(self) -> bool:
        return not self.entries.texts and self._register.is_erased

    def report(self) -> Takedown:
        found = self._findings
        in_force = len(self._register.entries | self.entries.texts.keys())
        if self.is_empty:
            return Takedown(in_force=in_force, warnings=self.entries.notices)
        records = {record for own in found.records.values() for record in own}
        archives, unsearched = self._archives.holding({key for key, _, _ in records if key}, found.takedowns)
        location = self.inventory.store.location
        holdings = [
            one
            for one in _holdings(self.inventory)
            if found.files.get(one.target) and one.target.kind != "download"
        ]
        matched = found.takedowns.entries_with(found.matched) | self._register.entries
        return Takedown(
            in_force=in_force,
            added=in_force - len(self._register.entries),
            unmatched=[
                as_written(text, 2000) for name, text in self.entries.texts.items() if name not in matched
            ],
            pages=len(found.pages),
            copies=sorted(found.copies - found.pages),
            near_copies=sorted(found.near_copies - found.copies - found.pages),
            erased={
                location(one.folder): len(found.records[one.target])
                for one in holdings
                if one.target.kind != "corpus"
            },
            corpus_versions=[location(one.folder) for one in holdings if one.target.kind == "corpus"],
            archives=archives,
            archives_not_searched=unsearched,
            consumers=consumers_who_had(self.inventory, records),
            warnings=[*self.entries.notices, *_elsewhere(holdings)],
        )

    def carry_out(self) -> None:
        """Raises IncompleteError if the entries are in force, but something is left to erase."""
        store = self.inventory.store
        store.prepare()
        with store.lock("takedown", "0"):
            self._put_in_force()
            inventory = self.inventory.afresh()
            self._search(inventory)  # what was stored while the user decided
            erasure = Erasure(store, self._put_in_force())
            obstacles = self._erase(inventory, erasure)
            if obstacles:
                more = f" There are {len(obstacles) - _MOST_NAMED:,} more." * (len(obstacles) > _MOST_NAMED)
                error = IncompleteError(
                    "The takedown is in force, and every job and reader obeys it, but not all is erased. "
                    f"{' '.join(obstacles[:_MOST_NAMED])}{more} Then run `cc-dagster takedown {store.root}`."
                )
                error.report = self.report()
                raise error
            erasure.finish()
            change_takedowns(
                store, lambda now: Takedowns(now.table, is_erased=now.version == erasure.takedowns.version)
            )

    def _search(self, inventory: Inventory) -> None:
        """Search each holding, unless it is as it was at the last search."""
        changed = []
        for holding in _holdings(inventory):
            if holding.target.kind not in ("download", "feed"):
                state = hash(frozenset(inventory.store.list(holding.folder).items()))
                if self._searched.get(holding.target) != state:
                    self._searched[holding.target] = state
                    changed.append(holding)
        if changed:
            self._findings.search(inventory, changed, self.meter)

    def _put_in_force(self) -> Takedowns:
        rows = self._findings.takedowns.table
        return change_takedowns(
            self.inventory.store, lambda now: Takedowns(now.with_rows(rows).table, is_erased=False)
        )

    def _erase(self, inventory: Inventory, erasure: Erasure) -> list[str]:
        """Erase wherever that is possible now. Returns a sentence for each obstacle."""
        found = self._findings
        runs = [beat for beat in read_heartbeats(inventory.store).values() if not beat.has_ended]
        obstacles = []
        # Pages come first, since what was made from them moves to the names of their new files.
        holdings = sorted(_holdings(inventory), key=lambda holding: holding.target.kind != "pages")
        self.meter.begin("erasing", len(holdings), "folders")
        for holding in holdings:
            target = holding.target
            sighted = found.files.get(target, ())
            used = target.any_version
            run = next((one for one in runs if used in (one.uses if sighted else one.targets)), None)
            if run and target.kind not in ("download", "feed"):
                obstacles.append(
                    f"Wait for the end of {printable(run.description)} (process {run.pid} on {run.host}), "
                    f"which is using {target}."
                )
            else:
                damaged = {**found.damaged.get(target, {}), **holding.erase(erasure, sighted)}
                obstacles += _about_damage(holding, damaged)
            self.meter.advance()
        self.meter.end()
        for path in traces.erase_from_snapshots(erasure):
            obstacles.append(f"Delete the damaged snapshot {inventory.store.location(path)}.")
        traces.erase_from_runs(erasure)
        traces.delete_index_caches(erasure)
        if not runs:
            traces.delete_leftovers(erasure)
        return list(dict.fromkeys(obstacles))


def lift(inventory: Inventory, entries: Entries, *, dry_run: bool) -> Takedown:
    """Take entries out of the register. The jobs see by themselves which pages they must restore."""
    store = inventory.store
    register = read_takedowns(store)
    if not entries.texts:
        raise InputError("--undo needs the entries to lift. The destination keeps only their hashes.")
    unknown = [text for name, text in entries.texts.items() if name not in register.entries]
    if unknown:
        more = f", like {plural(len(unknown) - 1, 'other')}" if len(unknown) > 1 else ""
        raise InputError(
            f"'{as_written(unknown[0])}' is not an entry of {store.root}{more}, so nothing was lifted. Give "
            "each entry as it was taken down: a page cannot be lifted out of its domain's entry."
        )
    if Erasure(store, register).is_under_way:
        raise InputError(
            f"An erasing was stopped halfway. First finish it: `cc-dagster takedown {store.root}`."
        )

    def without(now: Takedowns) -> Takedowns:
        return now.only(now.entries - entries.texts.keys())

    if dry_run:
        left = without(register)
    else:
        store.prepare()
        with store.lock("takedown", "0"):
            left = change_takedowns(store, without)
    still = [text for text in entries.texts.values() if left.scrub(text) != text]
    warnings = [f"{as_written(text)} stays out, since another entry covers it." for text in still]
    return Takedown(in_force=len(left.entries), lifted=len(entries.texts), warnings=warnings)


def _holdings(inventory: Inventory) -> list[Holding]:
    return [*inventory.holdings, *unrecorded_versions(inventory.store)]


def _about_damage(holding: Holding, damaged: dict[str, str]) -> list[str]:
    """Mark the damaged files that are still there, so that their job makes them anew without the pages."""
    present = {path: damaged[path] for path in holding.store.sizes(list(damaged))}
    if present:
        holding.mark_damaged(present)
    return [
        f"{holding.store.location(path)} may hold a page, but {problem}. {holding.how_to_repair} "
        "If that leaves the file as it is, delete it."
        for path, problem in present.items()
    ]


def _elsewhere(holdings: Collection[Holding]) -> list[str]:
    warnings = []
    if any(holding.target.kind == "pages" for holding in holdings):
        warnings.append("If `pages --save` has written these pages as files, those are yours to delete.")
    if holdings:
        warnings.append(
            "If Dagster made this data, it keeps the previews of earlier runs until you wipe the "
            "materializations of those assets."
        )
    return warnings
