"""What the origin offers: the catalog of crawls, and the lists of keys."""
