import json
import runpy
import subprocess
import sys
import threading
from datetime import UTC, datetime

import dagster as dg
import pyarrow.parquet as pq
import pytest

from cc_dagster import Feed, InputError, Snapshot, extract
from cc_dagster.testing import make_snapshot, make_wet
from cc_dagster_tests.documents.helpers import ALL, documents, extract_one
from cc_dagster_tests.helpers import CRAWL, REPOSITORY
from cc_dagster_tests.news.conftest import news  # noqa: F401

NOVEMBER, DECEMBER = "CC-NEWS-2024-11", "CC-NEWS-2024-12"

EXAMPLE = REPOSITORY / "examples" / "daily_news.py"


def texts(batch):
    return [text for path in batch.locations for text in pq.ParquetFile(path).read()["text"].to_pylist()]


def take(feed, **options):
    with feed.read(**options) as batch:
        return texts(batch)


def test_daily_news_across_a_months_end_a_late_file_and_a_change_of_filters(news, dest):  # noqa: F811
    example = runpy.run_path(str(EXAMPLE))

    def day(min_length=200):
        example["extract_new_news"](dest, min_length)
        return example["deliver"](dest)

    news.publish(1, 27, 28)
    assert day() == 3  # this month has no list yet
    news.publish(0, 1, 2, 3, 4, 5)
    assert day() == 15
    news.publish(1, 28, hour=23)
    assert day() == 3
    news.publish(0, 6)
    assert day(min_length=1) == 3
    articles = [json.loads(line) for path in dest.glob("inbox/*") for line in path.read_text().splitlines()]
    assert len({article["id"] for article in articles}) == len(articles) == 24


def test_an_error_or_a_kill_commits_nothing(dest):
    make_snapshot(dest, ["one"])
    with pytest.raises(ZeroDivisionError), Feed(dest, "index").read():
        1 / 0  # noqa: B018
    code = f"import cc_dagster, time\nwith cc_dagster.Feed({str(dest)!r}, 'index').read() as batch:\n"
    code += "    print(len(batch), flush=True); time.sleep(600)"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as reader:
        handed_out = reader.stdout.readline()
        reader.kill()
    assert handed_out == "1\n"
    assert [take(Feed(dest, "index")) for _ in range(2)] == [["one"], []]


def test_overlapping_readers_take_turns(dest):
    make_snapshot(dest, ["one"])
    second = []
    thread = threading.Thread(target=lambda: second.append(take(Feed(dest, "index"))))
    with Feed(dest, "index").read():
        thread.start()
        thread.join(0.3)
    thread.join()
    assert second == [[]]


def test_consumers_are_independent_and_can_be_limited(dest):
    for crawl in (DECEMBER, NOVEMBER, CRAWL):
        make_snapshot(dest, [crawl], crawl=crawl)
    assert take(Feed(dest, "news", crawls="news")) == [NOVEMBER, DECEMBER]
    assert take(Feed(dest, "named", crawls=[CRAWL.lower(), DECEMBER])) == [CRAWL, DECEMBER]
    assert [take(Feed(dest, "all"), limit=2) for _ in range(3)] == [[CRAWL, NOVEMBER], [DECEMBER], []]


def test_a_source_with_several_recipes_gives_the_records_of_all(origin, dest):
    body = make_wet("a", ["English", {"text": "Deutsch", "language": "deu"}])
    english = extract_one(origin, dest, body, languages=["eng"])
    extract(CRAWL, "wet", dest, languages=["deu"])
    assert sorted(take(Feed(dest, "all"))) == ["Deutsch", "English"]
    assert take(Feed(dest, "pinned", recipe=english.recipe)) == ["English"]


def test_a_damaged_file_is_held_back_until_it_is_whole(dest):
    (path,) = make_snapshot(dest, ["one"]).locations
    with open(path, "ab") as file:
        file.write(b"!")
    with pytest.warns(UserWarning, match="holds back 1 damaged file"):
        assert take(Feed(dest, "index")) == []
    make_snapshot(dest, ["one"])
    assert take(Feed(dest, "index")) == ["one"]


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("../up", {}, "cannot name a consumer"),
        ("a", {"crawls": "CC-NEWS-2024-13"}, "CC-NEWS"),
        ("a", {"crawls": []}, "is empty"),
        ("a", {"recipe": "eng"}, "not a recipe"),
        ("a", {}, "not a cc-dagster destination"),
    ],
)
def test_bad_input(dest, name, options, words):
    with pytest.raises(InputError, match=words):
        take(Feed(dest, name, **options))
    assert not dest.exists()


def test_in_a_dagster_asset(dest):
    make_snapshot(dest, ["one"])

    @dg.asset
    def indexed() -> list[str]:
        return take(Feed(dest, "index"))

    assert [dg.materialize([indexed]).output_for_node("indexed") for _ in range(2)] == [["one"], []]


@pytest.mark.slow
def test_on_a_bucket(origin, bucket):
    origin.add_crawl(CRAWL)
    result = extract(CRAWL, "wet", bucket, discard_sources=True)
    for expected in (Snapshot(bucket, result.data_version).locations, []):
        with Feed(bucket, "index").read() as batch:
            assert batch.locations == expected


def test_a_snapshot_of_a_users_own_rows(dest):
    when = datetime(2020, 1, 2, tzinfo=UTC)
    snapshot = make_snapshot(dest, ["plain", {"text": "Halló", "languages": ["isl", "eng"], "date": when}])
    first, second = documents(dest, snapshot)
    assert (first["text"], first["languages"]) == ("plain", ["eng"]) and first["id"] != second["id"]
    assert (second["text"], second["language"], second["date"]) == ("Halló", "isl", when)
    assert snapshot.content_version
    for row in ({"txt": "typo"}, {"text": "a", "date": "yesterday"}):
        with pytest.raises(InputError):
            make_snapshot(dest, [row])


def test_a_wet_of_a_users_own_texts(origin, dest):
    same_url = {"url": "https://example.org/"}
    pages = [
        "plain",
        {"text": "Hallo", "language": "deu,eng"} | same_url,
        {"text": "?", "language": ""} | same_url,
    ]
    origin.put(origin.add_crawl(CRAWL, files=1)[0], make_wet("mine", pages))
    rows = documents(dest, extract(CRAWL, "wet", dest, selection=ALL))
    assert [(row["text"], row["languages"]) for row in rows] == [
        ("plain", ["eng"]),
        ("Hallo", ["deu", "eng"]),
        ("?", []),
    ]
    assert rows[1]["url"] == rows[2]["url"] == "https://example.org/"
