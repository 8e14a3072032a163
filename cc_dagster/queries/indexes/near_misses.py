"""Why a query has no page, if the index has captures at its places that its other conditions rule out."""

import contextlib
from collections.abc import Iterable
from dataclasses import replace
from typing import Any
from urllib.parse import urljoin

import pyarrow as pa

from cc_dagster.core.concurrency import offload
from cc_dagster.core.wording import as_written, plural
from cc_dagster.queries.conditions import Conditions
from cc_dagster.queries.hits import KEYED_HITS
from cc_dagster.queries.indexes.cdx import plan_cdx, subset_of
from cc_dagster.queries.indexes.files import IndexFiles
from cc_dagster.queries.indexes.table import plan_table, table_files

_MOST_PIECES = 10
_MOST_CAPTURES = 10_000
_MOST_NAMED = 3
_REDIRECTS = {301, 302, 303, 307, 308}

Captured = dict[str, Any]


async def why_no_page(files: IndexFiles, conditions: Conditions) -> str:
    """Explains an empty result in some sentences, or none, from what the look-up has just cached."""
    widened = replace(conditions, statuses=(), languages=(), types=(), patterns=())
    if files.has_cdx:
        pieces = await plan_cdx(files, widened)
    else:
        pieces = await plan_table(files, widened, await table_files(files, widened))
    if len(pieces) > _MOST_PIECES:
        return ""
    captures = pa.concat_tables([KEYED_HITS.empty_table(), *[await piece.read() for piece in pieces]])
    captures, _ = await offload(conditions.without_excluded, captures.slice(0, _MOST_CAPTURES))
    if not captures.num_rows and any("*" in key for key in conditions.places.urls):
        return "A * is a wildcard only before a domain or at the end of a URL."
    return " ".join(_reasons(conditions, captures.to_pylist()))


def _reasons(conditions: Conditions, captures: list[Captured]) -> list[str]:
    robots = [row for row in captures if _is_unwanted_robots(conditions, row)]
    others = [row for row in captures if not _is_unwanted_robots(conditions, row)]
    wanted = [row for row in others if _has_status(conditions, row)]
    unwanted = [row for row in others if not _has_status(conditions, row)]
    redirects = [row for row in unwanted if row["fetch_status"] in _REDIRECTS]
    statuses = sorted({row["fetch_status"] or 200 for row in unwanted} - _REDIRECTS)
    reasons = list(dict.fromkeys(map(_redirect, redirects)))[:_MOST_NAMED]
    if statuses:
        codes = ",".join(map(str, statuses))
        reasons.append(f"It has captures with the status {codes}, which --status {codes} takes.")
    if wanted and (conditions.types or conditions.languages or conditions.patterns):
        kinds = [_some("type", (row["content_mime_type"] for row in wanted))] if conditions.types else []
        if conditions.languages:
            kinds.append(_some("languages", (row["content_languages"] for row in wanted)))
        if conditions.patterns:
            kinds.append(f"URLs such as {as_written(wanted[0]['url'] or '')}")
        reasons.append(f"It has {plural(len(wanted), 'page')} there, with {' and '.join(kinds)}.")
    if robots:
        reasons.append(f"{as_written(robots[0]['url'] or 'It')} is a robots.txt, which needs --status any.")
    return reasons


def _is_unwanted_robots(conditions: Conditions, row: Captured) -> bool:
    return bool(conditions.statuses) and subset_of(row["warc_filename"]) == "robotstxt"


def _has_status(conditions: Conditions, row: Captured) -> bool:
    return not conditions.statuses or (row["fetch_status"] or 200) in conditions.statuses


def _redirect(row: Captured) -> str:
    start = f"{as_written(row['url'] or 'A URL')} was captured as a redirect ({row['fetch_status']})"
    target = row["fetch_redirect"]
    if not target:
        return f"{start}, and this index does not say where to. --status {row['fetch_status']} takes it."
    with contextlib.suppress(ValueError):
        target = urljoin(row["url"] or "", target)
    return f"{start} to {as_written(target)}."


def _some(noun: str, values: Iterable[str | None]) -> str:
    distinct = dict.fromkeys(as_written(value or "none", 60) for value in values)
    return f"the {noun} {' or '.join(list(distinct)[:_MOST_NAMED])}"
