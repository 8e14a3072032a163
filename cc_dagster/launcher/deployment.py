"""Running Dagster's webserver and daemon on this machine."""

import contextlib
import json
import socket
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from cc_dagster.core.errors import CommonCrawlError, InputError
from cc_dagster.launcher.processes import ProcessTree, kill_leftovers
from cc_dagster.orchestration.internals import LocalInstance
from cc_dagster.orchestration.namespace import EXTRACTION_POOL, POOL
from cc_dagster.orchestration.partitions import CRAWLS

Say = Callable[[str], None]

LOCATION = "cc_dagster"
_PID_FILE = "cc-dagster-ui.pid"
_START_SECONDS = 180
_SLOW_START_SECONDS = 10
_STOPPED = "`cc-dagster ui` was stopped. Re-execute this run to resume."
_SECONDS_FOR_STEPS_TO_STOP = 5  # a step that outlives its run notices that within two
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
def lock_folder(folder: Path) -> Iterator[None]:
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
    kill_leftovers(home / _PID_FILE)


class Deployment:
    """`dagster dev` on one home. Entering starts it, and does not wait for it."""

    def __init__(
        self, home: Path, module: str, environment: Mapping[str, str], port: int | None, say: Say
    ) -> None:
        self._home = home
        self._module = module
        self._say = say
        self._environment = {
            **environment,
            "DAGSTER_HOME": str(home),
            "DAGSTER_DISABLE_TELEMETRY": "1",
            "PYTHONSAFEPATH": "1",  # or a file in the shell's folder, such as cmd.py, would shadow a module
        }
        stop_leftover(home)
        self._port = _choose_port(port)
        self._log = home / "cc-dagster-ui.log"
        self.url = f"http://127.0.0.1:{self._port}"
        self._cleanup = contextlib.ExitStack()
        self._slow_after = time.monotonic() + _SLOW_START_SECONDS

    def __enter__(self) -> "Deployment":
        self._say(f"Starting Dagster. Its history and log are in {self._home}")
        with contextlib.ExitStack() as cleanup:
            self._prepare_home(cleanup)
            self._start()
            cleanup.callback(self._stop)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _start(self) -> None:
        workspace = self._home / "cc-dagster-workspace.yaml"
        # Dagster imports from this folder first, so it must hold none of the user's files.
        imports = self._home / "cc-dagster-empty"
        imports.mkdir(exist_ok=True)
        location = {
            "module_name": self._module,
            "location_name": LOCATION,
            "working_directory": str(imports),
        }
        workspace.write_text(json.dumps({"load_from": [{"python_module": location}]}))
        command = [sys.executable, "-m", "dagster", "dev", "-w", str(workspace), "-p", str(self._port)]
        command += ["-h", "127.0.0.1", "--log-level", "warning"]
        self._dagster = ProcessTree(command, self._environment, self._log, self._home / _PID_FILE)

    def graphql(self, query: str, **variables: object) -> Any:
        """The data of a GraphQL reply, or None if the webserver is not there."""
        body = json.dumps({"query": query, "variables": variables}).encode()
        request = urllib.request.Request(f"{self.url}/graphql", body, {"Content-Type": "application/json"})
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with contextlib.suppress(OSError), direct.open(request, timeout=60) as reply:
            return json.load(reply)["data"]
        return None

    def wait_until_it_answers(self) -> None:
        self.wait(until=lambda: self._is_listening() or time.monotonic() > self._slow_after)
        if not self._is_listening():
            self._say(f"Dagster is still starting. Its address will be {self.url}")
        self.wait(until=lambda: self.graphql("{ version }"))

    def _is_listening(self) -> bool:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self._port), 1):
            return True
        return False

    def wait_for_crawls(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        self.wait(
            until=lambda: self.instance.dagster.get_dynamic_partitions(CRAWLS) or time.monotonic() > deadline
        )

    def wait(self, until: Callable[[], object] | None = None) -> None:
        """Without `until`, waits for Ctrl-C."""
        deadline = time.monotonic() + _START_SECONDS
        while not (until and until()):
            if not self._dagster.is_running() or (until and time.monotonic() > deadline):
                tail = self._log.read_text(errors="replace")[-1500:]
                raise CommonCrawlError(f"Dagster stopped or did not start. The end of {self._log}:\n{tail}")
            self.instance.free_slots_of_ended_runs(_SECONDS_FOR_STEPS_TO_STOP)
            time.sleep(0.2 if until else 2)

    def _prepare_home(self, cleanup: contextlib.ExitStack) -> None:
        settings = self._home / "dagster.yaml"
        if not settings.exists():
            settings.write_text(_INSTANCE_SETTINGS)
        self.instance = cleanup.enter_context(LocalInstance.open(self._home, LOCATION))
        for pool in (POOL, EXTRACTION_POOL):
            self.instance.limit_pool_unless_set(pool, 1)
        # After a power cut or kill -9 these would hold the pool for ever.
        self.instance.fail_unfinished_runs("`cc-dagster ui` ended during this run. Re-execute it to resume.")

    def _stop(self) -> None:
        announced = []
        try:
            with contextlib.suppress(KeyboardInterrupt):  # a second Ctrl-C kills at once
                self._say("Stopping Dagster...")
                # Dagster records an interrupted run as failed, unless it was told of the interrupt first.
                announced = self.instance.announce_cancelling(_STOPPED)
                self._dagster.interrupt_and_wait()
        finally:
            self._dagster.kill()
        self.instance.finish_cancelling(announced, _STOPPED)


def lineage_page(asset: str, direction: str) -> str:
    return f"/assets/common_crawl/{asset}?view=lineage&lineageScope={direction}&lineageDepth=2"


def _choose_port(wanted: int | None) -> int:
    for port in [wanted] if wanted else [3000, 0]:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)) as probe:
            return int(probe.getsockname()[1])
    raise InputError(f"Port {wanted} is in use or not allowed. Choose another with --port, or leave it out.")
