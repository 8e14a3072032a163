"""The demo: the usual definitions, downloading generated data from the stand-in."""

import os
import shutil
from importlib.util import find_spec

from cc_dagster.core.errors import CommonCrawlError
from cc_dagster.core.settings import state_dir
from cc_dagster.launcher.demo_data import CRAWLS, TAKEN_DOWN_SITE, fill
from cc_dagster.launcher.deployment import Deployment, Say, lineage_page, lock_folder, stop_leftover
from cc_dagster.orchestration.partitions import add_crawls
from cc_dagster.testing import StandIn

TAKEDOWNS = "takedowns.txt"  # in the state folder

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
        takedowns = folder / "state" / TAKEDOWNS
        takedowns.write_text(f"{TAKEN_DOWN_SITE}\n")
        origin.crawls += CRAWLS
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith("CC_DAGSTER_")
        }
        environment |= origin.environment | {
            "CC_DAGSTER_DESTINATION": str(folder / "generated-data"),
            "CC_DAGSTER_STATE_DIR": str(folder / "state"),
            "CC_DAGSTER_BACKOFF_MAX": "4",
            "CC_DAGSTER_WORKERS": "1",
            "no_proxy": "127.0.0.1",
        }
        module = "cc_dagster.launcher.demo_definitions"
        with Deployment(folder / "home", module, environment, port, say) as deployment:
            add_crawls(deployment.instance.dagster, CRAWLS)
            fill(origin)
            deployment.wait_until_it_answers()
            say("This demo's data is generated, not Common Crawl's, and its origin fails on purpose.")
            lacking = lacking_extras()
            for extra, step in lacking.items():
                say(f"The demo leaves out {step}, because the extra `{extra}` is not installed.")
            say(f"Runs for three crawls will fill the graph, and {folder / 'generated-data'}.")
            if "corpus" not in lacking:
                say(f"The corpus comes last. Add a site to {takedowns}, and it is built again.")
            page = lineage_page("documents" if "corpus" in lacking else "demo_corpus", "upstream")
            say(f"Open {deployment.url}{page}  (Ctrl-C stops)")
            _start_backfill(deployment, [] if "html" in lacking else ["example_documents"])
            deployment.wait()


def lacking_extras() -> dict[str, str]:
    """The extras that are not installed, each with the step of the demo that needs it."""
    needs = {"html": ("resiliparse", "the documents of its pages"), "corpus": ("duckdb", "the corpus")}
    return {extra: step for extra, (package, step) in needs.items() if not find_spec(package)}


def _start_backfill(deployment: Deployment, more: list[str]) -> None:
    assets = [
        {"path": ["common_crawl", name]}
        for name in ("wet", "documents", "sales_table", "example_pages", *more)
    ]
    reply = deployment.graphql(_BACKFILL, params={"assetSelection": assets, "partitionNames": CRAWLS})
    if "LaunchBackfillSuccess" not in str(reply):
        raise CommonCrawlError(f"Dagster refused the demo's backfill: {reply}")
