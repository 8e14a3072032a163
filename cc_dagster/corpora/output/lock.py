"""The lock file: all that is needed to rebuild a version, but for the user's own filters.

It is a zip archive. corpus.json has the version, the recipes and the steps, and documents.parquet a row for
each source. Documents made from single pages add the list of those pages, under their folder's name
and without their URLs. Only hashes tell which pages a rebuild needs.
With opt-outs, closed.parquet has the hashes of the URLs that a robots.txt closed.
"""

import contextlib
import os
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable
from cc_dagster.corpora.inputs import Inputs
from cc_dagster.corpora.reading import INPUT_SCHEMA, inputs_as_tables, inputs_in
from cc_dagster.corpora.versions import LOCK
from cc_dagster.corpora.work.signatures import PLACES
from cc_dagster.corpora.work.table import DocumentTable
from cc_dagster.crawls.exclusions import Exclusions, hashes_naming
from cc_dagster.documents.recipe import Recipe
from cc_dagster.inventory.graph import Inventory
from cc_dagster.queries.snapshots import SUBSET, rows_for, stored_snapshots_of_pages, without_urls
from cc_dagster.store.formats import Format

CLOSED_HASHES = pa.schema({"url_hash": pa.binary(), "reason": pa.string()})

_FORMAT = Format(version=3)
_ABOUT = "corpus.json"
_DOCUMENTS = "documents.parquet"
_CLOSED = "closed.parquet"
_STEPS_OF_FORMAT_2 = "steps.parquet"
_FEW_DOCUMENTS = 10_000
_MOST_DOCUMENTS_NAMED = 200_000  # their hashes take some megabytes
_REMEDY = "Use an unchanged corpus.lock from the folder of a corpus's version."


class RobotsVerdicts(NamedTuple):
    """What a lock file holds in place of the robots.txt records. The counts are of the corpus's own rows."""

    closed: Callable[[], Iterable[pa.Table]]  # of CLOSED_HASHES
    hosts_without_record: int
    documents_without_record: int
    crawls: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Lock:
    """What a lock file says."""

    version: str
    inputs: Inputs
    pages: Mapping[str, pa.Table]  # a snapshot of pages for each folder of documents that were made from them
    where: str | None
    filters: Sequence[str]
    dedup: str
    written_by: Mapping[str, str]  # the versions of packages
    optional_steps: Mapping[str, Any] = field(default_factory=dict)
    rules: Mapping[str, str] = field(default_factory=dict)  # the algorithms, by their steps
    exclusions: Exclusions = field(default_factory=Exclusions)  # only those that matched a document
    needs: Exclusions = field(default_factory=Exclusions)  # a takedown with one of these stops a rebuild
    copies: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the ids that takedowns took, by step
    gone: Mapping[str, int] = field(default_factory=dict)  # the status that each such id has since had
    robots: RobotsVerdicts | None = None

    def write(self, path: Path) -> None:
        plain = ("version", "where", "filters", "dedup", "written_by", "optional_steps", "rules", "copies")
        about = {name: getattr(self, name) for name in plain} | {
            "recipes": [recipe.portable_record() for recipe in self.inputs.recipes.values()],
            "gone": self.gone,
            "exclusions": self.exclusions.as_text(),
            "needs": self.needs.as_text(),
        }
        with zipfile.ZipFile(path, "w") as archive:
            with _new_member(archive, _ABOUT) as member:
                member.write(_FORMAT.to_json(about))
            with _new_member(archive, _DOCUMENTS) as member:
                _FORMAT.write_parquet(member, INPUT_SCHEMA, inputs_as_tables(self.inputs.files), {})
            for folder, rows in self.pages.items():
                with _new_member(archive, f"{folder}.parquet") as member:
                    _FORMAT.write_parquet(member, rows.schema, [without_urls(rows)], {})
            if self.robots:
                with _new_member(archive, _CLOSED) as member:
                    counts = {"without_record": self.robots[1:]}
                    _FORMAT.write_parquet(member, CLOSED_HASHES, self.robots.closed(), counts)


def _new_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    undated = zipfile.ZipInfo(name)  # so that the same lock is the same bytes
    return archive.open(undated, "w", force_zip64=True)


def read_lock(given: str | os.PathLike[str]) -> Lock:
    """Read a lock file. Raises InputError unless it is whole, and of a format that this release knows."""
    name = printable(given)
    try:
        with zipfile.ZipFile(os.path.expanduser(given)) as archive:
            if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
                raise ValueError("it has been repacked")
            return _parse({member: archive.read(member) for member in archive.namelist()}, name)
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}. Name a local copy of the {LOCK}.") from None
    except (zipfile.BadZipFile, EOFError, RuntimeError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{name} is no lock file of a corpus ({printable(error)}). {_REMEDY}") from None


def needed_pages(table: DocumentTable, *, has_exclusions: bool) -> Exclusions:
    """The hashes by which a destination can tell, before any download, that it has taken down such a page.

    A dropped document can decide what is kept, so it is needed too, unless it may have been excluded.
    """
    if table.count > _MOST_DOCUMENTS_NAMED:
        return Exclusions()
    in_full = table.count <= _FEW_DOCUMENTS or any(file.subset == SUBSET for file in table.files)
    query = f"SELECT {', '.join(PLACES.names)} FROM {'kept' if has_exclusions else 'documents'}"
    return Exclusions.joined(
        Exclusions(hashes_naming(rows, by_every_entry=in_full)) for rows in table.stream(query, PLACES)
    )


def lists_of_pages(inventory: Inventory, inputs: Inputs, rebuilt: Lock | None) -> dict[str, pa.Table]:
    """For each folder of documents that were made from single pages, the snapshot rows of those pages."""
    wanted: dict[str, dict[str, str]] = defaultdict(dict)
    for file in inputs.files:
        if file.subset == SUBSET:
            wanted[file.folder][file.source] = file.source_sha256
    if not wanted:
        return {}
    snapshots = chain(
        rebuilt.pages.values() if rebuilt else (),
        stored_snapshots_of_pages(inventory.store),
        _pages_in_stored_locks(inventory),
    )
    rows = rows_for(snapshots, {path: sha256 for files in wanted.values() for path, sha256 in files.items()})
    return {folder: rows.filter(pc.field("path").isin([*files])) for folder, files in wanted.items()}


def _pages_in_stored_locks(inventory: Inventory) -> Iterator[pa.Table]:
    """The lists of pages in the destination's lock files, which outlast a snapshot that was deleted."""
    for holding in inventory.of_kind("corpus"):
        with contextlib.suppress(InputError, FileNotFoundError):
            with inventory.store.local_copy(f"{holding.folder}/{LOCK}") as file:
                lock = read_lock(file)
            yield from lock.pages.values()


def _parse(members: dict[str, bytes], name: str) -> Lock:
    about = _FORMAT.from_json(members.pop(_ABOUT), name) or {}
    for member in members.keys() & {_CLOSED, _STEPS_OF_FORMAT_2}:
        about |= _parse_closed(members.pop(member), name)
    files = inputs_in(_FORMAT.from_parquet(members.pop(_DOCUMENTS), name, _REMEDY)[0])
    if about.pop("minhash", None):  # formats 1 and 2, whose builds chose among repeated records themselves
        crawls = [crawl for crawl, _ in {(file.crawl, file.recipe) for file in files}]
        about["rules"] = {"repeated_records": "1"} if len(crawls) > len(set(crawls)) else {}
    tables = {
        member: pa.concat_tables(_FORMAT.from_parquet(data, name, _REMEDY)[0])
        for member, data in members.items()
    }
    pages = {file.folder: tables[f"{file.folder}.parquet"] for file in files if file.subset == SUBSET}
    recipes = {record["hash"]: Recipe.from_record(record) for record in about.pop("recipes")}
    exclusions = Exclusions.from_text(about.pop("exclusions"))
    needs = Exclusions.from_text(about.pop("needs", ""))
    return Lock(inputs=Inputs(files, recipes), pages=pages, exclusions=exclusions, needs=needs, **about)


def _parse_closed(data: bytes, name: str) -> dict[str, Any]:
    read = partial(_FORMAT.from_parquet, data, name, _REMEDY, CLOSED_HASHES)
    about = read()[1]
    without_record = about["without_record"]
    robots = {"robots": without_record and RobotsVerdicts(lambda: read()[0], *without_record)}
    return robots | ({"optional_steps": about["steps"]} if "steps" in about else {})
