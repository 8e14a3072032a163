"""The result of a build's steps: which rows go into which file, and the account of them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.corpora.output.writer import DataFile
from cc_dagster.corpora.work.cache import Pack
from cc_dagster.corpora.work.workspace import Workspace

CHOSEN = "chosen"  # its folder in the workspace


@dataclass(frozen=True, kw_only=True)
class Choice:
    files: Sequence[DataFile]
    picks: str  # equal digests mean equal rows
    report: Corpus
    warnings: Sequence[str]
    notes: Mapping[str, Any]  # of the steps

    def hand_out(self, work: Workspace) -> None:
        """Store it for the shards that write, and the process that publishes."""
        work.hand_out(work.folder(CHOSEN), vars(self) | {"report": asdict(self.report)})

    @classmethod
    def handed_out(cls, work: Workspace) -> Self | None:
        values = work.handout(work.folder(CHOSEN))
        if not values:
            return None
        files = [
            DataFile(name, split, Pack(*inputs), Pack(*rows), size)
            for name, split, inputs, rows, size in values.pop("files")
        ]
        return cls(files=files, report=Corpus(**values.pop("report")), **values)
