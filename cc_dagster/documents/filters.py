"""Filters. Each looks at one document, and gives a reason to drop it or nothing."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from cc_dagster.documents.document import Document

Filter = Callable[[Document], str | None]


def first_reason(filters: Iterable[Filter], document: Document) -> str | None:
    """The reason of the first filter that drops the document. Later filters do not see it."""
    for check in filters:
        reason = check(document)
        if reason:
            return reason
    return None


@dataclass(frozen=True)
class LanguageFilter:
    languages: Sequence[str]
    any_language: bool = False

    def __call__(self, document: Document) -> str | None:
        return self.reason(document.languages)

    def reason(self, labels: Sequence[str]) -> str | None:
        if any(label in self.languages for label in labels[: None if self.any_language else 1]):
            return None
        return "other_language" if labels else "no_language"


@dataclass(frozen=True)
class LengthFilter:
    min_length: int

    def __call__(self, document: Document) -> str | None:
        return "too_short" if len(document.text) < self.min_length else None


class RepeatedIdFilter:
    """Remembers each document that it lets through, so it must come last."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def __call__(self, document: Document) -> str | None:
        if document.id in self._seen:
            return "duplicate"
        self._seen.add(document.id)
        return None
