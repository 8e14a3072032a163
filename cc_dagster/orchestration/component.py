"""The factory as a Dagster component, for YAML."""

import inspect
from typing import Any, Literal

import dagster as dg
import pydantic

from cc_dagster.orchestration.factory import build_definitions
from cc_dagster.orchestration.resource import CommonCrawlResource, setting_fields

_DEFAULTS = {name: given.default for name, given in inspect.signature(build_definitions).parameters.items()}

_ResourceModel: Any = pydantic.create_model(
    "CommonCrawlResourceModel",
    __base__=dg.Model,
    destination=(str, pydantic.Field(description="A folder, or an s3://, gs:// or az:// URL.")),
    **setting_fields(),
)


class _SelectionModel(dg.Model):
    segment: str | None = None
    part: str | None = None
    sample: int | None = None
    seed: int | None = None
    limit: int | None = None


class _Scaffolder(dg.Scaffolder[Any]):
    def scaffold(self, request: dg.ScaffoldRequest[Any]) -> None:
        start = {
            "resource": {"destination": "~/common-crawl"},
            "subsets": ["wet"],
            "selection": {"sample": 10},
        }
        dg.scaffold_component(request, start)


@dg.scaffold_with(_Scaffolder)
class CommonCrawlComponent(dg.Component, dg.Model, dg.Resolvable):
    """Common Crawl as partitioned assets, with a discovery sensor and schedules.

    The keys are the arguments of `cc_dagster.build_definitions`.
    """

    resource: _ResourceModel
    selection: Literal["all"] | _SelectionModel
    subsets: list[str] = pydantic.Field(default=list(_DEFAULTS["subsets"]))
    news_selection: Literal["all"] | _SelectionModel | None = _DEFAULTS["news_selection"]
    key_prefix: str = _DEFAULTS["key_prefix"]
    group_name: str = _DEFAULTS["group_name"]
    shards: int = _DEFAULTS["shards"]
    check_files: bool = _DEFAULTS["check_files"]
    cron_schedule: str = _DEFAULTS["cron_schedule"]
    languages: list[str] = pydantic.Field(default=list(_DEFAULTS["languages"]))
    min_length: int = _DEFAULTS["min_length"]
    discard_sources: bool = _DEFAULTS["discard_sources"]

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        arguments = self.model_dump(exclude_none=True)
        return build_definitions(resource=CommonCrawlResource(**arguments.pop("resource")), **arguments)
