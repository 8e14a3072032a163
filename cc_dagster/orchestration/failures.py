"""How our errors end a step: their message, their kind, and whether Dagster tries again."""

import contextlib
from collections.abc import Iterator

import dagster as dg

from cc_dagster.core.errors import CommonCrawlError, IncompleteError
from cc_dagster.core.settings import Settings
from cc_dagster.orchestration.advice import for_dagster
from cc_dagster.orchestration.metadata.values import Metadata, in_display_order

_RETRIES = 3
_FIRST_DELAY = 60.0


class DagsterExecutionInterruptedError(dg.DagsterError, dg.DagsterExecutionInterruptedError):
    """Dagster retries an interrupted step that has a RetryPolicy, unless the error is a DagsterError.

    Its multiprocess executor recognizes an interrupt by this class name.
    """


def retry_policy_for(settings: Settings) -> dg.RetryPolicy:
    """Waits 1, 3 and 7 minutes, or less where the settings ask for shorter waits or fewer retries."""
    return dg.RetryPolicy(
        max_retries=min(_RETRIES, settings.retries),
        delay=min(_FIRST_DELAY, settings.backoff_max),
        backoff=dg.Backoff.EXPONENTIAL,
    )


def failure_metadata(error: CommonCrawlError) -> Metadata:
    return {"failure_kind": error.kind, "error": for_dagster(str(error))}


def can_pass(error: CommonCrawlError) -> bool:
    return isinstance(error, IncompleteError) and error.can_pass


def to_failure(error: CommonCrawlError, stats: Metadata, *, allow_retries: bool) -> dg.Failure:
    metadata = in_display_order(stats | failure_metadata(error))
    return dg.Failure(metadata["error"], metadata, allow_retries)


@contextlib.contextmanager
def as_failure() -> Iterator[None]:
    """Shows our errors in the UI as one message, without the stack behind them."""
    try:
        yield
    except CommonCrawlError as error:
        raise to_failure(error, {}, allow_retries=can_pass(error)) from None
