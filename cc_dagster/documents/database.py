"""DuckDB, shut in: it reads only the Arrow tables that we hand it."""

from pathlib import Path

import duckdb

Database = duckdb.DuckDBPyConnection

_MEMORY_FOR_A_THREAD = 384  # MB
_MOST_THREADS = 8


def connect(threads: int = 1, spill_to: Path | None = None, *, megabytes: int | None = None) -> Database:
    """No query on it can reach an extension, a file or the network, nor change that."""
    threads = min(threads, _MOST_THREADS)
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "preserve_insertion_order": False,
            "threads": threads,
            "memory_limit": f"{megabytes or max(2, threads) * _MEMORY_FOR_A_THREAD}MB",
            "temp_directory": str(spill_to or ""),
        }
    )
    database.execute(
        "SET TimeZone = 'UTC'; SET enable_progress_bar = false; "
        "SET enable_external_access = false; SET lock_configuration = true"
    )
    return database
