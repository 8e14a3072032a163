"""Building a corpus in a step."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import dagster as dg

from cc_dagster.core.errors import InputError
from cc_dagster.core.events import OnEvent
from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.core.settings import Settings
from cc_dagster.core.wording import human_duration, human_size, plural
from cc_dagster.corpora.versions import Versions
from cc_dagster.orchestration.metadata.values import Metadata, column_schema, counts_table, numbers, table
from cc_dagster.orchestration.recorded import Recorded
from cc_dagster.orchestration.work.base import Outcome, Work
from cc_dagster.store import open_store
from cc_dagster.store.errors import storage_errors

if TYPE_CHECKING:
    from cc_dagster.corpora.job import CorpusJob  # needs the extra `corpus`


@dataclass(frozen=True)
class CorpusWork(Work[Corpus]):
    """`asked` is further metadata, by which a sensor can tell that the corpus is out of date."""

    job: "CorpusJob"
    asked: Metadata = field(default_factory=dict)

    async def run(self, emit: OnEvent) -> Corpus:
        return await self.job.run(emit)

    def shardable(self) -> "CorpusJob":
        return self.job

    def stats(self, result: Corpus) -> Metadata:
        steps = {"step": "string", "dropped": "int", "left": "int", "reasons": "string"}
        return {
            "dropped_by_step": table(steps, list(_steps(result))),
            "crawls": ", ".join(result.crawls),
            "languages": counts_table("language", "documents", result.languages),
            "top_hosts": counts_table("host", "documents", result.top_hosts),
            **numbers(result.as_dict()),
            **{f"dropped/{step}": count for step, count in result.dropped_by_step.items()},
        }

    def outcome(self, result: Corpus) -> Outcome:
        from cc_dagster.corpora.writer import SCHEMA

        assert result.data_version
        paths = {name: getattr(result, name) for name in ("location", "lock_file", "sample_file")}
        held = table({"folder": "string", "excluded pages": "int"}, list(result.still_held.items()))
        return Outcome(
            summary=f"{result.documents_kept:,} of {plural(result.documents_read, 'document')} kept, "
            f"{human_size(result.bytes_stored)} in {plural(len(result.locations), 'file')}, "
            f"built in {human_duration(result.seconds)}",
            value=result,
            data_version=result.data_version,
            metadata={
                **({"still_held": held} if result.still_held else {}),
                **{name: dg.MetadataValue.path(path) for name, path in paths.items() if path},
                **self.asked,
                "data_version": result.data_version,
                "destination": dg.MetadataValue.path(self.job.store.root),
                "corpus": dg.MetadataValue.json(result.as_dict()),
                "dagster/row_count": result.documents_kept,
                "dagster/column_schema": column_schema(SCHEMA),
            },
        )


def load_corpus(asset: dg.AssetKey, recorded: Recorded, settings: Settings) -> Corpus:
    """What a downstream asset receives. Raises InputError unless the version is whole in its destination."""
    corpus, store = Corpus(**recorded["corpus"]), open_store(recorded["destination"], settings)
    with storage_errors(store):
        if not Versions(store, corpus.name).is_whole(recorded["data_version"]):
            raise InputError(
                f"{corpus.location} was removed or is damaged. Materialize {asset.to_user_string()} again."
            )
    return corpus


def _steps(result: Corpus) -> Iterator[tuple[str, int, int, str]]:
    left = result.documents_read
    for step, count in result.dropped_by_step.items():
        reasons = ", ".join(f"{reason} {n:,}" for reason, n in result.dropped_by_reason.get(step, {}).items())
        yield step, count, (left := left - count), reasons
