"""Comparing stored files with the sizes and hashes that they should have."""

import errno
import hashlib
from collections.abc import Mapping

from cc_dagster.core.concurrency import offload, run_together
from cc_dagster.store.base import Store
from cc_dagster.store.holdings import StoredFile

MISSING = "the file is missing"

_FILES_AT_ONCE = 4
# Other errors, such as too many open files or a lost network, say nothing about the file.
_SIGNS_OF_DAMAGE = (errno.EIO, errno.EBADMSG, getattr(errno, "EUCLEAN", errno.EIO))


def size_problem(recorded: int | None, found: int | None) -> str | None:
    if found is None:
        return MISSING
    return None if found == recorded else f"the file has {found:,} bytes, not {recorded:,}"


def sha256_of(store: Store, path: str) -> str:
    digest = hashlib.sha256()
    for block in store.blocks(path):
        digest.update(block)
    return digest.hexdigest()


async def rehash(store: Store, files: Mapping[str, StoredFile]) -> dict[str, str]:
    """What is wrong with each damaged file, under the name that `files` gives it."""
    sizes = await offload(store.sizes, [file.path for file in files.values()])
    remaining, problems = iter(files.items()), {}

    async def work() -> None:
        for name, file in remaining:
            problem = size_problem(file.size, sizes.get(file.path))
            if problem := problem or await offload(_hash_problem, store, file):
                problems[name] = problem

    await run_together(*(work() for _ in range(_FILES_AT_ONCE)))
    return problems


def _hash_problem(store: Store, file: StoredFile) -> str | None:
    try:
        return None if sha256_of(store, file.path) == file.sha256 else "the file's sha256 differs"
    except FileNotFoundError:
        return MISSING
    except OSError as error:
        if store.is_local and error.errno in _SIGNS_OF_DAMAGE:
            return f"the file cannot be read ({error.strerror})"
        raise
