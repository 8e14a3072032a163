"""Showing a run's events on stderr: bars on a terminal, an occasional line elsewhere."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from cc_dagster.core.events import Event, Notice, Progress
from cc_dagster.core.wording import human_size
from cc_dagster.crawls.keys import base_name

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

_MOST_BARS = 12


def say(line: str) -> None:
    with _tolerating_broken_stderr():
        click.echo(line, err=True)


@contextlib.contextmanager
def _tolerating_broken_stderr() -> Iterator[None]:
    """A closed or full stderr must not end days of downloading, nor change the exit status."""
    try:
        yield
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


class Display:
    def __init__(self, *, frequent: bool = False) -> None:
        self.last_progress: Progress | None = None
        self._interval = 2.0 if frequent else 60.0
        self._next_line = time.monotonic() + min(self._interval, 10.0)
        self._live: Live | None = None

    def __call__(self, event: Event) -> None:
        with _tolerating_broken_stderr():
            self._present(event)

    def counts_so_far(self) -> dict[str, Any]:
        progress = self.last_progress
        return (progress.job_report or progress.report).as_dict() if progress else {}

    def _present(self, event: Event) -> None:
        if isinstance(event, Progress):
            self.last_progress = event
            self._show(event)
        elif isinstance(event, Notice):
            self._say(event.message)
        elif event.error:
            self._say(f"Failed: {event.path}: {event.error}")

    def close(self) -> None:
        if self._live:
            with _tolerating_broken_stderr():
                self._live.stop()
            self._live = None

    def _say(self, line: str) -> None:
        if self._live:
            self._live.console.print(line, markup=False, highlight=False, emoji=False)
        else:
            say(line)

    def _show(self, progress: Progress) -> None:
        if self._live or (sys.stderr and sys.stderr.isatty()):  # while live, stderr is a proxy of rich
            if not self._live:
                from rich.console import Console
                from rich.live import Live

                self._live = Live(
                    console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False
                )
                self._live.start()
            self._live.update(_bars(progress), refresh=True)
        elif time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + self._interval
            self._say(str(progress))


def _bars(progress: Progress) -> "RenderableType":
    from rich.console import Group
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    files = Table.grid(padding=(0, 1))
    for key, (held, size) in list(progress.transfers.items())[:_MOST_BARS]:
        amount = f"{human_size(held)} of {human_size(size)}" if size else "waiting"
        files.add_row(ProgressBar(size or 1, held, width=16), Text(amount), Text(base_name(key)[-40:]))
    total = ProgressBar(max(1, progress.report.files_selected), progress.files_done)
    return Group(files, total, Text(), Text(str(progress)))
