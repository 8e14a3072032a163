import random
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

from cc_dagster_tests.corpora.helpers import NEW, add_documents, prose
from cc_dagster_tests.helpers import REPOSITORY
from cc_dagster_tests.services import module


def article(seed):
    rng = random.Random(seed)
    joints = ("the", "of", "and", "with", "that", "to")
    return "\n".join(
        f"{prose(rng.random(), 7)} {joints[line % 6]} {prose(rng.random(), 8)}." for line in range(12)
    )


@pytest.mark.slow
def test_finewebs_filters_work_as_they_are_and_their_edits_are_kept(origin, dest):
    module("datatrove")
    module("spacy")
    first = {
        "https://a.example/repeats": "Buy it now.\n" * 60,
        "https://a.example/short": prose(0, 45),
        "https://a.example/code": article(1) + "\nAnd then { it ends.",
        "https://a.example/edited": article(2) + "\nPlease enable JavaScript to go on.",
    }
    add_documents(origin, dest, NEW, first, {"https://a.example/plain": article(3)})
    command = [sys.executable, REPOSITORY / "examples" / "fineweb.py", dest]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    for line in (
        "gopher_repetition@1 dropped 1",
        "gopher_quality@1 dropped 1",
        "c4@1 dropped 1 {'curly_bracket': 1}",
    ):
        assert line in printed
    (part,) = dest.glob("corpora/fineweb/*/data/*")
    assert pq.read_table(part)["text"].to_pylist() == [article(2), article(3)]

    from datatrove.pipeline.readers import ParquetReader

    assert [document.text for document in ParquetReader(str(part.parent))()] == [article(2), article(3)]
