"""The entries that a user gives, as rows of the register."""

import codecs
import io
import os
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import as_written
from cc_dagster.crawls.exclusions import hash_of, hashes_of_place
from cc_dagster.crawls.place_lists import EXCLUSIONS, Listed, PlaceList
from cc_dagster.crawls.surt import loose_key
from cc_dagster.jobs.takedowns import SCHEMA


@dataclass
class Entries:
    """`texts` has each entry as it was written, by the hash under which the register knows it."""

    texts: dict[int, str] = field(default_factory=dict)
    rows: pa.Table = field(default_factory=SCHEMA.empty_table)
    notices: list[str] = field(default_factory=list)


def read_entries(given: Sequence[str], files: Sequence[str]) -> Entries:
    """Raises InputError for anything that is not a domain, a URL or a record's id."""
    entries = Entries()
    names, hashes = array("Q"), array("Q")
    for listed in _listed(given, files, entries.notices):
        kind, key = listed.places[0]
        name = hash_of(f"entry {kind}", loose_key(key) if kind == "url" else key)  # one for all spellings
        entries.texts.setdefault(name, listed.text)
        own = [each for place in listed.places for each in hashes_of_place(place)]
        hashes.extend(own)
        names.extend([name] * len(own))
    columns = [np.frombuffer(names, np.uint64), np.frombuffer(hashes, np.uint64)]
    entries.rows = pa.table([*columns, pa.nulls(len(names), pa.binary())], SCHEMA)
    return entries


def _listed(given: Sequence[str], files: Sequence[str], notices: list[str]) -> Iterator[Listed]:
    for text in given:
        if os.path.isfile(text):
            raise InputError(f"'{as_written(text)}' is a file. To take its entries, write --from before it.")
        # Each is a list of its own, so that none can be skipped as a title.
        stream = io.BytesIO(codecs.BOM_UTF8 + text.encode(errors="replace"))
        stream.name = f"'{as_written(text, 100)}'"
        own = PlaceList(stream, EXCLUSIONS)
        try:
            listed = list(own)
        except InputError:
            listed = []
        if not listed:
            raise InputError(
                f"'{as_written(text)}' is not a domain, a URL or a record's id. Write it like example.org, "
                "https://example.org/page, example.org/folder/* or *.xxx."
            )
        notices += [notice.replace(" (line 1)", "") for notice in own.notices]
        yield from listed
    for file in files:
        lines = PlaceList(file, EXCLUSIONS)
        yield from lines
        notices += lines.notices
