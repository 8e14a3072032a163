"""A network with nothing but loopback, in which nginx answers to Common Crawl's name."""

import contextlib
import hashlib
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

import psutil
import trustme

HOST = "data.commoncrawl.org"  # fixed in cc-downloader
URL = f"https://{HOST}/"
PART_SIZE = 64 << 20

_OUTSIDE = "CC_DAGSTER_BENCHMARK_OUTSIDE"
_PROGRAMS = ("unshare", "ip", "tc", "mount", "nginx", "aria2c", "curl", "time")
_NGINX = """
user root; worker_processes 1; daemon off; pid {folder}/nginx.pid; error_log {folder}/error.log;
events {{ worker_connections 4096; }}
http {{
    log_format plain $uri;
    access_log {folder}/access.log plain;
    map_hash_bucket_size 256;
    map $uri $s3_etag {{ {etags} }}
    server {{
        listen 127.0.0.1:443 ssl backlog=2048;
        ssl_certificate {folder}/server.pem; ssl_certificate_key {folder}/server.pem;
        ssl_protocols TLSv1.3; ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256;
        keepalive_requests 1000000; default_type application/octet-stream; root {folder}/served;
        location / {{ etag off; add_header ETag $s3_etag; }}
        {extra}
    }}
}}
"""


def _namespaces() -> list[str]:
    return [os.readlink(f"/proc/self/ns/{kind}") for kind in ("net", "mnt")]


def enter_sandbox(command: list[str]) -> None:
    """Returns only in new network and mount namespaces; outside them, starts `command` in such."""
    if sys.platform != "linux" or not all(map(shutil.which, _PROGRAMS)):
        sys.exit(f"The benchmarks need Linux and these programs: {', '.join(_PROGRAMS)}.")
    if _OUTSIDE not in os.environ:
        os.environ[_OUTSIDE] = " ".join(_namespaces())
        as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
        os.execvp("unshare", ["unshare", "-n", "-m", *as_root, *command])
    shared = set(_namespaces()) & set(os.environ[_OUTSIDE].split())
    if shared or [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("Refusing to run: this is not a private network with only loopback.")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


@contextlib.contextmanager
def limited_link(rate: str) -> Iterator[None]:
    """Shapes the sandbox's loopback. `rate` is as tc reads it."""
    shaping = ["tbf", "rate", rate, "burst", "1mb", "latency", "50ms"]
    subprocess.run(["tc", "qdisc", "add", "dev", "lo", "root", *shaping], check=True)
    try:
        yield
    finally:
        subprocess.run(["tc", "qdisc", "delete", "dev", "lo", "root"], check=True)


class Lab:
    """The served files, and nginx with TLS."""

    def __init__(self, folder: Path, rounds: int, wet: Path | None, real_pages: Path) -> None:
        self.folder = folder
        self.rounds = rounds
        self.wet = wet
        self.real_pages = real_pages
        self._nginx: subprocess.Popen[bytes] | None = None
        self._etags: dict[str, str] = {}

    def __enter__(self) -> Self:
        hosts = self.folder / "hosts"
        hosts.write_text(f"127.0.0.1 localhost {HOST}\n")
        subprocess.run(["mount", "--bind", hosts, "/etc/hosts"], check=True)
        if socket.gethostbyname(HOST) != "127.0.0.1":
            sys.exit(f"Refusing to run: {HOST} does not lead to loopback.")
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.folder / "ca.pem")
        authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(self.folder / "server.pem")
        for name in list(os.environ):
            if name.startswith("CC_DAGSTER_") or name.lower().endswith(("_proxy", "_ca_bundle", "_cert_dir")):
                del os.environ[name]
        os.environ["SSL_CERT_FILE"] = os.environ["CURL_CA_BUNDLE"] = str(self.folder / "ca.pem")
        os.environ["CC_DAGSTER_BASE_URL"], os.environ["CC_DAGSTER_CATALOG_URL"] = URL, f"{URL}collinfo.json"
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def publish(
        self, name: str, count: int, blocks: Iterable[bytes], *, md5_etag: bool = True
    ) -> tuple[list[str], str]:
        """`count` keys with the same content, and its SHA-256."""
        keys = [
            f"crawl-data/CC-MAIN-2099-01/segments/{name}.{n // 1000}/wet/"
            f"CC-MAIN-20990101000000-20990101030000-{n:05}.warc.wet.gz"
            for n in range(count)
        ]
        content = self.folder / "served" / name
        content.parent.mkdir(exist_ok=True)
        with content.open("wb") as file:
            file.writelines(blocks)
        for key in keys:
            link = self.folder / "served" / key
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(content)
        with content.open("rb") as file:
            parts = [hashlib.md5(part).digest() for part in iter(lambda: file.read(PART_SIZE), b"")]
        etag = (
            parts[0].hex() if len(parts) == 1 else f"{hashlib.md5(b''.join(parts)).hexdigest()}-{len(parts)}"
        )
        self._etags[name] = etag if md5_etag else "opaque"
        self.serve()
        return keys, sha256_of(content)

    def serve(self, extra: str = "") -> None:
        self._stop_nginx()
        etags = " ".join(f"""~/segments/{name}\\. '"{etag}"';""" for name, etag in self._etags.items())
        config = self.folder / "nginx.conf"
        config.write_text(_NGINX.format(folder=self.folder, etags=etags, extra=extra))
        self._nginx = subprocess.Popen(["nginx", "-c", config, "-e", self.folder / "error.log"])
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", 443)) == 0:
                    return
            if self._nginx.poll() is not None:
                sys.exit((self.folder / "error.log").read_text())
            time.sleep(0.05)

    def requests(self) -> Sequence[str]:
        return (self.folder / "access.log").read_text().split()

    def server_cpu_seconds(self) -> float:
        assert self._nginx
        return sum(sum(worker.cpu_times()[:2]) for worker in psutil.Process(self._nginx.pid).children())

    def clear(self) -> None:
        self._stop_nginx()
        self._etags.clear()
        for name in ("served", "runs"):
            shutil.rmtree(self.folder / name, ignore_errors=True)
        (self.folder / "access.log").write_text("")

    def _stop_nginx(self) -> None:
        if self._nginx:
            self._nginx.terminate()
            self._nginx.wait()


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
