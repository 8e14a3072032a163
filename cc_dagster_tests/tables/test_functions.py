"""Users' functions: their columns, their failures, and their edits."""

import datetime
import decimal
import functools
import os
import textwrap
import time

import pyarrow.parquet as pq
import pytest

from cc_dagster import IncompleteError, InputError, Selection, Snapshot, scan, verify
from cc_dagster.tables import supervision
from cc_dagster.testing import make_wet
from cc_dagster_tests.documents.helpers import notices, staged_files
from cc_dagster_tests.helpers import CRAWL
from cc_dagster_tests.tables.helpers import ALL, publish, values

OLDER = "CC-MAIN-2024-18"


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Writes prices.py into the current folder. Its function logs each page that it is called for."""
    monkeypatch.chdir(tmp_path)

    def write(body):
        head = "def rows(record):\n    print(record.text, file=open('calls', 'a'))\n"
        (tmp_path / "prices.py").write_text(head + textwrap.indent(textwrap.dedent(body), "    "))

    return write


def sources(origin, *files, crawl=CRAWL):
    return publish(
        origin, "wet", *(make_wet(f"{crawl}-{n}", one) for n, one in enumerate(files)), crawl=crawl
    )


def calls():
    with open("calls") as file:
        found = file.read().split()
    os.remove("calls")
    return sorted(found)


def evaluate(record):
    return eval(record.text, {"datetime": datetime, "decimal": decimal})


def schemas(dest):
    return {str(pq.read_schema(path).remove_metadata()) for path in dest.glob("tables/*/*/*.parquet")}


def test_all_files_of_all_crawls_have_one_schema(origin, dest):
    sources(origin, ["None"], ["{'price': None, 'tags': []}"], ["{'price': 5, 'offer': {}}"], crawl=OLDER)
    sources(origin, ["[{'price': 2.5, 'tags': {'b', 'a'}}, {'offer': {'n': 1}}]"], ["{'offer': {'by': 'x'}}"])
    report = scan(f"{OLDER},{CRAWL}", "wet", dest, evaluate, selection=ALL)
    assert values(report, "price, tags, offer.n, offer.by", "ORDER BY ALL") == [
        (2.5, ["a", "b"], None, None),
        (5.0, None, None, None),
        (None, [], None, None),
        (None, None, 1, None),
        (None, None, None, "x"),
    ]
    assert len(schemas(dest)) == 1 and report.columns["price"] == "double" and report.rows == 5
    assert len(Snapshot(dest, report.data_version)) == 5
    assert verify(dest).damaged == verify(dest, snapshot=report.data_version).damaged == {}
    assert not staged_files(dest)


def test_a_column_can_appear_late_in_a_large_source(origin, dest):
    late = "{'late': b'\\xff', 'on': datetime.date(2024, 1, 2), 'ok': True, 'sum': decimal.Decimal('1.50')}"
    sources(origin, ["({'n': n} for n in range(10_001))", late])
    report = scan(CRAWL, "wet", dest, evaluate, selection=ALL, where="n IS NULL OR n < 2 OR offer.price > 1")
    assert values(report, 'n, late, "on", ok, sum') == [
        *((n, None, None, None, None) for n in range(2)),
        (None, b"\xff", datetime.date(2024, 1, 2), True, decimal.Decimal("1.50")),
    ]
    assert report.rows_dropped == 9999


def test_times_of_several_zones_share_a_column_and_no_digit_is_lost(origin, dest):
    times = [
        f"{{'at': datetime.datetime.fromisoformat('2024-01-01T0{n}:00+0{n}:00'), 'n': 2**60}}" for n in (1, 2)
    ]
    sources(origin, times, ["{'n': 0.5}"])
    report = scan(CRAWL, "wet", dest, evaluate, selection=Selection(limit=1))
    assert values(report, 'DISTINCT epoch("at"), n') == [(1704067200, 2**60)]
    with pytest.raises(InputError, match=r"column 'n' cannot hold a value as double.*--replace"):
        scan(CRAWL, "wet", dest, evaluate, selection=ALL)


def test_a_condition_on_a_column_that_never_comes_is_named(origin, dest):
    sources(origin, ["{'price': 1}"])
    events = []
    report = scan(CRAWL, "wet", dest, evaluate, selection=ALL, where="prize > 0", on_event=events.append)
    assert report.rows == 0 and "--where names 'prize'" in notices(events)


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("{'price': 'free'}", "column 'price' has the type int64, and this value is string"),
        ("{'price': True}", "column 'price' has the type int64, and this value is bool"),
        ("{'price': 2**70}", "column 'price' cannot hold"),
        ("{'thing': object()}", "column 'thing' cannot hold <object"),
        ("{'name': '\\ud83d'}", "column 'name' cannot hold"),
        ("{'url': 'other'}", "column 'url' has the name of the table's column"),
        ("{'PRICE': 1}", "column 'PRICE' has the name of the table's column 'price'"),
        ("{3: 1}", "needs a text for its name"),
        ("['text']", "A row must be a mapping"),
    ],
)
def test_a_row_that_does_not_fit_names_its_column_and_page(origin, dest, rows, words):
    (key,) = sources(origin, ["{'price': 1, 'name': 'a'}", {"text": rows, "url": "https://odd.example/?a=1"}])
    with pytest.raises(IncompleteError, match=words) as error:
        scan(CRAWL, "wet", dest, evaluate, selection=ALL)
    assert "on https://odd.example/?a=1\n" in str(error.value) and f"cc-dagster get {key}:" in str(
        error.value
    )


def test_two_sources_that_disagree_are_caught_although_both_were_read_at_once(origin, dest):
    sources(origin, ["{'price': 1}"], ["{'price': 'free'}"])
    with pytest.raises(IncompleteError, match=r"column 'price' has the type.*on https://generated"):
        scan(CRAWL, "wet", dest, evaluate, selection=ALL)
    assert len(list(dest.glob("tables/*/*/*"))) == 1


def test_a_mended_function_can_keep_the_finished_sources(origin, dest, module):
    keys = sources(origin, ["1", "2"], ["3", "free"])
    module("yield {'price': int(record.text), 'url': record.url}")
    run = functools.partial(scan, CRAWL, "wet", dest, "prices:rows", discard_sources=True)
    run(selection=Selection(limit=1))
    with pytest.raises(IncompleteError) as error:
        run()
    message = str(error.value)
    assert 'prices.py", line 3, in rows\n    yield' in message and "cc_dagster/" not in message
    assert "ValueError: invalid literal" in message and f"cc-dagster get {keys[1]}:" in message
    assert (error.value.kind, error.value.can_pass, calls()) == ("input", False, ["1", "2", "3", "free"])

    module("yield {'price': int(record.text) if record.text.isdigit() else None}")
    origin.requests.clear()
    with pytest.raises(
        InputError, match=r"prices:rows or its file has been edited.*--replace.*--keep-finished"
    ):
        run()
    with pytest.raises(InputError, match="--grep was not given, and is now 'e'") as error:
        run(keep_finished=True, grep="e")
    report = run(keep_finished=True)
    assert (calls(), report.name, report.download.bytes_downloaded) == (["3", "free"], "rows", 0)
    assert values(report, "price", "ORDER BY 1") == [(1,), (2,), (3,), (None,)]
    assert run().data_version == report.data_version and not os.path.exists("calls")

    module("yield {'price': record.text}")
    assert values(run(replace=True), "price", "ORDER BY 1") == [("1",), ("2",), ("3",), ("free",)]


def test_a_function_that_finished_nothing_can_just_be_mended(origin, dest, module):
    sources(origin, ["1"])
    module("raise SystemExit")
    with pytest.raises(IncompleteError, match="prices:rows raised SystemExit"):
        scan(CRAWL, "wet", dest, "prices:rows", selection=ALL)
    module("return {'n': 1}")
    assert scan(CRAWL, "wet", dest, "./prices.py:rows").rows == 1


def test_a_module_that_cannot_load_costs_neither_a_request_nor_the_table(origin, dest, module):
    sources(origin, ["1"])
    module("return {'n': 1}")
    report = scan(CRAWL, "wet", dest, "prices:rows", selection=ALL)
    origin.requests.clear()
    with pytest.raises(InputError, match="has no function 'row'"):
        scan(CRAWL, "wet", dest, "prices:row", name="rows", selection=ALL, replace=True)
    module("return {")
    with pytest.raises(InputError, match=r"(?s)Cannot load prices:rows.*SyntaxError"):
        scan(CRAWL, "wet", dest, "prices:rows", selection=ALL, replace=True)
    assert not origin.requests and values(report, "n") == [(1,)]


def test_values_bound_to_a_function_count_as_its_state(origin, dest):
    sources(origin, ["1"])

    def with_factor(factor):
        return lambda record: {"n": int(record.text) * factor}

    def times(record, factor):
        return {"n": factor}

    for name, make in {"a": with_factor, "b": lambda n: functools.partial(times, factor=n)}.items():
        assert values(scan(CRAWL, "wet", dest, make(2), name=name, selection=ALL), "n") == [(2,)]
        assert scan(CRAWL, "wet", dest, make(2), name=name).sources_skipped == 1
        with pytest.raises(InputError, match="has been edited"):
            scan(CRAWL, "wet", dest, make(3), name=name)


@pytest.mark.slow
def test_a_function_that_hangs_is_named(origin, dest, monkeypatch):
    monkeypatch.setattr(supervision, "SLOW_AFTER", 0.1)
    monkeypatch.setattr(supervision, "HUNG_AFTER", 1.0)
    sources(origin, ["quick", {"text": "slow", "url": "https://slow.example/"}])
    events = []
    with pytest.raises(
        IncompleteError, match=r"<lambda> hung for .* on https://slow.example/\n.*get crawl-data"
    ):
        hangs = lambda record: time.sleep(60 * (record.text == "slow"))  # noqa: E731
        scan(CRAWL, "wet", dest, hangs, name="t", selection=ALL, on_event=events.append)
    assert "on https://slow.example/ (cc-dagster get crawl-data" in notices(events)


@pytest.mark.slow
def test_a_function_that_crashes_its_worker_is_named(origin, dest, module):
    sources(origin, ["fine", {"text": "fatal", "url": "https://fatal.example/"}])
    module("if record.text == 'fatal':\n    __import__('os')._exit(3)")
    with pytest.raises(
        IncompleteError, match=r"prices:rows crashed its worker process on https://fatal\.example/"
    ):
        scan(CRAWL, "wet", dest, "prices:rows", selection=ALL)
