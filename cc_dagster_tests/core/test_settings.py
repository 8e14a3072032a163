import pickle
from dataclasses import replace

import pytest

from cc_dagster import InputError, Settings
from cc_dagster.core.settings import bandwidth_limit


def test_typing_a_default_changes_nothing(monkeypatch):
    monkeypatch.delenv("CC_DAGSTER_BASE_URL")
    monkeypatch.delenv("CC_DAGSTER_CATALOG_URL")
    monkeypatch.setenv("CC_DAGSTER_RETRIES", "1000")
    typed = Settings(threads=10, backoff_max=3600, rate=4.997)  # as --help shows them
    assert typed == Settings() and typed.given() == {}
    assert replace(pickle.loads(pickle.dumps(typed)), backoff_max=60).given() == {"backoff_max": 60}


def test_a_default_that_overrides_a_variable_counts_as_given(monkeypatch):
    monkeypatch.setenv("CC_DAGSTER_THREADS", "3")
    assert Settings(threads=10).given()["threads"] == 10


@pytest.mark.parametrize("given", ["10M", "10MB", "10 MB/s", "80Mbit", "80Mbps", "10000000", 10**7, 1e7])
def test_bandwidth_units(given):
    assert bandwidth_limit(Settings(max_bandwidth=given)) == 10_000_000


def test_binary_bandwidth_units_and_no_limit():
    assert bandwidth_limit(Settings(max_bandwidth="10MiB")) == 10 << 20
    assert bandwidth_limit(Settings(max_bandwidth="0")) == bandwidth_limit(Settings()) == 0


@pytest.mark.parametrize(
    "bad",
    [
        {"threads": 0},
        {"threads": None},
        {"threads": True},
        {"workers": 0},
        {"rate": float("nan")},
        {"retries": 1.5},
        {"contact": "a\r\nX: y"},
        {"base_url": "ftp://x"},
        {"backoff_min": 9999},
        *({"max_bandwidth": text} for text in ("10", "1,5MB", "10MB/h", "fast", "10XB", -1)),
    ],
)
def test_bad_settings(bad):
    with pytest.raises(InputError, match=f"The setting {next(iter(bad))} "):
        Settings(**bad)
