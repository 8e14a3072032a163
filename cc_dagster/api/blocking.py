"""Making the blocking twin of an async function. It works inside a running event loop, as in Jupyter."""

import functools
from collections.abc import Awaitable, Callable
from typing import Any, ParamSpec, TypeVar

from cc_dagster.core.concurrency import run_blocking
from cc_dagster.core.events import OnEvent

P = ParamSpec("P")
T = TypeVar("T")


def blocking(operation: Callable[P, Awaitable[T]]) -> Callable[P, T]:
    @functools.wraps(operation)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        on_event: Any = options.get("on_event")

        def start(emit: OnEvent) -> Awaitable[T]:
            if on_event:
                options["on_event"] = emit
            return operation(*arguments, **options)

        return run_blocking(start, on_event)

    call.__name__ = call.__qualname__ = operation.__name__.removesuffix("_async")
    return call
