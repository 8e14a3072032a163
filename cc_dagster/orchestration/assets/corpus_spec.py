"""A corpus as the definitions describe it."""

import hashlib
import json
import os
import pkgutil
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from cc_dagster.core.errors import InputError
from cc_dagster.core.given_values import as_texts, files_digest
from cc_dagster.core.options import options_of, require_known
from cc_dagster.core.settings import local_path
from cc_dagster.core.wording import plural, printable
from cc_dagster.corpora.options import DEDUP_MODES, CorpusOptions, Steps, require_extra
from cc_dagster.crawls.ids import SHIPPED_CRAWLS
from cc_dagster.crawls.ranges import among_held, expand_crawls, names_several
from cc_dagster.crawls.series import series_of
from cc_dagster.orchestration.config import configured
from cc_dagster.orchestration.partitions import crawl_of

_NEWEST = re.compile(r"LATEST|(?:CC-NEWS-)?LAST:(.*)")


@dataclass(frozen=True, kw_only=True)
class CorpusSpec:
    """A corpus's options, and the assets that it reads.

    Of each asset it reads the `named` crawls, which must be materialized, and those materialized ones that
    its `ranges` cover, such as A..B or last:3. With neither, it reads all that are materialized.
    """

    documents: tuple[str, ...]
    options: CorpusOptions
    named: tuple[str, ...]
    ranges: tuple[str, ...]

    @cached_property  # checking the steps pickles each filter
    def steps(self) -> Steps:
        return Steps.taken_from(self.options)

    @property
    def exclude(self) -> tuple[str, ...]:
        return self.options.exclude

    @property
    def is_pinned(self) -> bool:
        return bool(self.named) and not self.ranges

    def fingerprint(self) -> str:
        """A hash of the steps, the filters' code and the exclusion files' bytes as they are now."""
        return short_digest(self.options.fingerprint(), files_digest(self.exclude))

    def partitions_of(self, documents: str) -> list[str]:
        """The partition keys of the named crawls that belong to this asset."""
        is_news = documents == "news_documents"
        own = [crawl for crawl in self.named if series_of(crawl).is_in_catalog != is_news]
        return [crawl.removeprefix("CC-NEWS-") for crawl in own]

    def reads(self, documents: str, held: Sequence[str]) -> list[str]:
        """The partitions to read of an asset that holds these. Both go from the oldest to the newest."""
        if not self.options.crawls:
            return list(held)
        keys = set(self.partitions_of(documents))
        by_crawl = {crawl_of(key): key for key in held}
        for term in self.ranges:
            newest = _NEWEST.fullmatch(term)
            if newest:
                keys.update(held[-int(newest[1] or 1) :])
            else:
                keys.update(by_crawl[crawl] for crawl in among_held(term, by_crawl))
        return sorted(keys)


def corpus_spec(given: Mapping[str, Any] | None) -> CorpusSpec:
    """Read what a user wrote in Python or YAML. Raises InputError."""
    require_extra()
    given = given or {}
    keys = ["documents", *options_of(CorpusOptions)]
    if not isinstance(given, Mapping):
        raise InputError(f"A corpus is a mapping with any of the keys {', '.join(keys)}.")
    require_known(given, keys, "A corpus")
    filters = given.get("filters")
    if isinstance(filters, Mapping):
        filters = {name: _imported(each) if isinstance(each, str) else each for name, each in filters.items()}
    options = configured(CorpusOptions, {**given, "filters": filters})
    options = replace(options, exclude=[os.path.normpath(local_path(path)) for path in options.exclude])
    # A news partition's key, such as 2024-05, stands for its month.
    crawls = re.sub(r"(?<![\w-])(?=[0-9]{4}-[0-9]{2}\b)", "CC-NEWS-", options.crawls or "").upper()
    terms = sorted(set(filter(None, crawls.split(","))))
    ranges = [term for term in terms if names_several(term) or term == "LATEST"]
    for term in ranges:
        expand_crawls(
            term.replace("..LATEST", f"..{term.partition('..')[0]}"), SHIPPED_CRAWLS
        )  # checks its form
    spec = CorpusSpec(
        documents=as_texts("documents", given.get("documents") or "documents", commas=True),
        options=options,
        named=tuple(sorted(crawl_of(term) for term in terms if term not in ranges)),
        ranges=tuple(ranges),
    )
    pinned = [spec.partitions_of(name) for name in spec.documents]
    if len(set().union(*pinned)) < len(spec.named) or (spec.is_pinned and not all(pinned)):
        raise InputError(
            f"The crawls {', '.join(spec.named)} do not fit the assets {', '.join(spec.documents)}. Name "
            "news months if and only if `documents` has news_documents, and crawls for the other assets."
        )
    if options.where:
        from cc_dagster.corpora.steps.where import check_where

        check_where(options.where)
    return spec


def describe_corpus(spec: CorpusSpec) -> str:
    ranges = [_in_words(term) for term in spec.ranges]
    which = ", ".join([*spec.named, *ranges]) or "every crawl"
    names = [key for key in spec.steps.optional() if key not in ("opt_out_agents", "validation")]
    steps = ["the exclusion file"] if spec.exclude else []
    steps += [f"`{name}`" for name in [*names, *(["where"] if spec.steps.where else []), *spec.steps.filters]]
    share = spec.steps.validation
    return (
        f"A training corpus from {which} of {' and '.join(spec.documents)}. It "
        + (f"applies {', '.join(steps)}, and then " if steps else "")
        + f"removes {DEDUP_MODES[spec.steps.dedup]}. "
        + (f"{share * 100:g}% of the sites go to a validation split. " if share else "")
        + (
            "It downloads only the robots.txt records that it lacks."
            if spec.steps.opt_outs
            else "It downloads nothing."
        )
    )


def _in_words(term: str) -> str:
    newest = _NEWEST.fullmatch(term)
    return f"the last {plural(int(newest[1] or 1), 'crawl')}" if newest else term.replace("..", " to ")


def _imported(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Cannot import the filter '{printable(name)}': {printable(error)}. Write module:name."
        ) from None


def short_digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]
