"""What every public function shares: a guarded event hook, and a blocking twin."""

import functools
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

from cc_dagster.core.concurrency import run_blocking
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Event, OnEvent

P = ParamSpec("P")
T = TypeVar("T")


class _HookFailed(Exception):
    """Carries an error of the user's `on_event` past our own handlers, which would take it for ours."""


def public(operation: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """For each async function that users call. What their `on_event` raises reaches them unchanged."""

    @functools.wraps(operation)
    async def call(*arguments: P.args, **options: P.kwargs) -> T:
        on_event: Any = options.get("on_event")

        def guarded(event: Event) -> None:
            try:
                on_event(event)
            except Exception as error:
                raise _HookFailed(error) from None

        if on_event:
            options["on_event"] = guarded
        try:
            return await operation(*arguments, **options)
        except _HookFailed as carrier:
            error: BaseException = carrier.args[0]
        except MemoryError:
            error = InputError(
                "The input does not fit in the memory that this process may use. Split the list or select "
                "less, or raise the memory limit. Whatever had finished is kept."
            )
        raise error  # out here, the frames that filled the memory have been freed

    return call


def blocking(operation: Callable[P, Awaitable[T]]) -> Callable[P, T]:
    """The twin of an async function. It also works inside a running event loop, as in Jupyter."""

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
