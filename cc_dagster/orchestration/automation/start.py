"""The crawl from which a schedule downloads, so that it never takes the archive."""

import time
from typing import Any

import dagster as dg

from cc_dagster.orchestration.automation.runs import SCHEDULE_TAG
from cc_dagster.orchestration.internals import read_note, switch_of, write_note

_START_TAG = "cc_dagster/start"
_TURNED_ON_TAG = "cc_dagster/turned_on"
# Crawls appear about monthly, so a schedule without a run for this long has probably been off.
_LONGEST_SILENCE = 90 * 86400


class Start:
    """Schedules have no cursor, so the start is kept in the instance's key-value store and in the tags
    of the schedule's runs. The tags serve where the instance refuses that store, as Dagster+ does.
    """

    def __init__(self, context: Any, schedule: str) -> None:
        self._instance: dg.DagsterInstance = context.instance
        self._schedule = schedule
        switch = switch_of(self._instance, schedule, context)
        self._turned_on = str(switch.turned_on if switch else 0)
        self._key = f"cc_dagster/v1/{schedule}/{self._turned_on}"
        self.crawl = read_note(self._instance, self._key) or self._from_runs()

    def fix(self, crawl: str, *, keep: bool) -> str:
        self.crawl = crawl
        if keep:
            write_note(self._instance, self._key, crawl)
        return crawl

    @property
    def tags(self) -> dict[str, str]:
        return {_TURNED_ON_TAG: self._turned_on} | ({_START_TAG: self.crawl} if self.crawl else {})

    def _from_runs(self) -> str | None:
        tags = {SCHEDULE_TAG: self._schedule, _TURNED_ON_TAG: self._turned_on}
        for record in self._instance.get_run_records(dg.RunsFilter(tags=tags), limit=1):
            if time.time() - record.create_timestamp.timestamp() < _LONGEST_SILENCE:
                return record.dagster_run.tags.get(_START_TAG)
        return None
