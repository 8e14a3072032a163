"""What every package shares: errors, settings, events, reports, concurrency and wording."""
