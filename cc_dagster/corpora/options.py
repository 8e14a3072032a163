"""What a user can ask of `corpus`."""

import re
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any

from cc_dagster.core.errors import InputError
from cc_dagster.core.options import (
    Crawls,
    FileNames,
    Option,
    Options,
    PathName,
    Switch,
    Text,
    Word,
    Words,
    model,
    options_of,
)
from cc_dagster.core.wording import printable, suggestion
from cc_dagster.corpora.names import BUILT_IN, check_name, has_version
from cc_dagster.crawls.ids import SHIPPED_CRAWLS
from cc_dagster.crawls.ranges import expand_crawls, needs_catalog
from cc_dagster.crawls.series import FIRST_WITH_DIAGNOSTICS, MAIN, series_of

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


class _Share(Option[str | float | None, float | None]):
    def read(self, given: Any) -> float:
        from decimal import Decimal

        found = _SHARE.fullmatch(str(given).strip())
        share = float(Decimal(found[1]) / (100 if found[2] else 1)) if found else 0
        if not 0 < share < 1:
            raise InputError(
                f"{self.flags[0]} needs a share between 0% and 100%, such as 1% or 0.01, "
                f"not '{printable(given)}'."
            )
        return share


class _Filters(Option[Mapping[str, Any] | None, Mapping[str, Any]]):
    written_as = None

    def __set__(self, options: object, given: Mapping[str, Any] | None) -> None:
        super().__set__(options, {} if given is None else given)

    def read(self, given: Any) -> Mapping[str, Any]:
        if not isinstance(given, Mapping):
            raise InputError('Give each filter a name, as in filters={"short": drop_short_texts}.')
        for name, check in given.items():
            _check_filter(name, check)
        return given


def _check_robots_crawls(text: str) -> str:
    crawls = expand_crawls(text, SHIPPED_CRAWLS)
    for crawl in crawls:
        if series_of(crawl) is not MAIN or crawl < FIRST_WITH_DIAGNOSTICS:
            raise InputError(
                f"{crawl} has no robots.txt records. Give --opt-outs a recent crawl, such as `latest`. Its "
                "rules apply to the pages of any crawl, and to news."
            )
    return text if needs_catalog(text) else ",".join(crawls)


def _check_agents(agents: tuple[str, ...]) -> tuple[str, ...]:
    wrong = [agent for agent in agents or [""] if not _AGENT.fullmatch(agent)]
    if wrong:
        raise InputError(
            f"'{printable(wrong[0])}' is not the name of a crawler. Give --opt-out-agents names as "
            "robots.txt has them, such as GPTBot,ClaudeBot."
        )
    return agents


def _check_sql(condition: str) -> str:
    if not condition.strip():
        raise InputError('--where needs an SQL condition, such as "length(text) > 500".')
    return condition


def _check_dedup(mode: str) -> str:
    if mode not in DEDUP_MODES:
        raise InputError(
            f"dedup must be one of {', '.join(DEDUP_MODES)}, not '{printable(mode)}'."
            + suggestion(mode, DEDUP_MODES)
        )
    return mode


@model
class Steps(Options):
    """The options of the steps between a corpus's documents and its rows. Only the SQL is checked later."""

    opt_outs: Crawls = Crawls(
        "Drop the pages that opt out of AI training, by themselves or by their site's newest robots.txt in "
        "these crawls: A,B or latest or last:3. The build fetches the records that it lacks.",
        "CRAWLS",
        check=_check_robots_crawls,
    )
    opt_out_agents: Words = Words(
        "The crawlers that count for the opt-outs.", "NAMES", default=AI_AGENTS, check=_check_agents
    )
    newest: Switch = Switch(
        "Keep only the newest capture of each URL, unless that has since answered 404 or 410."
    )
    strip_boilerplate: Switch = Switch("Drop the lines that pages of one host share within a crawl.")
    where: Text = Text(
        "Keep only the rows that meet this condition over the columns of documents, `crawl` and `host`, in "
        "DuckDB's dialect.",
        "SQL",
        check=_check_sql,
    )
    filters: _Filters = _Filters(
        "Filters by name, applied in order. Each is a function from a `Document` to a reason for dropping it "
        "or None, or one of datatrove's filters or formatters. They run in worker processes. Under a name "
        "with a version, such as quality@3, later builds reuse a filter's verdicts."
    )
    dedup: Word = Word(
        "near, the default: exact and near duplicates across crawls. crawl: within each crawl. "
        "exact: identical texts only. none: keep all.",
        "MODE",
        default="near",
        check=_check_dedup,
    )
    validation: _Share = _Share("Put this share of sites, such as 1% or 0.01, in a second split.", "SHARE")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.opt_out_agents != AI_AGENTS and not self.opt_outs:
            raise InputError("--opt-out-agents applies only to --opt-outs. Add that, with the id of a crawl.")

    def optional(self) -> dict[str, Any]:
        """The optional steps that are on, as JSON values and as arguments of this class."""
        always_recorded = ("where", "filters", "dedup")
        values = {name: getattr(self, name) for name in options_of(Steps) if name not in always_recorded}
        values["opt_out_agents"] = self.opt_outs and values.pop("opt_out_agents")
        return {name: list(on) if isinstance(on, tuple) else on for name, on in values.items() if on}

    def fingerprint(self) -> str:
        """A hash of the steps. It can miss a change in a filter, so it only marks a corpus as stale."""
        from cc_dagster.corpora.fingerprint import fingerprint  # `--help` does not need it

        return fingerprint([self.where, [*self.filters.items()], self.dedup, *self.optional().items()])


@model
class _Reading(Options):
    crawls: Crawls = Crawls("Read only these: A,B or A..B or last:6, of those that have documents.", "CRAWLS")
    exclude: FileNames = FileNames(
        "Leave out the domains, URLs and record ids in this file. A URL or an id takes its copies with it.",
        "FILE",
    )


@model
class CorpusOptions(Steps, _Reading):
    """What defines a corpus. An asset has these, and names its documents by their assets."""


@model
class CorpusRequest(CorpusOptions):
    # Without a default here, so that a lock file cannot overrule a typed `near` in silence.
    dedup: Text = Text(  # type: ignore[assignment]
        options_of(Steps)["dedup"].help, "MODE", check=_check_dedup
    )
    recipes: Words = Words("Read only this recipe or query.", "HASH", flags=["--recipe"])
    from_lock: PathName = PathName(
        "Download and rebuild the version of this lock file, which fixes the crawls, recipes and steps.",
        "LOCK",
        flags=["--from"],
    )
    discard_sources: Switch = Switch("With a lock file, delete each source once it is extracted.")
    reset: Switch = Switch("Build although an exclusion file or the opt-outs of the last build are lacking.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.from_lock is None and self.discard_sources:
            raise InputError(
                "--discard-sources applies only to --from, as nothing else downloads archives. Leave it out."
            )
        fixed = self.chosen().keys() & (options_of(CorpusOptions).keys() - {"filters"})
        if self.from_lock is not None and (self.recipes or fixed):
            raise InputError(
                "A lock file fixes the crawls, recipes and steps. Leave out --crawls, --recipe and the flags "
                "of the steps. For other steps, rebuild it first and then build again without --from."
            )


def require_extra(packages: Sequence[str] = ("duckdb", "numpy", "rensa")) -> None:
    if not all(find_spec(package) for package in packages):
        raise InputError(
            f"Building a corpus needs the extra `corpus`. Run `pip install {' '.join(packages)}`."
        )


def is_from_datatrove(check: object) -> bool:
    return any(kind.__module__.startswith("datatrove.") for kind in type(check).__mro__)


def _check_filter(name: str, check: Any) -> None:
    import cloudpickle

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
