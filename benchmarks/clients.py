"""Running one client on a list of keys, measuring it, and checking its output."""

import gzip
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.sandbox import URL, Lab, sha256_of

OURS, OFFICIAL = "cc-dagster", "cc-downloader"
CLIENTS = (OURS, OFFICIAL, "aria2c", "curl")
CC_DAGSTER = [sys.executable, "-m", "cc_dagster"]

# The Rust function itself: the package's wrapper would add the start of a second interpreter.
_OFFICIAL = "import sys; from cc_downloader.cc_downloader import download; download(*sys.argv[1:])"


@dataclass(frozen=True)
class Measure:
    seconds: float
    cpu_seconds: float
    peak_mb: float
    timed_out: bool


def measure(command: Sequence[object], folder: Path, limit: int = 3600) -> Measure:
    timed = ["time", "-o", folder / "time", "-f", "%e %U %S %M", "timeout", limit, *command]
    environment = os.environ | {"CC_DAGSTER_STATE_DIR": str(folder / "state")}
    with (folder / "log").open("wb") as log:
        status = subprocess.run(list(map(str, timed)), env=environment, stdout=log, stderr=log).returncode
    if status not in (0, 124):
        sys.exit(f"{command} failed:\n{(folder / 'log').read_text()[-2000:]}")
    seconds, user, system, kilobytes = map(float, (folder / "time").read_text().split()[-4:])
    return Measure(seconds, user + system, kilobytes * 1024 / 1e6, status == 124)


class Run:
    """One client with a folder of its own, and so a request budget of its own."""

    def __init__(self, lab: Lab, client: str, keys: Sequence[str], *flags: object) -> None:
        (lab.folder / "runs").mkdir(exist_ok=True)
        self.folder = Path(tempfile.mkdtemp(dir=lab.folder / "runs"))
        self.output, listing, self._keys = self.folder / "out", self.folder / "list", keys
        if client == "aria2c":
            listing.write_text("".join(f"{URL}{key}\n out={key}\n" for key in keys))
            trust = f"--ca-certificate={lab.folder / 'ca.pem'}"
            self._command: list[object] = [
                "aria2c",
                "--async-dns=false",
                "-j10",
                "--file-allocation=none",
                trust,
                "-d",
                self.output,
                "-i",
                listing,
            ]
        elif client == "curl":
            listing.write_text("".join(f'url="{URL}{key}"\noutput="{self.output / key}"\n' for key in keys))
            self._command = [
                "curl",
                "-sfZ",
                "--parallel-max",
                10,
                "--parallel-immediate",
                "--create-dirs",
                "-K",
                listing,
            ]
        else:
            listing.write_bytes(gzip.compress("".join(f"{key}\n" for key in keys).encode()))
            program = (
                [*CC_DAGSTER, "download", *flags] if client == OURS else [sys.executable, "-c", _OFFICIAL]
            )
            self._command = [*program, listing, self.output]

    def go(self, limit: int = 3600) -> Measure:
        return measure(self._command, self.folder, limit)

    def check_and_remove(self, sha256: str) -> None:
        wrong = [key for key in self._keys if sha256_of(self.output / key) != sha256]
        if wrong:
            sys.exit(f"{self._command} stored wrong bytes for {wrong[0]}")
        shutil.rmtree(self.folder)

    def once(self, sha256: str) -> Measure:
        """On a quiet disk."""
        os.sync()
        result = self.go()
        self.check_and_remove(sha256)
        return result


def median(results: Sequence[Measure], field: str = "seconds") -> float:
    return statistics.median(getattr(result, field) for result in results)


def print_start(peer: str, start: Measure, runs: Sequence[Measure]) -> None:
    """`start` is a run with next to no work. A comparison is fair only if that is a small share."""
    share = start.seconds / median(runs)
    warning = "" if share < 0.1 else ", which is too much for a fair comparison"
    print(f"{peer} starts in {start.seconds:.2f} s, {share:.1%} of its time{warning}", flush=True)


def print_times(results: Mapping[str, Sequence[Measure]], reference: str) -> None:
    for client, runs in results.items():
        times = [run.seconds for run in runs]
        print(
            f"{client:24} {median(runs):7.2f} s ({min(times):.2f} to {max(times):.2f})  "
            f"{median(runs) / median(results[reference]):5.2f}x  CPU {median(runs, 'cpu_seconds'):6.1f} s  "
            f"peak {median(runs, 'peak_mb'):4.0f} MB",
            flush=True,
        )
