"""A corpus that is cleaned by FineWeb's four text filters, masked and deduplicated as FineWeb is.

    pip install datatrove regex spacy
    cc-dagster extract last:2 wet ./data --sample 2 --languages eng
    python examples/fineweb.py ./data

The filters download nothing. They were tuned on the main text of English pages. WET text keeps the menus of
pages that are alone on their host, so they can drop most of it: read the sample of dropped rows first.
Later builds reuse the verdicts under each name, so raise its version when you change or upgrade a filter.
"""

import sys

from datatrove.pipeline.filters import (
    C4QualityFilter,
    FineWebQualityFilter,
    GopherQualityFilter,
    GopherRepetitionFilter,
)
from datatrove.pipeline.formatters import PIIFormatter

import cc_dagster as cc

FILTERS = {
    "gopher_repetition@1": GopherRepetitionFilter(),
    "gopher_quality@1": GopherQualityFilter(),
    "c4@1": C4QualityFilter(filter_no_terminal_punct=False),  # this one also removes lines from the text
    "fineweb@1": FineWebQualityFilter(),
    "pii@1": PIIFormatter(),
}

if __name__ == "__main__":
    corpus = cc.corpus(sys.argv[1], "fineweb", strip_boilerplate=True, filters=FILTERS, dedup="crawl")
    for step, count in corpus.dropped_by_step.items():
        print(f"{step} dropped {count:,}", corpus.dropped_by_reason.get(step, ""))
    print(f"{corpus.documents_kept:,} of {corpus.documents_read:,} documents are in {corpus.location}")
    print(f"A sample of the dropped ones is in {corpus.sample_file}")
