import json

import duckdb

from cc_dagster import Selection, scan
from cc_dagster.testing.archives import make_keys
from cc_dagster_tests.documents.helpers import record
from cc_dagster_tests.helpers import CRAWL

ALL = Selection()


def publish(origin, subset, *bodies, crawl=CRAWL):
    keys = make_keys(crawl, subset, len(bodies))
    for key, body in zip(keys, bodies, strict=True):
        origin.put(key, body)
    origin.put_list(crawl, subset, keys)
    return keys


def scanned(origin, dest, subset, body, rows, **options):
    publish(origin, subset, body)
    return scan(CRAWL, subset, dest, rows, selection=ALL, **options)


def values(report, columns, rest=""):
    """From the whole table, by the query that the report gives."""
    with duckdb.connect() as connection:
        return connection.sql(f"SELECT {columns} FROM ({report.query}) {rest}").fetchall()


def wat_record(number, payload, url=None, escape=False, own=None, container=None):
    envelope = {"Envelope": {"WARC-Header-Metadata": own or {}, "Payload-Metadata": payload}}
    text = json.dumps({"Container": container or {}, **envelope}, ensure_ascii=escape)
    text = text.replace("/", "\\/") if escape else text
    return record(text.encode(), number, "metadata", more=f"WARC-Refers-To: <urn:of:{number}>\r\n", url=url)


def wat_response(number, links=(), head=None, headers=None, **more):
    response = {
        "Response-Message": {"Status": "200"},
        "Headers": headers or {"Content-Type": "text/html"},
        "HTML-Metadata": {"Head": head or {}, "Links": list(links)},
    }
    return wat_record(number, {"HTTP-Response-Metadata": response}, **more)
