"""The result of a build's steps: which rows go into which file, and the account of them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.corpora.opt_outs import RobotsVerdicts
from cc_dagster.corpora.packs import Pack, read_pack
from cc_dagster.corpora.picking import Excluded, Matched
from cc_dagster.corpora.workspace import Workspace
from cc_dagster.corpora.writer import DataFile
from cc_dagster.crawls.exclusions import Exclusions
from cc_dagster.store.base import Store


@dataclass(frozen=True, kw_only=True)
class Choice:
    files: Sequence[DataFile]
    picks: str  # equal digests mean equal rows
    has_edits: bool
    report: Corpus
    warnings: Sequence[str]
    matched: Matched
    excluded: Excluded | None
    closed: Sequence[Pack] | None  # the hashes of the URLs that a robots.txt closes

    def robots(self, store: Store) -> RobotsVerdicts | None:
        packs = self.closed
        if packs is None:
            return None
        return RobotsVerdicts(
            closed=lambda: (read_pack(store, pack) for pack in packs),
            hosts_without_record=self.report.hosts_without_robots or 0,
            documents_without_record=self.report.documents_without_robots or 0,
        )

    def hand_out(self, work: Workspace) -> None:
        """For the shards that write, and the step that publishes."""
        encoded = {"report": asdict(self.report), "matched": [each.as_text() for each in self.matched]}
        work.hand_out(work.chosen, vars(self) | encoded)

    @classmethod
    def handed_out(cls, work: Workspace) -> Self | None:
        values = work.handout(work.chosen)
        if not values:
            return None
        excluded = values["excluded"]
        decoded: dict[str, Any] = {
            "files": [
                DataFile(name, split, Pack(*inputs), Pack(*rows), size)
                for name, split, inputs, rows, size in values["files"]
            ],
            "report": Corpus(**values["report"]),
            "matched": Matched(*map(Exclusions.from_text, values["matched"])),
            "excluded": excluded and Excluded(Pack(*excluded[0]), *excluded[1:]),
            "closed": values["closed"] and [Pack(*pack) for pack in values["closed"]],
        }
        return cls(**values | decoded)
