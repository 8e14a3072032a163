"""A daily feed of English news, in which each article comes once.

Run `python examples/daily_news.py ./news` every day, from cron for example. The first run takes the newest
day, and each later one all that has been published since, however long the pause. Then it writes the
articles that it has not delivered yet to ./news/inbox as JSON lines. A day of news is about 16 files of
1 GB, and only a few of them are on the disk at a time.
"""

import json
import sys
from pathlib import Path

import pyarrow.parquet as pq

import cc_dagster as cc


def extract_new_news(destination: Path, min_length: int = 200) -> None:
    cc.extract(
        "CC-NEWS",
        "warc",
        destination,
        selection=cc.Selection(days="new"),
        languages=["eng"],
        min_length=min_length,
        discard_sources=True,
    )


def deliver(destination: Path) -> int:
    """Write the new articles, and return their number.

    A crash before the commit hands the same files out again. Naming each output after the digest of its rows
    makes that harmless: the second delivery replaces the first.
    """
    inbox, articles = destination / "inbox", 0
    with cc.Feed(destination, "daily-news", crawls="news").read() as batch:
        inbox.mkdir(exist_ok=True)
        for file in batch.to_arrow().to_pylist():
            source = Path(file["sources"][0]["path"]).name.removesuffix(".warc.gz")
            output = inbox / f"{source}-{file['row_digest'][:8]}.jsonl"
            rows = pq.ParquetFile(file["location"]).read(["id", "url", "date", "text"]).to_pylist()
            output.with_suffix(".tmp").write_text(
                "".join(json.dumps(row, default=str) + "\n" for row in rows)
            )
            output.with_suffix(".tmp").replace(output)
            articles += len(rows)
    return articles


if __name__ == "__main__":
    folder, status = Path(sys.argv[1]), 0
    try:
        extract_new_news(folder)
    except cc.IncompleteError as error:  # what was extracted is delivered, and the next run gets the rest
        print(error, file=sys.stderr)
        status = 1
    print(f"{deliver(folder)} new articles")
    sys.exit(status)
