"""The text of a PDF, by PDFium.

PDFium is native code that a file can crash or keep busy, so it runs in a process of its own. That process
imports this module, which must therefore stay light.
"""

import contextlib
import signal
import sys
from typing import NamedTuple

from cc_dagster.core.workers import LoneWorker, WorkerDied

_CPU_SECONDS = 20
_SECONDS = 120  # for a process that hangs without working, and on Windows, which has no timer of CPU time
_MEMORY = 2 << 30
_END_OF_FILE = b"%%EOF"
# PDFium marks a hyphen at a line's end with one of these, and leaves out the line break.
_CLEANING = str.maketrans({"\x02": None, "\ufffe": None, "\x00": None, "\r": None})


class Pdf(NamedTuple):
    text: str
    title: str | None = None
    author: str | None = None


class PdfReader:
    """Starts its process when it is first needed."""

    def __init__(self) -> None:
        self._worker = LoneWorker(_prepare)

    def close(self) -> None:
        self._worker.stop()

    def read(self, data: bytes, is_truncated: bool) -> Pdf | str:
        """What the file holds, or the reason why it gives no text."""
        if b"%PDF-" not in data[:1024]:
            return "pdf_damaged"
        end = data.rfind(_END_OF_FILE)
        if is_truncated or end < 0 or b" obj" in data[end:]:  # PDFium would give a part of it as the whole
            return "pdf_truncated"
        self._worker.start()  # a process that cannot start is not the file's fault
        try:
            return self._worker.call(_read_in_time, data, _CPU_SECONDS, seconds=_SECONDS)
        except WorkerDied:
            return "pdf_failed"


def _prepare() -> None:
    import pypdfium2  # noqa: F401

    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(ValueError):  # the limit is lower already
            resource.setrlimit(resource.RLIMIT_AS, (_MEMORY, _MEMORY))


def _read_in_time(data: bytes, cpu_seconds: float) -> Pdf | str:
    import pypdfium2

    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)  # its signal ends the process
    try:
        return _read(data)
    except pypdfium2.PdfiumError as error:
        is_locked = error.err_code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY)
        return "pdf_encrypted" if is_locked else "pdf_damaged"
    except MemoryError:
        return "pdf_failed"


def _read(data: bytes) -> Pdf | str:
    import pypdfium2

    with contextlib.closing(pypdfium2.PdfDocument(data)) as document:
        texts = []
        for page in document:
            texts.append(page.get_textpage().get_text_range().translate(_CLEANING).strip())
            page.close()
        text = "\n\n".join(filter(None, texts))
        if not text:
            return "pdf_no_text"
        try:
            title, author = (
                " ".join(document.get_metadata_value(key).split()) for key in ("Title", "Author")
            )
        except UnicodeError:
            return Pdf(text)
        return Pdf(text, title or None, author or None)
