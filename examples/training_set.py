"""Crawl -> documents -> a deduplicated corpus -> your own asset, pinned to two named crawls.

Run `dagster dev -f examples/training_set.py`, and materialize common_crawl/wet and common_crawl/documents
for the two crawls. That downloads four files of about 65 MB from Common Crawl. Then materialize
common_crawl/english_corpus and training_set. It needs the extra `corpus`.
"""

import os

import dagster as dg
import pyarrow.compute as pc
import pyarrow.dataset

from cc_dagster import CommonCrawlResource, Corpus, Document, build_definitions

CRAWLS = ["CC-MAIN-2024-22", "CC-MAIN-2024-26"]


def placeholder(document: Document) -> str | None:
    """A filter gives a reason to drop the document, or None to keep it."""
    return "lorem_ipsum" if "lorem ipsum" in document.text.lower() else None


@dg.asset(ins={"corpus": dg.AssetIn(["common_crawl", "english_corpus"])}, group_name="training")
def training_set(corpus: Corpus) -> dg.MaterializeResult:
    """Tokenize or train here. This one only measures the corpus."""
    batches = pyarrow.dataset.dataset(corpus.locations).to_batches(columns=["text"])
    return dg.MaterializeResult(
        metadata={
            "characters": sum(pc.sum(pc.utf8_length(batch["text"])).as_py() for batch in batches),
            "dagster/row_count": corpus.documents_kept,
            "path": dg.MetadataValue.path(corpus.location),
            "lock_file": dg.MetadataValue.path(corpus.lock_file),
        }
    )


defs = dg.Definitions.merge(
    build_definitions(
        resource=CommonCrawlResource(destination=os.environ.get("CC_DAGSTER_DESTINATION", "~/common-crawl")),
        subsets=["wet"],
        selection={"sample": 2},
        languages=["eng"],
        min_length=200,
        corpora={"english": {"crawls": CRAWLS, "filters": {"placeholder": placeholder}}},
    ),
    dg.Definitions(assets=[training_set]),
)
