"""The lock file: all that is needed to rebuild a version, but for the user's own filters.

It is a zip archive. corpus.json has the version, the recipes and the steps, and documents.parquet a row for
each source. Documents made from single pages add the list of those pages, under their folder's name.
"""

import io
import os
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable
from cc_dagster.corpora.exclusions import Exclusions
from cc_dagster.corpora.inputs import Inputs
from cc_dagster.corpora.reading import Input
from cc_dagster.corpora.versions import LOCK
from cc_dagster.documents.recipe import Recipe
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
    pages: Mapping[str, bytes]
    exclusions: Exclusions  # only those that matched a document
    where: str | None
    filters: Sequence[str]
    dedup: str
    minhash: str
    written_by: Mapping[str, str]  # the versions of packages

    def to_bytes(self) -> bytes:
        plain = ("version", "where", "filters", "dedup", "minhash", "written_by")
        about = {name: getattr(self, name) for name in plain} | {
            "recipes": [recipe.record() for recipe in self.inputs.recipes.values()],
            "exclusions": self.exclusions.as_text(),
        }
        documents = pa.table([*zip(*self.inputs.files, strict=True)], schema=_SCHEMA)
        members = {_ABOUT: _FORMAT.to_json(about), _DOCUMENTS: _FORMAT.to_parquet(_SCHEMA, [documents], {})}
        with zipfile.ZipFile(sink := io.BytesIO(), "w") as archive:
            for name, data in (members | dict(self.pages)).items():
                archive.writestr(
                    zipfile.ZipInfo(name), data
                )  # with no date, so the same lock is the same bytes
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


def _parse(members: dict[str, bytes], name: str) -> Lock:
    about = _FORMAT.from_json(members.pop(_ABOUT), name) or {}
    tables = _FORMAT.from_parquet(members.pop(_DOCUMENTS), name, _REMEDY)[0]
    files = [Input(**row) for table in tables for row in table.to_pylist()]
    recipes = {record["hash"]: Recipe.from_record(record) for record in about.pop("recipes")}
    exclusions = Exclusions.from_text(about.pop("exclusions"))
    return Lock(inputs=Inputs(files, recipes), pages=members, exclusions=exclusions, **about)
