"""What a user asks of a corpus: a condition, filters, and how far to look for duplicates."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

import cloudpickle

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable, suggestion
from cc_dagster.corpora.fingerprint import fingerprint

EXCLUDE, COPIES, WHERE = "excluded", "copies_of_excluded", "where"
REPEATED, EXACT, NEAR = "repeated_records", "exact_duplicates", "near_duplicates"
DEDUP_MODES = {
    "near": "exact and near duplicates, across all crawls",
    "exact": "exact duplicates only, across all crawls",
    "crawl": "exact and near duplicates, within each crawl",
    "none": "no duplicates",
}
_NAME = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,62}[A-Za-z0-9_])?")
_NAME_RULE = "Use up to 64 letters, digits, dots, hyphens and underscores, starting with a letter or a digit."


@dataclass(frozen=True, kw_only=True)
class Steps:
    """Making one raises InputError if a value cannot work. Only the SQL is checked later."""

    where: str | None = None
    filters: Mapping[str, Any] = field(default_factory=dict)
    dedup: str = "near"

    def __post_init__(self) -> None:
        if not isinstance(self.dedup, str) or self.dedup not in DEDUP_MODES:
            raise InputError(
                f"dedup must be one of {', '.join(DEDUP_MODES)}, not '{printable(self.dedup)}'."
                + suggestion(str(self.dedup), DEDUP_MODES)
            )
        if self.where is not None and not (isinstance(self.where, str) and self.where.strip()):
            raise InputError('--where needs an SQL condition, such as "length(text) > 500".')
        if not isinstance(self.filters, Mapping):
            raise InputError('Give each filter a name, as in filters={"short": drop_short_texts}.')
        for name, check in self.filters.items():
            _check_filter(name, check)

    @property
    def judges(self) -> list[str]:
        """The names of the steps that look at one document at a time, in order."""
        return [*([WHERE] if self.where else []), *self.filters]

    def fingerprint(self) -> str:
        return fingerprint([self.where, [*self.filters.items()], self.dedup])


def check_name(name: object, of_what: str = "a corpus") -> None:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InputError(f"'{printable(name)}' cannot be the name of {of_what}. {_NAME_RULE}")


def require_extra() -> None:
    if not all(find_spec(package) for package in ("duckdb", "numpy", "rensa")):
        raise InputError("Building a corpus needs the extra `corpus`. Run `pip install duckdb numpy rensa`.")


def is_from_datatrove(check: object) -> bool:
    return any(kind.__module__.startswith("datatrove.") for kind in type(check).__mro__)


def _check_filter(name: str, check: Any) -> None:
    check_name(name, "a filter")
    if name in (EXCLUDE, COPIES, WHERE, REPEATED, EXACT, NEAR):
        raise InputError(f"'{name}' is the name of a built-in step. Give the filter another name.")
    if isinstance(check, type):
        raise InputError(f"The filter {name} is a class. Pass an instance: {check.__name__}().")
    if not (hasattr(check, "filter_batch") if is_from_datatrove(check) else callable(check)):
        raise InputError(
            f"The filter {name} is a {type(check).__name__}. Pass a function from a Document to a reason or "
            "None, or a filter from datatrove.pipeline.filters."
        )
    if is_from_datatrove(check) and check.exclusion_writer:
        raise InputError(
            f"The filter {name} has an exclusion_writer, which would never be called. Leave it out: "
            "the corpus keeps a sample of what each filter dropped."
        )
    try:
        cloudpickle.dumps(check)
    except Exception as error:
        raise InputError(
            f"The filter {name} cannot be sent to the worker processes: {printable(error)}. "
            "Let it open its files and connections when it is first called."
        ) from None
