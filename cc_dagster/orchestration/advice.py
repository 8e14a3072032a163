"""Advice for someone who writes keys, in definitions or the launchpad, and has no flags to type."""

import functools
import re
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from cc_dagster.core.errors import InputError
from cc_dagster.core.options import options_of
from cc_dagster.corpora.options import CorpusRequest
from cc_dagster.crawls.selection import Selection
from cc_dagster.documents.options import ExtractRequest, PagesRequest
from cc_dagster.queries.options import QueryOptions

P = ParamSpec("P")
T = TypeVar("T")

_KEYS = {
    option.flags[-1]: name
    for kind in (Selection, QueryOptions, PagesRequest, ExtractRequest, CorpusRequest)
    for name, option in options_of(kind).items()
}


def with_keys(message: str) -> str:
    """The message with the name of each option in place of its flag."""
    return re.sub(
        r"(?<![\w`'/-])(--[a-z-]+)(?: N\b)?",
        lambda found: f"`{_KEYS[found[1]]}`" if found[1] in _KEYS else found[0],
        message,
    )


def speaking_of_keys(function: Callable[P, T]) -> Callable[P, T]:
    """Make the errors of a function name keys, and not flags."""

    @functools.wraps(function)
    def call(*positional: P.args, **keywords: P.kwargs) -> T:
        try:
            return function(*positional, **keywords)
        except InputError as error:
            error.args = (with_keys(str(error)),)
            raise

    return call
