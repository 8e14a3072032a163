"""What fetching the hits would cost, and whether whole WET files would be quicker."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import human_duration, human_size
from cc_dagster.crawls.series import MEAN_SIZES
from cc_dagster.queries.conditions import Conditions
from cc_dagster.queries.fetching.fetcher import Part, find_copies
from cc_dagster.queries.fetching.held import HeldRecords
from cc_dagster.queries.fetching.requests import plan_requests
from cc_dagster.queries.fetching.spool import spooled_pages
from cc_dagster.queries.folder import QueryFolder
from cc_dagster.queries.indexes.files import IndexFiles
from cc_dagster.transfer.ranges import Ranges

_WORTH_ADVICE = 600  # seconds


@dataclass
class Estimate:
    """`skipped` and `copied` count the pages that need no request."""

    skipped: int = 0
    copied: int = 0
    requests: int = 0
    size: int = 0
    requests_with_several: int = 0


def estimate(folder: QueryFolder, parts: Sequence[Part], ranges: Ranges) -> Estimate:
    """Blocks. It assumes single ranges, unless the origin has lately served several."""
    total = Estimate()
    held = HeldRecords(folder.store, folder.crawl)
    sizes = folder.store.list(folder.path)
    for part in parts:
        if part.is_in(folder.stored(part.number), sizes):
            total.skipped += part.pages
            continue
        hits = part.load()
        spooled = spooled_pages(folder.staging(part.number))
        lacking = [hit for hit in hits if hit.address not in spooled]
        others, own = (
            {copy.hit for copy in group} for group in find_copies(folder, held, part, hits, lacking)
        )
        lacking = [hit for hit in lacking if hit not in own]
        wanted = [hit for hit in lacking if hit not in others]
        total.skipped += len(hits) - len(lacking)
        total.copied += len(lacking) - len(wanted)
        for request in plan_requests(wanted, ranges.gap, lambda: ranges.is_known_to_serve_several):
            total.requests += 1
            total.size += sum(span.size for span in request.spans)
        possible = plan_requests(wanted, ranges.gap, lambda: ranges.may_ask_for_several)
        total.requests_with_several += sum(1 for _ in possible)
    return total


async def advise(files: IndexFiles, conditions: Conditions, cost: Estimate) -> str | None:
    ranges = files.ranges
    command = conditions.wet_command(files.crawl)
    seconds = ranges.seconds_for(cost.requests, cost.size)
    if not command or seconds < _WORTH_ADVICE:
        return None
    with contextlib.suppress(InputError):  # the crawl has no WET files yet
        count = len(await files.listed("wet"))
        size = count * MEAN_SIZES["wet"]
        by_wet = ranges.seconds_for(count, size)
        if by_wet < seconds:
            return (
                f"If you need only the text, whole WET files would be quicker: about "
                f"{human_duration(by_wet)} for {human_size(size)}, against {human_duration(seconds)} by "
                f"ranges. Run `{command}`."
            )
    return None
