"""The lock file: all that is needed to rebuild a version, but for the user's own filters.

It is a zip archive. corpus.json has the version, the recipes and the steps, and documents.parquet a row for
each source. Documents made from single pages add the list of those pages, under their folder's name.
"""

import contextlib
import io
import os
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable
from cc_dagster.corpora.inputs import Inputs
from cc_dagster.corpora.minhash import ALGORITHM
from cc_dagster.corpora.reading import Input
from cc_dagster.corpora.steps import Steps
from cc_dagster.corpora.versions import LOCK
from cc_dagster.crawls.exclusions import Exclusions
from cc_dagster.documents.recipe import Recipe
from cc_dagster.inventory.graph import Inventory
from cc_dagster.queries.snapshots import SUBSET, rows_for, stored_snapshots_of_pages
from cc_dagster.store.formats import Format

_FORMAT = Format(version=1)
_ABOUT, _DOCUMENTS = "corpus.json", "documents.parquet"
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

    def to_bytes(self) -> bytes:
        plain = ("version", "where", "filters", "dedup", "minhash", "written_by")
        about = {name: getattr(self, name) for name in plain} | {
            "recipes": [recipe.portable_record() for recipe in self.inputs.recipes.values()],
            "exclusions": self.exclusions.as_text(),
        }
        documents = pa.table([*zip(*self.inputs.files, strict=True)], schema=_SCHEMA)
        tables = {_DOCUMENTS: documents} | {f"{folder}.parquet": rows for folder, rows in self.pages.items()}
        members = {name: _FORMAT.to_parquet(table.schema, [table], {}) for name, table in tables.items()}
        sink = io.BytesIO()
        with zipfile.ZipFile(sink, "w") as archive:
            for name, data in ({_ABOUT: _FORMAT.to_json(about)} | members).items():
                undated = zipfile.ZipInfo(name)  # so that the same lock is the same bytes
                archive.writestr(undated, data)
        return sink.getvalue()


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


def steps_of(lock: Lock, filters: Mapping[str, Any]) -> Steps:
    """Raises InputError, before anything is downloaded, if the same rows cannot come out."""
    lacking = [printable(name) for name in lock.filters if name not in filters]
    if lacking:
        named = ", ".join(f'"{name}": ...' for name in lacking)
        raise InputError(
            f"The corpus was built with filters, which a lock file cannot hold. Supply {', '.join(lacking)} "
            f"from Python: cc_dagster.corpus(DEST, NAME, from_lock=LOCK, filters={{{named}}})."
        )
    extra = [name for name in filters if name not in lock.filters]
    if extra:
        raise InputError(f"The corpus was built without the filter {extra[0]}. Leave it out.")
    if lock.minhash != ALGORITHM and (lock.dedup in ("near", "crawl") or len(lock.exclusions)):
        raise InputError(
            f"The corpus's duplicates were found by {printable(lock.minhash)}, and this machine has "
            f"{ALGORITHM}. Install {_packages(lock)}."
        )
    return Steps(where=lock.where, filters={name: filters[name] for name in lock.filters}, dedup=lock.dedup)


def other_version(lock: Lock, version: str) -> InputError:
    filters = "Supply the very filters that it was built with, and use" if lock.filters else "Use"
    return InputError(
        f"The rebuilt corpus has the version {version}, and the lock file {printable(lock.version)}, so it "
        f"was not written. {filters} {_packages(lock)}. The documents are kept."
    )


def _packages(lock: Lock) -> str:
    return printable(" ".join(f"{name}=={version}" for name, version in lock.written_by.items()))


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
    tables = {
        member: pa.concat_tables(_FORMAT.from_parquet(data, name, _REMEDY)[0])
        for member, data in members.items()
    }
    files = [Input(**row) for row in tables.pop(_DOCUMENTS).to_pylist()]
    pages = {file.folder: tables[f"{file.folder}.parquet"] for file in files if file.subset == SUBSET}
    recipes = {record["hash"]: Recipe.from_record(record) for record in about.pop("recipes")}
    exclusions = Exclusions.from_text(about.pop("exclusions"))
    return Lock(inputs=Inputs(files, recipes), pages=pages, exclusions=exclusions, **about)
