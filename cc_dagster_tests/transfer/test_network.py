import ssl
from pathlib import Path

import pyarrow.parquet
import pytest
import trustme

from cc_dagster import IncompleteError, InputError, Settings, download
from cc_dagster.testing import Fault, StandIn
from cc_dagster_tests.helpers import CRAWL, assert_mirrored, cli, free_port, manifest


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_certificates_are_checked_against_the_ca_variables(tmp_path, dest, monkeypatch, variable):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with StandIn(tls=tls) as origin:
        keys = origin.add_crawl(CRAWL)
        with pytest.raises(IncompleteError, match=r"never answered.*certificate"):
            download(keys, dest, settings=origin.settings())
        monkeypatch.setenv(variable, str(tmp_path / "ca.pem"))
        download(keys, dest, settings=origin.settings())
        assert_mirrored(origin, dest, keys)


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
