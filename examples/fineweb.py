"""A corpus that is cleaned by FineWeb's four text filters, and deduplicated within each crawl as FineWeb is.

    pip install datatrove regex spacy
    cc-dagster extract last:2 wet ./data --sample 2 --languages eng
    python examples/fineweb.py ./data

The filters download nothing. They were tuned on the main text of English pages. WET text includes menus
and footers, so they drop most of it: read the sample of dropped rows before you rely on them.
"""

import sys

from datatrove.pipeline.filters import (
    C4QualityFilter,
    FineWebQualityFilter,
    GopherQualityFilter,
    GopherRepetitionFilter,
)

import cc_dagster as cc

FILTERS = {
    "gopher_repetition": GopherRepetitionFilter(),
    "gopher_quality": GopherQualityFilter(),
    "c4": C4QualityFilter(filter_no_terminal_punct=False),  # this one also removes lines from the text
    "fineweb": FineWebQualityFilter(),
}

if __name__ == "__main__":
    corpus = cc.corpus(sys.argv[1], "fineweb", filters=FILTERS, dedup="crawl")
    for step, count in corpus.dropped_by_step.items():
        print(f"{step} dropped {count:,}", corpus.dropped_by_reason.get(step, ""))
    print(f"{corpus.documents_kept:,} of {corpus.documents_read:,} documents are in {corpus.location}")
    print(f"A sample of the dropped ones is in {corpus.sample_file}")
