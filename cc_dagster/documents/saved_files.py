"""Writing a query's payloads as ordinary files, with a table from URL to file."""

import csv
import hashlib
import io
import mimetypes
import os
import re
from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from cc_dagster.core.concurrency import stop_check
from cc_dagster.core.errors import InputError, StorageError
from cc_dagster.core.files import remove_leftovers, write_atomically
from cc_dagster.core.wording import plural, printable
from cc_dagster.crawls.exclusions import Exclusions
from cc_dagster.crawls.surt import split_url
from cc_dagster.documents.web_pages import body_of
from cc_dagster.queries.fetching.held import stored_records
from cc_dagster.queries.folder import QueryFolder
from cc_dagster.queries.hits import Hit
from cc_dagster.queries.output_files import write_table
from cc_dagster.queries.records import parse_record

TABLE_NAME = "files.csv"

_COLUMNS = (
    "url",
    "file",
    "crawl",
    "content_mime_type",
    "content_truncated",
    "warc_filename",
    "warc_record_offset",
)
_UNSAFE = re.compile(r"[^A-Za-z0-9_-]+")
_DEVICE = re.compile(r"(?:con|prn|aux|nul|com[0-9]|lpt[0-9])(?:\.|$)")  # Windows refuses these names
_TYPES = mimetypes.MimeTypes()  # Python's own table, which does not depend on the machine
_OFFICE = "application/vnd.openxmlformats-officedocument."
_EXTENSIONS = {
    f"{_OFFICE}wordprocessingml.document": ".docx",
    f"{_OFFICE}spreadsheetml.sheet": ".xlsx",
    f"{_OFFICE}presentationml.presentation": ".pptx",
    "application/vnd.oasis.opendocument.text": ".odt",
    "application/vnd.oasis.opendocument.spreadsheet": ".ods",
    "application/atom+xml": ".atom",
    "application/epub+zip": ".epub",
    "application/gzip": ".gz",
    "application/rss+xml": ".rss",
    "application/xhtml+xml": ".xhtml",
    "application/xml": ".xml",
    "image/webp": ".webp",
    "text/calendar": ".ics",
    "text/markdown": ".md",
}

TableEntry = dict[str, str]


class SavedFiles:
    """A user's folder. Several queries and crawls can share one. Methods block."""

    def __init__(self, given: str | os.PathLike[str]) -> None:
        """Raises InputError for a folder that cannot be used, and makes nothing."""
        self.path = Path(os.path.abspath(os.path.expanduser(given)))
        if (
            "://" in os.fspath(given)
            or not os.fspath(given)
            or (self.path.exists() and not self.path.is_dir())
        ):
            raise InputError(f"--save needs a local folder, not '{printable(given)}'.")
        self._read_table()

    def save(self, folder: QueryFolder, exclusions: Exclusions, notify: Callable[[str], object]) -> int:
        """Returns how many files the query has here. One that is already right is left alone."""
        check = stop_check()
        rows = {}
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            for host in self.path.iterdir():
                remove_leftovers(host)
            for hit, member in stored_records(folder):
                check()
                name = _file_name(hit)
                self._write(self.path / name, body_of(parse_record(member))[1])
                values = (hit.url, name, folder.crawl, hit.mime, hit.truncated, hit.key, hit.offset)
                rows[name] = {
                    column: "" if value is None else str(value)
                    for column, value in zip(_COLUMNS, values, strict=True)
                }
            with folder.store.lock("saved", hashlib.sha256(bytes(self.path)).hexdigest()):
                others = [row for row in self._read_table() if row["file"] not in rows]
                others = [row for row in others if (self.path / row["file"]).is_file()]
                self._write_table([*others, *rows.values()])
        except OSError as error:
            raise StorageError(
                f"Cannot save the files in {printable(self.path)}: {printable(error)}. The records are "
                "stored, so fix that and run again."
            ) from None
        self._warn_of_excluded(others, exclusions, notify)
        return len(rows)

    @staticmethod
    def _write(path: Path, body: bytes) -> None:
        if not path.is_file() or path.read_bytes() != body:
            write_atomically(path, body, durable=False)

    def _read_table(self) -> list[TableEntry]:
        path = self.path / TABLE_NAME
        if not path.exists():
            return []
        try:
            reader = csv.DictReader(
                io.StringIO(path.read_bytes().decode("utf-8-sig"), newline=""), restval=""
            )
            if tuple(reader.fieldnames or ()) == _COLUMNS:
                return list(reader)
        except (OSError, UnicodeError, csv.Error):
            pass
        raise InputError(
            f"{printable(path)} is not the table that --save writes, and would be replaced. Move it away, or "
            "choose another folder."
        )

    def _write_table(self, rows: list[TableEntry]) -> None:
        ordered = sorted(rows, key=lambda row: (row["url"], row["crawl"], row["file"]))
        schema = pa.schema(dict.fromkeys(_COLUMNS, pa.string()))
        write_table(pa.Table.from_pylist(ordered, schema), self.path / TABLE_NAME)

    def _warn_of_excluded(
        self, rows: list[TableEntry], exclusions: Exclusions, notify: Callable[[str], object]
    ) -> None:
        if not rows or not len(exclusions):
            return
        covered = exclusions.covers(pa.table({"url": [row["url"] for row in rows]}))
        held = [row["file"] for row, is_out in zip(rows, covered, strict=True) if is_out]
        if held:
            names = ", ".join(map(printable, held[:20])) + (" and the others" if held[20:] else "")
            pages = plural(len(held), "excluded page")
            notify(f"{printable(self.path)} still holds {pages} from an earlier run. Delete {names}.")


def _file_name(hit: Hit) -> str:
    """Like `example.org/report-1a2b3c4d5e6f.pdf`. Only the hash tells captures apart, so none is lost."""
    try:
        path = split_url(hit.url or "")[2]
    except ValueError:
        path = ""
    last = unquote(path.rstrip("/").rpartition("/")[2])
    stem = _UNSAFE.sub("_", last.rpartition(".")[0] or last).strip("_-")[:60] or "index"
    host = ".".join(filter(None, (_UNSAFE.sub("_", label) for label in (hit.host or "").split("."))))[-100:]
    host = host.strip(".-") or "unknown"
    mark = hashlib.sha256(hit.name.encode()).hexdigest()[:12]
    mime = (hit.mime or "").lower()
    extension = _EXTENSIONS.get(mime) or _TYPES.guess_extension(mime, strict=False) or ".bin"
    return f"{'_' if _DEVICE.match(host) else ''}{host}/{stem}-{mark}{extension}"
