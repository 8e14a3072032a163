"""The loop that gives each source to a reader and publishes its rows, for extractions and for scans."""
