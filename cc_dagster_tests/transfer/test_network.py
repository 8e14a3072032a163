import contextlib
import select
import socket
import socketserver
import threading
from pathlib import Path
from urllib.parse import urlsplit

import pyarrow.parquet
import pytest

from cc_dagster import IncompleteError, InputError, Settings, download
from cc_dagster.testing import Fault, StandIn
from cc_dagster_tests.helpers import CRAWL, assert_mirrored, cli, free_port, manifest, noise, server_tls


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_certificates_are_checked_against_the_ca_variables(tmp_path, dest, monkeypatch, variable):
    with StandIn(tls=server_tls(tmp_path / "ca.pem")) as origin:
        keys = origin.add_crawl(CRAWL)
        with pytest.raises(IncompleteError, match=r"never answered.*certificate"):
            download(keys, dest, settings=origin.settings())
        monkeypatch.setenv(variable, str(tmp_path / "ca.pem"))
        download(keys, dest, settings=origin.settings())
        assert_mirrored(origin, dest, keys)


def test_a_certificate_for_another_host_is_refused(tmp_path, dest, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with StandIn(tls=server_tls(tmp_path / "ca.pem", "other.invalid")) as origin:
        with pytest.raises(IncompleteError, match=r"never answered.*certificate"):
            download(origin.add_crawl(CRAWL), dest, settings=origin.settings())
        assert not origin.requests


class Tunnel(socketserver.BaseRequestHandler):
    """A proxy that answers CONNECT, and leads only to the test's origin."""

    def handle(self):
        self.server.asked.append(self.request.recv(4096).split()[0])
        self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        with contextlib.suppress(OSError), socket.create_connection(self.server.target) as upstream:
            while True:
                (source, *_), _, _ = select.select([self.request, upstream], [], [])
                if not (data := source.recv(1 << 16)):
                    return
                (upstream if source is self.request else self.request).sendall(data)


@pytest.mark.parametrize("through_proxy", [False, True])
def test_faults_over_tls(tmp_path, dest, monkeypatch, through_proxy):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with (
        StandIn(tls=server_tls(tmp_path / "ca.pem")) as origin,
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy,
    ):
        proxy.daemon_threads, proxy.asked = True, []
        proxy.target = "127.0.0.1", urlsplit(origin.base_url).port
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        if through_proxy:
            monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{proxy.server_address[1]}")
            monkeypatch.delenv("no_proxy")
        origin.put("a/b.gz", noise(12 << 20))
        origin.script("a/b.gz", Fault(drop=True), Fault(cut_after=6 << 20), Fault.slow_down())
        report = download(["a/b.gz"], dest, settings=origin.settings())
        proxy.shutdown()
        assert report.retries_by_reason == {"connection": 1, "cut": 1, "http_503": 1}
        assert report.bytes_resumed > 0 and set(proxy.asked) == ({b"CONNECT"} if through_proxy else set())
        assert_mirrored(origin, dest, ["a/b.gz"])


def test_proxy_variables(origin, dest, monkeypatch):
    keys, behind_the_proxy = origin.add_crawl(CRAWL), f"127.0.0.1:{free_port()}"
    monkeypatch.setenv("http_proxy", origin.base_url)
    monkeypatch.delenv("no_proxy")
    download(keys, dest, settings=Settings(base_url=f"http://{behind_the_proxy}/"))
    assert {request.headers["Host"] for request in origin.requests} == {behind_the_proxy}
    assert_mirrored(origin, dest, keys)


def stored_text(destination):
    """Every file's content, with Parquet unpacked."""
    texts = []
    for path in filter(Path.is_file, destination.rglob("*")):
        texts.append(path.read_bytes().decode("latin-1"))
        if path.suffix == ".parquet":
            table = pyarrow.parquet.ParquetFile(path).read()
            texts.append(f"{table.to_pylist()} {table.schema.metadata}")
    return "".join(texts)


def test_credentials_are_sent_but_never_shown_or_stored(origin, dest):
    keys = origin.add_crawl(CRAWL)
    url = origin.base_url.replace("//", "//me:hunter2@")
    origin.script(keys[0], Fault(status=500, body=f"\x1b]0;x\x07 [bold]{url}".encode()))
    failed = cli("fetch", CRAWL, "wet", dest, "--base-url", url, "-r", 0, status=1)
    assert "127.0.0.1" in manifest(dest)[keys[0]]["error"]
    stored = stored_text(dest)
    done = cli("fetch", CRAWL, "wet", dest, "--base-url", url)
    assert origin.requests[-1].headers["Authorization"] == "Basic bWU6aHVudGVyMg=="
    assert "[bold]" in failed.stderr and "\x1b" not in failed.stderr
    assert "hunter2" not in failed.stdout + failed.stderr + done.stdout + done.stderr
    assert "hunter2" not in stored + stored_text(dest)


@pytest.mark.parametrize("password", ["hunter2/x", "12/hunter2", "[hunter2", "hunter2#", "hunter2 x"])
@pytest.mark.slow
def test_a_malformed_proxy_is_refused_without_its_password(origin, dest, monkeypatch, password):
    monkeypatch.setenv("http_proxy", f"http://localhost:{password}@127.0.0.1:9")
    monkeypatch.delenv("no_proxy")
    message = cli("fetch", CRAWL, "wet", dest, status=2).stderr
    assert "percent-encoded" in message and "hunter2" not in message


@pytest.mark.parametrize("url", ["http://a..invalid/", "http://localhost:12/hunter2@127.0.0.1/"])
def test_a_malformed_origin_is_refused(url):
    with pytest.raises(InputError, match="must be a URL") as refusal:
        Settings(base_url=url)
    assert "hunter2" not in str(refusal.value)
