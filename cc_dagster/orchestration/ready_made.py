"""The definitions that need no project: they come from the environment, and from a config file."""

import json
import os
import sys
import warnings
from pathlib import Path
from typing import Any

import dagster as dg
import pydantic
import yaml

from cc_dagster.core.errors import InputError
from cc_dagster.core.settings import local_path
from cc_dagster.core.user_files import open_user_file
from cc_dagster.core.wording import printable
from cc_dagster.crawls.selection import Selection
from cc_dagster.orchestration.component import CommonCrawlComponent, definitions_of, explain_bad_values
from cc_dagster.orchestration.factory import build_definitions
from cc_dagster.orchestration.resource import CommonCrawlResource
from cc_dagster.store import open_store

CONFIG_VARIABLE = "CC_DAGSTER_CONFIG"
# How `cc-dagster ui` hands what its flags ask for to Dagster's processes: the factory's arguments as JSON.
FLAGS_VARIABLE = "CC_DAGSTER_UI_FLAGS"


def ready_made_destination() -> str:
    return open_store(os.environ.get("CC_DAGSTER_DESTINATION") or "~/common-crawl").root


def files_per_crawl() -> int | None:
    text = os.environ.get("CC_DAGSTER_SAMPLE", "").strip().lower() or "10"
    if text != "all" and not (text.isdecimal() and int(text) > 0):
        raise InputError(
            f"CC_DAGSTER_SAMPLE must be a number of files, such as 10, or `all`, not '{printable(text)}'."
        )
    return None if text == "all" else int(text)


def ready_made_definitions() -> dg.Definitions:
    if os.environ.get(CONFIG_VARIABLE):
        path = local_path(os.environ[CONFIG_VARIABLE])
        return definitions_of(read_config(path), path.parent)
    files = files_per_crawl()
    return build_definitions(
        resource=CommonCrawlResource(destination=ready_made_destination()),
        selection=Selection(sample=files),
        news_selection=Selection(limit=files),  # a sample would change as the month's list grows
        **json.loads(os.environ.get(FLAGS_VARIABLE) or "{}"),
    )


def read_config(path: Path) -> CommonCrawlComponent:
    """The component's attributes. The destination and the selection default to those of the environment."""
    attributes = _read_yaml(path)
    if attributes.keys() >= {"type", "attributes"}:  # a project's defs.yaml
        for key in sorted(attributes.keys() - {"type", "attributes"}):
            warnings.warn(
                f"`{printable(key)}` has no effect here. Only a `dg` project reads it.", stacklevel=1
            )
        attributes = attributes["attributes"] or {}
    resource = attributes.get("resource") or {}
    if isinstance(resource, dict) and "destination" not in resource:
        attributes["resource"] = resource | {"destination": ready_made_destination()}
    if "selection" not in attributes:
        files = files_per_crawl() or "all"
        attributes = {"selection": {"sample": files}, "news_selection": {"limit": files}} | attributes
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # for a corpus's filters
    try:
        model = CommonCrawlComponent.model().model_validate(attributes)
    except pydantic.ValidationError as error:
        raise explain_bad_values(error, attributes) from None
    return CommonCrawlComponent.resolve_from_model(dg.ResolutionContext.default(), model)


def _read_yaml(path: Path) -> dict[str, Any]:
    with open_user_file(path, "Name a YAML file with the component's attributes.") as file:
        text = "".join(file.lines())
        for number, line in enumerate(text.split("\n"), 1):
            file.require_sure(number, f" {line}".partition(" #")[0].strip())
    try:
        attributes = yaml.load(text, _ConfigLoader)
    except yaml.YAMLError as error:
        hint = " A template such as {{ env.DATA }} needs quotes." if "unhashable" in str(error) else ""
        problem = str(error).replace('in "<unicode string>", ', "at ")
        raise InputError(f"It is not valid YAML: {printable(problem, 500)}{hint}") from None
    if not isinstance(attributes, dict):
        raise InputError("It must hold keys and their values, such as `queries:` and `corpora:`.")
    return attributes


class _ConfigLoader(yaml.SafeLoader):  # type: ignore[misc]
    """It refuses a key that comes twice, and leaves dates as text."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                line = key.start_mark.line + 1
                raise InputError(f"Line {line} repeats the key `{printable(key.value)}`. Join the two.")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


_ConfigLoader.add_constructor("tag:yaml.org,2002:timestamp", yaml.SafeLoader.construct_yaml_str)
