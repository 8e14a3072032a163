"""The schemas of what the launchpad can change, made from the options."""

from collections.abc import Mapping
from typing import Any, TypeVar

import dagster as dg

from cc_dagster.core.options import ONE_OR_MORE_TEXTS, Option, Options, options_of
from cc_dagster.crawls.selection import Selection

Model = TypeVar("Model", bound=Options)


def launchpad_schema(defaults: Options) -> dict[str, dg.Field]:
    """A field for each option, with the definition's value as its default."""
    values = defaults.as_json()
    return {
        name: dg.Field(dg.Noneable(_config_type(option)), default_value=values[name], description=option.help)
        for name, option in options_of(type(defaults)).items()
    }


def _config_type(option: Option[Any, Any]) -> Any:
    if option.written_as == ONE_OR_MORE_TEXTS:
        return dg.ScalarUnion(str, [str])
    return option.written_as if option.written_as in (bool, int, float, str) else dg.Any


def selection_schema(default: Selection) -> dict[str, dg.Field]:
    fields = launchpad_schema(default)
    del fields["shard"]  # the definitions' `shards` spread a crawl
    shrink = "Take the default selection even if the partition already has more files."
    return fields | {"shrink": dg.Field(bool, default_value=False, description=shrink)}


def configured(model: type[Model], config: Mapping[str, Any]) -> Model:
    """The model's options among a run's config. Raises InputError."""
    return model(**{name: config[name] for name in options_of(model) if name in config})
