"""What changes a file's wait after an error: the origin's other answers, and its Retry-After."""

from datetime import UTC
from email.utils import parsedate_to_datetime

from cc_dagster.core.backoff import backoff_ceiling
from cc_dagster.core.settings import Settings

LONG_WAIT = 30.0

_BACKOFF_SETTINGS = frozenset({"backoff_base", "backoff_min", "backoff_max"})
_SECONDS_PER_SLEEPER = 8.0
_FADING_SECONDS = 70.0
_MOST_BAD_LUCK = 20  # more errors in a row mean that the key has a problem of its own


def may_shorten(settings: Settings) -> bool:
    """Waits that the user chose are kept as they are."""
    return _BACKOFF_SETTINGS.isdisjoint(settings.given())


def shortened_delay(
    delay: float, errors_in_a_row: int, settings: Settings, *, sleepers: int, since_recovery: float
) -> float:
    """`delay` under a lower ceiling, for while the origin refuses some requests and serves others.

    The ceiling grows with the number of files asleep, so a client's retries come no faster for
    having many. It also grows with the time since the origin was last seen to recover, and is soon
    the usual one if the origin has gone down.
    """
    usual = backoff_ceiling(errors_in_a_row, settings)
    lowered = max(_SECONDS_PER_SLEEPER * sleepers, since_recovery**2 / _FADING_SECONDS)
    if lowered >= usual or errors_in_a_row > _MOST_BAD_LUCK:
        return delay
    shortest = settings.backoff_min
    return shortest + (delay - shortest) * (lowered - shortest) / (usual - shortest)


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


def parse_http_date(header: str | None) -> float | None:
    try:
        moment = parsedate_to_datetime(header or "")
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None
