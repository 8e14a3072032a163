"""A process that converts archives: one JSON order a line in, one JSON answer a line out.

Not multiprocessing, which needs a `__main__` guard in users' scripts and cannot start under Celery.
It ends when its input closes, so it cannot outlive its parent by more than one file.
"""

import hashlib
import json
import signal
import sys
from pathlib import Path
from typing import Any

from cc_dagster.documents.convert import convert
from cc_dagster.documents.recipe import Recipe
from cc_dagster.documents.records import DamagedSource


def _carry_out(order: dict[str, Any]) -> dict[str, Any]:
    source = Path(order["source"])
    try:
        with source.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != order["sha256"]:
                return {"damaged": "its sha256 differs from the snapshot's"}
        convert(source, order["key"], order["sha256"], Recipe(**order["recipe"]), Path(order["output"]))
    except DamagedSource as error:
        return {"damaged": str(error)}
    except OSError as error:
        return {"os_error": [error.errno, error.strerror or str(error)]}
    return {}


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides when to stop
    for line in sys.stdin:
        print(json.dumps(_carry_out(json.loads(line))), flush=True)
