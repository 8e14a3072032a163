"""The assets and their checks, one kind to a module."""
