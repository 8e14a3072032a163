"""The demo: the usual definitions, downloading generated data from the stand-in."""

import os
import random
import shutil
import time
from importlib.util import find_spec

from cc_dagster.core.errors import CommonCrawlError
from cc_dagster.core.settings import state_dir
from cc_dagster.core.wording import plural
from cc_dagster.crawls.series import SUBSETS
from cc_dagster.launcher.deployment import Deployment, Say, lock_folder, stop_leftover
from cc_dagster.orchestration.partitions import news_partitions
from cc_dagster.testing import Fault, Request, StandIn

# Years that cannot be mistaken for real crawls.
CRAWLS = ["CC-MAIN-2099-01", "CC-MAIN-2099-05", "CC-MAIN-2099-09"]
_SECONDS_BETWEEN_LINES = 5
_MATERIALIZED = """{
    assetOrError(assetKey: {path: ["common_crawl", "wet"]}) {
        ... on Asset { assetMaterializations(limit: 1) { partition } }
    }
}"""
_BACKFILL = """mutation($params: LaunchBackfillParams!) {
    launchPartitionBackfill(backfillParams: $params) { __typename }
}"""


def run_demo(port: int | None, say: Say) -> None:
    folder = state_dir() / "demo"
    with lock_folder(folder), StandIn() as origin:
        stop_leftover(folder / "home")
        for name in ("home", "generated-data", "state"):
            shutil.rmtree(folder / name, ignore_errors=True)
            (folder / name).mkdir()
        _fill(origin)
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith("CC_DAGSTER_")
        }
        environment |= origin.environment | {
            "CC_DAGSTER_DESTINATION": str(folder / "generated-data"),
            "CC_DAGSTER_STATE_DIR": str(folder / "state"),
            "CC_DAGSTER_BACKOFF_MAX": "4",
            "no_proxy": "127.0.0.1",
        }
        module = "cc_dagster.launcher.demo_definitions"
        with Deployment(folder / "home", module, environment, port, say) as deployment:
            say("This demo's data is generated, not Common Crawl's, and its origin fails on purpose.")
            say("Adding its crawls as partitions...")
            deployment.wait_for_crawls(180)
            _start_backfill(deployment, ["wet", "documents"], CRAWLS)
            say(f"A backfill of three crawls is running into {folder / 'generated-data'}")
            crawl = _wait_for_first_crawl(deployment, origin, say)
            _start_backfill(deployment, ["example_pages"], CRAWLS[-1:])
            say("Next come the pages of one site (example_pages) and a training corpus (demo_corpus).")
            for extra, step in lacking_extras().items():
                say(f"The demo leaves out {step}, because the extra `{extra}` is not installed.")
            say(f"Open {deployment.url}/assets/common_crawl/wet?partition={crawl}  (Ctrl-C stops)")
            deployment.wait()


def lacking_extras() -> dict[str, str]:
    """The extras that are not installed, each with the step of the demo that needs it."""
    needs = {"html": ("resiliparse", "the documents of those pages"), "corpus": ("rensa", "the corpus")}
    return {extra: step for extra, (package, step) in needs.items() if not find_spec(package)}


def _start_backfill(deployment: Deployment, names: list[str], crawls: list[str]) -> None:
    assets = [{"path": ["common_crawl", name]} for name in names]
    reply = deployment.graphql(_BACKFILL, params={"assetSelection": assets, "partitionNames": crawls})
    if "LaunchBackfillSuccess" not in str(reply):
        raise CommonCrawlError(f"Dagster refused the demo's backfill: {reply}")


def _wait_for_first_crawl(deployment: Deployment, origin: StandIn, say: Say) -> str:
    """Dagster's page stays empty if it is opened before the first materialization."""
    started = last_said = time.monotonic()

    def first_crawl() -> str | None:
        nonlocal last_said
        if time.monotonic() - last_said >= _SECONDS_BETWEEN_LINES:
            last_said = time.monotonic()
            requests = len(origin.data_requests)
            state = f"downloading, {plural(requests, 'request')} so far" if requests else "starting the run"
            say(f"  {last_said - started:.0f} s: {state}")
        found = (deployment.graphql(_MATERIALIZED) or {}).get("assetOrError", {})
        return next((one["partition"] for one in found.get("assetMaterializations", ())), None)

    deployment.wait(until=first_crawl)
    return first_crawl() or CRAWLS[0]


def _fill(origin: StandIn) -> None:
    for crawl in CRAWLS:
        for subset in SUBSETS:
            origin.add_crawl(
                crawl, subset, files=40 if subset == "wet" else 12, documents=100 if subset == "wet" else 8
            )
        origin.add_indexed_crawl(crawl)
    for month in news_partitions.get_partition_keys()[-3:]:
        origin.add_crawl(f"CC-NEWS-{month}", "warc")
    rng = random.Random(0)

    def misbehave(request: Request) -> Fault | None:
        if request.key.endswith((".paths.gz", ".json")):
            return None
        faults = [Fault.slow_down(), Fault(cut_after=2000), Fault(bytes_per_second=40_000)]
        return rng.choices(faults, [3, 2, 5])[0]

    origin.fault_rule = misbehave
