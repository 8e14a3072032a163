"""A query of the definitions, which can change between runs, and so differ from what its partitions hold."""

import contextlib
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass

import dagster as dg

from cc_dagster.core.errors import InputError
from cc_dagster.core.given_values import files_digest
from cc_dagster.core.wording import some_names
from cc_dagster.crawls.exclusions import Exclusions
from cc_dagster.orchestration.internals import read_note, write_note
from cc_dagster.orchestration.metadata.domains import domains_in_words
from cc_dagster.orchestration.namespace import CODE_VERSION, Namespace
from cc_dagster.orchestration.recorded import latest_materialization
from cc_dagster.queries.query import FILE_FIELDS, Query, conditions_of, query_record


@dataclass(frozen=True)
class NamedQuery:
    namespace: Namespace
    name: str
    query: Query

    @property
    def pages(self) -> dg.AssetKey:
        return self.namespace.key(f"{self.name}_pages")

    @property
    def marker(self) -> dg.AssetKey:
        """An asset that stands for the query, since Dagster can blame only an asset for a stale corpus."""
        return self.namespace.key(f"{self.name}_query")

    def marker_spec(self) -> dg.AssetSpec:
        return dg.AssetSpec(
            self.marker,
            group_name=self.namespace.group_name,
            description=f"The query of {self.name}_pages, with its files. There is nothing to materialize "
            "here: a sensor notes when it changes, which marks its corpora as stale.",
        )

    def domains_in_words(self) -> str:
        return domains_in_words(self.query.domains, self.query.domains_from)

    def code_version(self) -> str:
        """A digest of the query and its files. It does not parse them, as every step computes it."""
        record = query_record(self.query)
        record |= {name: files_digest(record[name]) for name in FILE_FIELDS if name in record}
        digest = hashlib.sha256(json.dumps(record, ensure_ascii=False).encode()).hexdigest()
        return f"{CODE_VERSION} {digest[:12]}"

    def version(self) -> str:
        try:
            return self.query.hash
        except InputError:
            return "unreadable"

    def remember_exclusions(self, instance: dg.DagsterInstance) -> None:
        """Note the exclusions under the query's hash, to tell later whether they have only gained lines."""
        with contextlib.suppress(InputError):  # the run that needs the files says what is wrong with them
            conditions = conditions_of(self.query)
            if conditions.excluded and not read_note(instance, _note_key(conditions.hash)):
                note = f"{conditions.hash_without_exclusions} {conditions.exclusions.as_text()}"
                write_note(instance, _note_key(conditions.hash), note)

    def behind_in_exclusions(
        self, instance: dg.DagsterInstance, hashes: Mapping[str, str | None]
    ) -> list[str]:
        """Of the documents' partitions, each with the hash of its query, those that only lack exclusions.

        Raises:
            InputError: A partition's query differs from this one in any other way.
        """
        present = self.query.hash
        differing = {key: str(made_with) for key, made_with in hashes.items() if made_with != present}
        outdated = [
            key for key, made_with in differing.items() if not self._only_narrows(instance, made_with)
        ]
        if not outdated:
            return list(differing)
        pages = [
            key
            for key in outdated
            if latest_materialization(instance, self.pages, key).get("query") != present
        ]
        first = f"{self.name}_pages again for {some_names(pages)}, then " if pages else ""
        raise InputError(
            f"The query {self.name} has changed since its documents were made. Materialize {first}"
            f"{self.name}_documents again for {some_names(outdated)}, and then the corpus."
        )

    def _only_narrows(self, instance: dg.DagsterInstance, earlier: str) -> bool:
        """Whether this is the earlier query with more exclusions."""
        conditions = conditions_of(self.query)
        without_exclusions, _, excluded = (read_note(instance, _note_key(earlier)) or earlier).partition(" ")
        is_same_otherwise = without_exclusions == conditions.hash_without_exclusions
        return is_same_otherwise and conditions.exclusions.includes(Exclusions.from_text(excluded))


def _note_key(query_hash: str) -> str:
    return f"cc_dagster/v1/exclusions/{query_hash}"
