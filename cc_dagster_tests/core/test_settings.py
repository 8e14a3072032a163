import pickle
from dataclasses import replace

import pytest

from cc_dagster import InputError, Settings
from cc_dagster.core.settings import bandwidth_limit


def test_a_given_value_is_told_from_a_default_even_when_they_are_equal(monkeypatch):
    monkeypatch.delenv("CC_DAGSTER_BASE_URL")
    monkeypatch.delenv("CC_DAGSTER_CATALOG_URL")
    assert Settings().given() == {}
    monkeypatch.setenv("CC_DAGSTER_RETRIES", "1000")
    settings = Settings(threads=10)
    assert settings == Settings() and settings.given() == {"threads": 10, "retries": 1000}
    changed = replace(pickle.loads(pickle.dumps(settings)), backoff_max=3600.0)
    assert changed.given() == {"threads": 10, "retries": 1000, "backoff_max": 3600}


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
