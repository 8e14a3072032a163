"""Starting a program with all that it spawns, and stopping all of it."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import psutil

_SECONDS_TO_STOP = 15
_SECONDS_TO_DIE = 5


class ProcessTree:
    """`pid_file` lets `kill_leftovers` find the tree if this process is killed."""

    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str], log: Path, pid_file: Path
    ) -> None:
        with log.open("wb") as output:
            self._root = psutil.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # so that Ctrl-C reaches only us, and we stop things in order
            )
        self._members: set[psutil.Process] = {self._root}
        try:
            pid_file.write_text(f"{self._root.pid} {self._root.create_time()}")
        except BaseException:
            self.kill()
            raise

    def is_running(self) -> bool:
        self._find_members()
        return self._root.poll() is None

    def interrupt_and_wait(self) -> None:
        if sys.platform == "win32":
            return  # no signal can be aimed at one process there, and downloads survive a kill
        self._find_members()
        with contextlib.suppress(OSError):
            os.killpg(self._root.pid, signal.SIGINT)
        psutil.wait_procs(self._members, _SECONDS_TO_STOP, lambda _: self._find_members())

    def kill(self) -> None:
        self._find_members()
        _kill(self._members)

    def _find_members(self) -> None:
        """Called often, because an orphan can no longer be found through its parent."""
        self._members = {member for member in self._members if member.is_running()}
        with contextlib.suppress(psutil.Error):
            self._members |= {*self._root.children(recursive=True)}


def kill_leftovers(pid_file: Path) -> None:
    with contextlib.suppress(OSError, ValueError, psutil.Error):
        pid, started = pid_file.read_text().split()
        root = psutil.Process(int(pid))
        if root.create_time() == float(started):
            _kill([root, *root.children(recursive=True)])


def _kill(processes: Collection[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(processes, _SECONDS_TO_DIE)
