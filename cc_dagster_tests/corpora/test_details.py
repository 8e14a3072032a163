from datetime import date

import pytest

import cc_dagster as cc
from cc_dagster.testing import make_snapshot
from cc_dagster_tests.corpora.helpers import prose, rows


def test_details_are_carried_also_when_only_some_recipes_have_them(dest):
    both = {"text": prose(1), "id": "<urn:x:1>", "file_path": "a"}
    make_snapshot(dest, [both, prose(2)])
    with pytest.raises(cc.InputError, match="extracted with --details"):
        cc.corpus(dest, "plain", where="title is null")
    detailed = [
        both | {"title": "Both", "published": date(2024, 1, 2), "opt_out": []},
        {"text": prose(3), "title": "Old", "published": date(2001, 1, 1)},
        {"text": prose(4), "opt_out": ["noai"]},
    ]
    make_snapshot(dest, detailed)
    built = cc.corpus(
        dest,
        "mixed",
        recipes=[path.name.removeprefix("recipe=") for path in dest.glob("documents/*/*/recipe=*")],
        where="published is null or published > '2020-01-01'",
        filters={"opt_out": lambda document: "asked" if document.opt_out else None},
        settings=cc.Settings(workers=1),
    )
    found = {row["text"]: (row["title"], row["published"], row["opt_out"]) for row in rows(built)}
    assert found == {prose(1): ("Both", date(2024, 1, 2), []), prose(2): (None, None, None)}
    assert not cc.verify(dest).damaged
