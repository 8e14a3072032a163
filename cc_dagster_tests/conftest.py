import gc
import os
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import trustme

from cc_dagster.testing import StandIn
from cc_dagster_tests.helpers import REPOSITORY, command
from cc_dagster_tests.services import bucket, s3  # noqa: F401
from cc_dagster_tests.spare_workers import _spares, spare_workers  # noqa: F401

GUARD = Path(__file__).parent / "guard"
NOWHERE = "http://127.0.0.1:9/"
# The slow tests that take minutes, longest first.
LONGEST = ["test_daemon.py", "test_ui.py", "test_cluster.py", "builds_a_project", "fifty_kills", "tutorial"]

runpy.run_path(str(GUARD / "sitecustomize.py"))


def pytest_configure():
    """Temporary files go to memory where there is room, because the product syncs each one to the disk."""
    memory = Path("/dev/shm")
    if sys.platform == "linux" and os.access(memory, os.W_OK):
        can_run_programs = not os.statvfs(memory).f_flag & os.ST_NOEXEC
        if can_run_programs and shutil.disk_usage(memory).free > 8e9:
            os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", str(memory))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """xdist gives each worker one stretch of the list. Each begins with long tests, so none starts late."""

    def rank(item):
        return next((at for at, part in enumerate(LONGEST) if part in item.nodeid), len(LONGEST))

    count = getattr(config, "workerinput", {}).get("workercount", 1)
    if any(rank(item) < len(LONGEST) for item in items):
        ranked = sorted(items, key=rank)
        items[:] = [item for stretch in reversed(range(count)) for item in ranked[stretch::count]]


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all that was imported


@pytest.fixture(scope="session")
def _one_certificate(tmp_path_factory):
    """In place of the system's hundreds, which each process would parse twice as it imports aiohttp."""
    path = tmp_path_factory.mktemp("trusted") / "authority.pem"
    trustme.CA().cert_pem.write_to_path(path)
    return path


@pytest.fixture(autouse=True)
def violations(tmp_path_factory, monkeypatch, _one_certificate):
    """Isolates each test from the user's settings, and fails it if it reached beyond loopback."""
    private = Path(tempfile.mkdtemp(prefix="private", dir=tmp_path_factory.getbasetemp()))
    for name in list(os.environ):
        is_of_network = name.upper().endswith(("_PROXY", "_CA_BUNDLE"))
        if is_of_network or name.startswith(("CC_DAGSTER_", "AWS_", "DAGSTER_")):
            monkeypatch.delenv(name)
    log = private / "violations"
    for name, value in {
        "CC_DAGSTER_BASE_URL": NOWHERE,
        "CC_DAGSTER_CATALOG_URL": NOWHERE + "collinfo.json",
        "CC_DAGSTER_STATE_DIR": private / "state",
        "CC_DAGSTER_DESTINATION": private / "destination",
        "CC_DAGSTER_TEST_VIOLATIONS": log,
        "PYTHONPATH": GUARD,
        "SSL_CERT_FILE": _one_certificate,
        "DAGSTER_DISABLE_TELEMETRY": "1",
        "DAGSTER_DG_DISABLE_TELEMETRY": "1",
        "DG_CLI_CONFIG": GUARD / "dg.toml",
        "DAGSTER_DG_UPDATE_CHECK_ENABLED": "0",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_METADATA_ENDPOINT": NOWHERE,
        "AWS_ENDPOINT_URL": NOWHERE,
        "AWS_ACCESS_KEY_ID": "none",
        "AWS_SECRET_ACCESS_KEY": "none",
        # Native code is out of the guard's sight, so it gets a proxy that leads nowhere.
        "http_proxy": NOWHERE,
        "https_proxy": NOWHERE,
        "no_proxy": "127.0.0.1,localhost",
    }.items():
        monkeypatch.setenv(name, str(value))
    yield log
    assert not log.exists(), f"reached beyond loopback: {log.read_text()}"


@pytest.fixture
def origin(monkeypatch):
    """A stand-in, with the environment pointing at it and waits cut to milliseconds."""
    with StandIn() as stand_in:
        quick = {"CC_DAGSTER_RATE": "0", "CC_DAGSTER_BACKOFF_MIN": "0.001", "CC_DAGSTER_BACKOFF_MAX": "0.01"}
        for name, value in (stand_in.environment | quick).items():
            monkeypatch.setenv(name, value)
        yield stand_in


@pytest.fixture
def dest(tmp_path):
    return tmp_path / "dest"


@pytest.fixture
def spawn():
    """Starts `cc-dagster` in the background, and kills what is left of it afterwards."""
    processes = []

    def start(*words):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen(command(*words), **pipes))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture(scope="session")
def real_data():
    folder = REPOSITORY.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs real Common Crawl files in ../shared/data; see docs/development.md")
    return folder


@pytest.fixture
def run_page(origin, tmp_path, monkeypatch):
    """Runs a docs page's shell and Python blocks in order, in an empty folder. Returns what they print."""
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    programs = {"sh": ["bash", "-ec"], "python": [sys.executable, "-c"]}

    def run(page):
        printed, text = "", (REPOSITORY / "docs" / page).read_text("utf-8")
        for language, code in re.findall(r"```(sh|python)\n(.*?)```", text, re.S):
            done = subprocess.run([*programs[language], code], cwd=tmp_path, capture_output=True, text=True)
            assert done.returncode == 0, code + done.stderr
            printed += done.stdout
        return printed

    return run
