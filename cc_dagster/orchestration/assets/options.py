"""The choices that the factory passes to the asset builders."""

from dataclasses import dataclass

import dagster as dg

from cc_dagster.orchestration.work.documents import DocumentOptions as DocumentOptions

EXTRACTION_POOL = "common_crawl_extraction"


@dataclass(frozen=True, kw_only=True)
class AssetOptions:
    """What applies to every kind of asset."""

    shards: int = 1
    allow_missing: bool = False
    retry_policy: dg.RetryPolicy | None = None
