"""What `cc-dagster ui` runs: the ready-made definitions, on a lasting Dagster home."""

import json
import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dagster as dg
import platformdirs

from cc_dagster.core.errors import InputError
from cc_dagster.core.given_values import as_texts
from cc_dagster.core.settings import Settings, local_path
from cc_dagster.core.wording import printable, redact
from cc_dagster.corpora.options import require_extra
from cc_dagster.crawls.ids import SHIPPED_CRAWLS
from cc_dagster.documents.extraction import recipe_for_pages
from cc_dagster.launcher.deployment import Deployment, Say, lineage_page, lock_folder
from cc_dagster.orchestration.assets.pages import pages_spec
from cc_dagster.orchestration.component import definitions_of
from cc_dagster.orchestration.ready_made import (
    CONFIG_VARIABLE,
    FLAGS_VARIABLE,
    files_per_crawl,
    read_config,
    ready_made_destination,
)
from cc_dagster.orchestration.resource import CommonCrawlResource, destination_of
from cc_dagster.queries.query import FILE_FIELDS, Query, conditions_of, query_record

_NAME_OF_FLAGS = "my"
_SECONDS_FOR_PARTITIONS = 30


@dataclass(frozen=True)
class Pipeline:
    """Checked definitions: the variables that Dagster needs for them, and what to tell the user."""

    environment: dict[str, str]
    notes: list[str]
    first_page: str
    has_shards: bool = False


def run_ui(port: int | None, say: Say, query: Query | None = None, config: str | None = None) -> None:
    if config is None and query is None:
        config = os.environ.get(CONFIG_VARIABLE) or None
    pipeline = from_config(config) if config is not None else from_flags(query)
    default_home = platformdirs.user_data_path("cc-dagster") / "dagster-home"
    home = local_path(os.environ.get("DAGSTER_HOME") or default_home)
    environment = {**os.environ, CONFIG_VARIABLE: "", FLAGS_VARIABLE: "", **pipeline.environment}
    with lock_folder(home), Deployment(home, "cc_dagster.definitions", environment, port, say) as deployment:
        deployment.wait_until_it_answers()
        for note in pipeline.notes:
            say(note)
        if pipeline.has_shards and not deployment.instance.limits_pools_by_run():
            say(
                "A run's shards will take turns. To run them side by side, add "
                f"`concurrency: {{pools: {{granularity: run}}}}` to {home / 'dagster.yaml'}."
            )
        # The page does not refresh its partitions, and they never come if the sensor is off.
        deployment.wait_for_crawls(_SECONDS_FOR_PARTITIONS)
        say(f"Open {deployment.url}{pipeline.first_page}  (Ctrl-C stops)")
        deployment.wait()


def from_flags(query: Query | None) -> Pipeline:
    files = files_per_crawl()
    destination = ready_made_destination()
    environment = {"CC_DAGSTER_DESTINATION": destination}
    amount = "whole crawls" if files is None else f"{files:,} files a crawl (CC_DAGSTER_SAMPLE)"
    notes = [f"Materializing takes {amount} from {redact(Settings().base_url)} into {destination}."]
    if query is None:
        notes.append(
            "For pages and a corpus too, start with --domain example.org, or --config pipeline.yaml."
        )
        return Pipeline(environment, notes, "/assets/common_crawl/wet")

    notes += conditions_of(query).notices
    record = query_record(query)
    record |= {
        name: [str(local_path(path)) for path in record[name]] for name in FILE_FIELDS if name in record
    }
    name = _NAME_OF_FLAGS
    arguments: dict[str, Any] = {"queries": {name: record | {"extract": False}}}
    try:
        recipe_for_pages(max(SHIPPED_CRAWLS), pages_spec(record).documents)
        arguments["queries"][name] = record
        require_extra()
        arguments["corpora"] = {name: {"documents": f"{name}_documents"}}
    except InputError as error:  # an extra is lacking
        notes.append(f"This query gets no corpus. {error}")
    then = f", and then {name}_documents and {name}_corpus" if "corpora" in arguments else ""
    notes.append(f"The query is: {query}. Materialize {name}_pages for a crawl{then}.")
    environment[FLAGS_VARIABLE] = json.dumps(arguments)
    return Pipeline(environment, notes, lineage_page(f"{name}_pages", "downstream"))


def from_config(given: str) -> Pipeline:
    path = Path(os.path.normpath(local_path(given)))
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", module="cc_dagster")
        try:
            component = read_config(path)
            definitions = definitions_of(component, path.parent)
            dg.Definitions.validate_loadable(definitions)
        except (InputError, dg.DagsterError) as error:
            raise InputError(f"Cannot use {printable(path)}. {printable(error, 2000)}") from None
    notes = [f"Warning: {one.message}" for one in caught if one.category is UserWarning]
    notes += _absent_files(component.model_dump(exclude_none=True), path.parent)
    (resource,) = (
        one for one in (definitions.resources or {}).values() if isinstance(one, CommonCrawlResource)
    )
    origin = redact(resource.settings().base_url)
    notes.append(f"Materializing takes data from {origin} into {destination_of(resource).root}.")
    notes.append(f"After you edit {path.name} or its lists, press Reload definitions.")
    return Pipeline(
        {CONFIG_VARIABLE: str(path)}, list(dict.fromkeys(notes)), "/asset-groups", component.shards > 1
    )


def _absent_files(attributes: dict[str, Any], folder: Path) -> Iterator[str]:
    for owner in (
        attributes,
        *attributes.get("queries", {}).values(),
        *attributes.get("corpora", {}).values(),
    ):
        for name in FILE_FIELDS:
            for path in as_texts(name, (owner or {}).get(name) or ()):
                full = folder / os.path.expanduser(path)
                if not (full.exists() or local_path(path).exists()):
                    yield f"Warning: {printable(full)} does not exist, so the runs that read it will fail."
