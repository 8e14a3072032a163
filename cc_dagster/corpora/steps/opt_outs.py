"""The step of `--opt-outs`, which drops the pages that their sites have closed to AI crawlers."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice
from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.core.wording import plural
from cc_dagster.corpora import opt_outs, robots
from cc_dagster.corpora.holdings import FINDERS
from cc_dagster.corpora.names import OPTED_OUT
from cc_dagster.corpora.options import require_extra
from cc_dagster.corpora.output.lock import Lock
from cc_dagster.corpora.output.markdown import as_code
from cc_dagster.corpora.steps.step import Draft, Instructions, Step
from cc_dagster.corpora.work.cache import DamagedPack, Pack, Shelf, read_pack
from cc_dagster.corpora.work.share import Share
from cc_dagster.inventory.graph import Inventory
from cc_dagster.jobs.job import Round, Run
from cc_dagster.store.base import Store
from cc_dagster.store.targets import Target

_ROBOTS = Round("robots", is_prepared=True)


class OptOuts(Step):
    """In a rebuild, the lock file's verdicts take the place of the robots.txt records."""

    round = _ROBOTS
    shows_reasons = True
    libraries = ("protego",)

    def __init__(self, instructions: Instructions) -> None:
        super().__init__(instructions)
        self.meanings = {OPTED_OUT: "Pages that their sites closed to AI crawlers."}
        self.crawl = self.options.opt_outs or ""
        self.is_on = bool(self.crawl)
        self.locked = instructions.lock.robots if instructions.lock else None

    @property
    def files(self) -> list[robots.RobotsFile]:
        return [robots.RobotsFile(*file) for file in self.planned]

    async def plan(self, store: Store, has_details: bool, run: Run) -> list[robots.RobotsFile]:
        if self.locked:
            return []
        require_extra(["protego", "brotli", "w3lib"])
        files = await offload(robots.held_files, Inventory(store, "tree", FINDERS), self.crawl, run.emit)
        if run.is_dry and not files:
            run.emit(
                Notice(f"The destination holds no robots.txt of {self.crawl}. A build says how to get them.")
            )
        return files

    def reads(self) -> Collection[Target]:
        return {file.target for file in self.files}

    async def prepare(self, share: Share) -> None:
        await share.cover(
            "reading robots.txt", Shelf(robots.records_folder), share.own(self.files), robots.read_files
        )

    async def work(self, share: Share) -> None:
        questions = await offload(opt_outs.handed_out_questions, share.work)
        if questions is None:
            raise DamagedPack("The list of URLs to check against robots.txt")
        await self._answers(share, questions)

    async def apply(self, draft: Draft) -> None:
        table = draft.table
        if self.locked:
            await offload(opt_outs.load_locked, table, self.locked)
        else:
            questions = await self._ask(draft)
            draft.wait_for(_ROBOTS)
            await offload(opt_outs.load_answers, table, await self._answers(draft.share, questions))
        await offload(opt_outs.drop_opted_out, table)

    def conclude(self, draft: Draft) -> None:
        table = draft.table
        versions = draft.share.versions
        hosts, documents = self.locked[1:] if self.locked else opt_outs.count_without_record(table)
        draft.facts |= {"hosts_without_robots": hosts, "documents_without_robots": documents}
        if documents and not self.locked:
            command = opt_outs.write_lacking(table, versions, self.crawl)
            advice = f" Unless you have tried it, this gets those that the crawl has:\n  {command}"
            draft.warnings.append(
                f"The corpus keeps {plural(documents, 'document')} on {plural(hosts, 'host')} for which the "
                f"destination has no usable robots.txt record of {self.crawl}.{advice if command else ''}"
            )
        closed = opt_outs.store_closed(table, draft.share.work.folder(self.name))
        draft.notes["robots"] = [closed, hosts, documents]

    def for_lock(self, store: Store, notes: Mapping[str, Any]) -> dict[str, Any]:
        packs, hosts, documents = notes["robots"]
        verdicts = opt_outs.RobotsVerdicts(
            lambda: (read_pack(store, Pack(*pack)) for pack in packs), hosts, documents
        )
        return {"robots": verdicts}

    def for_card(self, report: Corpus, lock: Lock) -> Iterator[str]:
        yield "## Opt-outs"
        if not lock.robots:
            yield "The build applied no opt-outs beyond those that Common Crawl's own crawler obeys."
            return
        agents = ", ".join(map(as_code, self.options.opt_out_agents))
        yield f"A page was dropped if its site's robots.txt in {self.crawl} closes it to any of {agents}."
        hosts, documents = lock.robots[1:]
        if documents:
            yield (
                f"**The coverage is partial.** There was no robots.txt record for {plural(hosts, 'host')}. "
                f"Their {plural(documents, 'document')} ({documents / report.documents_kept:.1%} of the "
                "corpus) were kept unchecked."
            )
        else:
            yield "Every host in the corpus had a robots.txt record, so 0 documents were kept unchecked."
        unknown = sum(
            file.rows for file in lock.inputs.files if file.recipe not in lock.inputs.detailed_recipes
        )
        if unknown < report.documents_read:
            yield "A page was also dropped if it opted out by itself, with `noai` or `tdm-reservation`."
        if unknown:
            yield (
                f"For {unknown:,} of the documents that were read, it is not known whether the page opted "
                "out by itself, in a header or a `<meta>` element."
            )

    async def _ask(self, draft: Draft) -> list[robots.Questions]:
        table = draft.table
        files = self.files
        draft.begin("finding each page's robots.txt")
        records = await offload(Shelf(robots.records_folder).covering, table.store, files)
        packs = await offload(opt_outs.load_records, table, files, records)
        await offload(opt_outs.follow_redirects, table)
        if not await offload(opt_outs.has_records, table):
            command = await offload(opt_outs.write_lacking, table, draft.share.versions, self.crawl)
            raise InputError(
                f"{table.store.root} holds no robots.txt record of {self.crawl}, so nothing was written. Get "
                f"those of the corpus's hosts, and build again:\n  {command or 'No host is left.'}\n"
                "If that finds none, the crawl did not visit these hosts: give --opt-outs another crawl."
            )
        return await offload(
            opt_outs.hand_out_questions, table, packs, self.options.opt_out_agents, draft.share.work
        )

    async def _answers(self, share: Share, questions: Sequence[robots.Questions]) -> list[Pack]:
        shelf = Shelf(robots.answers_folder)
        own = share.own(questions)
        agents = self.options.opt_out_agents
        await share.cover("applying robots.txt", shelf, own, robots.answer, lambda _: (agents,))
        return [slot.pack for slot in (await offload(shelf.covering, share.store, own)).values()]
