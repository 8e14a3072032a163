"""What the launchpad can change for one run."""

from collections.abc import Mapping
from typing import Any

import dagster as dg

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import nearest, printable
from cc_dagster.crawls.selection import Selection

SelectionLike = Selection | Mapping[str, Any] | str

_SELECTION_FIELDS = {
    "segment": (str, "Only this segment. Put the id in quotes."),
    "part": (str, "Only this part of the index table: warc, robotstxt or crawldiagnostics."),
    "sample": (int, "This many files, spread over the crawl. null takes every file."),
    "seed": (int, "Another seed gives another sample."),
    "limit": (int, "Only the first files. null for no limit."),
}


def to_selection(given: SelectionLike) -> Selection:
    if isinstance(given, str) and given.lower() == "all":
        return Selection()
    if isinstance(given, Mapping) and any(value is not None for value in given.values()):
        for name in given.keys() - _SELECTION_FIELDS.keys():
            raise InputError(
                f"A selection has no '{printable(name)}'. "
                f"Did you mean {nearest(str(name), _SELECTION_FIELDS)}?"
            )
        if given.get("seed") is not None and given.get("sample") is None:
            raise InputError("A seed chooses among samples. Add `sample`, or drop `seed`.")
        return Selection(**given)
    if not isinstance(given, Selection):
        raise InputError(f"Give 'all' or a selection such as {{sample: 10}}, not '{printable(given)}'.")
    if given.shard:
        raise InputError("In Dagster, spread a crawl with shards=N, not with the selection's shard.")
    return given


def selection_schema(default: Selection) -> dict[str, dg.Field]:
    return {
        name: dg.Field(dg.Noneable(kind), default_value=getattr(default, name), description=description)
        for name, (kind, description) in _SELECTION_FIELDS.items()
    }


def configured_selection(config: Mapping[str, Any]) -> Selection:
    return Selection(**{name: config[name] for name in _SELECTION_FIELDS if config[name] is not None})


def extraction_schema(languages: list[str], min_length: int, discard_sources: bool) -> dict[str, dg.Field]:
    return {
        "languages": dg.Field([str], default_value=languages, description="ISO 639-3 codes; [] keeps all."),
        "min_length": dg.Field(int, default_value=min_length, description="In characters."),
        "discard_sources": dg.Field(
            bool,
            default_value=discard_sources,
            description="Download, extract and delete as it goes. Only then does the selection here apply.",
        ),
    }
