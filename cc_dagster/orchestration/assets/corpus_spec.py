"""A corpus as the definitions describe it."""

import hashlib
import json
import os
import pkgutil
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from cc_dagster.core.errors import InputError
from cc_dagster.core.given_values import as_texts
from cc_dagster.core.wording import plural, printable, suggestion
from cc_dagster.corpora.options import DEDUP_MODES, Steps, read_steps, require_extra
from cc_dagster.crawls.series import series_of
from cc_dagster.orchestration.config import files_digest
from cc_dagster.orchestration.partitions import crawl_of

_STEP_KEYS = ("opt_outs", "opt_out_agents", "newest", "strip_boilerplate", "where", "dedup", "validation")
_KEYS = ("documents", "crawls", "exclude", "filters", *_STEP_KEYS)


@dataclass(frozen=True, kw_only=True)
class CorpusSpec:
    """It reads the pinned `crawls` of each asset in `documents`, or its `last` newest, or else all."""

    documents: tuple[str, ...] = ("documents",)
    crawls: tuple[str, ...] = ()
    last: int | None = None
    exclude: tuple[str, ...] = ()
    steps: Steps = field(default_factory=Steps)

    def fingerprint(self) -> str:
        """Covers the steps, the filters' code and the exclusion files' bytes as they are now."""
        return short_digest(self.steps.fingerprint(), files_digest(self.exclude))

    def partitions_of(self, documents: str) -> list[str]:
        """The pinned partition keys that belong to this asset."""
        is_news = documents == "news_documents"
        own = [crawl for crawl in self.crawls if series_of(crawl).is_in_catalog != is_news]
        return [crawl.removeprefix("CC-NEWS-") for crawl in own]


def corpus_spec(given: CorpusSpec | Mapping[str, Any] | None) -> CorpusSpec:
    """From what a user wrote in Python or YAML. Raises InputError."""
    require_extra()
    if isinstance(given, CorpusSpec):
        return given
    given = given or {}
    if not isinstance(given, Mapping):
        raise InputError(f"A corpus is a mapping with any of the keys {', '.join(_KEYS)}.")
    unknown = [str(key) for key in given if key not in _KEYS]
    if unknown:
        near = suggestion(unknown[0], _KEYS) or f" Its keys are {', '.join(_KEYS)}."
        raise InputError(f"A corpus has no key '{printable(unknown[0])}'.{near}")
    filters = given.get("filters") or {}
    crawls = _words(given.get("crawls") or ())
    if isinstance(filters, Mapping):
        filters = {name: _imported(each) if isinstance(each, str) else each for name, each in filters.items()}
    last = re.fullmatch(r"last:([1-9][0-9]*)", ",".join(crawls).lower())
    if not last and any(":" in crawl or ".." in crawl or crawl.lower() == "latest" for crawl in crawls):
        raise InputError("A corpus's crawls are a list of ids, or last:N for the newest that have documents.")
    exclude = as_texts("exclude", given.get("exclude") or ())
    spec = CorpusSpec(
        documents=_words(given.get("documents") or "documents"),
        crawls=() if last else tuple(sorted({crawl_of(crawl) for crawl in crawls})),
        last=int(last[1]) if last else None,
        exclude=tuple(os.path.abspath(os.path.expanduser(path)) for path in exclude),
        steps=read_steps(filters=filters, **{key: given.get(key) for key in _STEP_KEYS}),
    )
    pinned = {name: spec.partitions_of(name) for name in spec.documents}
    if spec.crawls and not (all(pinned.values()) and len(set().union(*pinned.values())) == len(spec.crawls)):
        raise InputError(
            f"The crawls {', '.join(spec.crawls)} do not fit the assets {', '.join(spec.documents)}. Name "
            "news months if and only if `documents` has news_documents, and crawls for the other assets."
        )
    if spec.steps.where:
        from cc_dagster.corpora.verdicts import check_where

        check_where(spec.steps.where)
    return spec


def describe_corpus(spec: CorpusSpec) -> str:
    which = ", ".join(spec.crawls) or (
        f"the last {plural(spec.last, 'crawl')}" if spec.last else "every crawl"
    )
    optional = spec.steps.optional()
    names = [key for key in ("opt_outs", "newest", "strip_boilerplate") if key in optional]
    steps = ["the exclusion file"] if spec.exclude else []
    steps += [f"`{name}`" for name in [*names, *spec.steps.judges]]
    share = spec.steps.validation
    return (
        f"A training corpus from {which} of {' and '.join(spec.documents)}. It "
        + (f"applies {', '.join(steps)}, and then " if steps else "")
        + f"removes {DEDUP_MODES[spec.steps.dedup]}. "
        + (f"{share * 100:g}% of the sites go to a validation split. " if share else "")
        + "It downloads nothing."
    )


def _words(given: Any) -> tuple[str, ...]:
    texts = given if isinstance(given, list | tuple) else [given]
    return tuple(dict.fromkeys(word.strip() for text in texts for word in str(text).split(",")))


def _imported(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Cannot import the filter '{printable(name)}': {printable(error)}. Write module:name."
        ) from None


def short_digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]
