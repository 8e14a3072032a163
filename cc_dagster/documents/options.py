"""What a user can ask of `extract`, `pages` and `get`, which all make text.

`--help` imports this, so whatever is slow to import is imported where it is used.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from cc_dagster.core.errors import InputError
from cc_dagster.core.events import OnEvent, ignore
from cc_dagster.core.options import (
    Crawls,
    FileNames,
    Options,
    PathName,
    Switch,
    Text,
    Whole,
    Words,
    model,
    options_of,
)
from cc_dagster.core.wording import plural
from cc_dagster.crawls.languages import resolve_languages
from cc_dagster.crawls.selection import ShardOption
from cc_dagster.mirror.options import FetchRequest, OriginOptions
from cc_dagster.queries.options import Date, QueryOptions, Statuses

if TYPE_CHECKING:
    from cc_dagster.documents.filters import Filter


class _Length(Whole):
    def read(self, given: Any) -> int:
        if type(given) is not int or given < 0:
            raise self.refuse(given, "a whole number of characters")
        return given


def _check_extractor(name: str) -> str:
    from cc_dagster.documents.extractors.names import own_version

    own_version(name)
    return name


def _check_domains(domains: tuple[str, ...]) -> tuple[str, ...]:
    from cc_dagster.crawls.places import named_places

    named_places(domains=domains)
    return domains


def _read_types(types: tuple[str, ...]) -> tuple[str, ...]:
    from cc_dagster.crawls.places import read_types

    return read_types(types)


@model
class ExtractorChoice(Options):
    extractor: Text = Text(
        "For HTML: main, which is the default, markdown or fast.", "NAME", check=_check_extractor
    )


@model
class TextOptions(ExtractorChoice):
    """How documents are made, from whole files and from single pages alike."""

    min_length: _Length = _Length("Drop documents of fewer than N characters.", "N")
    details: Switch = Switch("Add columns such as title, author and published.")


@model
class RecordFilters(Options):
    """Which of a file's records are taken, by an extraction and by a scan."""

    languages: Words = Words("Keep only these first languages, such as isl,fao or is,fo.", "CODES")
    any_language: Switch = Switch("Match any of a page's languages, not only the first.")
    domains: Words = Words(
        "Keep only this domain, with its subdomains.", "NAME", flags=["--domain"], check=_check_domains
    )
    domains_from: FileNames = FileNames("Keep only the domains in a list or table.", "FILE")
    exclude: FileNames = FileNames("Leave out the domains, URLs and record ids in this file.", "FILE")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not resolve_languages(self.languages) and self.any_language:
            raise InputError("--any-language widens a language filter. Add --languages, or leave it out.")

    def with_labels(self, emit: OnEvent = ignore) -> Self:
        """These options with Common Crawl's labels for the language codes. It says which it mapped."""
        return replace(self, languages=resolve_languages(self.languages, emit))

    @property
    def lists(self) -> tuple[str, ...]:
        """The user's files that decide which sites are kept."""
        return (*self.domains_from, *self.exclude)


@model
class ExtractionOptions(RecordFilters, TextOptions):
    """What a recipe is made from. Without an `extractor`, documents of earlier versions are accepted."""

    mime: Words = Words(
        "For WARC: any of text/html, which is the default, application/pdf and text/plain.",
        "TYPES",
        check=_read_types,
    )

    def language_filters(self) -> list["Filter"]:
        """The filters that need no text, and so can spare the work of extracting it."""
        from cc_dagster.documents.filters import LanguageFilter

        return [LanguageFilter(self.languages, self.any_language)] if self.languages else []

    def filters(self) -> list["Filter"]:
        from cc_dagster.documents.filters import LengthFilter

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


@model
class SourceOptions(OriginOptions):
    """How an extraction or a scan gets its files."""

    discard_sources: Switch = Switch(
        "Download, read and delete a few files at a time. Without a selection, that is the whole crawl."
    )


@model
class DocumentOptions(SourceOptions, ExtractionOptions):
    """All of `extract` but its selection, which an asset has apart."""


@model
class ExtractRequest(FetchRequest, DocumentOptions):
    pass


@model
class PagesRequest(OriginOptions, TextOptions):
    extract: Switch = Switch("Go on to extract documents: from HTML, or from the query's types.")
    save: PathName = PathName(
        "Also write each page as an ordinary file in this local folder, with the table files.csv.", "DIR"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in TextOptions.taken_from(self).chosen():
            if not self.extract:
                raise InputError(
                    f"{options_of(TextOptions)[name].flags[0]} ({name} in Python) applies to documents. "
                    "Add --extract, or leave it out."
                )

    def documents(self, query: QueryOptions) -> ExtractionOptions:
        """The options of the extraction that follows the fetching."""
        return ExtractionOptions.taken_from(self, mime=query.mime)


@model
class ShardOfPages(PagesRequest):
    """`pages` in the command and the library. Dagster makes its shards itself."""

    shard: ShardOption = ShardOption(
        "Fetch every N-th file of records from the I-th, at 1/N of the rate. End with a run without a shard.",
        "I/N",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.shard and (self.extract or self.save is not None):
            flag = "--extract" if self.extract else "--save"
            raise InputError(f"A shard only fetches. Add {flag} to the last run, the one without --shard.")


@model
class GetRequest(ExtractorChoice):
    crawl: Crawls = Crawls(
        "Where to look: a crawl, A,B, A..B, last:12 or all. By default the latest, or with a date all.",
        "CRAWLS",
    )
    at: Date = Date("Give the capture nearest to this year, month or day, such as 2021-06.", "DATE")
    status: Statuses = Statuses()
    raw: Switch = Switch("Give the body's bytes, and extract no text.")
