"""Finding a query's hits in Common Crawl's two indexes."""
