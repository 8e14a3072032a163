"""A record made from a test's own page."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable
from cc_dagster.tables.record import Record, ResponseRecord, WatRecord
from cc_dagster.testing.archives import CRAWL_DATE, make_keys, record_id


def make_record(
    content: str | bytes | Mapping[str, Any],
    *,
    url: str = "https://generated.example/",
    subset: str = "warc",
    status: int | None = None,
    headers: Mapping[str, str] | None = None,
    languages: Sequence[str] = (),
    date: datetime = CRAWL_DATE,
) -> Record:
    """Make a record as a scan would give it to your function.

    Args:
        content: For "warc", the response's body. For "wet", the text. For "wat", the metadata as a mapping.
        url: The page's URL.
        subset: "warc", "wet" or "wat".
        status: For "warc", the HTTP status, which is 200 unless given.
        headers: For "warc", the HTTP headers. Without them, the page is HTML.
        languages: Its labels, such as ["isl"]. Without any, those of a "warc" record are detected.
        date: When it was crawled.

    Returns:
        The record.

    Raises:
        InputError: The subset is another, or its records have no status and headers of their own.
    """
    if subset not in ("warc", "wet", "wat"):
        raise InputError(f"subset must be warc, wet or wat, not '{printable(subset)}'.")
    if subset != "warc" and (status is not None or headers is not None):
        raise InputError("Only a warc record takes status and headers. Those of wat are in its metadata.")
    if isinstance(content, Mapping) != (subset == "wat"):
        raise InputError('Give a mapping with subset="wat", and otherwise a text or bytes.')
    text = json.dumps(content) if isinstance(content, Mapping) else content
    payload = text.encode() if isinstance(text, str) else text
    own = {"WARC-Record-ID": record_id("response", url), "WARC-Date": date.isoformat()}
    labels = [languages] if isinstance(languages, str) else list(languages)
    common = url, own, payload, (make_keys("CC-MAIN-2024-22", subset, 1)[0], 0), labels
    if subset != "warc":
        return WatRecord(*common) if subset == "wat" else Record(*common)
    usual = {"Content-Type": "text/html; charset=utf-8" if isinstance(content, str) else "text/html"}
    pairs = list((usual if headers is None else headers).items())
    return ResponseRecord(*common, status=status or 200, headers=pairs)
