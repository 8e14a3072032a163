"""Selections as definitions give them, and the schemas of what the launchpad can change."""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import dagster as dg

from cc_dagster.core.errors import InputError
from cc_dagster.core.given_values import as_texts
from cc_dagster.core.wording import printable, suggestion
from cc_dagster.crawls.selection import Selection
from cc_dagster.documents.options import ExtractionOptions

SelectionLike = Selection | Mapping[str, Any] | str

_SELECTION_FIELDS: dict[str, tuple[Any, str]] = {
    "segment": (str, "Only this segment. Put the id in quotes."),
    "part": (str, "Only this part of the index table: warc, robotstxt or crawldiagnostics."),
    "days": (str, "Only the news of these days: 2025-01-03, 2025-01-03..2025-01-09 or last:2."),
    "sample": (dg.Any, "This many files, spread over the crawl, or `all`."),
    "seed": (int, "Another seed gives another sample."),
    "limit": (dg.Any, "Only this many files from the start, or `all`. Applies after `sample`."),
}
_EXTRACTION_FIELDS: dict[str, tuple[Any, str]] = {
    "languages": ([str], "Language codes such as eng. [] keeps every language."),
    "any_language": (bool, "Match any of a page's language labels, not only the first."),
    "min_length": (int, "The least length of a document, in characters."),
    "domains": ([str], "Keep only these domains, with their subdomains. [] keeps every site."),
    "domains_from": ([str], "Files of such domains."),
    "exclude": ([str], "Files of domains and URLs to leave out."),
    "extractor": (dg.Noneable(str), "For WARC: main, which is the default, markdown or fast."),
    "mime": ([str], "For WARC: any of text/html, application/pdf and text/plain. [] takes HTML."),
    "details": (bool, "Add columns such as title, author and published."),
    "discard_sources": (bool, "Download, extract and delete as it goes, taking the selection here."),
}


@dataclass(frozen=True, kw_only=True)
class DocumentOptions(ExtractionOptions):
    """Which documents to keep, and whether to keep their sources."""

    discard_sources: bool = False

    @property
    def lists(self) -> tuple[str, ...]:
        return (*as_texts("domains_from", self.domains_from), *as_texts("exclude", self.exclude))

    def as_json(self) -> dict[str, Any]:
        return {
            name: list(value) if isinstance(value, tuple) else value for name, value in vars(self).items()
        }


def files_digest(paths: Iterable[str]) -> str | None:
    """Of the bytes of users' lists. An absent one is no error, so that the definitions still load."""
    return ",".join(map(_file_digest, paths)) or None


def _file_digest(path: str) -> str:
    path = os.path.expanduser(path)
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return "unreadable"


def to_selection(given: SelectionLike) -> Selection:
    if isinstance(given, str) and given.lower() == "all":
        return Selection()
    if isinstance(given, Mapping) and any(value is not None for value in given.values()):
        for name in given.keys() - _SELECTION_FIELDS.keys():
            raise InputError(
                f"A selection has no '{printable(name)}'.{suggestion(str(name), _SELECTION_FIELDS)} "
                f"Its fields are {', '.join(_SELECTION_FIELDS)}."
            )
        if given.get("seed") is not None and given.get("sample") is None:
            raise InputError("A seed chooses among samples. Add `sample`, or drop `seed`.")
        return configured_selection(given)
    if not isinstance(given, Selection):
        raise InputError(f"Give 'all' or a selection such as {{sample: 10}}, not '{printable(given)}'.")
    if given.shard:
        raise InputError("In Dagster, spread a crawl with shards=N, not with the selection's shard.")
    return given


def selection_schema(default: Selection) -> dict[str, dg.Field]:
    fields = {
        name: dg.Field(dg.Noneable(kind), default_value=getattr(default, name), description=description)
        for name, (kind, description) in _SELECTION_FIELDS.items()
    }
    shrink = "Take the default selection even if the partition already has more files."
    return fields | {"shrink": dg.Field(bool, default_value=False, description=shrink)}


def configured_selection(config: Mapping[str, Any]) -> Selection:
    values = {name: config[name] for name in _SELECTION_FIELDS if config.get(name) is not None}
    for name in {"sample", "limit"} & values.keys():
        if str(values[name]).lower() == "all":
            del values[name]
        elif str(values[name]).isdecimal() and int(values[name]) > 0:
            values[name] = int(values[name])
        else:
            raise InputError(
                f"{name} must be a whole number of at least 1, not '{printable(values[name])}'. "
                f"For every file, write `{name}: all`."
            )
    return Selection(**values)


def extraction_schema(default: DocumentOptions) -> dict[str, dg.Field]:
    values = default.as_json()
    return {
        name: dg.Field(kind, default_value=values[name], description=description)
        for name, (kind, description) in _EXTRACTION_FIELDS.items()
    }


def allow_missing_schema(default: bool) -> dict[str, dg.Field]:
    description = "Finish without the files that the origin lacks or serves damaged."
    return {"allow_missing": dg.Field(bool, default_value=default, description=description)}


def configured_options(config: Mapping[str, Any]) -> DocumentOptions:
    return DocumentOptions(**{name: config[name] for name in vars(DocumentOptions())})
