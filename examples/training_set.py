"""Crawl -> documents -> a deduplicated training set, pinned to two named crawls.

Run `dagster dev -f examples/training_set.py`, materialize common_crawl/wet and common_crawl/documents
for the two crawls, then training_set. That downloads four files of about 65 MB from Common Crawl.
"""

import hashlib
import os
from pathlib import Path

import dagster as dg
import pyarrow as pa
import pyarrow.parquet as pq

from cc_dagster import CommonCrawlResource, Snapshot, build_definitions

CRAWLS = ["CC-MAIN-2024-22", "CC-MAIN-2024-26"]
FOLDER = Path(os.environ.get("CC_DAGSTER_DESTINATION", "~/common-crawl")).expanduser()
SCHEMA = pa.schema({"text": pa.string(), "id": pa.string(), "file_path": pa.string(), "offset": pa.int64()})


@dg.asset(
    ins={
        "documents": dg.AssetIn(
            ["common_crawl", "documents"], partition_mapping=dg.SpecificPartitionsPartitionMapping(CRAWLS)
        )
    },
    group_name="training",
)
def training_set(documents: Snapshot) -> dg.MaterializeResult:
    """Each distinct text once, with the file and offset of the record that it came from."""
    output = FOLDER / "training-sets" / f"{documents.data_version}.parquet"
    output.parent.mkdir(exist_ok=True)
    seen: set[bytes] = set()

    def is_new(text: str) -> bool:
        before = len(seen)
        seen.add(hashlib.sha256(text.encode()).digest()[:16])
        return len(seen) > before

    with pq.ParquetWriter(output.with_suffix(".tmp"), SCHEMA, compression="zstd") as writer:
        for location in documents.locations:
            for batch in pq.ParquetFile(location).iter_batches(5000, columns=SCHEMA.names):
                writer.write_batch(batch.filter([is_new(text) for text in batch["text"].to_pylist()]))
    output.with_suffix(".tmp").replace(output)
    return dg.MaterializeResult(
        metadata={
            "path": dg.MetadataValue.path(output),
            "dagster/row_count": len(seen),
            "lock_file": dg.MetadataValue.path(FOLDER / "snapshots" / f"{documents.data_version}.parquet"),
        }
    )


defs = dg.Definitions.merge(
    build_definitions(
        resource=CommonCrawlResource(destination=str(FOLDER)),
        subsets=["wet"],
        selection={"sample": 2},
        languages=["eng"],
        min_length=200,
    ),
    dg.Definitions(assets=[training_set]),
)
