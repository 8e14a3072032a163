"""One pass through the steps in their order, on the documents' signatures."""

from dataclasses import replace
from typing import Any

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.core.wording import plural
from cc_dagster.corpora import bands, counts, duplicates, line_counts, opt_outs, picking, rounds, stripping
from cc_dagster.corpora.choice import Choice
from cc_dagster.corpora.ledger import write_ledger
from cc_dagster.corpora.opt_outs import RobotsVerdicts
from cc_dagster.corpora.packs import Pack, Shelf
from cc_dagster.corpora.robots import Questions, records_folder
from cc_dagster.corpora.signatures import signatures_folder
from cc_dagster.corpora.splits import find_validation_hosts
from cc_dagster.corpora.stages import Stages
from cc_dagster.corpora.table import DocumentTable
from cc_dagster.corpora.writer import plan_data_files, sample_lines
from cc_dagster.jobs.job import Round


async def choose_rows(stages: Stages, locked: RobotsVerdicts | None, until: Round | None) -> Choice | None:
    """Also replaces the ledger and the sample. `locked` takes the place of the robots.txt records.

    Returns None if it stopped early, having prepared the round `until`.

    Raises:
        DamagedPack: It has been deleted, so another call computes it again.
    """
    choice = await offload(Choice.handed_out, stages.work)
    if choice:
        return choice
    await stages.first_round()
    with stages.open_table() as table:
        choice = await _Pass(stages, table, locked).run(until)
    if choice:
        await offload(choice.hand_out, stages.work)
    return choice


class _Pass:
    def __init__(self, stages: Stages, table: DocumentTable, locked: RobotsVerdicts | None) -> None:
        self._stages = stages
        self._steps = stages.steps
        self._versions = stages.versions
        self._work = stages.work
        self._table = table
        self._locked = locked
        self._facts: dict[str, Any] = {}  # fields of the report
        self._warnings: list[str] = []
        self._copies: list[duplicates.Crowd] = []

    async def run(self, until: Round | None) -> Choice | None:
        stages = self._stages
        table = self._table
        steps = self._steps
        signatures = Shelf(signatures_folder)
        self._begin("reading signatures")
        detailed = stages.inputs.detailed_recipes
        matched = await offload(picking.load_documents, table, signatures, stages.exclusions, detailed)

        # The next three steps look at all documents, so they come before anything is dropped.
        if steps.opt_outs:
            questions = [] if self._locked else await self._ask_robots()
            if until == rounds.ROBOTS:
                return None
            await self._find_opted_out(questions)
        if steps.newest:
            await offload(duplicates.find_older_captures, table)
        if steps.strip_boilerplate:
            await offload(line_counts.identify_pages, table)
            await offload(line_counts.send_pages, table, self._work)
            if until == rounds.LINES:
                return None
            await self._strip()

        await self._match_bands()
        excluded = await self._drop_excluded() if len(stages.exclusions) else None
        await offload(picking.drop_unwanted, table, steps)
        if steps.strip_boilerplate:
            self._facts |= await offload(stripping.drop_emptied, table)
        if steps.judges and steps.judges_need_all_documents:
            await offload(table.export, "SELECT number FROM drops", self._work.dropped)
        if until == rounds.FILTERS:
            return None
        if steps.judges:
            await stages.verdicts()
            self._begin("reading verdicts")
            await offload(picking.apply_verdicts, table, self._work.verdicts, steps)
        return await self._choose(matched, excluded)

    async def _ask_robots(self) -> list[Questions]:
        table = self._table
        files = self._stages.robots_files
        self._begin("finding each page's robots.txt")
        records = await offload(Shelf(records_folder).covering, table.store, files)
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
        return await offload(
            opt_outs.hand_out_questions, table, packs, self._steps.opt_out_agents, self._work
        )

    async def _find_opted_out(self, questions: list[Questions]) -> None:
        if self._locked:
            await offload(opt_outs.load_locked, self._table, self._locked)
        else:
            await offload(opt_outs.load_answers, self._table, await self._stages.robots_answers(questions))
        await offload(opt_outs.find_opted_out, self._table)

    async def _strip(self) -> None:
        await self._stages.count_lines(self._table)
        await self._stages.cuts()
        self._begin("reading signatures")
        await offload(stripping.take_new_measures, self._table, self._work.cuts)

    async def _match_bands(self) -> None:
        stages = self._stages
        if stages.needs_bands:
            await stages.send_bands()
            await stages.match_bands(self._table)
        await offload(bands.load_matches, self._table, self._work.matches if stages.needs_bands else None)

    async def _drop_excluded(self) -> picking.Excluded:
        self._begin("finding copies of excluded pages")
        self._copies = await offload(duplicates.find_copies, self._table)
        return await offload(picking.drop_excluded, self._table, self._work.chosen)

    async def _choose(self, matched: picking.Matched, excluded: picking.Excluded | None) -> Choice:
        table = self._table
        steps = self._steps
        self._begin("finding duplicates")
        await offload(duplicates.drop_repeated_records, table)
        sets = await offload(duplicates.deduplicate, table, steps.dedup)
        await offload(find_validation_hosts, table, steps.validation)
        await offload(picking.list_kept, table)
        files, picks = await offload(plan_data_files, table, steps.validation is not None, self._work.chosen)

        self._begin("writing the ledger")
        closed = await offload(self._account_for_robots) if steps.opt_outs else None
        report = replace(await offload(self._account), largest_duplicate_sets=sets.largest)
        return Choice(
            files=files,
            picks=picks,
            has_edits=bool(await offload(table.execute, "FROM edits LIMIT 1")),
            report=report,
            warnings=[*self._warnings, *counts.warnings(report, steps, self._copies, sets.crowds)],
            matched=matched,
            excluded=excluded,
            closed=closed,
        )

    def _account_for_robots(self) -> list[Pack]:
        hosts, documents = self._locked[1:] if self._locked else opt_outs.count_without_record(self._table)
        self._facts |= {"hosts_without_robots": hosts, "documents_without_robots": documents}
        if documents and not self._locked:
            crawl = str(self._steps.opt_outs)
            command = opt_outs.write_lacking(self._table, self._versions, crawl)
            advice = f" Unless you have tried it, this gets those that the crawl has:\n  {command}"
            self._warnings.append(
                f"The corpus keeps {plural(documents, 'document')} on {plural(hosts, 'host')} for which the "
                f"destination has no usable robots.txt record of {crawl}.{advice if command else ''}"
            )
        else:
            self._versions.clear_robots_urls()
        return opt_outs.store_closed(self._table, self._work.chosen)

    def _account(self) -> Corpus:
        """The old sample and ledger go before any version is written, as they may hold an excluded page."""
        table = self._table
        store = table.store
        versions = self._versions
        store.delete([versions.sample, *versions.ledger_paths()])
        versions.mark_begun()
        ledger = [store.location(path) for path in write_ledger(table, versions)]
        sample = counts.choose_sample(table, self._steps)
        if sample:
            cuts = self._work.cuts if self._steps.strip_boilerplate else None
            store.write(versions.sample, sample_lines(store, table.files, sample, cuts))
        report = replace(
            self._stages.inputs.report(versions.name),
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

    def _begin(self, stage: str) -> None:
        self._stages.meter.begin(stage, 1, "steps")
