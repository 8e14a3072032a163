"""Making a public function from a request. A dataclass adds its own arguments to the request's options."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

from cc_dagster.api.blocking import public
from cc_dagster.core.events import OnEvent, ignore
from cc_dagster.core.options import (
    Options,
    model,
    options_of,
    require_known,
    signature_of,
    with_arguments,
)
from cc_dagster.core.settings import Settings
from cc_dagster.jobs.caller import Caller
from cc_dagster.jobs.options import RunOptions
from cc_dagster.migration import open_for_job
from cc_dagster.store import Destination

P = ParamSpec("P")
T = TypeVar("T")
Arguments = TypeVar("Arguments", bound=Options)

_COMMON_HELP = {
    "settings": "Rates, retries, the number of workers and so on.",
    "on_event": "Is called with each Progress, FileDone and Notice.",
    "asset_key": "The asset that this materializes. Only a multi-asset needs to say.",
}


@model
class Call(Options):
    """The keywords of every function that reports its progress."""

    settings: Settings | None = None
    on_event: OnEvent | None = None

    @property
    def emit(self) -> OnEvent:
        return self.on_event or ignore


@model
class JobCall(Call, RunOptions):
    """The keywords of every function that runs a job."""

    async def open(self, destination: Destination) -> Caller:
        """Open the destination for this call's jobs."""
        settings = self.settings or Settings()
        store = await open_for_job(destination, settings, self.emit, writes=not self.dry_run)
        return Caller(store=store, settings=settings, emit=self.emit, dry_run=self.dry_run)


def takes(
    kind: Callable[P, Arguments],
) -> Callable[[Callable[[Arguments], Awaitable[T]]], Callable[P, Coroutine[Any, Any, T]]]:
    """Turn an async function of one dataclass into the public function that has its fields as arguments."""

    return lambda function: public(plainly_takes(kind)(function))


def plainly_takes(kind: Callable[P, Arguments]) -> Callable[[Callable[[Arguments], T]], Callable[P, T]]:
    """Like `takes`, for a function that is not async."""

    def decorate(function: Callable[[Arguments], T]) -> Callable[P, T]:
        read = reader_of(kind, function.__name__.removesuffix("_async"))

        def call(*positional: P.args, **keywords: P.kwargs) -> T:
            return function(read(*positional, **keywords))

        show_arguments(call, function, kind)
        return call

    return decorate


def reader_of(kind: Any, name: str) -> Callable[..., Any]:
    """Like the model's constructor, but an error about the arguments names the function that users call."""
    signature = signature_of(kind)

    def read(*positional: Any, **keywords: Any) -> Any:
        require_known(keywords, signature.parameters, f"{name}()")
        try:
            signature.bind(*positional, **keywords)
        except TypeError as error:
            raise TypeError(f"{name}(): {error}") from None
        return kind(*positional, **keywords)

    return read


def show_arguments(wrapper: Any, function: Callable[..., Any], kind: Any) -> None:
    """Give `wrapper` the name of `function`, with the model's fields in place of its last parameter."""
    functools.update_wrapper(wrapper, function)
    own = inspect.signature(function)
    fields = signature_of(kind).parameters
    wrapper.__signature__ = own.replace(parameters=[*list(own.parameters.values())[:-1], *fields.values()])
    helps = _COMMON_HELP | {name: option.help for name, option in options_of(kind).items()}
    wrapper.__doc__ = with_arguments(
        function.__doc__, {name: helps[name] for name in fields if name in helps}
    )
