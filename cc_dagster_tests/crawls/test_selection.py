import gzip
import hashlib

import pytest

from cc_dagster import InputError, Selection, download
from cc_dagster.testing.archives import make_keys
from cc_dagster_tests.helpers import CRAWL


@pytest.fixture
def choose(dest):
    return lambda keys, **steps: list(
        download(keys, dest, selection=Selection(**steps), dry_run=True).would_fetch
    )


def test_the_sample_algorithm_never_changes(choose):
    keys = make_keys(CRAWL, "wet", 100)

    def rank(key):
        segment, stem = key.split("/")[3], key.split("/")[-1].split(".")[0]
        return hashlib.sha256(f"7\t{segment}\t{stem}".encode()).digest()

    assert choose(keys, sample=5, seed=7) == sorted(sorted(keys, key=rank)[:5])
    assert [keys.index(key) for key in choose(keys, sample=4)] == [22, 23, 34, 70]
    index = make_keys(CRAWL, "cc-index", 100)
    assert [index.index(key) for key in choose(index, sample=4)] == [55, 68, 72, 94]


@pytest.mark.slow
def test_real_samples_spread_nest_and_match(choose, real_data):
    def sample(subset, size):
        path = real_data / "paths" / "CC-MAIN-2023-50" / f"{subset}.paths.gz"
        return choose(gzip.decompress(path.read_bytes()).decode().split(), sample=size)

    wet = sample("wet", 100)
    assert len({key.split("/")[3] for key in wet}) > 50
    assert set(sample("wet", 10)) < set(wet)
    assert sample("warc", 100) == [key.replace("/wet/", "/warc/").replace(".wet.gz", ".gz") for key in wet]
    assert sample("wat", 100) == [key.replace("wet", "wat") for key in wet]


def test_steps_apply_in_order(choose):
    keys = make_keys(CRAWL, "wet", 30)
    assert choose(keys, segment="1700000000001.1", limit=5, shard=(1, 2)) == [keys[11], keys[13]]
    assert choose(keys, sample=10, limit=3) == choose(keys, sample=10)[:3]
    table = make_keys(CRAWL, "cc-index-table", 6)
    assert choose(table, part="warc") == table[4:]


def test_segment_ids_are_text(choose):
    keys = [f"crawl-data/{CRAWL}/segments/1.{end}/wet/a.gz" for end in ("8", "80")]
    assert choose(keys, segment="1.8") == keys[:1]
    with pytest.raises(InputError, match=r"Did you mean 1\.80"):
        choose(keys, segment="1.800")


@pytest.mark.parametrize(
    "steps", [{"sample": 0}, {"limit": -1}, {"shard": (2, 2)}, {"segment": 1.8}, {"seed": "x"}]
)
def test_bad_selections(steps):
    with pytest.raises(InputError, match=next(iter(steps))):
        Selection(**steps)


BEGUN = ["01000000", "02060000", "02230000", "03010000", "03120000", "04000000", "05080000", "09080000"]
NEWS = [f"crawl-data/CC-NEWS/2025/01/CC-NEWS-202501{time}-{n:05}.warc.gz" for n, time in enumerate(BEGUN)]


@pytest.mark.parametrize(
    ("days", "chosen"),
    [
        ("2025-01-03", NEWS[2:5]),  # the file begun at 23:00 holds the day's first hour
        ("2025-01-04..2025-01-08", NEWS[5:7]),
        ("2024-12-30..2025-01-01", NEWS[:1]),
        ("last:1", NEWS[6:]),
        ("last:99", NEWS),
    ],
)
def test_news_by_day(choose, days, chosen):
    assert choose(NEWS, days=days) == chosen


def test_days_that_cannot_be_had(choose):
    with pytest.raises(InputError, match="Choose days from 2025-01-01 to 2025-01-09"):
        choose(NEWS, days="2025-02-01")
    with pytest.raises(InputError, match="Only news"):
        choose(make_keys(CRAWL, "wet", 1), days="last:1")
    for days in ("2025-02-30", "2025-01-09..2025-01-03", "last:0", "03/01/2025", 3):
        with pytest.raises(InputError, match="days must be"):
            Selection(days=days)
