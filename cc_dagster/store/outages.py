"""Waiting for a bucket that has stopped answering, with the backoff that the origin gets."""

import asyncio
import contextlib
import itertools
import logging
import random
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from cc_dagster.core.backoff import backoff_delay
from cc_dagster.core.concurrency import sleep_unless_cancelled
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.object_stores import STORE_ERRORS, can_pass, explain
from cc_dagster.core.settings import Settings, has_default
from cc_dagster.core.wording import human_duration

T = TypeVar("T")

_LONGEST_WAIT = 30.0  # the bucket is the user's own, so there is no firewall to fear


class Outages:
    """Shared by all threads that use one bucket, so that an outage is announced once."""

    def __init__(self, name: str, settings: Settings) -> None:
        self._name = name
        self._settings = settings
        self._say: Callable[[str], object] = logging.getLogger("cc_dagster").warning
        self._lock = threading.Lock()
        self._began: float | None = None
        self._gave_up = False
        self.has_listener = False

    @property
    def waiting(self) -> str | None:
        return None if self._began is None else f"waiting for {self._name}, which is not answering"

    def report_to(self, emit: OnEvent) -> None:
        loop = asyncio.get_running_loop()

        def say(message: str) -> None:
            with contextlib.suppress(RuntimeError):  # the job has ended
                loop.call_soon_threadsafe(emit, Notice(message))

        self._say = say
        self.has_listener = True
        self._gave_up = False

    def wait_out(self, operation: Callable[[], T]) -> T:
        """Repeats `operation` while it fails in a way that can pass, at most `retries` times."""
        settings = self._settings
        for errors in itertools.count(1):
            try:
                result = operation()
            except STORE_ERRORS as error:
                if not can_pass(error):
                    raise
                # Once one operation has given up, those that tidy up after it must not wait as long again.
                self._gave_up |= errors > settings.retries
                if self._gave_up:
                    raise
                self._announce(error)
                delay = backoff_delay(errors, settings, random.Random())
                if has_default(settings, "backoff_max"):
                    delay = min(delay, max(_LONGEST_WAIT, settings.backoff_min))
                if not sleep_unless_cancelled(delay):
                    raise
            else:
                self._announce_end()
                break
        return result

    def _announce(self, error: BaseException) -> None:
        with self._lock:
            if self._began is None:
                self._began = time.monotonic()
                self._say(
                    f"{self._name} is not answering. Waiting for it; nothing is lost. ({explain(error)})"
                )

    def _announce_end(self) -> None:
        with self._lock:
            if self._began is not None:
                lasted = human_duration(time.monotonic() - self._began)
                self._began = None
                self._say(f"{self._name} is answering again after {lasted}. Carrying on.")
