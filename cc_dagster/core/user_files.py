"""Opening a file that a user brings, as lines or as Parquet, within limits that are checked first."""

import contextlib
import functools
import io
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from cc_dagster.core.concurrency import BLOCK_SIZE
from cc_dagster.core.errors import InputError
from cc_dagster.core.gzips import GZIP_ERRORS, GZIP_MAGIC, open_gzip
from cc_dagster.core.wording import printable

MAX_LINES = 12_000_000
MAX_BYTES = 2 << 30
_MAX_LINE = 1 << 16
_ENCODING_SAMPLE = 200_000
_UNICODE = ("utf-8", "utf-16", "utf-32")

FileLike = str | os.PathLike[str] | IO[bytes]


@dataclass(frozen=True)
class UserFile:
    """`stream` is seekable, and `name` is for messages. Unless `encoding` is given, it is detected."""

    stream: IO[bytes]
    name: str
    encoding: str | None = None

    @functools.cached_property  # looking again would move the stream under a reader
    def is_parquet(self) -> bool:
        return self._starts_with(b"PAR1")

    def read(self) -> bytes:
        self.stream.seek(0)
        return self.stream.read()

    def check_limits(self) -> None:
        """A pass that keeps nothing, so that a bomb is refused before it can fill memory."""
        with self.explaining_damage():
            for lines, size in self._parquet_extent() if self.is_parquet else self._text_extent():
                if lines > MAX_LINES or size > MAX_BYTES:
                    raise InputError(
                        f"{self.name} is past the limit of {MAX_LINES:,} lines or 2 GiB. "
                        "Split it into smaller lists."
                    )

    def lines(self) -> Iterator[str]:
        """From the start, gzipped or not, in any encoding. Bytes that do not decode become U+FFFD."""
        with self.explaining_damage():
            encoding = self.encoding or self._detected_encoding
            text = io.TextIOWrapper(self._unzipped(), encoding, errors="replace")
            try:
                yield from iter(text.readline, "")  # `yield from text` would close the stream
            finally:
                if not text.closed:
                    text.detach()

    def require_sure(self, line: int, text: str) -> None:
        """Raises InputError if this text of a line may have been misread, as `ñ` can be for `ń`."""
        if text.isascii() or self.is_parquet:
            return
        is_unicode = (self.encoding or self._detected_encoding).lower().startswith(_UNICODE)
        if not is_unicode or "\N{REPLACEMENT CHARACTER}" in text:
            raise InputError(
                f"Line {line} of {self.name} has a letter that is not ASCII, and the file's encoding can "
                f"only be guessed, so '{printable(text, 200)}' may be misread. Save the file as UTF-8."
            )

    @contextlib.contextmanager
    def explaining_damage(self) -> Iterator[None]:
        import pyarrow as pa

        try:
            yield
        except GZIP_ERRORS as error:
            raise InputError(
                f"{self.name} is a truncated or damaged gzip file ({printable(error)}). "
                "Download the list again."
            ) from None
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise InputError(
                f"Cannot read {self.name}: {printable(error)}. Copy or export it again."
            ) from None

    @functools.cached_property
    def _detected_encoding(self) -> str:
        import chardet

        found = chardet.detect(
            self._unzipped().read(_ENCODING_SAMPLE),
            prefer_superset=True,
            encoding_era=chardet.EncodingEra.MODERN_WEB,
            exclude_encodings=["ascii"],  # a file that starts in ASCII goes on in UTF-8
        )
        return found["encoding"] or "utf-8"

    def _starts_with(self, magic: bytes) -> bool:
        self.stream.seek(0)
        start = self.stream.read(len(magic))
        self.stream.seek(0)
        return start == magic

    def _unzipped(self) -> IO[bytes]:
        return open_gzip(self.stream) if self._starts_with(GZIP_MAGIC) else self.stream

    def _text_extent(self) -> Iterator[tuple[int, int]]:
        stream = self._unzipped()
        size = line_feeds = returns = 0
        while block := stream.read(_MAX_LINE):
            size += len(block)
            line_feeds += block.count(b"\n")
            returns += block.count(b"\r")
            if len(block) == _MAX_LINE and b"\n" not in block and b"\r" not in block:
                raise InputError(
                    f"{self.name} is not a list: it has a line of over 64 kB. Give one entry a line."
                )
            yield max(line_feeds, returns), size

    def _parquet_extent(self) -> Iterator[tuple[int, int]]:
        """Values and not rows are counted, because one row can hold a list of any length."""
        import pyarrow.parquet as pq

        footer = pq.read_metadata(self.stream)
        values = size = 0
        for group in map(footer.row_group, range(footer.num_row_groups)):
            values += max(
                (group.column(position).num_values for position in range(group.num_columns)), default=0
            )
            size += group.total_byte_size
            yield values, size


@contextlib.contextmanager
def open_user_file(given: FileLike, remedy: str) -> Iterator[UserFile]:
    """The file, once it is known to be within the limits. `remedy` is for a file that cannot be read."""
    name = printable(given if isinstance(given, str | os.PathLike) else getattr(given, "name", "the list"))
    try:
        with contextlib.ExitStack() as stack:
            if isinstance(given, str | os.PathLike):
                given = stack.enter_context(open(os.path.expanduser(given), "rb"))
            if not given.seekable():
                spool = stack.enter_context(tempfile.TemporaryFile())
                while block := given.read(BLOCK_SIZE):
                    spool.write(block)
                    if spool.tell() > MAX_BYTES:
                        break
                given = spool
            file = UserFile(given, name)
            file.check_limits()
            yield file
    except OSError as error:
        raise InputError(
            f"Cannot read the list {name}: {error.strerror or printable(error)}. {remedy}"
        ) from None
