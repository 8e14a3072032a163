"""Running Dagster's UI and daemon on this machine, and leaving nothing behind."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import dagster as dg
import filelock
import psutil

from cc_dagster.core.errors import CommonCrawlError, InputError
from cc_dagster.orchestration.namespace import POOL

Say = Callable[[str], None]

LOCATION = "cc_dagster"
_PID_FILE = "cc-dagster-ui.pid"
_START_SECONDS = 180
_STOP_SECONDS = 15
_UNFINISHED = [dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]
_INSTANCE_SETTINGS = """\
# Written once by `cc-dagster ui`. Your changes are kept.
telemetry:
  enabled: false
nux:
  enabled: false
concurrency:
  pools:
    granularity: run
run_monitoring:
  enabled: true
  poll_interval_seconds: 30
  free_slots_after_run_end_seconds: 30
retention:
  sensor:
    purge_after_days: 7
"""


@contextlib.contextmanager
def claim(folder: Path) -> Iterator[None]:
    lock = filelock.FileLock(folder / "cc-dagster-ui.lock")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(
            f"`cc-dagster ui` is already running on {folder}. Use that one, or stop it."
        ) from None
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Set DAGSTER_HOME (for the demo, "
            "CC_DAGSTER_STATE_DIR) to a folder that you can write to."
        ) from None
    try:
        yield
    finally:
        lock.release()


def stop_leftover(home: Path) -> None:
    """Dagster outlives a `cc-dagster ui` that got kill -9, and two daemons must not share a home."""
    with contextlib.suppress(OSError, ValueError, psutil.Error):
        pid, started = (home / _PID_FILE).read_text().split()
        if (leader := psutil.Process(int(pid))).create_time() == float(started):
            _kill([leader, *leader.children(recursive=True)])


class Deployment:
    """`dagster dev` on one home. It is ready once entered."""

    def __init__(
        self, home: Path, module: str, environment: Mapping[str, str], port: int | None, say: Say
    ) -> None:
        self._home, self._module, self._say = home, module, say
        self._environment = {**environment, "DAGSTER_HOME": str(home), "DAGSTER_DISABLE_TELEMETRY": "1"}
        stop_leftover(home)
        self._port = _choose_port(port)
        self._log = home / "cc-dagster-ui.log"
        self._family: set[psutil.Process] = set()
        self.url = f"http://127.0.0.1:{self._port}"

    def __enter__(self) -> "Deployment":
        self._say(f"Starting Dagster. Its history and log are in {self._home}")
        self._prepare_home()
        workspace = self._home / "cc-dagster-workspace.yaml"
        location = {
            "module_name": self._module,
            "location_name": LOCATION,
            "working_directory": str(self._home),
        }
        workspace.write_text(json.dumps({"load_from": [{"python_module": location}]}))
        command = [sys.executable, "-P", "-m", "dagster", "dev", "-w", str(workspace), "-p", str(self._port)]
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [*command, "-h", "127.0.0.1", "--log-level", "warning"],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # so that Ctrl-C reaches only us, and we stop things in order
            )
        try:
            pid = self._process.pid
            (self._home / _PID_FILE).write_text(f"{pid} {psutil.Process(pid).create_time()}")
            self.wait(until=lambda: self.ask("{ version }"))
        except BaseException:
            self._stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def ask(self, query: str, **variables: object) -> Any:
        """The data of a GraphQL reply, or None if the webserver is not there."""
        body = json.dumps({"query": query, "variables": variables}).encode()
        request = urllib.request.Request(f"{self.url}/graphql", body, {"Content-Type": "application/json"})
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with contextlib.suppress(OSError), direct.open(request, timeout=60) as reply:
            return json.load(reply)["data"]
        return None

    def wait(self, until: Callable[[], object] | None = None) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not (until and until()):
            self._note_family()
            if self._process.poll() is not None or (until and time.monotonic() > deadline):
                tail = self._log.read_text(errors="replace")[-1500:]
                raise CommonCrawlError(f"Dagster stopped or did not start. The end of {self._log}:\n{tail}")
            time.sleep(0.5 if until else 2)

    def _prepare_home(self) -> None:
        if not (settings := self._home / "dagster.yaml").exists():
            settings.write_text(_INSTANCE_SETTINGS)
        with dg.DagsterInstance.from_config(str(self._home)) as instance:
            storage = instance.event_log_storage
            if all(pool.name != POOL or pool.from_default for pool in storage.get_pool_limits()):
                storage.set_concurrency_slots(POOL, 1)
            # After a power cut or kill -9 these would hold the pool for ever.
            for run in _unfinished_runs(instance):
                instance.report_run_failed(
                    run, "`cc-dagster ui` ended during this run. Re-execute it to resume."
                )

    def _note_family(self) -> None:
        """Kept up to date, because orphans can no longer be found through their parent."""
        with contextlib.suppress(psutil.Error):
            parent = psutil.Process(self._process.pid)
            self._family = {
                *filter(psutil.Process.is_running, self._family),
                *parent.children(recursive=True),
            }

    def _stop(self) -> None:
        self._say("Stopping Dagster...")
        self._note_family()
        try:
            with contextlib.suppress(KeyboardInterrupt):  # a second Ctrl-C skips the patience
                self._interrupt_and_wait()
        finally:
            self._note_family()
            self._process.kill()
            self._process.wait()
            _kill(self._family)
        with dg.DagsterInstance.from_config(str(self._home)) as instance:
            for run in _unfinished_runs(instance):
                instance.report_run_canceled(
                    run, "`cc-dagster ui` was stopped. Re-execute this run to resume."
                )

    def _interrupt_and_wait(self) -> None:
        if sys.platform == "win32":
            return  # no signal can be aimed at one process there, and downloads survive a kill
        with contextlib.suppress(OSError):
            os.killpg(self._process.pid, signal.SIGINT)
        deadline = time.monotonic() + _STOP_SECONDS
        while time.monotonic() < deadline and (
            self._process.poll() is None or any(map(_is_alive, self._family))
        ):
            self._note_family()
            time.sleep(0.2)


def _kill(processes: Collection[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + _STOP_SECONDS
    while any(map(_is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _unfinished_runs(instance: dg.DagsterInstance) -> list[dg.DagsterRun]:
    """Ours alone: the home may be one that the user also has other code in."""
    runs = instance.get_runs(dg.RunsFilter(statuses=_UNFINISHED))
    return [run for run in runs if run.remote_job_origin and run.remote_job_origin.location_name == LOCATION]


def _choose_port(wanted: int | None) -> int:
    for port in [wanted] if wanted else [3000, 0]:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)) as probe:
            return int(probe.getsockname()[1])
    raise InputError(f"Port {wanted} is in use or not allowed. Choose another with --port, or leave it out.")
