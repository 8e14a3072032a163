"""`search` and `get`, which ask the indexes and store nothing."""
