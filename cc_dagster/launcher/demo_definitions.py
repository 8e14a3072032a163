"""The demo's code location. Every asset says that its data is generated."""

import os

import dagster as dg

from cc_dagster.core.settings import state_dir
from cc_dagster.launcher.demo import TAKEDOWNS, lacking_extras
from cc_dagster.launcher.demo_data import CRAWLS, QUERIED_SITE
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
    query = {
        "domains": QUERIED_SITE,
        "extract": "html" not in lacking,
    }
    corpus = {
        "documents": ["documents"] if "html" in lacking else ["documents", "example_documents"],
        "crawls": CRAWLS,
        "exclude": state_dir() / TAKEDOWNS,
        "opt_outs": CRAWLS[-1],
        "newest": True,
        "strip_boilerplate": True,
        "where": "length(text) > 100",
        "validation": "20%",
    }
    table = {"subset": "wet", "rows": "matches", "grep": r"sold (?P<what>a red boat|seven maps)"}
    built = build_definitions(
        resource=resource,
        selection={"sample": 10},
        group_name="demo_generated_data",
        automation=True,
        queries={"example": query},
        tables={"sales": table},
        corpora={} if "corpus" in lacking else {"demo": corpus},
    )
    # A process for each step would take longer to start than the step takes.
    in_one_process = dg.Definitions(executor=dg.in_process_executor)
    return dg.Definitions.merge(built.map_asset_specs(func=_labelled), in_one_process)


defs = _build()
