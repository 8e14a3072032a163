"""What every job shares: errors, settings, events, sharding, concurrency and wording."""
