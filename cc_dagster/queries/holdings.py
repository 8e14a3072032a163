"""The pages that a destination holds, query by query, as nodes of the inventory."""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from cc_dagster.inventory.erasure import Erasure, Search, Sighting
from cc_dagster.inventory.holding import LAST_RUN, Holding, StoredFile, Summary, derived_files
from cc_dagster.queries.erasing import PART, erase_pages, sightings
from cc_dagster.queries.folder import IN_FOLDER, QueryFolder, parse_rows
from cc_dagster.queries.indexes.files import cache_folder
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.layout import Layout

_NOTE = re.compile(
    rf"/(query\.json|hits\.json|gone\.parquet|{LAST_RUN}|scan/[0-9a-f]{{24}}\.parquet"
    r"|hits/part-[0-9]+\.parquet|done/part-[0-9]+\.json)$"
)
_CACHED = re.compile(r"/v[0-9]+/[0-9a-f]{32}$")
_STAGED = re.compile(r"-[0-9]+\.(v[0-9]+\.part|[0-9a-f]{8}\.warc\.gz)$")


class PagesHolding(Holding):
    """One query of one crawl."""

    how_to_repair = "Run the query again to repair them."

    def __init__(self, folder: QueryFolder) -> None:
        self.store = folder.store
        self.target = folder.target
        self.folder = folder.path
        self._folder = folder

    def query(self) -> str:
        return self._folder.query

    def summary(self) -> Summary:
        found = self._folder.found()
        sizes = self.store.list(self.folder)
        pages = sum(part.pages for _, part in self._folder.all_stored() if part.is_sound(sizes))
        description = self._folder.description()
        hits = found and sum(count for count, _ in found.parts)
        if found and hits != pages:
            description += f" ({pages:,} of {hits:,} hits fetched)"
        return Summary(description=description, rows=pages, details={"hits": hits})

    def files(self) -> Iterator[StoredFile]:
        for _, part in self._folder.all_stored():
            yield from (StoredFile(*part.records), StoredFile(*part.rows))

    def mark_damaged(self, problems: Mapping[str, str]) -> None:
        self.store.prepare()
        self._folder.mark_damaged(problems)

    def staged_files(self) -> Iterator[Path]:
        paths = self.store.partials.glob(self._folder.staging("*").name)
        return (path for path in paths if _STAGED.search(path.name))

    def records(self) -> Iterator[str]:
        """The crawl's cached index goes too. Finished queries do not need it."""
        yield from self._parts_without_a_note()
        yield from derived_files(self.store, self.folder)
        yield f"{self.folder}/query.txt"
        yield from filter(_CACHED.search, self.store.list(cache_folder(self._folder.crawl)))
        notes = filter(_NOTE.search, self.store.list(self._folder.private))
        yield from sorted(notes, key=lambda path: path.endswith("/query.json"))

    def find(self, search: Search) -> Iterator[Sighting]:
        return sightings(self._folder, search.takedowns)

    def erase(self, erasure: Erasure, sighted: Collection[str]) -> Mapping[str, str]:
        for path in self.staged_files():  # a killed run has left those
            path.unlink(missing_ok=True)
        return {**erase_pages(self._folder, erasure), **super().erase(erasure, sighted)}

    def _parts_without_a_note(self) -> Iterator[str]:
        """A kill leaves those, as does a copy without the hidden folder. Hits or rows vouch for them."""
        found = self._folder.found()
        names = filter(None, map(PART.search, self.store.list(self.folder)))
        for number in {int(name[1]) for name in names}:
            rows_path = self._folder.rows_path(number)
            rows = parse_rows(self.store.read(rows_path), rows_path)
            own_name = self._folder.records_path(number).rpartition("/")[2]
            has_own_rows = rows and rows[0]["local_file"][0].as_py() == own_name
            if has_own_rows or (found and number < len(found.parts)):
                yield from (self._folder.records_path(number), rows_path)


def find_pages(store: Store, layout: Layout = "tree", crawl: str | None = None) -> list[PagesHolding]:
    """Every query that has a record in the destination, sorted by crawl."""
    below = f"pages/crawl={crawl}" if crawl else "pages"
    paths = [path for path in store.list(below) if path.endswith("/query.txt")]
    paths += filter(_NOTE.search, store.list(f"{PRIVATE}/{below}"))
    names = {match.groups() for match in map(IN_FOLDER.search, paths) if match}
    return [PagesHolding(QueryFolder(store, *pair)) for pair in sorted(names)]
