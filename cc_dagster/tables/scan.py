"""What one scan asks for, checked and ready to be sent to workers."""

import importlib.util
import re
from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa

from cc_dagster.core.errors import InputError
from cc_dagster.core.events import OnEvent, ignore
from cc_dagster.core.patterns import Pattern
from cc_dagster.core.wording import printable, suggestion
from cc_dagster.crawls.languages import resolve_languages
from cc_dagster.documents.sites import Sites, read_sites
from cc_dagster.tables.columns import PAGE_COLUMNS, Misfit, widened
from cc_dagster.tables.definition import Definition
from cc_dagster.tables.functions import Function, RowsOf, describe_function, find_function, names_a_function
from cc_dagster.tables.kinds import KINDS, MATCHES, SUBSETS, Kind, matches_of
from cc_dagster.tables.options import TableOptions, check_name

_LIBRARIES_OF_HTML = ("brotli", "w3lib", "turbohtml")


@dataclass(frozen=True)
class Scan:
    name: str  # of the table
    definition: Definition
    sites: Sites
    pattern: Pattern | None
    function: Function | None

    @property
    def kind(self) -> Kind | None:
        """None for a function."""
        if self.definition.rows == MATCHES and self.pattern:
            return matches_of(self.pattern)
        return KINDS.get(self.definition.rows)

    @property
    def first_schema(self) -> pa.Schema:
        """The columns that are known before any row is made."""
        kind = self.kind
        return widened(PAGE_COLUMNS, pa.schema(kind.columns if kind else {}))


def make_scan(subset: str, rows: str | RowsOf, options: TableOptions, emit: OnEvent = ignore) -> Scan:
    """Reads the files that the options name. Raises InputError if the scan cannot work."""
    if subset not in SUBSETS:
        raise InputError(
            f"The subset {printable(subset)} holds no records. Scan one of {', '.join(SUBSETS)}."
        )
    pattern = None if options.grep is None else Pattern(options.grep, "--grep")
    function = _function_for(rows)
    sites = read_sites(options, emit)
    definition = Definition(
        subset=subset,
        rows=function.name if function else str(rows),
        function_state=function.state if function else None,
        grep=options.grep,
        where=options.where,
        languages=tuple(resolve_languages(options.languages, emit)),
        any_language=options.any_language,
        domains=sites.domains_summary,
    )
    scan = Scan(options.name or _default_name(definition.rows), definition, sites, pattern, function)
    _check_kind(scan)
    if options.keep_finished and not function:
        raise InputError("--keep-finished is for an edited function of your own. Leave it out.")
    if subset not in ("wet", "wat") and (definition.rows != "headers" or pattern or options.languages):
        _require(_LIBRARIES_OF_HTML, "Reading the bodies of responses", "html")
    if options.where is not None:
        _require(["duckdb"], "--where", "corpus")
        from cc_dagster.tables.conditions import check_where

        check_where(options.where, scan.first_schema, has_more_columns=bool(function))
    return scan


def _function_for(rows: str | RowsOf) -> Function | None:
    if callable(rows):
        return describe_function(rows)
    if isinstance(rows, str) and names_a_function(rows):
        return find_function(rows)
    kinds = [MATCHES, *KINDS]
    if rows not in kinds:
        raise InputError(
            f"There are no rows of the kind '{printable(rows)}'.{suggestion(str(rows), kinds)} Give one of "
            f"{', '.join(kinds)}, or your own function as module:function."
        )
    return None


def _default_name(rows: str) -> str:
    name = rows.rpartition(":")[2]
    try:
        return check_name(name)
    except InputError:
        raise InputError(f"'{printable(name)}' cannot be the name of a table. Give it a --name.") from None


def _check_kind(scan: Scan) -> None:
    rows, subset = scan.definition.rows, scan.definition.subset
    if rows == MATCHES and not scan.pattern:
        raise InputError("`matches` needs a pattern. Add --grep PATTERN.")
    kind = scan.kind
    if kind and subset not in kind.subsets:
        raise InputError(
            f"{subset} files do not hold what `{rows}` needs. Scan {' or '.join(kind.subsets[:2])}."
        )
    for group in scan.pattern.names if scan.pattern and rows == MATCHES else ():
        if re.fullmatch("match|context", group, re.IGNORECASE):
            raise InputError(f"Every match has a column '{group.lower()}'. Rename that group of --grep.")
    try:
        scan.first_schema  # noqa: B018
    except Misfit as misfit:
        raise InputError(f"A group of --grep cannot be a column: {misfit}.") from None


def _require(libraries: Iterable[str], purpose: str, extra: str) -> None:
    missing = [name for name in libraries if not importlib.util.find_spec(name)]
    if missing:
        raise InputError(f"{purpose} needs the extra `{extra}`. Run `pip install {' '.join(missing)}`.")
