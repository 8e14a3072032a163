"""The destination: a folder or a bucket, with its manifests and snapshots."""

import os

from cc_dagster.core.errors import InputError
from cc_dagster.core.settings import Settings
from cc_dagster.core.wording import printable
from cc_dagster.store.base import Store
from cc_dagster.store.folder import Folder

Destination = str | os.PathLike[str]


def open_store(destination: Destination, settings: Settings | None = None) -> Store:
    """The store for a folder or a bucket's URL. Nothing is read from it or written to it yet."""
    text = os.fspath(destination)
    if not text.strip() or "\0" in text:
        raise InputError("The destination is empty. Name a folder, such as ./common-crawl, or a bucket.")
    if text.startswith(("s3://", "gs://", "az://")):
        from cc_dagster.store.bucket import Bucket

        return Bucket(text, settings or Settings())
    if "://" in text or text.startswith(("s3:/", "gs:/", "az:/")):
        raise InputError(
            f"Cannot store files at '{printable(text)}'. Name a folder, or an s3://, gs:// or az:// URL "
            "(in Python, as a str and not a Path)."
        )
    return Folder(text)
