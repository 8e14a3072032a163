"""The demo's code location. Every asset says that its data is generated."""

import os

import dagster as dg

from cc_dagster.launcher.demo import CRAWLS, lacking_extras
from cc_dagster.orchestration.factory import build_definitions
from cc_dagster.orchestration.resource import CommonCrawlResource


def _labelled(spec: dg.AssetSpec) -> dg.AssetSpec:
    return spec.replace_attributes(
        description=f"**Demo: generated data, not Common Crawl's.** {spec.description}"
    )


def _build() -> dg.Definitions:
    resource = CommonCrawlResource(
        destination=os.environ["CC_DAGSTER_DESTINATION"],
        base_url=os.environ["CC_DAGSTER_BASE_URL"],  # required, so the demo can never reach the real service
        catalog_url=os.environ["CC_DAGSTER_CATALOG_URL"],
    )
    lacking = lacking_extras()
    built = build_definitions(
        resource=resource,
        selection={"sample": 10},
        group_name="demo_generated_data",
        automation=True,
        queries={"example": {"domains": "example.org", "extract": "html" not in lacking}},
        corpora={} if "corpus" in lacking else {"demo": {"crawls": CRAWLS}},
    )
    return built.map_asset_specs(func=_labelled)


defs = _build()
