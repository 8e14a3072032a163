"""Reading gzip with isal, which is about three times as fast as zlib."""

from typing import IO, Any, cast

from isal import igzip, isal_zlib

GZIP_MAGIC = b"\x1f\x8b"
GZIP_ERRORS = cast(tuple[type[Exception], ...], (EOFError, isal_zlib.error, igzip.BadGzipFile))


def open_gzip(file: IO[bytes]) -> IO[bytes]:
    """Closing the result leaves `file` open."""
    return cast(IO[bytes], cast(Any, igzip).IGzipFile(fileobj=file, mode="rb"))
