"""The lock file: all that is needed to rebuild a version, but for the user's own filters.

It is a zip archive. corpus.json has the version, the recipes and the steps, and documents.parquet a row for
each source. Documents made from single pages add the list of those pages, under their folder's name.
The steps that the first format lacked are in steps.parquet, so that only a lock file which needs them is
refused by an earlier release. Its rows are the pages that a robots.txt closed.
"""

import contextlib
import io
import os
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable
from cc_dagster.corpora.inputs import Inputs
from cc_dagster.corpora.opt_outs import CLOSED_HASHES, RobotsVerdicts
from cc_dagster.corpora.reading import Input
from cc_dagster.corpora.versions import LOCK
from cc_dagster.crawls.exclusions import Exclusions
from cc_dagster.documents.recipe import Recipe
from cc_dagster.inventory.graph import Inventory
from cc_dagster.queries.snapshots import SUBSET, rows_for, stored_snapshots_of_pages
from cc_dagster.store.formats import Format

_FORMAT = Format(version=1)
_STEPS_FORMAT = Format(version=2)
_ABOUT = "corpus.json"
_DOCUMENTS = "documents.parquet"
_STEPS = "steps.parquet"
_SCHEMA = pa.schema({name: pa.int64() if name in ("size", "rows") else pa.string() for name in Input._fields})
_REMEDY = "Use an unchanged corpus.lock from the folder of a corpus's version."


@dataclass(frozen=True, kw_only=True)
class Lock:
    """`pages` holds a snapshot of pages for each folder of documents that were made from them."""

    version: str
    inputs: Inputs
    pages: Mapping[str, pa.Table]
    exclusions: Exclusions  # only those that matched a document
    where: str | None
    filters: Sequence[str]
    dedup: str
    minhash: str
    written_by: Mapping[str, str]  # the versions of packages
    optional_steps: Mapping[str, Any] = field(default_factory=dict)
    boilerplate_rules: str | None = None
    robots: RobotsVerdicts | None = None

    def to_bytes(self) -> bytes:
        plain = ("version", "where", "filters", "dedup", "minhash", "written_by")
        about = {name: getattr(self, name) for name in plain} | {
            "recipes": [recipe.portable_record() for recipe in self.inputs.recipes.values()],
            "exclusions": self.exclusions.as_text(),
        }
        documents = pa.table([*zip(*self.inputs.files, strict=True)], schema=_SCHEMA)
        tables = {_DOCUMENTS: documents} | {f"{folder}.parquet": rows for folder, rows in self.pages.items()}
        members = {name: _FORMAT.to_parquet(table.schema, [table], {}) for name, table in tables.items()}
        if self.optional_steps:
            members[_STEPS] = self._steps_member()
        sink = io.BytesIO()
        with zipfile.ZipFile(sink, "w") as archive:
            for name, data in ({_ABOUT: _FORMAT.to_json(about)} | members).items():
                undated = zipfile.ZipInfo(name)  # so that the same lock is the same bytes
                archive.writestr(undated, data)
        return sink.getvalue()

    def _steps_member(self) -> bytes:
        about = {
            "steps": self.optional_steps,
            "boilerplate_rules": self.boilerplate_rules,
            "without_record": self.robots and self.robots[1:],
        }
        return _STEPS_FORMAT.to_parquet(CLOSED_HASHES, [self.robots.closed] if self.robots else [], about)


def read_lock(given: str | os.PathLike[str]) -> Lock:
    """Raises InputError unless it is a whole lock file of a format that this release knows."""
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
    """These outlast a snapshot that was deleted, as an earlier release's `keep_last` did."""
    for holding in inventory.of_kind("corpus"):
        with contextlib.suppress(InputError, FileNotFoundError):
            with inventory.store.local_copy(f"{holding.folder}/{LOCK}") as file:
                lock = read_lock(file)
            yield from lock.pages.values()


def _parse(members: dict[str, bytes], name: str) -> Lock:
    about = _FORMAT.from_json(members.pop(_ABOUT), name) or {}
    if _STEPS in members:
        about |= _parse_steps(members.pop(_STEPS), name)
    tables = {
        member: pa.concat_tables(_FORMAT.from_parquet(data, name, _REMEDY)[0])
        for member, data in members.items()
    }
    files = [Input(**row) for row in tables.pop(_DOCUMENTS).to_pylist()]
    pages = {file.folder: tables[f"{file.folder}.parquet"] for file in files if file.subset == SUBSET}
    recipes = {record["hash"]: Recipe.from_record(record) for record in about.pop("recipes")}
    exclusions = Exclusions.from_text(about.pop("exclusions"))
    return Lock(inputs=Inputs(files, recipes), pages=pages, exclusions=exclusions, **about)


def _parse_steps(data: bytes, name: str) -> dict[str, Any]:
    groups, about = _STEPS_FORMAT.from_parquet(data, name, _REMEDY, CLOSED_HASHES)
    without_record = about["without_record"]
    return {
        "optional_steps": about["steps"],
        "boilerplate_rules": about["boilerplate_rules"],
        "robots": without_record and RobotsVerdicts(pa.concat_tables(groups), *without_record),
    }
