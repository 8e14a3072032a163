"""What each column means, for the table of columns on an asset's page."""

from collections.abc import Mapping

import dagster as dg
import pyarrow as pa

OF_DOCUMENTS = {
    "text": "The page's text.",
    "id": "The record's id.",
    "url": "The page's URL.",
    "date": "When the page was crawled.",
    "language": "Its first language label.",
    "languages": "All its language labels.",
    "refers_to": "For WET, the id of the page's WARC record.",
    "file_path": "The key of the source at Common Crawl.",
    "offset": "Where the record starts in that file.",
    "title": "The headline, without the site's name.",
    "author": "The byline.",
    "published": "The date of publication that the page gives.",
    "mime": "The payload's type.",
    "digest": "The payload's digest.",
    "length": "The record's bytes in its file.",
    "truncated": "Whether Common Crawl cut the payload.",
    "opt_out": "The page's signals against AI training.",
}
OF_A_CORPUS = OF_DOCUMENTS | {
    "crawl": "The crawl that captured the page.",
    "host": "The host in its URL.",
    "duplicates": "How many copies of it were dropped.",
}
OF_TABLES = {name: OF_DOCUMENTS[name] for name in ("url", "date", "file_path", "offset")} | {
    "record_id": "The id of the record that gave the row.",
}
OF_READY_MADE_TABLES = OF_TABLES | {
    "match": "What the pattern matched.",
    "context": "The match, with 80 characters on either side.",
    "target": "The absolute address that it points to.",
    "target_host": "The host of that address.",
    "text": "The start of the link's text.",
    "rel": "The link's rel attribute.",
    "alt": "The image's alternative text.",
    "type": "The item's first type.",
    "types": "All its types.",
    "json": "The item as JSON text.",
    "status": "The response's HTTP status.",
    "mime": "Its type.",
    "headers": "Its headers, by their lower-case names.",
}
OF_A_MANIFEST = {
    "path": "The file's key at Common Crawl.",
    "local_path": "Its name in the destination.",
    "status": "complete, failed, pending or discarded.",
    "size": "The bytes that it should have.",
    "sha256": "The hash that it should have.",
    "etag": "The origin's ETag.",
    "last_modified": "The origin's date for it.",
    "verified": "The check that it passed.",
    "attempts": "The last run's attempts at it.",
    "backoff_seconds": "How long that run waited for it.",
    "error": "Why it failed.",
    "finished_at": "When that run was done with it.",
    "run_id": "That run's id.",
}
OF_PAGES = {
    "url": "The page's URL.",
    "fetch_time": "When the page was crawled.",
    "fetch_status": "Its HTTP status.",
    "content_mime_type": "The detected type, or else the server's.",
    "content_languages": "Up to three labels, the largest share first.",
    "content_digest": "The payload's SHA-1, in base32.",
    "warc_filename": "The key of its file at Common Crawl.",
    "warc_record_offset": "Where the record starts in that file.",
    "warc_record_length": "The record's bytes in that file.",
    "content_truncated": "Why Common Crawl cut the payload.",
    "local_file": "The file here that holds the record.",
    "local_offset": "Where the record starts in it.",
    "digest_ok": "Whether the payload matches its digest.",
    "crc32": "The stored record's checksum.",
}


def column_schema(schema: pa.Schema, meanings: Mapping[str, str]) -> dg.TableSchema:
    return dg.TableSchema(
        [dg.TableColumn(item.name, str(item.type), meanings.get(item.name)) for item in schema]
    )
