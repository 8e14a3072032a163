"""The job that scans: the loop over sources, with a reader that makes a table's rows."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import CommonCrawlError, InputError
from cc_dagster.core.events import Notice
from cc_dagster.core.reports.scan import ScanReport
from cc_dagster.core.wording import printable
from cc_dagster.crawls.exclusions import Exclusions
from cc_dagster.documents.filters import LanguageFilter
from cc_dagster.documents.language_watch import LanguageWatch, require_language_data
from cc_dagster.jobs.job import Plan, Run
from cc_dagster.sources.finished import Finished, sources_in
from cc_dagster.sources.job import SourcesJob
from cc_dagster.sources.loop import Loop
from cc_dagster.sources.manifest import Output
from cc_dagster.sources.outputs import FolderItem, Outputs
from cc_dagster.store.layout import claim_tree
from cc_dagster.tables.definition import EDITED, Definition
from cc_dagster.tables.preview import first_rows
from cc_dagster.tables.scan import Scan
from cc_dagster.tables.supervision import Supervisor, check_function
from cc_dagster.tables.table import Note, Table, TableOutputs
from cc_dagster.tables.upkeep import bring_in_line, changes_to, drop_other_versions, drop_snapshots, empty

Replacing = Literal["never", "if_changed", "always"]  # when the table is started afresh


@dataclass(kw_only=True, eq=False)
class ScanJob(SourcesJob[ScanReport]):
    """Scans one crawl into one table."""

    scan: Scan
    replacing: Replacing = "never"
    keep_finished: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_language_data(self.crawl_subset, self.scan.definition.languages)
        self.table = Table(self.store, self.scan.name)
        self.schema = self.scan.first_schema
        self._estimate: float | None = None
        self._preview: Sequence[Mapping[str, str | None]] = ()

    def _outputs(self) -> Outputs:
        return TableOutputs(self.store, self.crawl_subset, self.scan.name)

    async def plan(self, run: Run) -> Plan:
        """Check and define the table. Nothing is deleted until the function and the sources are found."""
        is_replaced = await offload(self._must_be_replaced)
        if self.scan.function:
            await check_function(self.scan.function)
        plan = await super().plan(run)
        if is_replaced:
            verb = "would be" if run.is_dry else "is"
            run.emit(Notice(f"The table {self.scan.name} {verb} started afresh."))
        if not run.is_dry:
            await offload(self._define, is_replaced, run.id)
        elif is_replaced:
            self._finished = Finished(_Emptied(self.store, self.crawl_subset, self.scan.name))
        return Plan({**plan.options, "definition": self.scan.definition.record()}, plan.items)

    async def estimate(self, plan: Plan, run: Run) -> None:
        await self._scan(plan, run)
        kind = self.scan.kind
        if kind:
            self._estimate = round(kind.seconds_for_a_megabyte * self._bytes_to_read / 1e6, 1)

    async def work(self, plan: Plan, run: Run) -> None:
        changes = list(Definition.from_record(plan.options["definition"]).changes_to(self.scan.definition))
        if changes:
            raise InputError(
                f"This run was planned otherwise: {'; '.join(changes)}. Give every worker the same files."
            )
        try:
            await self._scan(plan, run)
        except CommonCrawlError:
            with contextlib.suppress(CommonCrawlError, OSError):  # the finished sources must open together
                await offload(bring_in_line, self.table, self.scan)
            raise
        self._require_success()
        if self._watch:
            self._watch.check_whole(self._totals)
        self._warn_of_unknown_columns(run)

    def finish(self, jobs: Sequence[Self]) -> None:
        for job in jobs[:-1] if self.scan.function else ():  # a later crawl may have widened their files
            assert job._loop
            job._collect(job._loop)
        self._write_snapshot(jobs, {"table": self.scan.name, "definition": self.scan.definition.record()})
        self._preview = first_rows(self.store, self._snapshot_rows(jobs))

    def report(self) -> ScanReport:
        totals = self._totals
        files = self.store.location(f"{self.table.folder}/*/*.parquet").replace("'", "''")
        return ScanReport(
            **self._shared_report(),
            name=self.scan.name,
            description=self.scan.definition.describe(),
            location=self.store.location(self.outputs.folder),
            query=f"SELECT * FROM '{files}'",
            sources_scanned=self._sources_read,
            records_scanned=totals.counts["records"],
            rows=totals.rows,
            rows_dropped=totals.counts["rows_made"] - totals.rows,
            columns={field.name: str(field.type) for field in self.schema},
            preview=tuple(self._preview),
            estimated_cpu_seconds=self._estimate,
        )

    def _must_be_replaced(self) -> bool:
        """Whether to start afresh. Raises InputError for a change that the user has not allowed."""
        changes = changes_to(self.table, self.scan)
        if self.replacing == "always" or (changes and self.replacing == "if_changed"):
            return self.table.has_files()
        is_only_edited = changes == [EDITED.format(self.scan.definition.rows)]
        if changes and not (is_only_edited and self.keep_finished):
            keep = " If the edit changes no row of a finished source, add --keep-finished." * is_only_edited
            raise InputError(
                f"The table {self.scan.name} was made otherwise: {'; '.join(changes)}. Add --replace to "
                f"delete its rows and start afresh, or give this table another --name.{keep}"
            )
        return False

    def _define(self, is_replaced: bool, run_id: str) -> None:
        table = self.table
        definition = self.scan.definition
        claim_tree(self.store)
        if is_replaced:
            empty(table, run_id)
        has_files = table.has_files()
        if not has_files:
            drop_snapshots(table, definition)

        def defined(old: Note | None) -> Note:
            is_kept = old and (has_files or (old.definition == definition and self.replacing != "always"))
            return Note(definition, old.schema if old and is_kept else self.scan.first_schema)

        table.change_note(defined)
        table.save_exclusions(self.scan.sites.exclusions or Exclusions())

    async def _scan(self, plan: Plan, run: Run) -> None:
        definition = self.scan.definition
        languages = LanguageFilter(definition.languages, definition.any_language)
        # The few records that a pattern lets through say nothing of a crawl's languages.
        self._watch = None if definition.grep else LanguageWatch(self.crawl_subset, languages, run.emit)
        await self._read_sources(plan, run, Supervisor(self.scan, self.table, run.emit))

    def _check_new(self, output: Output) -> None:
        if self._watch:
            self._watch.check_so_far(self._totals)

    def _collect(self, loop: Loop) -> None:
        if not loop.run.is_dry:
            drop_other_versions(self.outputs, (source for source, _ in sources_in(self._supplied.files)))
            if not loop.run.shard:
                bring_in_line(self.table, self.scan)
            self.schema = self.table.widen(self.scan.definition, self.schema)
        super()._collect(loop)

    def _warn_of_unknown_columns(self, run: Run) -> None:
        where = self.scan.definition.where
        if where and self.scan.function and self._totals.counts["rows_made"] and not self._totals.rows:
            from cc_dagster.tables.conditions import unknown_columns

            for name in unknown_columns(where, self.schema):
                run.emit(Notice(f"--where names '{printable(name)}', for which no row has had a value."))


class _Emptied(TableOutputs):
    """A folder as a dry run of --replace must see it."""

    def items(self) -> Iterator[FolderItem]:
        return iter(())
