"""Each job as a Dagster step sees it: how to run it, and how to present its result."""
