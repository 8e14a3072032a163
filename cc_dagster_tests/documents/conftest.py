import pytest

from cc_dagster.core.workers import Workers
from cc_dagster.documents import extraction


@pytest.fixture(scope="session")
def idle_workers():
    with Workers(1) as keeper:
        yield keeper._idle


@pytest.fixture(autouse=True)
def lasting_worker(violations, idle_workers, monkeypatch):
    """Starting a worker takes longer than most of these tests, so each run hands its own to the next."""

    class Lasting(Workers):
        def __enter__(self):
            self._idle = idle_workers
            return self

        def __exit__(self, *error):
            self._idle = []
            super().__exit__(*error)

    monkeypatch.setattr(extraction, "Workers", Lasting)
    monkeypatch.setenv("CC_DAGSTER_WORKERS", "1")
