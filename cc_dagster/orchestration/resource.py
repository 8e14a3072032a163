"""The resource: a destination and the download settings."""

from typing import TYPE_CHECKING, Any

import dagster as dg
import pydantic

from cc_dagster.core.settings import SPECS, Settings


def setting_fields() -> dict[str, Any]:
    """For pydantic. Unset means: look at the environment of the process that does the work."""
    return {
        name: (spec.kind | None, pydantic.Field(None, description=spec.description))
        for name, spec in SPECS.items()
    }


if TYPE_CHECKING:
    _WithSettings = dg.ConfigurableResource[Any]
else:
    _WithSettings = pydantic.create_model(
        "_WithSettings", __base__=dg.ConfigurableResource, **setting_fields()
    )


class CommonCrawlResource(_WithSettings):
    """Where Common Crawl's files go, and how they are downloaded. Takes every field of `Settings`."""

    destination: str = pydantic.Field(description="A folder, or an s3://, gs:// or az:// URL.")

    if TYPE_CHECKING:

        def __init__(self, *, destination: str, **settings: object) -> None: ...

    def settings(self) -> Settings:
        """For calling the library from your own assets."""
        return Settings(**{name: value for name in SPECS if (value := getattr(self, name)) is not None})


def check_literal_settings(resource: CommonCrawlResource) -> None:
    """While loading, and not at the first run. An EnvVar has no value yet."""
    given = {name: getattr(resource, name) for name in SPECS}
    Settings(**{name: value for name, value in given.items() if type(value) in (str, int, float)})
