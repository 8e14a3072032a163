"""Deleting holdings, whole or in part. Files go before their records, so a rerun can finish the work."""

import contextlib
import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path, PurePosixPath

import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.core.concurrency import stop_check
from cc_dagster.core.errors import InputError
from cc_dagster.core.reports.removal import Removal
from cc_dagster.core.wording import printable
from cc_dagster.inventory.graph import Inventory
from cc_dagster.inventory.holding import Holding, StoredFile, is_safe_path
from cc_dagster.inventory.partials import idle_partials
from cc_dagster.jobs.heartbeats import delete_heartbeats
from cc_dagster.jobs.news.note import forget_holes
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.layout import claim_layout
from cc_dagster.store.snapshot_files import readable_snapshots
from cc_dagster.store.targets import note_removed, was_removed

_FILES_PER_REQUEST = 1000


@dataclass(frozen=True)
class Cut:
    """What goes from one holding: all of it, or only the files and keys in `names`."""

    holding: Holding
    files: list[StoredFile]  # those that are there, with the sizes that they have
    names: Collection[str] | None = None

    @classmethod
    def of(cls, holding: Holding, names: Collection[str] | None = None) -> "Cut":
        files = [file for file in holding.files() if names is None or file.name in names]
        _require_safe(holding, (file.path for file in files))
        sizes = holding.store.sizes([file.path for file in files])
        return cls(holding, [f._replace(size=sizes[f.path]) for f in files if f.path in sizes], names)


@dataclass
class RemovalPlan:
    inventory: Inventory
    cuts: list[Cut] = field(default_factory=list)
    partials: dict[Path, int] = field(default_factory=dict)
    staged_by: list[Holding] = field(default_factory=list)  # those whose `staged_files` are among them
    heartbeats: list[str] = field(default_factory=list)
    holes: dict[str, int] = field(default_factory=dict)  # how many each note on the news has
    keys_forgotten: int = 0
    spared: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def store(self) -> Store:
        return self.inventory.store

    @property
    def is_empty(self) -> bool:
        return not (self.cuts or self.partials or self.heartbeats or self.holes)

    def add_partials(self, paths: Iterable[Path]) -> None:
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                self.partials[path] = path.stat().st_size

    def add_staged_files(self, holding: Holding) -> None:
        paths = list(holding.staged_files())
        if paths:
            self.add_partials(paths)
            self.staged_by.append(holding)

    def add_whole(self, holding: Holding) -> None:
        self.cuts.append(Cut.of(holding))
        self.add_staged_files(holding)
        self.add_partials(idle_partials(self.store, holding.downloaded_keys()))

    def spare(self, chosen: Sequence[Holding], *, for_corpora: bool) -> list[Holding]:
        """Note why some must stay, and return the others."""
        reasons = self.inventory.reasons_to_keep(chosen, for_corpora=for_corpora)
        self.spared |= {str(holding.target): reason for holding, reason in reasons.items()}
        return [holding for holding in chosen if holding not in reasons]

    def report(self) -> Removal:
        removed = {
            str(cut.holding.target): sum(file.size for file in cut.files)
            for cut in self.cuts
            if cut.files or cut.names is None
        }
        if self.partials:
            removed["partial files"] = sum(self.partials.values())
        return Removal(
            removed=removed,
            files=sum(len(cut.files) for cut in self.cuts) + sum(p.suffix != ".json" for p in self.partials),
            bytes=sum(removed.values()),
            keys_forgotten=self.keys_forgotten,
            runs_forgotten=len(self.heartbeats),
            holes_forgotten=sum(self.holes.values()),
            broken_snapshots=self._broken_snapshots(),
            spared=self.spared,
            warnings=self.warnings,
        )

    def require_no_live_run(self) -> None:
        users = self.inventory.users()
        for holding in [*(cut.holding for cut in self.cuts), *self.staged_by]:
            user = users.get(holding.target.any_version)
            if user:
                raise InputError(
                    f"A run is using {holding.target}, so nothing was removed. It is {printable(user)}. "
                    "Stop it or wait for its end; `cc-dagster status` shows it."
                )

    def carry_out(self, *, note_first: bool = True) -> None:
        """With `note_first`, schedules learn of the removal before any file goes, and so repair nothing."""
        if self.is_empty:
            return
        store = self.store
        self.require_no_live_run()
        store.prepare()
        claim_layout(store, self.inventory.layout)
        if note_first:
            note_removed(store, (cut.holding.target for cut in self.cuts if cut.names is None))
        for path in chain(idle_partials(store), *(one.staged_files() for one in self.staged_by)):
            if path in self.partials:
                path.unlink(missing_ok=True)
        delete_heartbeats(store, self.heartbeats)
        forget_holes(store, self.holes)
        sources = self._sources_of_cuts()  # the edges go with the records
        for cut in self.cuts:
            self.carry_out_cut(cut)
        for holding in filter(self._is_kept_in_vain, sources):
            self.carry_out_cut(Cut(holding, []))

    def carry_out_cut(self, cut: Cut) -> None:
        """Delete one holding's files and then its records, whoever may be using them."""
        store = self.store
        check_stop = stop_check()
        paths = [file.path for file in cut.files]
        for start in range(0, len(paths), _FILES_PER_REQUEST):
            check_stop()
            store.delete(paths[start : start + _FILES_PER_REQUEST])
        if store.is_local:  # also those that a killed removal emptied
            remove_empty_folders(store, (file.path for file in cut.holding.files()))
        if cut.names is not None:
            cut.holding.forget(cut.names)
            return
        if self._keeps_a_product_of(cut.holding) and cut.holding.record_as_discarded():
            return
        records = list(cut.holding.records())
        _require_safe(cut.holding, records)
        for path in records:
            store.delete([path])
        if store.is_local:
            remove_empty_folders(store, records)

    def _sources_of_cuts(self) -> list[Holding]:
        cut = {cut.holding for cut in self.cuts}
        return [one for one in self.inventory.holdings if cut.intersection(self.inventory.made_into(one))]

    def _is_kept_in_vain(self, holding: Holding) -> bool:
        """Whether these are the records of files that were removed earlier, whose last product is gone."""
        if self._keeps_a_product_of(holding) or not was_removed(self.store, holding.target):
            return False
        discarded = holding.discarded()
        return bool(discarded) and holding.recorded_names() == discarded.keys()

    def _keeps_a_product_of(self, holding: Holding) -> bool:
        going = [cut.holding for cut in self.cuts if cut.names is None]
        return any(product not in going for product in self.inventory.made_into(holding))

    def _broken_snapshots(self) -> list[str]:
        names = pa.array([file.name for cut in self.cuts for file in cut.files], pa.string())
        if not len(names):
            return []
        snapshots = readable_snapshots(self.store, self.inventory.layout, {})
        return [version for version, files, _ in snapshots if pc.any(pc.is_in(files["path"], names)).as_py()]


def _require_safe(holding: Holding, paths: Iterable[str]) -> None:
    for path in paths:
        if not is_safe_path(path):
            raise InputError(
                f"The records of {holding.target} name the unsafe path '{printable(path)}', so its removal "
                "was stopped. Delete its files by hand."
            )


def remove_empty_folders(store: Store, paths: Iterable[str]) -> None:
    parents = {PurePosixPath(path).parent for path in paths if is_safe_path(path)}
    folders = {folder for parent in parents for folder in (parent, *parent.parents)}
    for folder in sorted(folders, key=lambda folder: -len(folder.parts)):
        is_in_constant_use = folder.parts[:1] == (PRIVATE,) and len(folder.parts) <= 2
        if folder.parts and not is_in_constant_use:
            with contextlib.suppress(OSError):
                os.rmdir(store.location(str(folder)))
