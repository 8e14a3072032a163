"""What only buckets have."""

import contextlib
import select
import socket
import socketserver
import subprocess
import sys
import threading
from urllib.parse import urlsplit

import pytest

from cc_dagster import IncompleteError, InputError, Settings, download, fetch
from cc_dagster.core.object_stores import url_signer
from cc_dagster.testing import Fault
from cc_dagster_tests.helpers import CRAWL, assert_mirrored, manifest, noise
from cc_dagster_tests.services import objects


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError), socket.create_connection(self.server.target) as upstream:
            while True:
                (source, *_), _, _ = select.select([self.request, upstream], [], [])
                data = source.recv(1 << 16)
                if source is self.request and data.startswith(
                    (b"GET /", b"HEAD /", b"PUT /", b"POST /", b"DELETE /")
                ):
                    self.server.lines.append(line := data.split(b"\r\n")[0].decode())
                    if self.server.refuses(line):
                        return
                if not data:
                    return
                (upstream if source is self.request else self.request).sendall(data)


@pytest.fixture
def relay(s3, bucket, monkeypatch):
    """Stands before the S3 server, logs each request line, and hangs up on those it `refuses`."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.daemon_threads = True
        server.target, server.lines, server.refuses = (
            ("127.0.0.1", urlsplit(s3[0]).port),
            [],
            lambda line: False,
        )
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_address[1]}")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.slow
def test_a_failed_upload_leaves_no_object_and_costs_no_download(origin, bucket, relay):
    origin.put("a/big.gz", noise(20 << 20))
    relay.refuses = lambda line: "partNumber=2" in line
    with pytest.raises(IncompleteError, match="Storage failed"):
        download(["a/big.gz"], bucket, settings=Settings(retries=1))
    assert objects(bucket).list("a").collect() == []
    assert any(line.startswith("DELETE") and "uploadId" in line for line in relay.lines)
    relay.refuses = lambda line: False
    assert download(["a/big.gz"], bucket).requests == 0
    assert objects(bucket).get("a/big.gz").bytes() == origin.get("a/big.gz")


@pytest.mark.slow
def test_a_rerun_learns_by_listing(origin, bucket, relay, tmp_path):
    origin.add_crawl(CRAWL, files=60)
    fetch(CRAWL, "wet", bucket)
    relay.lines.clear()
    assert fetch(CRAWL, "wet", bucket, settings=Settings(staging_dir=str(tmp_path))).files_skipped == 60
    assert 0 < len(relay.lines) < 20
    assert not any(".wet.gz" in line for line in relay.lines)


@pytest.mark.slow
def test_a_missing_bucket_or_wrong_key_is_found_before_any_download(origin, bucket, monkeypatch):
    origin.add_crawl(CRAWL)
    with pytest.raises(InputError, match=r"Cannot read s3://no-such-bucket.*NoSuchBucket"):
        fetch(CRAWL, "wet", "s3://no-such-bucket")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(InputError, match="SignatureDoesNotMatch"):
        fetch(CRAWL, "wet", bucket)
    assert origin.data_requests == []


@pytest.mark.slow
def test_a_bucket_that_refuses_writes_is_found_before_any_download(origin, bucket, relay):
    origin.add_crawl(CRAWL)
    relay.refuses = lambda line: line.startswith("PUT")
    with pytest.raises(InputError, match="Cannot write to s3://"):
        fetch(CRAWL, "wet", bucket)
    assert origin.data_requests == []


def test_a_missing_extra_is_named(origin):
    code = "import sys; sys.modules['obstore'] = None; from cc_dagster.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", code, "fetch", CRAWL, "wet", "s3://x"], capture_output=True, text=True
    )
    assert (done.returncode, origin.requests) == (2, [])
    assert "extra `buckets`" in done.stderr


@pytest.mark.slow
def test_the_origin_can_be_s3(origin, bucket, relay, dest, monkeypatch):
    keys = origin.add_crawl(CRAWL, "cc-index-table")
    origin.put(keys[0], b"PAR1" + noise(11 << 20) + b"PAR1")
    for key in [*keys[:2], f"crawl-data/{CRAWL}/cc-index-table.paths.gz"]:
        objects(bucket).put(key, origin.get(key))
    dropped = []
    relay.refuses = lambda line: "part-00001" in line and not dropped and not dropped.append(line)
    with pytest.raises(IncompleteError, match="NoSuchKey") as error:
        fetch(CRAWL, "cc-index-table", dest, settings=Settings(base_url=bucket))
    assert (error.value.report.requests, error.value.report.retries_by_reason) == (4, {"connection": 1})
    assert_mirrored(origin, dest, keys[:2])
    assert manifest(dest)[keys[0]]["verified"] == "etag"
    assert manifest(dest)[keys[0]]["etag"].endswith('-3"')
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "wrong")
    with pytest.raises(InputError, match="credentials"):
        fetch(CRAWL, "cc-index-table", dest, settings=Settings(base_url=bucket))


def test_an_s3_origin_is_signed_for_its_own_region_and_echoes_no_token(origin, dest, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", origin.base_url)
    monkeypatch.setenv("AWS_REGION", "eu-north-1")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-north-1")
    body = b"<Error><Code>ExpiredToken</Code><Token-0>hunter2</Token-0></Error>"
    origin.fault_rule = lambda request: Fault(status=400, body=body)
    with pytest.raises(InputError, match="ExpiredToken") as refusal:
        fetch(CRAWL, "wet", dest, settings=Settings(base_url="s3://commoncrawl"))
    assert "hunter2" not in str(refusal.value)
    assert "us-east-1" in url_signer("s3://commoncrawl")("a.gz")
