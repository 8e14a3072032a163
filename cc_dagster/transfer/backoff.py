"""What changes a file's wait after an error: the origin's other answers, and the waits that it asks for."""

import re
from collections.abc import Iterable
from datetime import UTC
from email.utils import parsedate_to_datetime

from cc_dagster.core.backoff import backoff_ceiling
from cc_dagster.core.settings import Settings, has_default
from cc_dagster.transfer.pacing import Recovery

LONG_WAIT = 30.0

_BACKOFF_SETTINGS = frozenset({"backoff_base", "backoff_min", "backoff_max"})
_SECONDS_PER_SLEEPER = 2.0  # together they then retry about once a second, as Common Crawl advises
_MOST_SHORT_WAITS = 8  # after one recovery. The usual waits allow only about 11 tries in an hour.
_REPAYMENT = 3  # with less, the simulation shows an outage costing more tries than with the usual waits
_MOST_BAD_LUCK = 20  # more errors in a row mean that the key has a problem of its own


def may_shorten(settings: Settings) -> bool:
    """Whether waits may be shortened. Those that the user changed are kept as they are."""
    return all(has_default(settings, name) for name in _BACKOFF_SETTINGS)


class ShortWaits:
    """One file's waits under a lower ceiling, for while the origin refuses some requests and serves others.

    The ceiling grows with the number of files asleep, so a client's retries come no faster for having
    many, and with the time since the origin last recovered. The time saved is a loan. If the origin does
    not recover again, the file repays it with one long wait, so that an outage gets no extra tries.
    """

    def __init__(self, settings: Settings, recovery: Recovery) -> None:
        self._settings = settings
        self._recovery = recovery
        self._recovered_at = recovery.last_recovery
        self._taken = 0
        self._saved = 0.0

    def delay(self, drawn: float, errors_in_a_row: int, *, sleepers: int, now: float) -> float:
        """What becomes of the usual wait, `drawn`, as things stand now."""
        if self._recovered_at != self._recovery.last_recovery:
            self._recovered_at = self._recovery.last_recovery
            self._taken = 0
            self._saved = 0.0
        if self._taken >= _MOST_SHORT_WAITS or errors_in_a_row > _MOST_BAD_LUCK:
            return min(drawn + _REPAYMENT * self._saved, self._settings.backoff_max)
        usual = backoff_ceiling(errors_in_a_row, self._settings)
        shortest = self._settings.backoff_min
        lowered = max(_SECONDS_PER_SLEEPER * sleepers, now - self._recovered_at)
        return shortest + (drawn - shortest) * min(1, (lowered - shortest) / (usual - shortest))

    def waited(self, drawn: float, slept: float) -> None:
        self._taken = self._taken + 1
        self._saved = max(0.0, self._saved + drawn - slept)


def should_wake(*, slept: float, left: float, woken_before: bool, settings: Settings) -> bool:
    """Whether another file's success ends this file's wait.

    A file that was woken and failed again has a problem of its own. It sleeps a while first, or
    every success of the others would burn one of its retries.
    """
    return left > LONG_WAIT and slept >= max(settings.backoff_min, LONG_WAIT if woken_before else 0)


def parse_retry_after(header: str | None, date_header: str | None, now: float) -> float:
    """Seconds asked for, in either form; 0 if none. A date counts from the server's own clock."""
    if not header:
        return 0.0
    if header.isascii() and header.strip().isdigit():
        return float(header)
    until = parse_http_date(header)
    return 0.0 if until is None else max(0.0, until - (parse_http_date(date_header) or now))


def parse_rate_limit(headers: Iterable[str], *, is_refused: bool) -> float:
    """Seconds until a used-up quota is renewed; 0 if none is. A quota reads like `"resolvers";r=0;t=123`."""
    quotas = [dict(re.findall(r";\s*([rt])=([0-9]+)", quota)) for quota in ",".join(headers).split(",")]
    used_up = [quota for quota in quotas if quota.get("r") == "0"] or (quotas if is_refused else [])
    return max((float(quota.get("t", 0)) for quota in used_up), default=0.0)


def parse_http_date(header: str | None) -> float | None:
    try:
        moment = parsedate_to_datetime(header or "")
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None
