"""What `cc-dagster ui` runs: the ready-made definitions, on a lasting Dagster home."""

import os
import time

import platformdirs

from cc_dagster.core.settings import Settings, local_path
from cc_dagster.core.wording import redact
from cc_dagster.launcher.deployment import Deployment, Say, lock_folder
from cc_dagster.orchestration.ready_made import files_per_crawl, ready_made_destination

_SECONDS_FOR_PARTITIONS = 30


def run_ui(port: int | None, say: Say) -> None:
    settings = Settings()
    files = files_per_crawl()
    destination = ready_made_destination()
    default_home = platformdirs.user_data_path("cc-dagster") / "dagster-home"
    home = local_path(os.environ.get("DAGSTER_HOME") or default_home)
    environment = {**os.environ, "CC_DAGSTER_DESTINATION": destination}
    with lock_folder(home), Deployment(home, "cc_dagster.definitions", environment, port, say) as deployment:
        amount = "whole crawls" if files is None else f"{files:,} files a crawl (CC_DAGSTER_SAMPLE)"
        say(f"Materializing takes {amount} from {redact(settings.base_url)} into {destination}.")
        # The page does not refresh its partitions, and they never come if the sensor is off.
        deadline = time.monotonic() + _SECONDS_FOR_PARTITIONS
        deployment.wait(until=lambda: deployment.crawl_partitions() or time.monotonic() > deadline)
        say(f"Open {deployment.landing_page}  (Ctrl-C stops)")
        deployment.wait()
