"""A daily feed of English news, in which each article comes once.

Run `python examples/daily_news.py ./news` every day, from cron for example. It extracts the newest three
days of this month and of the last, since a month can gain files after it has ended. Then it writes the
articles that it has not delivered yet to ./news/inbox as JSON lines. A day of news is about 16 files of
1 GB, and only a few of them are on the disk at a time.
"""

import json
import sys
from pathlib import Path

import pyarrow.parquet as pq

import cc_dagster as cc


def extract_recent_news(destination: Path, months: list[str], min_length: int = 200) -> list[str]:
    """Returns the errors. One month's error keeps neither the other month nor the delivery from running."""
    errors = []
    for month in months:
        try:
            cc.extract(
                month,
                "warc",
                destination,
                selection=cc.Selection(days="last:3"),
                languages=["eng"],
                min_length=min_length,
                discard_sources=True,
            )
        except cc.CommonCrawlError as error:
            errors.append(f"{month}: {error}")
    return errors


def deliver(destination: Path) -> int:
    """Returns the number of articles.

    A crash before the commit hands the same sources out again. Naming each output after its source makes
    that harmless: the second delivery replaces the first.
    """
    inbox, articles = destination / "inbox", 0
    with cc.Feed(destination, "daily-news", crawls="news").read() as batch:
        inbox.mkdir(exist_ok=True)
        for file in batch.to_arrow().to_pylist():
            output = inbox / Path(file["sources"][0]["path"]).name.replace(".warc.gz", ".jsonl")
            rows = pq.ParquetFile(file["location"]).read(["id", "url", "date", "text"]).to_pylist()
            output.with_suffix(".tmp").write_text(
                "".join(json.dumps(row, default=str) + "\n" for row in rows)
            )
            output.with_suffix(".tmp").replace(output)
            articles += len(rows)
    return articles


if __name__ == "__main__":
    folder, months = Path(sys.argv[1]), sys.argv[2:] or cc.list_crawls("CC-NEWS-last:2")
    failures = extract_recent_news(folder, months)
    for failure in failures:
        print(failure, file=sys.stderr)
    print(f"{deliver(folder)} new articles")
    sys.exit(1 if failures else 0)
