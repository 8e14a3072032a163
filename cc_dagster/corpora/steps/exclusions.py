"""The step of `--exclude`, which drops the sites and pages that the exclusion files name."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from cc_dagster.core.concurrency import offload
from cc_dagster.core.events import OnEvent
from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.corpora.holdings import FINDERS
from cc_dagster.corpora.names import COPIES, EXCLUDE
from cc_dagster.corpora.steps.step import Draft, Instructions, Step
from cc_dagster.corpora.still_held import Excluded, Search
from cc_dagster.corpora.work.share import Share
from cc_dagster.corpora.work.signatures import PLACES
from cc_dagster.corpora.work.table import NUMBERS
from cc_dagster.crawls.exclusions import Exclusions
from cc_dagster.inventory.graph import Inventory
from cc_dagster.store.base import Store

NAMED_PAGES = "SELECT number FROM excluded WHERE is_page"
"""The documents that a line names by their URL or id. Only those take their copies with them."""


class Exclude(Step):
    def __init__(self, instructions: Instructions) -> None:
        super().__init__(instructions)
        self.meanings = {EXCLUDE: "Pages and sites that the exclusion file names."}
        self.exclusions = instructions.exclusions
        self.is_on = bool(len(self.exclusions))

    async def apply(self, draft: Draft) -> None:
        draft.begin("matching exclusions")
        await offload(self._drop_matching, draft)

    def conclude(self, draft: Draft) -> None:
        """Notes where the excluded pages and their copies came from, for the search that `finish` makes."""
        table = draft.table
        taken = f"SELECT number FROM drops WHERE step IN ('{EXCLUDE}', '{COPIES}')"
        by_file = np.zeros(len(table.files), np.int64)
        for rows in table.stream(taken, NUMBERS):
            np.add.at(by_file, table.files_of(rows["number"].to_numpy()), 1)
        by_folder = Counter[str]()
        for file, count in zip(table.files, by_file.tolist(), strict=True):
            by_folder[file.folder] += count
        records = table.execute(
            f"""SELECT id, file_path, "offset" FROM documents WHERE number IN (
                    {NAMED_PAGES} UNION SELECT number FROM drops WHERE step = '{COPIES}'
                )"""
        )
        by_archive = table.execute(
            f"SELECT file_path, count(DISTINCT id) FROM documents WHERE number IN ({taken}) GROUP BY ALL"
        )
        draft.notes["excluded"] = Excluded(records, dict(by_archive), by_folder)

    def for_lock(self, store: Store, notes: Mapping[str, Any]) -> dict[str, Any]:
        return {"exclusions": Exclusions.from_text(notes["exclusions_for_lock"])}

    async def finish(self, share: Share, notes: Mapping[str, Any], report: Corpus, emit: OnEvent) -> Corpus:
        inventory = Inventory(share.store, "tree", FINDERS)
        excluded = Excluded(*notes["excluded"])
        search = Search(inventory, share.inputs, excluded, self.exclusions, str(report.data_version))
        still_held, in_archives = await search.run(share.pool, share.meter, emit)
        account = await offload(self.exclusions.account, Exclusions.from_text(notes["exclusions_matched"]))
        return replace(report, still_held=still_held, still_in_archives=in_archives, **account)

    def _drop_matching(self, draft: Draft) -> None:
        table = draft.table
        for_lock = [Exclusions()]  # they leave out the same documents, and tell of no others
        listed = [Exclusions()]

        def matching() -> Iterator[pa.Table]:
            schema = pa.schema([*NUMBERS, *PLACES])
            for rows in table.stream(f"SELECT {', '.join(schema.names)} FROM documents", schema):
                matches = self.exclusions.match(rows)
                for_lock.append(Exclusions(matches.hashes))
                listed.append(Exclusions(matches.listed))
                found = pa.table({"number": rows["number"], "is_page": matches.pages})
                yield found.filter(matches.sites | matches.pages)

        table.execute("CREATE TABLE excluded (number BIGINT, is_page BOOLEAN)")
        table.insert("excluded", matching())
        table.drop(EXCLUDE, "SELECT number, NULL, NULL FROM excluded")
        draft.notes["exclusions_for_lock"] = Exclusions.joined(for_lock).as_text()
        draft.notes["exclusions_matched"] = Exclusions.joined(listed).as_text()
