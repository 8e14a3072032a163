import pyarrow.parquet as pq

import cc_dagster as cc
from cc_dagster.testing import Page
from cc_dagster_tests.corpora.helpers import prose

OLD, NEW = "CC-MAIN-2024-18", "CC-MAIN-2024-22"


def url(number):
    return f"https://example.org/{number}"


def publish_site(origin, crawl, count=4):
    """Returns the index's rows. Each page lies in a WARC file of its own."""
    pages = [Page(url(number), prose(f"{crawl} {number}", 60) + ".") for number in range(count)]
    return origin.add_indexed_crawl(crawl, pages, files=count)


def get_site(crawl, dest, *excluded, **options):
    """Gets the pages and their documents, with these page numbers in the query's file of exclusions."""
    exclude = dest.with_name("exclude.txt")
    exclude.write_text("".join(f"{url(number)}\n" for number in excluded))
    query = cc.Query(domains="example.org", exclude=exclude if excluded else ())
    return cc.pages(crawl, dest, query, **{"extract": True, **options})


def get_site_but_for_one(origin, crawl, dest, rows):
    """The origin lacks the first row's file for this one run. Returns the report."""
    key = rows[0]["warc_filename"]
    body = origin.get(key)
    origin.remove(key)
    report = get_site(crawl, dest, allow_missing=True)
    origin.put(key, body)
    return report


def column(locations, name="url"):
    return sorted(value for path in locations for value in pq.ParquetFile(path).read()[name].to_pylist())


def take(feed, name="url", **options):
    with feed.read(**options) as batch:
        return column(batch.locations, name)
