"""The latest exclusions of a command, of which 0.3.0 noted only a digest, and for a query nothing."""

import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import pyarrow as pa

from cc_dagster.core.errors import InputError
from cc_dagster.crawls.exclusions import Exclusions, places_of
from cc_dagster.documents.holdings import find_documents
from cc_dagster.documents.lineage import readable_recipe
from cc_dagster.documents.stored_sites import with_stored_sites
from cc_dagster.inventory.holding import LastRun
from cc_dagster.inventory.last_exclusions import FOLDER, LastExclusions, last_exclusions, note_exclusions
from cc_dagster.queries.folder import QueryFolder, parse_rows
from cc_dagster.queries.holdings import find_pages
from cc_dagster.store.base import Store

_EXCEPT = re.compile(r"; except [0-9,]+ excluded places?")
_NAMES_ONLY_SOME = re.compile(r"one of | more\b|\.\.\.|^a list of |^unknown query")


def convert_exclusions_of_recipes(store: Store) -> None:
    """Add the hashes, which lie beside the documents of any recipe that has the same exclusions."""
    for path in store.list(FOLDER):
        with contextlib.suppress(ValueError, LookupError):
            old = json.loads(store.read(path) or b"")
            if old["format_version"] == 1:
                digest = old["exclusions"]
                last = LastExclusions(old["recipe"], digest, _hashes_with(store, digest) if digest else "")
                note_exclusions(store, path.rpartition("/")[2].removesuffix(".json"), last)


def note_exclusions_of_queries(store: Store) -> None:
    """Tell a query's exclusions from what they matched, and from the pages that only earlier runs have."""
    editions = defaultdict(list)
    for holding in find_pages(store):
        run = holding.last_run
        if run and run.at:
            folder = QueryFolder(store, str(holding.target.crawl), holding.query())
            # 0.2.0 did not note which queries differ only in their exclusions, but their words can show it.
            words = _EXCEPT.sub("", folder.description())
            editions[run.lineage if _NAMES_ONLY_SOME.search(words) else words].append((run, folder))
    for runs in editions.values():
        if len({folder.query for _, folder in runs}) < 2:
            continue
        runs.sort(key=lambda pair: pair[0].at)
        last = LastExclusions.of(runs[-1][1].query, Exclusions.joined(_excluded_last(runs)))
        for lineage in {run.lineage for run, _ in runs}:
            with contextlib.suppress(InputError):  # the reader names a damaged note
                if not last_exclusions(store, lineage):
                    note_exclusions(store, lineage, last)


def _hashes_with(store: Store, digest: str) -> str | None:
    for holding in find_documents(store):
        recipe = readable_recipe(holding)
        if recipe and recipe.exclusions == digest:
            sites = with_stored_sites(store, holding.folder, recipe).sites
            if sites and sites.exclusions:
                return sites.exclusions.as_text()
    return None


def _excluded_last(runs: Sequence[tuple[LastRun, QueryFolder]]) -> Iterator[Exclusions]:
    """What the last run on each crawl left out. `runs` are in the order of time."""
    for crawl, last in {folder.crawl: folder for _, folder in runs}.items():
        found = last.found()
        if not found or not _EXCEPT.search(found.description):
            continue
        yield Exclusions.from_text(found.matched or "")
        kept = _stored_urls(last)
        if sum(part.pages for _, part in last.all_stored()) == sum(pages for pages, _ in found.parts):
            earlier = set[str]().union(*(_stored_urls(folder) for _, folder in runs if folder.crawl == crawl))
            urls = pa.table({"url": pa.array(earlier - kept, pa.string())})
            yield Exclusions(places_of(urls)["url_hash"].to_numpy())


def _stored_urls(folder: QueryFolder) -> set[str]:
    tables = (
        parse_rows(folder.store.read(part.rows.path), part.rows.path) for _, part in folder.all_stored()
    )
    return {url for rows in tables if rows for url in rows[0]["url"].drop_null().to_pylist()}
