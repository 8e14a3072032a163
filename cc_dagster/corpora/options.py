"""What a user asks of a corpus: the steps between its documents and its rows."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from importlib.util import find_spec
from typing import Any

import cloudpickle

from cc_dagster.core.errors import InputError
from cc_dagster.core.given_values import as_texts
from cc_dagster.core.wording import printable, suggestion
from cc_dagster.corpora.fingerprint import fingerprint
from cc_dagster.corpora.names import BUILT_IN, WHERE, check_name, has_version
from cc_dagster.crawls.series import MAIN

# Those whose opt-outs the makers of the model Apertus honoured.
AI_AGENTS = (
    "AI2Bot",
    "Applebot-Extended",
    "Bytespider",
    "CCBot",
    "ClaudeBot",
    "cohere-training-data-crawler",
    "Diffbot",
    "Meta-ExternalAgent",
    "Google-Extended",
    "GPTBot",
    "PanguBot",
    "*",
)
DEDUP_MODES = {
    "near": "exact and near duplicates, across all crawls",
    "exact": "exact duplicates only, across all crawls",
    "crawl": "exact and near duplicates, within each crawl",
    "none": "no duplicates",
}
_VERSION = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.+-]{0,63}")
_AGENT = re.compile(r"\*|[A-Za-z0-9][A-Za-z0-9_. /-]{0,99}")
_SHARE = re.compile(r"([0-9]*\.?[0-9]+(?:e-[0-9]{1,2})?) ?(%?)")


@dataclass(frozen=True, kw_only=True)
class Steps:
    """Making one raises InputError if a value cannot work. Only the SQL is checked later.

    `read_steps` makes one from values as users write them.
    """

    opt_outs: str | None = None
    opt_out_agents: Sequence[str] = AI_AGENTS
    newest: bool = False
    strip_boilerplate: bool = False
    where: str | None = None
    filters: Mapping[str, Any] = field(default_factory=dict)
    dedup: str = "near"
    validation: float | None = None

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
        for name in ("newest", "strip_boilerplate"):
            if not isinstance(getattr(self, name), bool):
                raise InputError(f"{name} must be true or false, not '{printable(getattr(self, name))}'.")
        for name, check in self.filters.items():
            _check_filter(name, check)

    @property
    def judges(self) -> list[str]:
        """The names of the steps that look at one document at a time, in order."""
        return [*([WHERE] if self.where else []), *self.filters]

    @property
    def judges_need_all_documents(self) -> bool:
        """Whether what reaches them is known only after a look at all documents."""
        return bool(self.opt_outs or self.newest or self.strip_boilerplate)

    def optional(self) -> dict[str, Any]:
        """Those of the later releases' steps that are on, as JSON values and as arguments of this class."""
        values = {
            name: getattr(self, name) for name in ("opt_outs", "newest", "strip_boilerplate", "validation")
        }
        values["opt_out_agents"] = self.opt_outs and list(self.opt_out_agents)
        return {name: value for name, value in values.items() if value}

    def fingerprint(self) -> str:
        """It can miss a change in a filter, so it serves only to mark a corpus as stale."""
        return fingerprint([self.where, [*self.filters.items()], self.dedup, *self.optional().items()])


def read_steps(
    *,
    opt_outs: object = None,
    opt_out_agents: object = None,
    filters: Mapping[str, Any] | None = None,
    dedup: str | None = None,
    validation: object = None,
    **plain: Any,
) -> Steps:
    """None stands for a default. Raises InputError."""
    if opt_out_agents is not None and opt_outs is None:
        raise InputError("--opt-out-agents applies only to --opt-outs. Add that, with the id of a crawl.")
    return Steps(
        opt_outs=None if opt_outs is None else _read_crawl(opt_outs),
        opt_out_agents=AI_AGENTS if opt_out_agents is None else _read_agents(opt_out_agents),
        filters={} if filters is None else filters,
        dedup="near" if dedup is None else dedup,
        validation=None if validation is None else _read_share(validation),
        **{name: value for name, value in plain.items() if value is not None},
    )


def require_extra(packages: Sequence[str] = ("duckdb", "numpy", "rensa")) -> None:
    if not all(find_spec(package) for package in packages):
        raise InputError(
            f"Building a corpus needs the extra `corpus`. Run `pip install {' '.join(packages)}`."
        )


def is_from_datatrove(check: object) -> bool:
    return any(kind.__module__.startswith("datatrove.") for kind in type(check).__mro__)


def _read_crawl(given: object) -> str:
    crawl = str(given).strip().upper()
    if not MAIN.id_pattern.fullmatch(crawl):
        raise InputError(
            "--opt-outs needs the id of the one crawl whose robots.txt files count, such as CC-MAIN-2026-08, "
            f"not '{printable(given)}'. `cc-dagster crawls` lists them. News has no such files."
        )
    return crawl


def _read_agents(given: object) -> tuple[str, ...]:
    agents = as_texts("opt_out_agents", given, commas=True)
    wrong = [agent for agent in agents or [""] if not _AGENT.fullmatch(agent)]
    if wrong:
        raise InputError(
            f"'{printable(wrong[0])}' is not the name of a crawler. Give --opt-out-agents names as "
            "robots.txt has them, such as GPTBot,ClaudeBot."
        )
    return agents


def _read_share(given: object) -> float:
    found = _SHARE.fullmatch(str(given).strip())
    share = float(Decimal(found[1]) / (100 if found[2] else 1)) if found else 0
    if not 0 < share < 1:
        raise InputError(
            f"--validation needs a share between 0% and 100%, such as 1% or 0.01, not '{printable(given)}'."
        )
    return share


def _check_filter(name: str, check: Any) -> None:
    stem, _, version = str(name).partition("@")
    check_name(stem if isinstance(name, str) else name, "a filter")
    if has_version(name) and not _VERSION.fullmatch(version):
        raise InputError(
            f"'{printable(name)}' has no usable version. Write it like {stem}@3 or {stem}@2026-01."
        )
    if name in BUILT_IN:
        raise InputError(f"'{name}' is the name of a built-in step. Give the filter another name.")
    if isinstance(check, type):
        raise InputError(f"The filter {name} is a class. Pass an instance: {check.__name__}().")
    is_datatrove_step = hasattr(check, "filter_batch") or hasattr(check, "format")
    if not (is_datatrove_step if is_from_datatrove(check) else callable(check)):
        raise InputError(
            f"The filter {name} is a {type(check).__name__}. Pass a function from a Document to a reason or "
            "None, or one of datatrove's filters or formatters."
        )
    if is_from_datatrove(check) and getattr(check, "exclusion_writer", None):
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
