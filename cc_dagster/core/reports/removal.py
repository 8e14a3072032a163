"""The report of a removal."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Removal:
    """What `remove` deleted, or in a dry run what it would delete.

    Attributes:
        removed: The bytes freed by each thing that goes, under its name in words.
        files: The number of files deleted, not counting cc-dagster's own records.
        bytes: Their total size.
        keys_forgotten: Keys that had no file, and are dropped from the records.
        runs_forgotten: Failed and dead runs that `status` no longer shows.
        holes_forgotten: Stretches of news that `days="last:N"` passed over, and that it no longer shows.
        broken_snapshots: The data versions of the snapshots that name a deleted file.
        spared: The reason for each thing that was chosen but stays.
        warnings: What else the removal affects.
    """

    removed: Mapping[str, int] = field(default_factory=dict)
    files: int = 0
    bytes: int = 0
    keys_forgotten: int = 0
    runs_forgotten: int = 0
    holes_forgotten: int = 0
    broken_snapshots: Sequence[str] = ()
    spared: Mapping[str, str] = field(default_factory=dict)
    warnings: Sequence[str] = ()

    def as_dict(self) -> dict[str, Any]:
        """The report as `--json` prints it."""
        return asdict(self)
