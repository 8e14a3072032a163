"""From archives to text in Parquet."""
