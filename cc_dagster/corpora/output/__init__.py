"""What a build writes: the data files, the card, the lock file and the ledger."""
