"""The schedules that download new crawls and news."""

import random
import time
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property

import dagster as dg

from cc_dagster.core.wording import grouped_by_reason
from cc_dagster.crawls.selection import describe
from cc_dagster.orchestration.assets.catalog import add_partitions, describe_catalog, read_catalog
from cc_dagster.orchestration.automation.runs import ScheduleStart, reason_to_wait
from cc_dagster.orchestration.automation.survey import TICK_SECONDS, Standing, Subscription, Survey
from cc_dagster.orchestration.internals import is_preview
from cc_dagster.orchestration.namespace import Namespace
from cc_dagster.orchestration.partitions import news_partitions
from cc_dagster.origin.catalog import Catalog

_OPEN_MONTHS = 3  # a month's list can gain files after the month has ended
_SECONDS_FOR_OLDER = 10


def open_months(now: datetime | None = None) -> list[str]:
    return list(news_partitions.get_partition_keys(now)[-_OPEN_MONTHS:])


def download_schedule(namespace: Namespace, subscription: Subscription) -> dg.ScheduleDefinition:
    follows_catalog = subscription.product.series.is_in_catalog

    @dg.schedule(
        name=subscription.schedule,
        job=dg.define_asset_job(subscription.job, [subscription.product.asset]),
        cron_schedule=namespace.cron_schedule,
        execution_timezone="UTC",
        description=_description(subscription),
        required_resource_keys={namespace.resource_key},
    )
    def schedule(context: dg.ScheduleEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        tick = _ScheduleTick(context, namespace, subscription)
        if follows_catalog:
            tick.follow_catalog(read_catalog(namespace.resource(context).settings()))
        else:
            tick.follow_news()
        if tick.requests:
            context.log.info(tick.message())  # a tick that starts runs has no message of its own
        return tick.requests or dg.SkipReason(tick.message())

    return schedule


def _description(subscription: Subscription) -> str:
    if subscription.takes_new_days:
        return "Fetches the news from the day of its first run on, without a gap."
    if not subscription.product.series.is_in_catalog:
        action = "Fetches new files of this month and the two before it."
        return f"{action} {_cap_on_news(subscription)}".strip()
    selection = f" Selection: {describe(subscription.selection)}." if subscription.selection else ""
    return f"Fetches the crawl that is newest at its first tick, and each later one.{selection}"


def _cap_on_news(subscription: Subscription) -> str:
    selection = subscription.selection
    if not (selection and (selection.limit or selection.sample)):
        return ""
    most = min(filter(None, (selection.limit, selection.sample)))
    return (
        f"Each month is capped at {most:,} of its files ({describe(selection)}). To lift the cap, set "
        "`news_selection: all` in the definitions or the config file."
    )


class _ScheduleTick:
    def __init__(
        self, context: dg.ScheduleEvaluationContext, namespace: Namespace, subscription: Subscription
    ) -> None:
        self._context = context
        self._subscription = subscription
        self._resource = namespace.resource(context)
        self._deadline = time.monotonic() + TICK_SECONDS
        self._opening = self._closing = ""
        self._reasons: dict[str, str] = {}
        self._tags: dict[str, str] = {}
        self.requests: list[dg.RunRequest] = []

    @cached_property
    def _survey(self) -> Survey:
        """Made on first use, which is after new partitions have been added."""
        return Survey(self._context.instance, self._resource, self._subscription, self._deadline)

    def message(self) -> str:
        return " ".join(filter(None, (self._opening, grouped_by_reason(self._reasons), self._closing)))

    def follow_news(self) -> None:
        months = self._survey.news_months(open_months(self._context.scheduled_execution_time))
        self._closing = _cap_on_news(self._subscription)
        self._consider(months)

    def follow_catalog(self, catalog: Catalog) -> None:
        is_real = not is_preview(self._context)
        start = ScheduleStart(self._context, self._subscription.schedule)
        if catalog.trouble:
            self._opening = describe_catalog(catalog)
            # The last known crawl may be a year old, and a start there would take every crawl since.
            if catalog.age is None or not start.crawl:
                self._closing = "Nothing is requested until the catalog answers."
                return
        else:
            self._closing = describe_catalog(catalog)
        first = start.crawl or start.fix(catalog.crawls[-1], keep=is_real)
        self._tags = start.tags
        if is_real:
            add_partitions(self._context, catalog)

        since = [crawl for crawl in catalog.crawls if crawl >= first]
        self._consider(
            [crawl for crawl in since if crawl == since[-1] or crawl not in self._survey.histories]
        )

    def _consider(self, wanted: Sequence[str]) -> None:
        """Starts runs for the wanted partitions alone, and names the others that have fallen behind."""
        for partition in reversed(wanted):
            reason = self._reason_to_skip(partition)
            if reason:
                self._reasons[partition] = reason
            else:
                self.requests.append(
                    dg.RunRequest(run_key=partition, partition_key=partition, tags=self._tags)
                )
        self._name_outdated([key for key in self._survey.histories if key not in wanted])

    def _reason_to_skip(self, partition: str) -> str | None:
        instance = self._context.instance
        asset = self._subscription.product.asset
        reason = reason_to_wait(instance, asset, partition)
        if reason:
            return reason
        finding = self._survey.examine(partition, may_ask_origin=True)
        return None if finding.standing in (Standing.MISSING, Standing.OUTDATED) else finding.reason

    def _name_outdated(self, older: list[str]) -> None:
        survey = self._survey
        findings = {key: survey.examine(key, may_ask_origin=False, look_at_files=False) for key in older}
        # Looking at the files of many whole crawls outlasts a tick, so each tick takes them in a new order.
        survey.deadline = min(survey.deadline, time.monotonic() + _SECONDS_FOR_OLDER)
        for key in random.sample(older, len(older)):
            if findings[key].standing is Standing.HELD:
                findings[key] = survey.examine(key, may_ask_origin=False)
        for key, finding in reversed(findings.items()):
            if finding.standing is Standing.OUTDATED:
                self._reasons[key] = f"{finding.reason} An older partition is fetched again only by hand."
            elif finding.standing is Standing.UNKNOWN:
                self._reasons[key] = finding.reason
