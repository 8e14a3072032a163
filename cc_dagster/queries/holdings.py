"""The pages that a destination holds, query by query, for status, verify and remove."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from cc_dagster.queries.folder import IN_FOLDER, QueryFolder
from cc_dagster.queries.index_files import cache_folder
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.holdings import Holding, StoredFile, Summary


class PagesHolding(Holding):
    """One query of one crawl."""

    def __init__(self, folder: QueryFolder) -> None:
        self.target, self.folder, self._folder = folder.target, folder.path, folder

    def summary(self) -> Summary:
        found, sizes = self._folder.found(), self._folder.store.list(self.folder)
        pages = sum(part.pages for _, part in self._folder.all_stored() if part.is_sound(sizes))
        description, hits = self._folder.description(), found and sum(count for count, _ in found.parts)
        if found and hits != pages:
            description += f" ({pages:,} of {hits:,} hits fetched)"
        return Summary(description=description, rows=pages, details={"hits": hits})

    def files(self) -> Iterator[StoredFile]:
        for _, part in self._folder.all_stored():
            yield from (StoredFile(*part.records), StoredFile(*part.rows))

    def mark_damaged(self, problems: Mapping[str, str]) -> None:
        self._folder.store.prepare()
        self._folder.mark_damaged(problems)

    def staged_files(self) -> Iterator[Path]:
        return self._folder.store.partials.glob(self._folder.staging("*").name)

    def records(self) -> Iterator[str]:
        """The crawl's cached index goes too. Finished queries do not need it."""
        folder, store = self._folder, self._folder.store
        public = store.list(self.folder)
        yield from (
            path for path in public if path.startswith((f"{self.folder}/part-", f"{self.folder}/query.txt"))
        )
        yield from store.list(cache_folder(folder.crawl))
        yield from sorted(store.list(folder.private), key=lambda path: path.endswith("/query.json"))


def find_holdings(store: Store) -> list[PagesHolding]:
    """Every query that has a record in the destination, sorted by crawl."""
    paths = [*store.list(f"{PRIVATE}/pages"), *(p for p in store.list("pages") if p.endswith("/query.txt"))]
    found = {match.groups() for path in paths if (match := IN_FOLDER.search(path))}
    return [PagesHolding(QueryFolder(store, *names)) for names in sorted(found)]
