"""Documents to a training set: exclusions, filters, duplicates, a card and a lock file."""
