"""One pass through the steps in their order, which gives the rows to write and the account of them."""

import contextlib
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import duckdb
import pyarrow as pa

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.core.wording import plural, printable
from cc_dagster.corpora import counts, duplicates, opt_outs, picking, stripping
from cc_dagster.corpora.database import connect
from cc_dagster.corpora.ledger import write_ledger
from cc_dagster.corpora.minhash import BANDS
from cc_dagster.corpora.opt_outs import RobotsVerdicts
from cc_dagster.corpora.packs import Coverage
from cc_dagster.corpora.splits import find_validation_hosts
from cc_dagster.corpora.stages import Stages
from cc_dagster.corpora.table import DocumentTable
from cc_dagster.corpora.verdicts import Marks
from cc_dagster.corpora.versions import Versions
from cc_dagster.corpora.writer import Planned, plan_data_files, sample_lines


@dataclass(frozen=True, kw_only=True)
class Choice:
    planned: Planned
    report: Corpus
    matched: picking.Matched
    excluded: picking.Excluded | None
    robots: RobotsVerdicts | None


async def choose_rows(
    stages: Stages, versions: Versions, locked: RobotsVerdicts | None, emit: OnEvent
) -> Choice:
    """Also replaces the ledger and the sample. `locked` takes the place of the robots.txt records.

    Raises:
        DamagedPack: It has been deleted, so another call computes it again.
    """
    signatures = await stages.signatures(stages.inputs.files)
    with _open_table(stages, versions) as table:
        return await _Pass(stages, versions, table, locked, emit).run(signatures)


class _Pass:
    def __init__(
        self,
        stages: Stages,
        versions: Versions,
        table: DocumentTable,
        locked: RobotsVerdicts | None,
        emit: OnEvent,
    ) -> None:
        self._stages = stages
        self._steps = stages.steps
        self._versions = versions
        self._table = table
        self._locked = locked
        self._emit = emit
        self._facts: dict[str, Any] = {}  # fields of the report

    async def run(self, signatures: Coverage) -> Choice:
        table = self._table
        steps = self._steps
        inputs = self._stages.inputs
        exclusions = self._stages.exclusions
        self._begin("reading signatures", _packs_in(signatures))
        matched = await offload(
            picking.load_documents, table, signatures, exclusions, inputs.detailed_recipes
        )

        # These three look at all documents, so they come before anything is dropped.
        closed = await self._find_opted_out() if steps.opt_outs else None
        if steps.newest:
            await offload(duplicates.find_older_captures, table)
        cuts = await self._strip() if steps.strip_boilerplate else {}

        excluded = None
        if len(exclusions):
            self._begin("finding copies of excluded pages", 1 + BANDS)
            excluded = await offload(picking.drop_excluded, table)
        await offload(picking.drop_unwanted, table, steps)
        if steps.strip_boilerplate:
            self._facts |= await offload(stripping.drop_emptied, table)
        edits = await self._judge(cuts) if steps.judges else {}

        self._begin("finding duplicates", 1 + BANDS)
        await offload(duplicates.drop_repeated_records, table)
        sets = await offload(duplicates.deduplicate, table, steps.dedup)
        await offload(find_validation_hosts, table, steps.validation)
        await offload(picking.list_kept, table)
        folder = f"{self._stages.work}-planned"
        planned = await offload(plan_data_files, table, steps.validation is not None, cuts, edits, folder)

        self._begin("writing the ledger", 1)
        robots = None if closed is None else await self._account_for_robots(closed)
        report = replace(await offload(self._account, cuts), largest_duplicate_sets=sets.largest)
        for warning in counts.warnings(report, steps, excluded.crowds if excluded else [], sets.crowds):
            self._emit(Notice(warning))
        return Choice(planned=planned, report=report, matched=matched, excluded=excluded, robots=robots)

    async def _find_opted_out(self) -> pa.Table:
        """Returns the hashes of the URLs that a robots.txt closes."""
        closed = self._locked.closed if self._locked else await self._apply_robots()
        await offload(opt_outs.find_opted_out, self._table, closed)
        return closed

    async def _apply_robots(self) -> pa.Table:
        table = self._table
        files = self._stages.robots_files
        records = await self._stages.robots_records(files)
        self._begin("finding each page's robots.txt", 2 * _packs_in(records) + 1)
        packs = await offload(opt_outs.load_records, table, files, records)
        await offload(opt_outs.follow_redirects, table)
        crawl = self._steps.opt_outs
        if not await offload(opt_outs.has_records, table):
            command = await offload(opt_outs.write_lacking, table, self._versions, str(crawl))
            raise InputError(
                f"{table.store.root} holds no robots.txt record of {crawl}, so nothing was written. Get "
                f"those of the corpus's hosts, and build again:\n  {command or 'No host is left.'}\n"
                "If that finds none, the crawl did not visit these hosts: give --opt-outs another crawl."
            )
        folder = f"{self._stages.work}-questions"
        questions = await offload(opt_outs.store_questions, table, packs, self._steps.opt_out_agents, folder)
        return await offload(opt_outs.hashes_of_closed, table, await self._stages.robots_answers(questions))

    async def _account_for_robots(self, closed: pa.Table) -> RobotsVerdicts:
        robots = self._locked or RobotsVerdicts(
            closed, *await offload(opt_outs.count_without_record, self._table)
        )
        self._facts["hosts_without_robots"] = robots.hosts_without_record
        self._facts["documents_without_robots"] = robots.documents_without_record
        if robots.documents_without_record and not self._locked:
            crawl = str(self._steps.opt_outs)
            command = await offload(opt_outs.write_lacking, self._table, self._versions, crawl)
            advice = f" Unless you have tried it, this gets those that the crawl has:\n  {command}"
            self._emit(
                Notice(
                    f"The corpus keeps {plural(robots.documents_without_record, 'document')} on "
                    f"{plural(robots.hosts_without_record, 'host')} for which the destination has no usable "
                    f"robots.txt record of {crawl}.{advice if command else ''}"
                )
            )
        else:
            await offload(self._versions.clear_robots_urls)
        return robots

    async def _strip(self) -> Coverage:
        lines = await self._stages.lines(self._stages.inputs.files)
        self._begin("finding shared lines", 2 * _packs_in(lines))
        shared = await offload(stripping.find_shared_lines, self._table, lines, f"{self._stages.work}-shared")
        cuts = await self._stages.cuts(shared)
        self._begin("reading signatures", _packs_in(cuts))
        await offload(stripping.take_new_signatures, self._table, cuts)
        return cuts

    async def _judge(self, cuts: Coverage) -> Coverage:
        """Returns the verdicts that hold a new text."""
        dropped: Coverage = {}
        if self._steps.judges_need_all_documents:
            folder = f"{self._stages.work}-dropped"
            dropped = await offload(self._table.export, "SELECT number FROM drops", pa.schema([]), folder)
        verdicts = await self._stages.verdicts(self._stages.inputs.files, Marks(dropped, cuts))
        self._begin("reading verdicts", _packs_in(verdicts))
        return await offload(picking.apply_verdicts, self._table, verdicts, self._steps)

    def _account(self, cuts: Coverage) -> Corpus:
        """The old sample and ledger go before any version is written, as they may hold an excluded page."""
        table = self._table
        store = table.store
        versions = self._versions
        store.delete([versions.sample, *versions.ledger_paths()])
        versions.mark_begun()
        ledger = [store.location(path) for path in write_ledger(table, versions)]
        sample = counts.choose_sample(table, self._steps)
        if sample:
            store.write(versions.sample, sample_lines(store, table.files, sample, cuts))
        report = replace(
            self._stages.inputs.report(versions.name),
            documents_hashed=self._stages.hashed,
            ledger_files=ledger,
            sample_file=store.location(versions.sample) if sample else None,
            **counts.count_rows(table, self._steps),
            **self._facts,
        )
        if not report.documents_kept:
            dropped = ", ".join(f"{step} {count:,}" for step, count in table.dropped.items() if count)
            hint = f" {report.sample_file} has a sample of them." if sample else ""
            raise InputError(f"The steps dropped every document ({dropped}), so nothing was written.{hint}")
        return report

    def _begin(self, stage: str, steps: int) -> None:
        self._stages.meter.begin(stage, steps, "steps")


def _packs_in(coverage: Coverage) -> int:
    return len({slot.pack for slot in coverage.values()})


@contextlib.contextmanager
def _open_table(stages: Stages, versions: Versions) -> Iterator[DocumentTable]:
    spill = versions.staging.with_name("spill")
    shutil.rmtree(spill, ignore_errors=True)
    spill.parent.mkdir(parents=True, exist_ok=True)
    try:
        with connect(stages.pool.size, spill) as database:
            yield DocumentTable(stages.store, database, stages.inputs.files, stages.meter.advance)
    except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
        raise OSError(f"DuckDB ran out of room in {spill}, or of memory: {printable(error)}") from None
