"""Single pages: a query, its hits in the two indexes, and their records fetched by range."""
