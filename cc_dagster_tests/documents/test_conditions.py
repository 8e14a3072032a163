import pytest

import cc_dagster as cc
from cc_dagster.documents.conditions import check_condition
from cc_dagster.documents.schema import SCHEMA


@pytest.mark.parametrize(
    ("condition", "part"),
    [
        ("RANDOM() < 0.5", "random"),
        ("date > now() - INTERVAL 1 DAY", "now"),
        ("year(date) = year(current_date)", "current_date"),
        ("age(date) < INTERVAL 1 YEAR", "counts from today"),
        ("date.age() < INTERVAL 1 YEAR", "counts from today"),
        ("url IN (SELECT uuid()::VARCHAR)", "uuid"),
        ('"offset" IN (FROM range(10) USING SAMPLE 2)', "a sample"),
    ],
)
def test_a_condition_that_cannot_be_repeated_is_refused_before_anything_is_written(dest, condition, part):
    with pytest.raises(cc.InputError, match=f"{part}.*could not be repeated"):
        cc.corpus(dest, "web", where=condition)
    assert not dest.exists()


@pytest.mark.parametrize(
    "condition",
    [
        "date > '2026-01-01' AND md5_number_lower(url) % 100 < 5",  # as the error advises
        "text LIKE '%now()%' -- not random()",
        "year(date) = 2024 AND age(date, TIMESTAMPTZ '2024-01-01') < INTERVAL 1 YEAR",
    ],
)
def test_one_that_only_looks_so_is_not(condition):
    assert check_condition(condition, SCHEMA) is None
