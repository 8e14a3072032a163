"""What the steps of a corpus work with: the table of documents, the passes over them, and the cache."""
