import pytest


@pytest.fixture(autouse=True)
def one_worker(violations, monkeypatch):
    monkeypatch.setenv("CC_DAGSTER_WORKERS", "1")  # each costs a process
