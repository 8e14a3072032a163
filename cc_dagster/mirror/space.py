"""Warning early that a selection will not fit on the disk."""

import contextlib
import shutil

from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.wording import human_size
from cc_dagster.mirror.job import Job


class SpaceWarning:
    """Given at most once, and only to a job that keeps its files on a local disk."""

    def __init__(self, job: Job, emit: OnEvent) -> None:
        self._store, self._emit = job.store, emit
        self._is_armed = job.store.is_local and not job.consumer

    def check(self, needed: float | None) -> None:
        if not self._is_armed or not needed:
            return
        free = needed
        with contextlib.suppress(FileNotFoundError):
            free = shutil.disk_usage(self._store.root).free
        if needed > free:
            self._is_armed = False
            self._emit(
                Notice(
                    f"The selection will probably not fit: about {human_size(needed)} is still to come, and "
                    f"{self._store.root} has {human_size(free)} free. Free some space, or select fewer files."
                )
            )
