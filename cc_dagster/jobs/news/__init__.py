"""Following the news: `--days new`, and the holes that `--days last:N` can leave."""
