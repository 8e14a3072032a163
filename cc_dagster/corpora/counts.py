"""What the report says of the rows that were kept and dropped, and the warnings that follow from it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.core.wording import plural, printable
from cc_dagster.corpora.duplicates import Crowd
from cc_dagster.corpora.names import OPTED_OUT, WHERE
from cc_dagster.corpora.options import Steps
from cc_dagster.corpora.splits import TRAIN, VALIDATION
from cc_dagster.corpora.table import DocumentTable

SAMPLE_ROWS = 20  # for each step
_MOST_REASONS = 20
_MOST_HOSTS = 20


class Dropped(NamedTuple):
    number: int
    step: str
    reason: str | None


def count_rows(table: DocumentTable, steps: Steps) -> dict[str, Any]:
    """Fields of the report."""
    by_language = _amounts(table, "coalesce(language, 'unknown')")
    found = _amounts(table, "split")
    names = [TRAIN] if steps.validation is None else [TRAIN, VALIDATION]
    hosts = table.execute(
        f"""SELECT host, count(*) AS n FROM documents WHERE host IS NOT NULL
            GROUP BY host ORDER BY n DESC, host LIMIT {_MOST_HOSTS}"""
    )
    return {
        "documents_kept": sum(each["documents"] for each in found.values()),
        "words": sum(each["words"] for each in found.values()),
        "characters": sum(each["characters"] for each in found.values()),
        "documents_dropped": sum(table.dropped.values()),
        "dropped_by_step": table.dropped,
        "dropped_by_reason": _reasons(table, [OPTED_OUT, *steps.filters]),
        "languages": {language: each["documents"] for language, each in by_language.items()},
        "by_language": by_language,
        "by_split": {name: found.get(name) or _amount(0, 0, 0) for name in names},
        "top_hosts": dict(hosts),
    }


def choose_sample(table: DocumentTable, steps: Steps) -> list[Dropped]:
    """Spread over the documents, and taking from each of a step's reasons in turn."""
    rows = table.execute(
        f"""SELECT number, step, if(step = '{WHERE}', NULL, reason) FROM (
                SELECT *, row_number() OVER (PARTITION BY step, reason ORDER BY hash(number)) AS turn
                FROM drops WHERE list_contains(?::VARCHAR[], step)
            ) WHERE turn <= {SAMPLE_ROWS}
            QUALIFY row_number() OVER (PARTITION BY step ORDER BY turn, reason) <= {SAMPLE_ROWS}
            ORDER BY step, reason, number""",
        steps.judges,
    )
    return [Dropped(*row) for row in rows]


def warnings(report: Corpus, steps: Steps, copies: Sequence[Crowd], sets: Sequence[Crowd]) -> Iterator[str]:
    advice = "Look them up in the ledger."
    if not steps.strip_boilerplate:
        advice = "If they share only a menu, --strip-boilerplate keeps them apart."
    if copies:
        yield f"One takedown removed many different URLs of one host as copies: {_named(copies)}. {advice}"
    if sets:
        yield f"One set of duplicates took many different URLs of one host: {_named(sets)}. {advice}"
    share = report.share_alone_on_host
    if share is not None and share >= 0.5:
        yield (
            f"{share:.0%} of the documents had no second page on their host in their crawl, so their menus "
            "stay. A sample of files has few such pairs. Read more files, or get whole sites with `pages`."
        )
    for name, amount in report.by_split.items():
        if not amount["documents"]:
            yield (
                f"No site fell to the split {name}, so it has no file. "
                "Whole sites go to one side: change the share of --validation, or read more sites."
            )


def _named(crowds: Sequence[Crowd]) -> str:
    return ", ".join(f"{plural(crowd.urls, 'URL')} of {printable(crowd.host)}" for crowd in crowds)


def _amounts(table: DocumentTable, group: str) -> dict[str, dict[str, int]]:
    rows = table.execute(
        f"""SELECT {group} AS name, count(*) AS n, sum(words), sum(characters) FROM kept
            GROUP BY name ORDER BY n DESC, name"""
    )
    return {name: _amount(*numbers) for name, *numbers in rows}


def _amount(documents: int, words: int, characters: int) -> dict[str, int]:
    return {"documents": documents, "words": words, "characters": characters}


def _reasons(table: DocumentTable, steps: Sequence[str]) -> dict[str, dict[str, int]]:
    reasons: dict[str, dict[str, int]] = defaultdict(dict)
    for step, reason, count in table.execute(
        f"""SELECT step, reason, count(*) AS n FROM drops WHERE list_contains(?, step) GROUP BY step, reason
            QUALIFY row_number() OVER (PARTITION BY step ORDER BY n DESC, reason) <= {_MOST_REASONS}
            ORDER BY step, n DESC, reason""",
        steps,
    ):
        reasons[step][reason] = count
    return dict(reasons)
