"""The stand-in's HTTP server: sockets, ranges, and acting out a fault."""

import contextlib
import itertools
import re
import socket
import socketserver
import ssl
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler
from time import time
from typing import Any
from urllib.parse import unquote, urlsplit

from cc_dagster.testing.faults import Fault, s3_error

_RANGES = re.compile(r"bytes=(?:(?:\d+-\d*|-\d+)(?:, ?|$))+")
_BOUNDARY = "CloudFront:5C0FFEE5D1CE4A7B9E3F0A1B2C3D4E5F"


@dataclass
class Request:
    """One entry of the log. `status` (None if dropped) and `bytes_sent` fill in as it is answered."""

    method: str
    key: str
    headers: dict[str, str]
    time: float = field(default_factory=time)
    status: int | None = None
    bytes_sent: int = 0
    query: str = ""


Answer = tuple[Fault, bytes | None, dict[str, str]]  # the fault, the object if any, and its headers


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(
        self,
        answer: Callable[[Request], Answer],
        serves_several_ranges: Callable[[], bool],
        tls: ssl.SSLContext | None,
    ) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.serves_several_ranges = serves_several_ranges
        self.tls = tls
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_address[1]}/"
        self.stopping = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def finish_request(self, request: Any, client_address: Any) -> None:
        with contextlib.suppress(OSError):  # clients hang up, and some distrust the certificate
            request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            with self.tls.wrap_socket(request, server_side=True) if self.tls else request as connection:
                super().finish_request(connection, client_address)

    def stop(self) -> None:
        self.stopping.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Server

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_GET(self) -> None:
        target = urlsplit(self.path)
        request = Request(self.command, unquote(target.path[1:]), dict(self.headers), query=target.query)
        fault, body, own_headers = self.server.answer(request)
        if self.server.stopping.wait(fault.delay) or fault.drop:
            self.close_connection = True
            return
        if body is None and fault.status is None:
            fault = s3_error(404, "NoSuchKey", "The specified key does not exist.")
        if body is None or fault.status is not None:
            status = fault.status or 404
            body = fault.body
            own_headers = {}
        else:
            status, body, range_header = self._cut_to_range(body, own_headers.get("ETag"), fault)
            own_headers = own_headers | range_header
        headers: dict[str, str | None] = {
            "Server": "AmazonS3",
            "Date": formatdate(usegmt=True),
            "Content-Type": "application/octet-stream",
            "Content-Length": None if fault.endless or "Transfer-Encoding" in own_headers else str(len(body)),
            **own_headers,
            **fault.headers,
        }
        request.status = status
        self.send_response_only(status)
        for name, value in headers.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        if headers.get("Transfer-Encoding"):
            body = b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
        elif headers["Content-Length"] is None:
            self.close_connection = True
        if self.command == "GET":
            self._send_body(body, fault, request)

    do_HEAD = do_GET

    def _cut_to_range(self, body: bytes, etag: str | None, fault: Fault) -> tuple[int, bytes, dict[str, str]]:
        header = self.headers.get("Range", "")
        size = len(body)
        if not _RANGES.fullmatch(header) or fault.ignore_range or self.headers.get("If-Range", etag) != etag:
            return 200, body, {}
        wanted = [
            (max(0, int(first) + fault.shift_range), min(int(last or size), size - 1))
            if first
            else (max(0, size - int(last)), size - 1)
            for first, last in re.findall(r"(\d*)-(\d*)", header)
        ]
        ascend = all(before[1] < after[0] for before, after in itertools.pairwise(wanted))
        if len(wanted) > 1 and not (ascend and self.server.serves_several_ranges()):
            return 200, body, {}
        parts = {
            f"bytes {start}-{end}/{size}": body[start : end + 1] for start, end in wanted if start <= end
        }
        if not parts:
            return 416, b"", {"Content-Range": f"bytes */{size}"}
        if len(parts) == 1:
            ((content_range, part),) = parts.items()
            return 206, part, {"Content-Range": content_range}
        head = f"\r\n--{_BOUNDARY}\r\nContent-Type: application/octet-stream\r\nContent-Range: "
        joined = b"".join(f"{head}{where}\r\n\r\n".encode() + part for where, part in parts.items())
        content_type = {"Content-Type": f"multipart/byteranges; boundary={_BOUNDARY}"}
        return 206, joined + f"\r\n--{_BOUNDARY}--\r\n".encode(), content_type

    def _send_body(self, body: bytes, fault: Fault, request: Request) -> None:
        at = fault.flip_byte
        if at is not None and at < len(body):
            body = body[:at] + bytes([body[at] ^ 0xFF]) + body[at + 1 :]
        stop_at = fault.cut_after if fault.stall_after is None else fault.stall_after
        view = memoryview(body)[:stop_at]
        step = max(1, int(fault.bytes_per_second / 50)) if fault.bytes_per_second else 1 << 18
        pieces: Iterable[memoryview] = [view[start : start + step] for start in range(0, len(view), step)]
        for piece in itertools.cycle(pieces) if fault.endless else pieces:
            request.bytes_sent += len(piece)
            self.wfile.write(piece)
            if self.server.stopping.wait(
                len(piece) / fault.bytes_per_second if fault.bytes_per_second else 0
            ):
                break
        if len(view) < len(body) and fault.stall_after is not None:
            self.rfile.read(1)  # until the client gives up
        if len(view) < len(body) or self.server.stopping.is_set():
            self.close_connection = True
