"""cc-dagster beside other downloaders. See docs/benchmarks.md."""
