"""What a job is, and the one runner that gives every job its dry runs, shards, progress and records."""
