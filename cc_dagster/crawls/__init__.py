"""Names of things at Common Crawl: ids, subsets, keys, places and selections."""
