"""Loaded by every Python process of the suite: refuses, and records, any address but loopback."""

import atexit
import gc
import os
import sys

_LOCAL = {None, "", "localhost", "::1", "::", "0.0.0.0"}


def _guard(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    host = host.decode() if isinstance(host, bytes) else host
    log = os.environ.get("CC_DAGSTER_TEST_VIOLATIONS")
    if log and host not in _LOCAL and not host.startswith("127."):
        with open(log, "a") as file:
            file.write(f"{host}\n")
        raise OSError(f"the tests may reach only loopback, not {host}")


sys.addaudithook(_guard)
# Collecting during imports and at exit takes a third of the time of a process that loads Dagster.
gc.set_threshold(700_000)
atexit.register(gc.freeze)
