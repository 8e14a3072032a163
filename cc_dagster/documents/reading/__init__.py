"""From the records of an archive to documents. This runs in the worker processes."""
