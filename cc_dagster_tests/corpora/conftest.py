import shutil

import pytest

import cc_dagster as cc
from cc_dagster.corpora.work.tasks import TaskPool
from cc_dagster.testing import StandIn
from cc_dagster_tests.corpora.helpers import NEW, OLD, nearly, prose, publish

CHINESE = "".join(chr(0x4E00 + number * number % 2003) for number in range(600))
CRAWLS = {
    OLD: [
        {
            "https://a.example/same": prose("same"),
            "https://a.example/near": prose("near"),
            "https://cn.example/old": (CHINESE, "zho"),
            "https://old.example/only": prose("only"),
        },
        {"https://mirror.example/same": prose("same"), "https://a.example/short": "Short."},
    ],
    NEW: [
        {
            "https://b.example/same": prose("same"),
            "https://b.example/near": nearly(prose("near")).upper(),
            "https://cn.example/new": (CHINESE[:300] + "我" + CHINESE[300:], "zho"),
            "https://www.gone.example/page": prose("gone"),
            "https://blog.gone.example:8443/post": prose("post"),
            "https://not-gone.example/copy": prose("gone"),
            "https://b.example/tiny": ("Tiny!", "isl"),
        }
    ],
}


def publish_crawls(origin):
    return [key for crawl, files in CRAWLS.items() for key in publish(origin, crawl, *files)]


@pytest.fixture(scope="session")
def _extracted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("extracted")
    with StandIn() as origin, pytest.MonkeyPatch.context() as patch:
        patch.setenv("CC_DAGSTER_STATE_DIR", str(folder / "state"))
        cc.extract(publish_crawls(origin), folder / "dest", settings=origin.settings(workers=1))
    return folder / "dest"


@pytest.fixture
def held(_extracted, dest):
    """A destination that holds the documents of CRAWLS."""
    return shutil.copytree(_extracted, dest)


@pytest.fixture
def without_workers(monkeypatch):
    """Small filters then run in a thread, which saves a second for each build."""
    each = TaskPool.each
    monkeypatch.setattr(TaskPool, "each", lambda pool, function, tasks, **_: each(pool, function, tasks))
