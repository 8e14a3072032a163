"""Finding what still holds the pages that a corpus has excluded."""

from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.wording import plural
from cc_dagster.corpora.crew import Crew
from cc_dagster.corpora.exclusions import Exclusions, places_of
from cc_dagster.corpora.holdings import find_versions
from cc_dagster.corpora.inputs import Inputs
from cc_dagster.corpora.picking import Picks
from cc_dagster.documents.holdings import find_holdings
from cc_dagster.store.base import Store


async def find_still_held(
    store: Store,
    crew: Crew,
    inputs: Inputs,
    picks: Picks,
    exclusions: Exclusions,
    version: str,
    emit: OnEvent,
) -> dict[str, int]:
    """The excluded pages and their copies in every other version of any corpus, and in the documents read."""
    counts: Counter[str] = Counter()
    unsearched: set[str] = set()
    folders: dict[str, str] = {}
    tasks = []
    for holding in await offload(find_versions, store):
        try:
            files = (
                []
                if holding.target.version == version
                else await offload(lambda h: h.record.data_files, holding)
            )
        except InputError:
            files = []
            unsearched.add(holding.folder)
        folders |= {file.path: holding.folder for file in files}
        tasks += [(1, file.size, (file.path, exclusions, picks.copies)) for file in files]
    crew.begin("searching older versions", len(tasks), "files")
    for (_, _, (path, *_)), count in zip(tasks, await crew.each(_count_excluded, tasks), strict=True):
        counts[folders[path]] += count or 0
        if count is None:
            unsearched.add(folders[path])
    for file, count in zip(inputs.files, picks.excluded_by_input.tolist(), strict=True):
        counts[file.folder] += count
    unsearched |= {holding.folder for holding in await offload(find_holdings, store)} - {*inputs.folders}
    if unsearched:
        names = ", ".join(sorted(unsearched)[:5]) + (" and more" if len(unsearched) > 5 else "")
        emit(
            Notice(
                f"Excluded pages may also be in {plural(len(unsearched), 'folder')} not read here: {names}."
            )
        )
    return {store.location(folder): count for folder, count in counts.items() if count}


def _count_excluded(store: Store, path: str, exclusions: Exclusions, copies: pa.Array) -> int | None:
    """None if the file is damaged. This runs in a worker."""
    if store.size(path) is None:
        return 0
    with store.local_copy(path) as file:
        try:
            rows = pq.ParquetFile(file).read(["url", "id", "refers_to"], use_threads=False)
        except (pa.ArrowException, OSError):
            return None
    matches = exclusions.match(places_of(rows))
    return int((matches.sites | matches.pages | pc.is_in(rows["id"], copies).to_numpy()).sum())
