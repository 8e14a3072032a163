"""Polite HTTP: backoff, pacing, one file's download and its verification."""
