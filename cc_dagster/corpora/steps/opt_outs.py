"""The step of `--opt-outs`, which drops the pages that their sites have closed to AI crawlers."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from cc_dagster.core.concurrency import offload
from cc_dagster.core.events import Notice
from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.core.wording import plural
from cc_dagster.corpora.names import OPTED_OUT
from cc_dagster.corpora.options import require_extra
from cc_dagster.corpora.output.lock import CLOSED_HASHES, Lock, RobotsVerdicts
from cc_dagster.corpora.output.markdown import as_code
from cc_dagster.corpora.robots import records, verdicts
from cc_dagster.corpora.robots.finding import ORIGIN, RobotsFinder
from cc_dagster.corpora.steps.step import Draft, Instructions, Step
from cc_dagster.corpora.work.cache import DamagedPack, Pack, Shelf, read_pack, write_pack
from cc_dagster.corpora.work.share import Share
from cc_dagster.corpora.work.table import DocumentTable
from cc_dagster.jobs.job import Round, Run
from cc_dagster.origin.discovery import resolve_crawls
from cc_dagster.queries.gone import url_hash_in_sql
from cc_dagster.store.base import Store
from cc_dagster.store.targets import Target

_ROBOTS = Round("robots")


class OptOuts(Step):
    """In a rebuild, the lock file's verdicts take the place of the robots.txt records."""

    round = _ROBOTS
    shows_reasons = True

    def __init__(self, instructions: Instructions) -> None:
        super().__init__(instructions)
        self.meanings = {OPTED_OUT: "Pages that their sites closed to AI crawlers."}
        self.is_on = bool(self.options.opt_outs)
        self.locked = instructions.lock.robots if instructions.lock else None

    @property
    def files(self) -> list[records.RobotsFile]:
        """Those that were there when the run was planned."""
        return [records.RobotsFile(*file) for file in self.planned["files"]]

    async def plan(self, store: Store, columns: pa.Schema, run: Run) -> dict[str, Any]:
        named = str(self.options.opt_outs)
        if self.locked:
            return {"crawls": self.locked.crawls or [named], "files": []}
        require_extra(["brotli", "w3lib"])
        crawls = sorted(await resolve_crawls(named, run.settings, run.emit))
        files = []
        for crawl in crawls:
            held = await offload(records.held_files, store, crawl)
            if run.is_dry and not await offload(records.is_whole_subset, store, held):
                run.emit(Notice(f"A build would also fetch the robots.txt records of {crawl} that it lacks."))
            files += held
        return {"crawls": crawls, "files": files}

    def reads(self) -> Collection[Target]:
        return {file.target for file in self.files}

    async def prepare(self, share: Share) -> None:
        shelf = Shelf(records.records_folder)
        await share.cover("reading robots.txt", shelf, share.own(self.files), records.read_files)

    async def work(self, share: Share) -> None:
        if self.locked:
            return
        questions = await offload(verdicts.handed_out_questions, share.work)
        if questions is None:
            raise DamagedPack("The list of URLs to check against robots.txt")
        await self._answers(share, questions)

    async def apply(self, draft: Draft) -> None:
        table = draft.table
        if self.locked:
            closed = self.locked.closed()
        else:
            finder = RobotsFinder(draft)
            await finder.find(self.planned["crawls"])
            agents = self.options.opt_out_agents
            questions = await offload(
                verdicts.hand_out_questions, table, finder.packs, agents, draft.share.work
            )
            draft.wait_for(_ROBOTS)
            closed = (read_pack(table.store, pack) for pack in await self._answers(draft.share, questions))
        await offload(_drop_opted_out, table, closed)

    def conclude(self, draft: Draft) -> None:
        table = draft.table
        crawls = self.planned["crawls"]
        hosts, documents = self.locked[1:3] if self.locked else _count_without_record(table)
        ((without_signals,),) = table.execute(
            """SELECT count(*) FROM remaining
               ANTI JOIN (SELECT id FROM documents WHERE opt_out IS NOT NULL) USING (id)"""
        )
        draft.facts |= {
            "hosts_without_robots": hosts,
            "documents_without_robots": documents,
            "documents_without_signals": without_signals,
        }
        if documents and not self.locked:
            draft.warnings.append(
                f"The corpus keeps {plural(documents, 'document')} on {plural(hosts, 'host')} unchecked, as "
                f"there is no usable robots.txt record of them in {', '.join(crawls)}. More crawls in "
                "--opt-outs may have one."
            )
        folder = draft.share.work.folder(self.name)
        pieces = table.stream(
            "SELECT url_hash, min(reason) AS reason FROM closed GROUP BY 1 ORDER BY 1", CLOSED_HASHES
        )
        packs = [write_pack(table.store, folder, [], CLOSED_HASHES, [rows], {}) for rows in pieces]
        draft.notes["robots"] = [packs, hosts, documents, crawls]

    def for_lock(self, store: Store, notes: Mapping[str, Any]) -> dict[str, Any]:
        packs, *coverage = notes["robots"]
        return {
            "robots": RobotsVerdicts(lambda: (read_pack(store, Pack(*pack)) for pack in packs), *coverage)
        }

    def for_card(self, report: Corpus, lock: Lock) -> Iterator[str]:
        yield "## Opt-outs"
        if not lock.robots:
            yield "The build applied no opt-outs beyond those that Common Crawl's own crawler obeys."
            return
        _, hosts, documents, crawls = lock.robots
        agents = ", ".join(map(as_code, self.options.opt_out_agents))
        yield (
            f"A page was dropped if its site's newest usable robots.txt in {', '.join(crawls)} closes it to "
            f"any of {agents}, or forbids training on it with `Content-Signal` or `Content-Usage`."
        )
        if documents:
            yield (
                f"**The coverage is partial.** There was no robots.txt record for {plural(hosts, 'host')}. "
                f"Their {plural(documents, 'document')} ({documents / report.documents_kept:.1%} of the "
                "corpus) were kept unchecked."
            )
        else:
            yield "Every host in the corpus had a robots.txt record, so 0 documents were kept unchecked."
        unknown = report.documents_without_signals or 0
        if unknown < report.documents_kept:
            yield "A page was also dropped if it opted out by itself, in a header or a `<meta>` element."
        if unknown:
            yield (
                f"For {unknown:,} of the corpus's documents, it is not known whether the page opted out by "
                "itself, in a header or a `<meta>` element."
            )

    async def _answers(self, share: Share, questions: Sequence[verdicts.Questions]) -> list[Pack]:
        shelf = Shelf(verdicts.answers_folder)
        own = share.own(questions)
        agents = self.options.opt_out_agents
        await share.cover("applying robots.txt", shelf, own, verdicts.answer, lambda _: (agents,))
        return [slot.pack for slot in (await offload(shelf.covering, share.store, own)).values()]


def _drop_opted_out(table: DocumentTable, closed: Iterable[pa.Table]) -> None:
    """Drop the closed pages. A page's own signal counts for every copy of the record that has it."""
    table.create("closed", itertools.chain([CLOSED_HASHES.empty_table()], closed))
    table.drop(
        OPTED_OUT,
        f"""SELECT number, min(reason), NULL FROM (
                SELECT number, reason FROM documents JOIN closed ON {url_hash_in_sql("url")} = closed.url_hash
                UNION ALL
                SELECT number, 'the page: ' || signals FROM documents JOIN (
                    SELECT id, opt_out AS signals FROM documents WHERE opt_out != ''
                ) USING (id)
            ) GROUP BY number""",
    )


def _count_without_record(table: DocumentTable) -> tuple[int, int]:
    """The hosts and the documents, among those that are left."""
    ((hosts, documents),) = table.execute(
        f"""SELECT count(DISTINCT host), count(*) FROM remaining
            ANTI JOIN (SELECT origin FROM starts JOIN rulings USING (start)) ON origin = {ORIGIN}"""
    )
    return hosts, documents
