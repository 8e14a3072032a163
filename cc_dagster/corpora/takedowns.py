"""Finding what still holds the pages that a corpus has excluded."""

from collections import Counter
from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cc_dagster.core.concurrency import offload
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.wording import plural
from cc_dagster.corpora.crew import Crew
from cc_dagster.corpora.holdings import find_versions
from cc_dagster.corpora.inputs import Inputs
from cc_dagster.corpora.picking import Picks
from cc_dagster.corpora.reading import BATCH_BYTES
from cc_dagster.crawls.exclusions import Exclusions, places_of
from cc_dagster.documents.holdings import find_holdings
from cc_dagster.store.base import Store

_ALWAYS_WORTH_SEARCHING = 1 << 30  # bytes of documents that the corpus did not read
_MOST_NAMED = 5


async def find_still_held(
    store: Store,
    crew: Crew,
    inputs: Inputs,
    picks: Picks,
    exclusions: Exclusions,
    version: str,
    emit: OnEvent,
) -> dict[str, int]:
    """The number of excluded pages and their copies in each other version and each folder of documents."""
    folders, unsearched = await offload(_to_search, store, inputs, version)
    tasks, owners = [], []
    for folder, sizes in folders.items():
        paths = list(sizes)
        batches = min(len(paths), 1 + sum(sizes.values()) // BATCH_BYTES)
        for batch in (paths[first::batches] for first in range(batches)):
            tasks.append((len(batch), sum(sizes[path] for path in batch), (batch, exclusions, picks.copies)))
            owners.append(folder)
    crew.begin("searching for excluded pages", sum(map(len, folders.values())), "files")
    counts: Counter[str] = Counter()
    for folder, (count, is_complete) in zip(owners, await crew.each(_count_excluded, tasks), strict=True):
        counts[folder] += count
        if not is_complete:
            unsearched.add(folder)
    for file, count in zip(inputs.files, picks.excluded_by_input.tolist(), strict=True):
        counts[file.folder] += count
    if unsearched:
        names = ", ".join(sorted(unsearched)[:_MOST_NAMED]) + (
            ", ..." if len(unsearched) > _MOST_NAMED else ""
        )
        amount = plural(len(unsearched), "folder")
        emit(Notice(f"Excluded pages may also be in {amount} too large or too damaged to search: {names}"))
    return {store.location(folder): count for folder, count in counts.items() if count}


def _to_search(store: Store, inputs: Inputs, version: str) -> tuple[dict[str, Mapping[str, int]], set[str]]:
    """The sizes of the files to search, by folder, and the folders that are left out.

    A small corpus can lie beside terabytes of other documents, so the search is bounded by the corpus's size.
    """
    folders: dict[str, Mapping[str, int]] = {}
    for holding in find_versions(store):
        if holding.target.version != version:
            folders[holding.folder] = store.list(f"{holding.folder}/data")
    read, unread = {file.path for file in inputs.files}, {}
    for folder in (documents.folder for documents in find_holdings(store)):
        unread[folder] = {path: size for path, size in store.list(folder).items() if path not in read}
    allowed, unsearched = max(_ALWAYS_WORTH_SEARCHING, sum(file.size for file in inputs.files)), set()
    for size, folder in sorted((sum(sizes.values()), folder) for folder, sizes in unread.items()):
        if (allowed := allowed - size) >= 0:
            folders[folder] = unread[folder]
        else:
            unsearched.add(folder)
    return folders, unsearched


def _count_excluded(
    store: Store, paths: Sequence[str], exclusions: Exclusions, copies: pa.Array
) -> tuple[int, bool]:
    """The count, and whether every file could be read. This runs in a worker."""
    count, is_complete = 0, True
    for path in paths:
        try:
            with store.local_copy(path) as file:
                rows = pq.ParquetFile(file).read(["url", "id", "refers_to"], use_threads=False)
            matches = exclusions.match(places_of(rows))
        except (pa.ArrowException, OSError, KeyError, ValueError):
            is_complete = False
        else:
            count += int((matches.sites | matches.pages | pc.is_in(rows["id"], copies).to_numpy()).sum())
    return count, is_complete
