"""What only buckets have."""

import contextlib
import re
import select
import socket
import socketserver
import subprocess
import sys
import threading
from urllib.parse import urlsplit

import pytest

from cc_dagster import IncompleteError, InputError, Notice, Settings, download, fetch
from cc_dagster.core.object_stores import url_signer
from cc_dagster.store import open_store
from cc_dagster.testing import Fault, StandIn
from cc_dagster_tests.helpers import CRAWL, assert_mirrored, manifest, noise, server_tls
from cc_dagster_tests.services import S3_KEYS, objects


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
        server.socket.listen(128)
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
    # The run's own record grows with time, and each writing of it first looks for takedowns.
    own_record = [line for line in relay.lines if re.search("/runs/|heartbeats|takedowns", line)]
    assert 0 < len(relay.lines) - len(own_record) < 20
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


@pytest.mark.slow
def test_an_outage_is_waited_out_and_announced(origin, bucket, relay, monkeypatch):
    keys, notices = origin.add_crawl(CRAWL, files=3), []

    def go_down(request):
        relay.refuses = lambda line: not any("not answering" in text for text in notices)

    def listen(event):
        if isinstance(event, Notice):
            notices.append(event.message)

    origin.fault_rule = go_down
    assert download(keys, bucket, on_event=listen).requests == 3
    assert "is not answering" in notices[0] and "answering again" in notices[-1]
    assert [objects(bucket).get(key).bytes() for key in keys] == [origin.get(key) for key in keys]


@pytest.mark.slow
def test_as_many_uploads_run_at_once_as_there_are_threads(origin, bucket, relay):
    keys, together = origin.add_crawl(CRAWL, files=40), threading.Barrier(40, timeout=60)
    relay.refuses = lambda line: line.startswith("PUT") and ".wet.gz" in line and together.wait() < 0
    assert download(keys, bucket, settings=Settings(threads=40, retries=0)).files_downloaded == 40


@pytest.mark.slow
def test_a_staged_file_that_is_deleted_starts_again(origin, bucket, tmp_path):
    origin.put("a/b.idx", noise(100_000))

    def cut_then_delete(request):
        if len(origin.requests) == 2:
            next(tmp_path.glob("*/partial/*.part")).unlink()
        return Fault(cut_after=50_000) if len(origin.requests) == 1 else None

    origin.fault_rule = cut_then_delete
    download(["a/b.idx"], bucket, settings=Settings(staging_dir=str(tmp_path)))
    assert objects(bucket).get("a/b.idx").bytes() == origin.get("a/b.idx")


@pytest.mark.slow
def test_parts_grow_so_that_any_file_fits(origin, bucket, monkeypatch):
    monkeypatch.setattr("cc_dagster.store.bucket._MOST_PARTS", 2)
    origin.put("a/big.gz", body := noise(25 << 20))
    download(["a/big.gz"], bucket)
    assert objects(bucket).head("a/big.gz")["e_tag"].endswith('-2"')
    store = open_store(bucket)
    assert store.read_range("a/big.gz", 5, 9) == body[5:9]
    assert store.read_range("a/big.gz", len(body) - 2, len(body) + 9) == body[-2:]
    assert store.read_range("a/big.gz", len(body), len(body) + 9) == store.read_range("a/big.gz", 3, 3) == b""


@pytest.fixture
def profiles(tmp_path, monkeypatch):
    """Writes profiles, given as {name: (key, secret, endpoint)}, to files that stand in for ~/.aws."""

    def write(**named):
        (tmp_path / "config").write_text(
            "".join(
                f"[profile {name}]\naws_access_key_id={key}\naws_secret_access_key={secret}\n"
                f"endpoint_url={endpoint}\nregion=us-east-1\n"
                for name, (key, secret, endpoint) in named.items()
            )
        )

    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "absent"))
    return write


@pytest.mark.slow
def test_origin_and_destination_can_have_their_own_profiles(origin, s3, bucket, profiles, monkeypatch):
    client, body = objects(bucket), noise(1000)
    origin.put("mirror/a/b.gz", body)
    key, secret = S3_KEYS["AWS_ACCESS_KEY_ID"], S3_KEYS["AWS_SECRET_ACCESS_KEY"]
    profiles(theirs=("origin-key", "x", origin.base_url.rstrip("/")), ours=(key, secret, s3[0]))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    settings = Settings(base_url="s3://mirror", origin_profile="theirs", destination_profile="ours")
    download(["a/b.gz"], bucket, settings=settings)
    assert client.get("a/b.gz").bytes() == body
    assert "origin-key" in url_signer("s3://mirror", "theirs")("a/b.gz")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_PROFILE", "ours")
    assert open_store(bucket).read("a/b.gz") == body


def test_an_unusable_profile_is_named(profiles, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "config").write_text(
        "[profile work]\nsso_start_url=http://127.0.0.1:9/\nsso_region=us-east-1\n"
        "sso_account_id=1\nsso_role_name=reader\n"
    )
    with pytest.raises(InputError, match=r"profile 'typo'.*could not be found"):
        open_store("s3://b", Settings(destination_profile="typo"))
    with pytest.raises(InputError, match=r"profile 'work'.*SSO Token.*aws sso login"):
        open_store("s3://b", Settings(destination_profile="work"))


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_the_certificate_variables_reach_buckets(tmp_path, monkeypatch, variable):
    with StandIn(tls=server_tls(tmp_path / "ca.pem")) as server:
        server.fault_rule = lambda request: Fault(status=200, body=b"<ListBucketResult></ListBucketResult>")
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.base_url.rstrip("/"))
        with pytest.raises(InputError, match="certificate is not trusted"):
            open_store("s3://b", Settings(retries=0)).list("a")
        monkeypatch.setenv(variable, str(tmp_path / "ca.pem"))
        assert open_store("s3://b").list("a") == {}
