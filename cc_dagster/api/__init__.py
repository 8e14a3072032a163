"""The public functions. Each checks its arguments, runs a job and returns the job's report."""
