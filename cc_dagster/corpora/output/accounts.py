"""A build's account of the rows that it kept and dropped: the counts, the ledger and the sample."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from cc_dagster.core.errors import InputError
from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.corpora.names import TRAIN
from cc_dagster.corpora.output.ledger import write_ledger
from cc_dagster.corpora.steps.step import Draft, Step
from cc_dagster.corpora.work.table import DocumentTable

NO_AMOUNT = {"documents": 0, "words": 0, "characters": 0}

_MOST_REASONS = 20
_MOST_HOSTS = 20


def write_accounts(draft: Draft, steps: Sequence[Step], sample: bytes) -> Corpus:
    """Replace the ledger and the sample, and return the report. Raises InputError if no row is left.

    The old ones go before any version is written, as they may hold an excluded page.
    """
    table = draft.table
    store = table.store
    versions = draft.share.versions
    store.delete([versions.sample, *versions.ledger_paths()])
    versions.mark_begun()
    ledger = [store.location(path) for path in write_ledger(table, versions)]
    if sample:
        store.write(versions.sample, sample)
    by_language = amounts(table, "coalesce(language, 'unknown')")
    if not by_language:
        dropped = ", ".join(f"{step} {count:,}" for step, count in table.dropped.items() if count)
        hint = f" {store.location(versions.sample)} has a sample of them." if sample else ""
        raise InputError(f"The steps dropped every document ({dropped}), so nothing was written.{hint}")
    total = {unit: sum(each[unit] for each in by_language.values()) for unit in NO_AMOUNT}
    hosts = table.execute(
        f"""SELECT host, count(*) AS n FROM remaining WHERE host IS NOT NULL
            GROUP BY host ORDER BY n DESC, host LIMIT {_MOST_HOSTS}"""
    )
    return replace(
        draft.share.inputs.report(versions.name),
        documents_kept=total["documents"],
        words=total["words"],
        characters=total["characters"],
        documents_dropped=sum(table.dropped.values()),
        dropped_by_step=table.dropped,
        dropped_by_reason=_reasons(
            table, [name for step in steps if step.shows_reasons for name in step.meanings]
        ),
        languages={language: each["documents"] for language, each in by_language.items()},
        by_language=by_language,
        by_split={TRAIN: total},
        top_hosts=dict(hosts),
        ledger_files=ledger,
        sample_file=store.location(versions.sample) if sample else None,
    )


def amounts(table: DocumentTable, group: str) -> dict[str, dict[str, int]]:
    """The documents, words and characters that are kept, by the values of this expression."""
    rows = table.execute(
        f"""SELECT {group} AS name, count(*) AS n, sum(words), sum(characters) FROM kept
            GROUP BY name ORDER BY n DESC, name"""
    )
    return {name: dict(zip(NO_AMOUNT, numbers, strict=True)) for name, *numbers in rows}


def _reasons(table: DocumentTable, steps: Sequence[str]) -> dict[str, dict[str, int]]:
    reasons: dict[str, dict[str, int]] = defaultdict(dict)
    for step, reason, count in table.execute(
        f"""SELECT step, reason, count(*) AS n FROM drops WHERE list_contains(?::VARCHAR[], step)
            GROUP BY step, reason
            QUALIFY row_number() OVER (PARTITION BY step ORDER BY n DESC, reason) <= {_MOST_REASONS}
            ORDER BY step, n DESC, reason""",
        steps,
    ):
        reasons[step][reason] = count
    return dict(reasons)
