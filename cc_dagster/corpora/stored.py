"""A version of a corpus that was built before, opened for reading."""

from typing import Any

import pyarrow as pa

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable, suggestion
from cc_dagster.corpora.options import require_extra
from cc_dagster.corpora.versions import LOCK, NOTHING, RECORDS, Versions, recorded_versions
from cc_dagster.jobs.takedowns import read_takedowns
from cc_dagster.store.base import Store, storage_errors

_DIGITS_TO_TYPE = 6


class StoredCorpus:
    """One version of a corpus, as `open_corpus` returns it.

    Attributes:
        name: The corpus's name.
        data_version: The version, which is a digest of the rows alone.
        location: The version's folder, which `datasets.load_dataset` reads.
        locations: The absolute path or URL of each Parquet file, in order.
        lock_file: The file from which `from_lock` rebuilds this version.
        documents_kept: The rows of the corpus.
    """

    def __init__(self, store: Store, name: str, version: str | None) -> None:
        self._store = store
        self._versions = Versions(store, name)
        self.name = name
        takedowns = read_takedowns(store)
        if takedowns and not takedowns.is_erased:
            raise InputError(
                f"A takedown in {store.root} is unfinished, so a corpus may still hold its pages. Let it "
                "end, or run it again."
            )
        self.data_version = self._last_build() if version is None else self._named(version)
        record = self._versions.read(self.data_version)
        if not record or not self._versions.is_whole(self.data_version):
            what = "is unfinished or damaged" if record else "was deleted"
            raise InputError(
                f"The version {self.data_version[:12]} of {name} {what}. Build the corpus again."
            )
        folder = self._versions.folder(self.data_version)
        self.location = store.location(folder)
        self.locations = [store.location(file.path) for file in record.data_files]
        self.lock_file = store.location(f"{folder}/{LOCK}")
        self.documents_kept = record.rows

    def __repr__(self) -> str:
        return f"<StoredCorpus {self.name} {self.data_version[:12]}: {self.documents_kept:,} documents>"

    def changes(self, since: str | None = None) -> pa.RecordBatchReader:
        """Read a row for each URL that was added, changed or removed. It needs the extra `corpus`.

        The column `change` says which, and `url_hash` is the URL's SHA-256 in hex. The others are those of
        the new row, or of the newest if the URL has several. A page whose text is the same has no row. A
        removed page has only its `url`, and not even that if it was taken down.

        Args:
            since: An earlier version, or its start. The default is that of the build before. With "", every
                page is added.

        Returns:
            An Arrow reader, which holds one batch at a time. `read_all()` makes it a table.

        Raises:
            InputError: That version is unknown, or `remove` has deleted it.
            IncompleteError: A file is damaged, or storage failed.
        """
        require_extra(["duckdb"])
        from cc_dagster.corpora.changes import Comparison  # needs that extra

        with storage_errors(self._store):
            comparison = Comparison(self._store, self.name, self._earlier(since), self.data_version)
            if not comparison.is_possible:
                raise InputError(
                    f"The earlier version of {self.name} was removed or is damaged, so what has changed "
                    'cannot be told. Start again from `since=""`, which adds every page.'
                )
            return comparison.reader()

    def _earlier(self, since: Any) -> str:
        if since is not None:
            return NOTHING if since == NOTHING else self._named(since)
        latest = self._versions.latest()
        before = latest.version_before(self.data_version) if latest else None
        if before is None:
            raise InputError(
                f"It is not recorded which build of {self.name} came before this one. Name its version in "
                '`since`, or give `since=""`, which adds every page.'
            )
        return before

    def _last_build(self) -> str:
        latest = self._versions.latest()
        if latest:
            return latest.version
        names = sorted({name for name, _ in recorded_versions(self._store.list(RECORDS))})
        if self.name in names:
            raise InputError(
                f"The last build of {self.name} was removed. Build it again, or name one of the versions "
                "that `cc-dagster status` lists."
            )
        hint = suggestion(self.name, names) or (f" It has {', '.join(names)}." if names else "")
        hint = hint or " `cc-dagster corpus` builds one."
        raise InputError(f"{self._store.root} has no finished corpus named {self.name}.{hint}")

    def _named(self, start: object) -> str:
        known = self._versions.known()
        is_long_enough = isinstance(start, str) and len(start) >= _DIGITS_TO_TYPE
        found = [version for version in known if is_long_enough and version.startswith(str(start))]
        if len(found) != 1:
            raise InputError(
                f"The corpus {self.name} has no version '{printable(start)}'. Give at least "
                f"{_DIGITS_TO_TYPE} digits of one that `cc-dagster status` lists."
            )
        return found[0]
