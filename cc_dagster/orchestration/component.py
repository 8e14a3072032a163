"""The factory as a Dagster component, for YAML."""

import os
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import dagster as dg
import pydantic

from cc_dagster.core.errors import InputError
from cc_dagster.core.options import Option, Options, options_of
from cc_dagster.core.wording import printable, suggestion
from cc_dagster.crawls.selection import Selection
from cc_dagster.orchestration.factory import DefinitionsRequest, build_definitions
from cc_dagster.orchestration.relative_paths import folder_for, is_relative, with_full_paths
from cc_dagster.orchestration.resource import CommonCrawlResource, setting_fields

_VARIABLE = re.compile(r"\{\{\s*env\.(\w+)\s*\}\}")
_Keys = tuple[str | int, ...]


class _Attributes(dg.Model, dg.Resolvable):
    """Being Resolvable lets each field hold a template, whatever its type."""


_Resource: Any = pydantic.create_model(
    "CommonCrawlResource",
    __base__=_Attributes,
    destination=(str, pydantic.Field(description="A folder, or an s3://, gs:// or az:// URL.")),
    **setting_fields(),
)


def _key(option: Option[Any, Any]) -> tuple[Any, Any]:
    """An option as a pydantic field, which gives the YAML its schema."""
    kind = _SelectionOrAll if option.written_as is Selection else option.written_as
    default = list(option.default) if isinstance(option.default, tuple) else option.default
    return kind | None, pydantic.Field(default, description=option.help)


def _keys(model: type[Options], *left_out: str) -> dict[str, Any]:
    return {name: _key(option) for name, option in options_of(model).items() if name not in left_out}


_SelectionAttributes: Any = pydantic.create_model(
    "_SelectionAttributes", __base__=_Attributes, **_keys(Selection, "shard")
)
_SelectionOrAll: Any = Annotated[
    Literal["all"] | _SelectionAttributes,
    dg.Resolver.default(model_field_type=Literal["all"] | _SelectionAttributes.model()),
]


if TYPE_CHECKING:

    class _WithOptions(DefinitionsRequest, _Attributes): ...

else:
    _WithOptions = pydantic.create_model("_WithOptions", __base__=_Attributes, **_keys(DefinitionsRequest))


class _Scaffolder(dg.Scaffolder[Any]):
    def scaffold(self, request: dg.ScaffoldRequest[Any]) -> None:
        start = {
            "resource": {"destination": "~/common-crawl"},
            "subsets": ["wet"],
            "selection": {"sample": 10},
        }
        dg.scaffold_component(request, start)


@dg.scaffold_with(_Scaffolder)
class CommonCrawlComponent(dg.Component, _WithOptions):
    """Common Crawl as partitioned assets, with their schedules, sensors and checks.

    The keys are the arguments of `cc_dagster.build_definitions`.
    """

    resource: _Resource
    selection: _SelectionOrAll

    @classmethod
    def resolve_from_model(cls, context: dg.ResolutionContext, model: pydantic.BaseModel) -> Self:
        """Dagster's own resolvers take an unset variable for null, and report bad values as tracebacks."""
        written = model.model_dump(exclude_unset=True, exclude_none=True)
        for keys, text in _texts(written):
            _require_variables(keys, text)
        try:
            resolved = dict(context.resolve_value(written))
        except Exception as error:  # Dagster does not export its class
            raise InputError(f"A template cannot be filled in. {error}") from None
        for name in ("selection", "news_selection"):
            if isinstance(written.get(name), dict):
                resolved[name] = _checked_selection(written[name], resolved[name])
        try:
            return cls(**resolved)
        except pydantic.ValidationError as error:
            raise explain_bad_values(error, resolved) from None

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        return definitions_of(self, context.project_root if context else Path.cwd())


def definitions_of(component: CommonCrawlComponent, folder: Path) -> dg.Definitions:
    """Relative paths count from `folder`."""
    arguments = with_full_paths(component.model_dump(exclude_none=True, exclude_unset=True), folder)
    resource = arguments.pop("resource")
    if is_relative(resource["destination"]):
        resource["relative_to"] = str(folder_for(resource["destination"], folder))
    return build_definitions(resource=CommonCrawlResource(**resource), **arguments)


def explain_bad_values(error: pydantic.ValidationError, given: Mapping[str, Any]) -> InputError:
    """A value that fits no member of a union has an error for each. The one that got furthest says most."""
    located = [(*_located(problem["loc"], given), problem) for problem in error.errors()]
    keys, value, problem = max(located, key=lambda one: (one[2]["type"] == "extra_forbidden", len(one[0])))
    if problem["type"] == "missing":
        return InputError(f"`{_dotted((*keys, problem['loc'][-1]))}` is required. Add it.")
    if problem["type"] == "extra_forbidden":
        nested = _Resource if keys[0] == "resource" else _SelectionAttributes
        known = (CommonCrawlComponent if len(keys) == 1 else nested).model_fields
        near = suggestion(str(keys[-1]), known) or f" The keys there are {', '.join(known)}."
        return InputError(f"There is no key `{_dotted(keys)}`.{near}")
    quotes = " In YAML, put it in quotes." if problem["type"] == "string_type" and value is not None else ""
    return InputError(f"`{_dotted(keys)}` cannot be '{printable(value)}'. {problem['msg']}.{quotes}")


def _located(location: _Keys, given: Any) -> tuple[_Keys, Any]:
    """The keys in one of pydantic's locations, which also has the names of types, and the value there."""
    keys = []
    for key in location:
        is_index = isinstance(given, list) and isinstance(key, int)
        if is_index or (isinstance(given, Mapping) and key in given):
            keys.append(key)
            given = given[key]
    return tuple(keys), given


def _dotted(keys: _Keys) -> str:
    return printable(".".join(map(str, keys)))


def _texts(given: Any, keys: _Keys = ()) -> Iterator[tuple[_Keys, str]]:
    if isinstance(given, str):
        yield keys, given
    elif isinstance(given, dict | list):
        items = given.items() if isinstance(given, dict) else enumerate(given)
        for key, value in items:
            yield from _texts(value, (*keys, key))


def _require_variables(keys: _Keys, text: str) -> None:
    """Refuse a template whose variable is not set. Only a setting may be left to its default in this way."""
    is_setting = keys[0] == "resource" and keys[1:] not in ((), ("destination",))
    may_be_unset = (is_setting or keys == ("keep_last",)) and _VARIABLE.fullmatch(text)
    for name in _VARIABLE.findall(text):
        if name not in os.environ:
            problem = f"`{_dotted(keys)}` uses the environment variable {name}, which is not set"
            if not may_be_unset:
                raise InputError(f"{problem}. Set it, or write {{{{ env('{name}', 'a default') }}}}.")
            warnings.warn(f"{problem}, so it has its default.", stacklevel=1)


def _checked_selection(written: Mapping[str, Any], resolved: dict[str, Any]) -> dict[str, Any]:
    for name in written:
        if resolved[name] in (None, ""):  # which would mean the whole crawl
            raise InputError(f"The selection's {name} is {written[name]}, which has no value. Set it.")
    if re.fullmatch(r"[0-9.]+", written.get("segment", "")):  # Dagster has read it as a number
        return resolved | {"segment": written["segment"]}
    return resolved
