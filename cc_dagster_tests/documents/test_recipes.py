import hashlib
import struct
from datetime import UTC, datetime

import pyarrow as pa
import pytest

from cc_dagster import InputError, extract
from cc_dagster.documents.recipe import Recipe
from cc_dagster.documents.schema import SCHEMA
from cc_dagster.store.row_digest import RowDigest
from cc_dagster_tests.documents.helpers import ALL
from cc_dagster_tests.helpers import CRAWL


@pytest.mark.parametrize(
    ("options", "first_release"),
    [({}, "rc8f0f2f3d1c"), ({"languages": ["isl,FAO"], "min_length": 200}, "r917956fafe7")],
)
def test_wet_recipes_keep_their_names(origin, dest, options, first_release):
    origin.add_crawl(CRAWL)
    assert extract(CRAWL, "wet", dest, selection=ALL, dry_run=True, **options).recipe == first_release


def test_a_recipe_of_the_first_html_extractor_keeps_its_name():
    record = {
        "hash": "r39af30f1e49",
        "extractor": "html/1 resiliparse/2.1.0",
        "languages": ["eng"],
        "min_length": 0,
    }
    assert Recipe.from_record(record).record() == record


def test_a_new_field_makes_another_recipe_only_once_it_is_set():
    plain = Recipe("wet/1", ["isl"], 0)
    assert Recipe("wet/1", ["isl"], 0, any_language=False, query=None).hash == plain.hash
    assert Recipe("wet/1", ["isl"], 0, any_language=True).hash != plain.hash
    with pytest.raises(InputError, match="Upgrade"):
        Recipe.from_record(plain.record() | {"from_the_future": 1})


def digest(*tables):
    rows = RowDigest()
    for table in tables:
        rows.update(table)
    return rows.hexdigest()


def test_the_row_digest_is_the_encoding_that_it_documents():
    def line(name, lengths, values):
        hashes = (
            hashlib.sha256(data).hexdigest() for data in (struct.pack(f"<{len(lengths)}q", *lengths), values)
        )
        return "\t".join([name, *hashes]) + "\n"

    times = pa.array([datetime(1970, 1, 1, 0, 0, 2, tzinfo=UTC), None], pa.timestamp("ms", "UTC"))
    table = pa.table({"text": ["é", None], "at": times, "tags": [["a", "bc"], []]})
    lines = [
        line("at", [7, -1], b"2000000"),
        line("tags", [2, 0], b""),
        line("tags.item", [1, 2], b"abc"),
        line("text", [2, -1], "é".encode()),
    ]
    assert digest(table) == hashlib.sha256("".join(lines).encode()).hexdigest()


def test_the_row_digest_sees_every_column_and_no_batching():
    when = datetime(2024, 1, 1, tzinfo=UTC)
    rows = [
        dict(zip(SCHEMA.names, [f"t{n}", f"i{n}", "u", when, "eng", ["eng"] * n, None, "k", n], strict=True))
        for n in range(4)
    ]
    table = pa.Table.from_pylist(rows, SCHEMA)
    assert digest(table) == digest(table.slice(0, 1), table.slice(1, 0), table.slice(1))
    others = {"date": when.replace(microsecond=1), "languages": ["", "eng"], "offset": 7}
    changed = [[*rows[:3], rows[3] | {name: others.get(name, "")}] for name in SCHEMA.names]
    digests = {digest(pa.Table.from_pylist(version, SCHEMA)) for version in [rows, rows[::-1], *changed]}
    assert len(digests) == 2 + len(SCHEMA.names)
