"""Whole files: making a destination hold verified copies of them, and recording that."""
