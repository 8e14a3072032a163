"""The demo's generated web: sites with menus, copies, an opt-out and a takedown, on an origin that fails."""

import itertools
import random
from collections.abc import Iterator

from cc_dagster.crawls.series import SUBSETS
from cc_dagster.orchestration.partitions import news_partitions
from cc_dagster.testing import Fault, Page, Request, StandIn
from cc_dagster.testing.archives import make_keys, make_wet

# Years that cannot be mistaken for real crawls.
CRAWLS = ["CC-MAIN-2099-01", "CC-MAIN-2099-05", "CC-MAIN-2099-09"]
QUERIED_SITE = "example.org"
TAKEN_DOWN_SITE = "island-diary.example"

_PLACES = "harbour valley island mountain river forest".split()
_KINDS = "news recipes diary library gardens".split()
SITES = [f"{place}-{kind}.example" for place, kind in itertools.product(_PLACES, _KINDS)]
_OPTED_OUT_SITES = ("valley-news.example", "river-library.example")
_WET_FILES = 40
_PAGES_IN_A_FILE = 40
_WHO = "The ferryman,A teacher,Our neighbour,The baker,An old friend,The council,A visitor,The choir".split(
    ","
)
_DID = "repaired,painted,described,found,measured,photographed,sold,remembered,opened,borrowed".split(",")
_WHAT = "a wooden bridge,the clock tower,seven maps,the apple orchard,a red boat,the night train".split(",")
_WHEN = "before dawn,last winter,after the storm,on market day,in early May,during the festival".split(",")


def fill(origin: StandIn) -> None:
    for crawl in CRAWLS:
        for subset in set(SUBSETS) - {"wet"}:
            origin.add_crawl(crawl, subset, files=12)
        keys = make_keys(crawl, "wet", _WET_FILES)
        for key in keys:
            origin.put(key, make_wet(key, _wet_pages(key)))
        origin.put_list(crawl, "wet", keys)
        origin.add_indexed_crawl(crawl, _indexed_pages(crawl), block_lines=20, group_rows=100)
    for month in news_partitions.get_partition_keys()[-3:]:
        origin.add_crawl(f"CC-NEWS-{month}", "warc")
    rng = random.Random(0)

    def misbehave(request: Request) -> Fault | None:
        if not request.key.endswith(".wet.gz"):
            return None
        faults = [Fault.slow_down(), Fault(cut_after=2000), Fault(bytes_per_second=10_000)]
        return rng.choices(faults, [3, 2, 5])[0]

    origin.fault_rule = misbehave


def _wet_pages(key: str) -> Iterator[dict[str, str]]:
    """URLs recur from crawl to crawl, and some articles are on several sites."""
    rng = random.Random(key)
    for _ in range(_PAGES_IN_A_FILE):
        site = rng.choice(SITES)
        url = f"https://{site}/articles/{rng.randrange(200)}"
        syndicated = _article(f"syndicated {rng.randrange(20)}")
        bodies = [
            _article(url),
            syndicated,
            f"{syndicated} From {url}.",
            f"Photo {rng.randrange(10**6)}.",
            "",
        ]
        body = rng.choices(bodies, [76, 8, 6, 6, 4])[0]
        yield {
            "url": url,
            "text": f"{site}\nHome | Archive | About us | Sign in\n{body}\nAll rights reserved.",
        }


def _indexed_pages(crawl: str) -> Iterator[Page]:
    for number in range(20):
        url = f"https://{QUERIED_SITE}/{crawl[8:]}/{number}"
        yield Page(url, _article(url))
    for site in (QUERIED_SITE, *SITES):
        rules = "User-agent: GPTBot\nDisallow: /" if site in _OPTED_OUT_SITES else "User-agent: *\nAllow: /"
        yield Page(f"https://{site}/robots.txt", rules, mime="text/plain")


def _article(seed: str) -> str:
    rng = random.Random(seed)
    sentences = (" ".join(map(rng.choice, (_WHO, _DID, _WHAT, _WHEN))) for _ in range(rng.randint(12, 30)))
    return ". ".join(sentences) + "."
