"""Real servers on loopback. A test skips if its program is absent, except under .ci/run."""

import contextlib
import os
import shutil
import socket
import subprocess
import urllib.request
import uuid

import psutil
import pytest

from cc_dagster_tests.helpers import free_port, wait_for

_REQUIRED = bool(os.environ.get("REQUIRE_SERVICES"))
S3_KEYS = {"AWS_ACCESS_KEY_ID": "test-key", "AWS_SECRET_ACCESS_KEY": "test-secret", "AWS_REGION": "us-east-1"}


def lacking(what):
    (pytest.fail if _REQUIRED else pytest.skip)(f"needs {what}; .ci/run installs it")


def program(name):
    return shutil.which(name) or lacking(f"the program {name}")


def module(name):
    try:
        return __import__(name, fromlist=["_"])
    except ImportError:
        return lacking(f"the package {name}")


def is_listening(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
        return True
    return False


def kill_tree(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        parent = psutil.Process(process.pid)
        for member in [parent, *parent.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


@contextlib.contextmanager
def running(words, log, **options):
    with open(log, "ab") as output:
        process = subprocess.Popen(list(map(str, words)), stdout=output, stderr=output, **options)
    try:
        yield process
    finally:
        if process.poll() is None:
            kill_tree(process)


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """The URL and data folder of a MinIO server."""
    minio, folder, port = program("minio"), tmp_path_factory.mktemp("minio"), free_port()
    environment = {
        "HOME": str(folder),
        "MINIO_ROOT_USER": S3_KEYS["AWS_ACCESS_KEY_ID"],
        "MINIO_ROOT_PASSWORD": S3_KEYS["AWS_SECRET_ACCESS_KEY"],
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "HTTPS_PROXY": "http://127.0.0.1:9/",
    }
    url = f"http://127.0.0.1:{port}"

    def is_ready():
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with contextlib.suppress(OSError), direct.open(f"{url}/minio/health/cluster"):
            return True

    with running(
        [minio, "server", folder / "data", "--address", f"127.0.0.1:{port}"], folder / "log", env=environment
    ):
        wait_for(is_ready)
        yield url, folder / "data"


@pytest.fixture
def bucket(s3, monkeypatch):
    """The s3:// URL of a prefix in a new, empty bucket."""
    url, data = s3
    for name, value in (S3_KEYS | {"AWS_ENDPOINT_URL": url}).items():
        monkeypatch.setenv(name, value)
    name = f"bucket-{uuid.uuid4().hex[:8]}"
    (data / name).mkdir()  # on a single drive, MinIO takes a folder for a bucket
    return f"s3://{name}/some/prefix"


def objects(url):
    """A client that is independent of the code under test."""
    import obstore

    return obstore.store.from_url(url, client_options={"allow_http": True})
