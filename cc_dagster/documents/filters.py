"""Filters. Each looks at one document, and gives a reason to drop it or nothing."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from cc_dagster.core.errors import InputError
from cc_dagster.core.events import OnEvent, ignore
from cc_dagster.core.given_values import Files, as_texts
from cc_dagster.core.wording import plural, printable
from cc_dagster.crawls.languages import resolve_languages
from cc_dagster.crawls.places import named_places, read_types
from cc_dagster.documents.document import Document
from cc_dagster.documents.extractors.names import own_version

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
        if any(label in self.languages for label in document.languages[: None if self.any_language else 1]):
            return None
        return "other_language" if document.language else "no_language"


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


@dataclass(frozen=True)
class FilterOptions:
    """What a user can ask of an extraction's rows. A recipe is made from them."""

    languages: Sequence[str] = ()
    min_length: int = 0
    any_language: bool = False
    extractor: str | None = None
    details: bool = False
    mime: str | Sequence[str] = ()
    domains: str | Sequence[str] = ()
    domains_from: Files = ()
    exclude: Files = ()

    def checked(self, emit: OnEvent = ignore) -> "FilterOptions":
        """These options in their plain form. It reads no file. Raises InputError if one cannot work."""
        if type(self.min_length) is not int or self.min_length < 0:
            raise InputError(
                f"min_length must be a whole number of characters, not '{printable(self.min_length)}'."
            )
        labels = resolve_languages(self.languages, emit)
        if self.any_language and not labels:
            raise InputError("--any-language widens a language filter. Add --languages, or leave it out.")
        own_version(self.extractor)
        if type(self.details) is not bool:
            raise InputError(f"details must be true or false, not '{printable(self.details)}'.")
        domains = as_texts("domains", self.domains, commas=True)
        named_places(domains=domains)
        return replace(
            self,
            languages=labels,
            any_language=bool(self.any_language),
            mime=read_types(as_texts("mime", self.mime, commas=True)),
            domains=domains,
            domains_from=as_texts("domains_from", self.domains_from),
            exclude=as_texts("exclude", self.exclude),
        )

    def language_filters(self) -> list[Filter]:
        """These need no text, so they can spare the work of extracting it."""
        return [LanguageFilter(self.languages, self.any_language)] if self.languages else []

    def filters(self) -> list[Filter]:
        return self.language_filters() + ([LengthFilter(self.min_length)] if self.min_length else [])

    def describe(self, sites: Sequence[str] = ()) -> str:
        """The filters in words, such as "first language fao or isl, at least 200 characters"."""
        parts = list(sites)
        if self.mime:
            parts.append(f"type {' or '.join(self.mime)}")
        if self.languages:
            parts.append(f"{'any' if self.any_language else 'first'} language {' or '.join(self.languages)}")
        if self.min_length:
            parts.append(f"at least {plural(self.min_length, 'character')}")
        return (", ".join(parts) or "no filters") + (", with details" if self.details else "")
