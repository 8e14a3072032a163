"""The rounds of a sharded build. The first has no name: it computes what depends on one document alone."""

from cc_dagster.corpora.options import Steps
from cc_dagster.jobs.job import Round

ROBOTS = Round("robots", is_prepared=True)
LINES = Round("lines", is_prepared=True)
STRIPPING = Round("stripping", is_prepared=False)
BANDS = Round("bands", is_prepared=False)
FILTERS = Round("filters", is_prepared=True)
WRITING = Round("writing", is_prepared=True)


def later_rounds(steps: Steps) -> list[Round]:
    """Bands are always matched, as the copies of an excluded page go even if other duplicates stay."""
    return [
        *([ROBOTS] if steps.opt_outs else []),
        *([LINES, STRIPPING] if steps.strip_boilerplate else []),
        BANDS,
        *([FILTERS] if steps.judges and steps.judges_need_all_documents else []),
        WRITING,
    ]
