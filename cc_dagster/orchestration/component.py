"""The factory as a Dagster component, for YAML."""

import inspect
from typing import Annotated, Any, Literal

import dagster as dg
import pydantic

from cc_dagster.core.errors import InputError
from cc_dagster.orchestration.factory import build_definitions
from cc_dagster.orchestration.resource import CommonCrawlResource, setting_fields

_DEFAULTS = {name: given.default for name, given in inspect.signature(build_definitions).parameters.items()}


class _Attributes(dg.Model, dg.Resolvable):
    """Being Resolvable lets each field hold a template, whatever its type."""


_Resource: Any = pydantic.create_model(
    "CommonCrawlResource",
    __base__=_Attributes,
    destination=(str, pydantic.Field(description="A folder, or an s3://, gs:// or az:// URL.")),
    **setting_fields(),
)


class _Selection(_Attributes):
    segment: str | None = None
    part: str | None = None
    days: str | None = None
    sample: int | Literal["all"] | None = None
    seed: int | None = None
    limit: int | Literal["all"] | None = None


def _resolve_selection(context: dg.ResolutionContext, given: Any) -> Any:
    """Dagster's own resolver for a union hides the errors of its members."""
    if not isinstance(given, pydantic.BaseModel):
        return given
    written = given.model_dump(exclude_unset=True, exclude_none=True)
    resolved = context.resolve_value(written)
    for name in written:
        if resolved[name] in (None, ""):  # which would mean the whole crawl
            raise InputError(f"The selection's {name} is {written[name]}, which has no value. Set it.")
    return resolved


_SelectionOrAll = Annotated[
    Literal["all"] | _Selection,
    dg.Resolver(_resolve_selection, model_field_type=Literal["all"] | _Selection.model()),
]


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
    """Common Crawl as partitioned assets, with their schedules, sensors and checks.

    The keys are the arguments of `cc_dagster.build_definitions`.
    """

    resource: _Resource
    selection: _SelectionOrAll
    subsets: list[str] = pydantic.Field(default=list(_DEFAULTS["subsets"]))
    news_selection: _SelectionOrAll | None = _DEFAULTS["news_selection"]
    key_prefix: str = _DEFAULTS["key_prefix"]
    group_name: str = _DEFAULTS["group_name"]
    shards: int = _DEFAULTS["shards"]
    check_files: bool = _DEFAULTS["check_files"]
    cron_schedule: str = _DEFAULTS["cron_schedule"]
    languages: list[str] = pydantic.Field(default=list(_DEFAULTS["languages"]))
    min_length: int = _DEFAULTS["min_length"]
    discard_sources: bool = _DEFAULTS["discard_sources"]
    any_language: bool = _DEFAULTS["any_language"]
    allow_missing: bool = _DEFAULTS["allow_missing"]
    extractor: str | None = _DEFAULTS["extractor"]
    details: bool = _DEFAULTS["details"]
    mime: str | list[str] | None = None
    domains: str | list[str] | None = None
    domains_from: str | list[str] | None = None
    exclude: str | list[str] | None = None
    queries: dict[str, dict[str, Any]] | None = None
    corpora: dict[str, dict[str, Any] | None] | None = None
    automation: bool = _DEFAULTS["automation"]
    keep_last: int | None = _DEFAULTS["keep_last"]
    warn_after_hours: float = _DEFAULTS["warn_after_hours"]

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        arguments = self.model_dump(exclude_none=True)
        return build_definitions(resource=CommonCrawlResource(**arguments.pop("resource")), **arguments)
