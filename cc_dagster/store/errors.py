"""Turning a destination's failures into errors that name a remedy."""

import contextlib
from collections.abc import Iterator

from cc_dagster.core.errors import StorageError
from cc_dagster.core.files import DISK_FULL
from cc_dagster.core.wording import printable
from cc_dagster.store.base import Store


@contextlib.contextmanager
def storage_errors(store: Store) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in DISK_FULL:
            cause = f"The disk that holds {store.scratch.parent} is full ({error.strerror}). Free some space"
        else:
            cause = f"Storage failed at {store.root}: {printable(error, 600)}. Mend that"
        raise StorageError(f"{cause}, then run again to continue; nothing finished is lost.") from None
