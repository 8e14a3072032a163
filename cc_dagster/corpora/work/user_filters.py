"""Asking one of the user's filters about one document, and remembering what a versioned filter said."""

import contextlib
import hashlib
import json
import traceback
from collections.abc import Mapping
from dataclasses import fields
from typing import Any, NamedTuple

import pyarrow as pa

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable
from cc_dagster.corpora.names import has_version
from cc_dagster.corpora.options import is_from_datatrove
from cc_dagster.corpora.work.cache import write_pack
from cc_dagster.corpora.work.passes import Batch
from cc_dagster.corpora.work.signatures import short_hash
from cc_dagster.documents.document import Document
from cc_dagster.documents.schema import DETAILS, SCHEMA
from cc_dagster.store.base import PRIVATE

_LONGEST_REASON = 100
_RANDOM_SEEDS = 1 << 64  # numpy draws 128 bits where it is given no seed
_REMEMBERED = pa.schema({"key": pa.binary(16), **dict.fromkeys(["reason", "text", "metadata"], pa.string())})


class Verdict(NamedTuple):
    """What a filter says of a document."""

    reason: str | None
    text: str | None  # None if it is unchanged
    metadata: Mapping[str, Any]  # all that datatrove's filters have set so far


class Filter:
    """One of the user's filters. Make it in the user's process, as pickling can lose a sampler's seed."""

    def __init__(self, name: str, check: Any) -> None:
        self.name = name
        self.sees_metadata = is_from_datatrove(check)
        self._check = check
        self._seed = _seed_of(check)

    def ask(self, document: Document, crawl: str, metadata: Mapping[str, Any]) -> Verdict:
        """The filter's verdict. Raises InputError if it fails."""
        try:
            if self.sees_metadata:
                reason, text, metadata = self._ask_datatrove(document, crawl, metadata)
            else:
                reason = self._check(document)
                text = None
        except Exception as error:
            raise self._failed(document, error) from None
        if reason is not None and not isinstance(reason, str):
            raise InputError(
                f"The filter {self.name} returned {printable(repr(reason), 50)}. Return a reason, such as "
                '"too_short", to drop the document, and None to keep it.'
            )
        return Verdict(printable(reason, _LONGEST_REASON) if reason else None, text, metadata)

    def _ask_datatrove(self, document: Document, crawl: str, metadata: Mapping[str, Any]) -> Verdict:
        from datatrove.data import Document as TheirDocument

        ours = {name: getattr(document, name) for name in SCHEMA.names if name not in ("text", "id")}
        details = {name: getattr(document, name) for name in DETAILS.names}
        ours |= {name: value for name, value in details.items() if value is not None} | {"crawl": crawl}
        theirs = TheirDocument(text=document.text, id=document.id, metadata=ours | dict(metadata))
        self._forget_other_documents(document)
        if hasattr(self._check, "filter_batch"):
            answer = self._check.filter_batch([theirs])[0]
        else:
            theirs.text = self._check.format(theirs.text)
            answer = True
        if not isinstance(theirs.text, str):
            raise TypeError(f"it made the text a {type(theirs.text).__name__}")
        keeps, reason = answer if isinstance(answer, tuple) else (answer, None)
        return Verdict(
            None if keeps else str(reason or "dropped"),
            theirs.text if keeps and theirs.text != document.text else None,
            {
                name: value
                for name, value in theirs.metadata.items()
                if name not in ours or value is not ours[name]
            },
        )

    def _forget_other_documents(self, document: Document) -> None:
        """SamplerFilter and PIIFormatter carry state over, so their rows would depend on the batches."""
        if self._seed is not None:
            draw = short_hash(f"{self.name.partition('@')[0]} {self._seed} {document.id}") >> 11
            self._check.uniform = lambda: draw / (1 << 53)
        for part in vars(self._check).values():
            if type(part).__name__ == "PIIReplacer":
                part._replace_i = 0

    def _failed(self, document: Document, error: Exception) -> InputError:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        advice = " If that changes any verdict, raise its version." if has_version(self.name) else ""
        return InputError(
            f"The filter {self.name} raised {type(error).__name__} on the document {printable(document.id)} "
            f"(in {frame.name}, line {frame.lineno}): {printable(error)}. "
            f"Fix the filter and run again.{advice}"
        )


class Memory:
    """One versioned filter's verdicts on a batch of files, each under a hash of all that the filter saw."""

    def __init__(self, batch: Batch, own: Filter) -> None:
        self._batch = batch
        self._filter = own
        self._known = {row["key"]: row for rows in batch.remembered(own.name) for row in rows.to_pylist()}
        self._new: list[dict[str, Any]] = []

    def ask(self, document: Document, crawl: str, metadata: Mapping[str, Any]) -> Verdict:
        sees_metadata = self._filter.sees_metadata
        seen = _as_json(metadata if sees_metadata else {})
        if seen is None:
            return self._filter.ask(document, crawl, metadata)
        values = [getattr(document, field.name) for field in fields(document)]
        columns = json.dumps([crawl, seen, *values], default=str)
        key = hashlib.sha256(columns.encode()).digest()[:16]
        row = self._known.get(key)
        if row:
            return Verdict(
                row["reason"], row["text"], json.loads(row["metadata"]) if sees_metadata else metadata
            )
        verdict = self._filter.ask(document, crawl, metadata)
        left = _as_json(verdict.metadata if sees_metadata else {})
        if left is not None:
            self._new.append({"key": key, "reason": verdict.reason, "text": verdict.text, "metadata": left})
        return verdict

    def save(self) -> None:
        if self._new:
            files = self._batch.files
            folder = memory_folder(files[0].folder, self._filter.name)
            rows = pa.Table.from_pylist(self._new, _REMEMBERED)
            write_pack(self._batch.store, folder, files, _REMEMBERED, [rows], {"filter": self._filter.name})


def memory_folder(documents_folder: str, name: str) -> str:
    """Where verdicts lie: among the documents' own records, so that `remove` takes edited texts too."""
    return f"{PRIVATE}/{documents_folder}/verdicts/{hashlib.sha256(name.encode()).hexdigest()[:16]}"


def _as_json(metadata: Mapping[str, Any]) -> str | None:
    """The metadata as it is remembered, or None if a later filter would not get the same values back."""
    with contextlib.suppress(TypeError, ValueError, AttributeError):
        text = json.dumps(metadata, default=lambda number: number.item())
        if json.loads(text) == metadata:
            return text
    return None


def _seed_of(check: Any) -> object:
    """The seed of datatrove's SamplerFilter, and None for any other filter."""
    if not is_from_datatrove(check) or all(kind.__name__ != "SamplerFilter" for kind in type(check).__mro__):
        return None
    seed = check.uniform.__self__.bit_generator.seed_seq.entropy
    return 0 if isinstance(seed, int) and seed >= _RANDOM_SEEDS else seed
