"""The blocking form of each operation. They all work inside a running event loop, as in Jupyter."""

import functools
from collections.abc import Awaitable, Callable
from typing import Any, ParamSpec, TypeVar

from cc_dagster.documents.extraction import extract_async
from cc_dagster.mirror.inspection import status_async, verify_async
from cc_dagster.mirror.listing import list_crawls_async
from cc_dagster.mirror.operations import (
    download_async,
    download_contrib_paths_async,
    download_paths_async,
    fetch_async,
)
from cc_dagster.report import OnEvent
from cc_dagster.threads import run_blocking

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(operation: Callable[P, Awaitable[T]]) -> Callable[P, T]:
    @functools.wraps(operation)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        on_event: Any = options.get("on_event")

        def start(emit: OnEvent) -> Awaitable[T]:
            if on_event:
                options["on_event"] = emit
            return operation(*arguments, **options)

        return run_blocking(start, on_event)

    call.__name__ = call.__qualname__ = operation.__name__.removesuffix("_async")
    call.__module__ = __name__
    return call


fetch = _blocking(fetch_async)
download = _blocking(download_async)
download_paths = _blocking(download_paths_async)
download_contrib_paths = _blocking(download_contrib_paths_async)
extract = _blocking(extract_async)
list_crawls = _blocking(list_crawls_async)
status = _blocking(status_async)
verify = _blocking(verify_async)
