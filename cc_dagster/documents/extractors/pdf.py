"""The text of a PDF, by PDFium.

PDFium is native code that a file can crash or keep busy, so it runs in a process of its own. That process
imports this module, which must therefore stay light.
"""

import contextlib
import math
import re
import signal
import sys
from itertools import pairwise
from typing import Any, NamedTuple

from cc_dagster.core.workers import LoneWorker, WorkerDied

_CPU_SECONDS = 20
_SECONDS = 120  # for a process that hangs without working, and on Windows, which has no timer of CPU time
_MEMORY = 2 << 30
_END_OF_FILE = b"%%EOF"
# PDFium marks a hyphen at a line's end with one of these, and leaves out the line break.
_CLEANING = str.maketrans({"\x02": "\ufffe", "\x00": None, "\r": None})
_WORD = re.compile(r"\w+")
_BROKEN_WORDS = re.compile("(?<!\\S)[^\\s\ufffe]*+\ufffe\\S*+")
_AT_THE_BREAK = re.compile("(?<!\\w)(\\w*+)\ufffe(?=(\\w*+))")
_ADDRESS = re.compile(r"://|www\.|@|\.\w+/")
_RIGHT_TO_LEFT = re.compile(
    "[\u0591-\u05f4\u0610-\u065f\u066e-\u06ef\u06fa-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]{2,}"
)
_UPRIGHT = 0.8  # the least cosine of a character's angle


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
            texts.append(_text_of(page.get_textpage()).translate(_CLEANING).strip())
            page.close()
        text = _with_hyphens("\n\n".join(filter(None, texts)))
        if not text:
            return "pdf_no_text"
        try:
            title, author = (
                " ".join(document.get_metadata_value(key).split()) for key in ("Title", "Author")
            )
        except UnicodeError:
            return Pdf(text)
        return Pdf(text, title or None, author or None)


def _text_of(page: Any) -> str:
    """PDFium reverses some words of Arabic. The places of their letters on the page tell the true order."""
    from pypdfium2 import raw

    text: str = page.get_text_range()
    if not _RIGHT_TO_LEFT.search(text):
        return text

    def in_order(word: re.Match[str]) -> str:
        indexes = range(*word.span())
        places = {index: sum(page.get_charbox(index)[::2]) for index in indexes}
        letters = [places[index] for index in indexes if word.string[index].isalpha()]
        is_upright = math.cos(raw.FPDFText_GetCharAngle(page, word.start())) > _UPRIGHT
        if not is_upright or all(first >= second for first, second in pairwise(letters)):
            return word[0]
        return "".join(word.string[index] for index in sorted(indexes, key=lambda index: -places[index]))

    # Unlike the page's text, this has exactly one character for each that has a place.
    codes = (raw.FPDFText_GetUnicode(page, index) for index in range(page.count_chars()))
    characters = "".join(chr(code) if code <= sys.maxunicode else "\0" for code in codes)
    ordered = _RIGHT_TO_LEFT.sub(in_order, characters)
    return ordered.encode("utf-16", "surrogatepass").decode("utf-16", "ignore")


def _with_hyphens(text: str) -> str:
    """A hyphen at a line's end stays, unless the text elsewhere has the word without one."""
    whole_words = set(_WORD.findall(_BROKEN_WORDS.sub("", text).lower()))

    def at_the_break(found: re.Match[str]) -> str:
        is_one_word = found[1] and found[2].islower() and (found[1] + found[2]).lower() in whole_words
        return found[1] if is_one_word else f"{found[1]}-\n"

    def mended(found: re.Match[str]) -> str:
        is_address = _ADDRESS.search(found[0])
        return found[0].replace("\ufffe", "-") if is_address else _AT_THE_BREAK.sub(at_the_break, found[0])

    return _BROKEN_WORDS.sub(mended, text)
