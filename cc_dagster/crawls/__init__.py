"""What Common Crawl offers: ids, subsets, keys, lists and selections. Nothing here uses the network."""
