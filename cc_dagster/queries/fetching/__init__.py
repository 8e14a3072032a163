"""Getting the records of hits, from the destination or by range from the origin."""
