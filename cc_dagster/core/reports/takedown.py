"""The report of a takedown."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Takedown:
    """What `takedown` found and did, or in a dry run what it would do.

    Attributes:
        in_force: How many entries the destination obeys afterwards.
        added: How many of those are new.
        lifted: How many entries `undo` took away.
        unmatched: The given entries that match no stored page. They are in force all the same.
        pages: How many stored URLs the entries name.
        copies: The other URLs that have the same text as one of those pages. They are erased too.
        near_copies: The URLs with nearly the same text. They stay among the documents, and out of corpora.
        erased: How many rows or records leave each folder.
        corpus_versions: The folders of the corpus versions that held a page or a copy, and are deleted.
        archives: The whole archives that still hold a page, each with the command that removes it.
        archives_not_searched: How many other downloaded files may hold one, by the command that removes them.
        consumers: The consumers of a feed that have had a page or a copy.
        warnings: What else it cannot change, and how the entries were read.
    """

    in_force: int = 0
    added: int = 0
    lifted: int = 0
    unmatched: Sequence[str] = ()
    pages: int = 0
    copies: Sequence[str] = ()
    near_copies: Sequence[str] = ()
    erased: Mapping[str, int] = field(default_factory=dict)
    corpus_versions: Sequence[str] = ()
    archives: Mapping[str, str] = field(default_factory=dict)
    archives_not_searched: Mapping[str, int] = field(default_factory=dict)
    consumers: Sequence[str] = ()
    warnings: Sequence[str] = ()

    def as_dict(self) -> dict[str, Any]:
        """The report as `--json` prints it."""
        return asdict(self)
