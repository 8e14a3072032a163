"""The texts and files that users give as options."""

import contextlib
import hashlib
import os
import stat
from collections.abc import Iterable, Sequence

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable

Files = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def as_texts(name: str, given: object, *, commas: bool = False, numbers: bool = False) -> tuple[str, ...]:
    """The values, each once. With `commas`, one text can hold several. Raises InputError."""
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
    for value in values:
        if not isinstance(value, (str, int) if numbers else (str, os.PathLike)):
            hint = " In YAML, put quotes around words such as no." if isinstance(value, bool) else ""
            raise InputError(f"{name} must be text or a list of texts, not '{printable(value)}'.{hint}")
    texts = [os.fspath(value) if isinstance(value, os.PathLike) else str(value) for value in values]
    if commas:
        texts = [part.strip() for text in texts for part in ([text] if "//" in text else text.split(","))]
    return tuple(dict.fromkeys(texts))


def file_stamp(path: str) -> object:
    """A value that changes when the file has to be read again."""
    try:
        status = os.stat(os.path.expanduser(path))
    except (OSError, ValueError):
        return None
    # A pipe can be read only once, and must mean the same for every crawl of a run.
    return status.st_ino, stat.S_ISREG(status.st_mode) and (status.st_mtime_ns, status.st_size)


def files_digest(paths: Iterable[str]) -> str | None:
    """A digest of the bytes of users' lists. An absent one is no error, so that definitions still load."""
    return ",".join(map(_file_digest, paths)) or None


def _file_digest(path: str) -> str:
    path = os.path.expanduser(path)
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return "unreadable"
