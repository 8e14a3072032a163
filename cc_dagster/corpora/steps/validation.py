"""The step of `--validation`, which sets whole sites aside in a second split."""

import hashlib
from collections.abc import Iterator

import pyarrow as pa

from cc_dagster.core.concurrency import offload
from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.core.wording import plural
from cc_dagster.corpora.names import TRAIN, VALIDATION
from cc_dagster.corpora.output.accounts import NO_AMOUNT, amounts
from cc_dagster.corpora.output.lock import Lock
from cc_dagster.corpora.output.markdown import amounts_table
from cc_dagster.corpora.steps.step import Draft, Instructions, Step
from cc_dagster.corpora.work.table import DocumentTable
from cc_dagster.crawls.place_names import registered_domain

_HOSTS = pa.schema({"host": pa.string()})


class Validation(Step):
    libraries = ("publicsuffixlist",)

    def __init__(self, instructions: Instructions) -> None:
        super().__init__(instructions)
        self.share = self.options.validation or 0
        self.is_on = bool(self.share)

    async def apply(self, draft: Draft) -> None:
        draft.begin("splitting")
        await offload(self._set_aside, draft.table)

    def conclude(self, draft: Draft) -> None:
        found = amounts(draft.table, "split")
        draft.facts["by_split"] = {name: found.get(name, NO_AMOUNT) for name in (TRAIN, VALIDATION)}
        draft.warnings += [
            f"No site fell to the split {name}, so it has no file. "
            "Whole sites go to one side: change the share of --validation, or read more sites."
            for name in (TRAIN, VALIDATION)
            if name not in found
        ]

    def for_card(self, report: Corpus, lock: Lock) -> Iterator[str]:
        yield "## Splits"
        if self.is_on:
            rows = report.by_split[VALIDATION]["documents"]
            yield (
                "Each registered domain is wholly in one split, by a hash of its name that gives "
                f"{self.share * 100:g}% of all sites to `{VALIDATION}`. That came to {plural(rows, 'row')}, "
                f"or {rows / report.documents_kept:.2%} of the corpus."
            )
        else:
            yield "All rows are in one split."
        yield amounts_table("split", report.by_split)

    def _set_aside(self, table: DocumentTable) -> None:
        def chosen(rows: pa.Table) -> pa.Table:
            hosts = [host for host in rows["host"].to_pylist() if _rank(registered_domain(host)) < self.share]
            return pa.table([hosts], _HOSTS)

        table.execute("CREATE TABLE aside (host VARCHAR)")
        hosts = table.stream("SELECT DISTINCT host FROM remaining WHERE host IS NOT NULL", _HOSTS)
        table.insert("aside", map(chosen, hosts))
        table.fill("split", f"SELECT number, '{VALIDATION}' FROM remaining SEMI JOIN aside USING (host)")


def _rank(site: str) -> float:
    """A site's lot, from 0 to 1. Never change it, or sites would change sides as a corpus grows."""
    return int.from_bytes(hashlib.sha256(site.encode()).digest()[:6], "big") / (1 << 48)
