"""What a user can ask of an extraction, in the library, the command and Dagster alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from cc_dagster.core.errors import InputError
from cc_dagster.core.events import OnEvent, ignore
from cc_dagster.core.given_values import Files, as_texts
from cc_dagster.core.wording import plural, printable
from cc_dagster.crawls.languages import resolve_languages
from cc_dagster.crawls.places import named_places, read_types
from cc_dagster.documents.extractors.names import own_version
from cc_dagster.documents.filters import Filter, LanguageFilter, LengthFilter


@dataclass(frozen=True)
class ExtractionOptions:
    """A recipe is made from them. Without an `extractor`, documents of earlier versions are accepted."""

    languages: Sequence[str] = ()
    min_length: int = 0
    any_language: bool = False
    extractor: str | None = None
    details: bool = False
    mime: str | Sequence[str] = ()
    domains: str | Sequence[str] = ()
    domains_from: Files = ()
    exclude: Files = ()

    def checked(self, emit: OnEvent = ignore) -> Self:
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
        """The filters in words, such as "first language fao or isl, at least 200 characters".

        `sites` are words for the domains and exclusions, where their files have been read.
        """
        parts = list(sites)
        if self.domains or self.domains_from:
            parts.append("only some domains")
        if self.exclude:
            parts.append("without excluded pages")
        if self.mime:
            parts.append(f"type {' or '.join(self.mime)}")
        if self.languages:
            parts.append(f"{'any' if self.any_language else 'first'} language {' or '.join(self.languages)}")
        if self.min_length:
            parts.append(f"at least {plural(self.min_length, 'character')}")
        return (", ".join(parts) or "no filters") + (", with details" if self.details else "")
