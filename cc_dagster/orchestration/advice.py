"""Advice for someone in Dagster, who writes keys and clicks, and has no flags to type."""

import functools
import re
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from cc_dagster.core.errors import InputError
from cc_dagster.core.options import options_of
from cc_dagster.core.settings import SPECS
from cc_dagster.corpora.options import CorpusRequest
from cc_dagster.crawls.selection import Selection
from cc_dagster.documents.options import ExtractRequest, PagesRequest
from cc_dagster.queries.options import QueryOptions
from cc_dagster.tables.options import ScanRequest

P = ParamSpec("P")
T = TypeVar("T")

_KEYS = {"--" + name.replace("_", "-"): name for name in SPECS} | {
    option.flags[-1]: name
    for kind in (Selection, QueryOptions, PagesRequest, ExtractRequest, ScanRequest, CorpusRequest)
    for name, option in options_of(kind).items()
}
_CLICKS = {
    r" \((\w+ in Python( and Dagster)?|CC_DAGSTER_\w+|--[a-z-]+)\)": "",
    r"Run `cc-dagster verify` on the destination": "Execute the check files_match_manifest, "
    "which `check_files: true` adds",
    r"run `cc-dagster [^`]* --days (\S+)`": r"materialize their month with `days: \1` in the launchpad",
    r" With --dry-run, that tells their size\.": "",
    r"Get some with `cc-dagster pages`": "Materialize a query's pages",
    r"`cc-dagster status` lists those it has": "Materialize the partition that made it again",
    r"`cc-dagster status` shows each recipe with its rows": "The documents assets show what they dropped",
    r"`cc-dagster crawls` lists them": "The Partitions tab lists them",
    r", and `cc-dagster download` takes a file of keys": "",
    r"only `cc-dagster corpus` can": "only a corpus's `exclude` can",
    r"Make some with `cc-dagster extract`[^.]*, and": "Materialize a documents asset, and",
    r"Run `cc-dagster fetch [^`]*` first": "Materialize its files first",
    r"get whole files with `cc-dagster fetch`": "take whole files with `subsets`",
    r"whole sites with `pages`": "whole sites with `queries`",
    r"give this (table|one) another --name": "rename the table",
    r"\bRun again\b": "Materialize again",
    r"\brun again\b": "materialize again",
}


def for_dagster(message: str) -> str:
    """Reword one of the library's messages: a key in place of each flag, and a click in place of a command.

    A command stays where no click does its work, as for `remove`.
    """
    for command, click in _CLICKS.items():
        message = re.sub(command, click, message)
    message = re.sub(r"`(--[^`]+)`", lambda found: _as_keys(found[1]) or found[0], message)
    message = re.sub(r"`[^`]*`|(?<![\w'/=-])(--[a-z-]+)(?: N\b| (any|[0-9]+)\b(?!/))?", _as_key, message)
    # A message often ends its sentence with another message, which has a full stop of its own.
    return re.sub(r"(?<=[^\s./])\.\.(?=\s|$)", ".", message)


def _as_key(found: re.Match[str]) -> str:
    flag, value = found.groups()
    if flag not in _KEYS:
        return found[0]
    return f"`{_KEYS[flag]}: {value}`" if value else f"`{_KEYS[flag]}`"


def _as_keys(flags: str) -> str | None:
    """Flags with their values, such as `--discard-sources --sample 5`. None if one of them has no key."""
    pairs = re.findall(r"(--[a-z-]+)(?: (?!--)(\S+))?", flags)
    if not all(flag in _KEYS for flag, _ in pairs):
        return None
    return ", ".join(f"`{_KEYS[flag]}: {value or 'true'}`" for flag, value in pairs)


def speaking_of_keys(function: Callable[P, T]) -> Callable[P, T]:
    """Make the errors of a function name keys, and not flags."""

    @functools.wraps(function)
    def call(*positional: P.args, **keywords: P.kwargs) -> T:
        try:
            return function(*positional, **keywords)
        except InputError as error:
            error.args = (for_dagster(str(error)),)
            raise

    return call
