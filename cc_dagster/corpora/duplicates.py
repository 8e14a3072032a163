"""The steps that drop a document because of another: copies, older captures and duplicates."""

from typing import Any, NamedTuple

from cc_dagster.corpora.clusters import Clusters
from cc_dagster.corpora.names import EXACT, NEAR, REPEATED
from cc_dagster.corpora.table import DocumentTable

MANY_URLS = 10  # of one host in one set; more than a site usually has for one page

_MOST_SETS = 10
_MOST_HOSTS = 3
_NEWEST_FIRST = "date DESC, id, file_path"


class Crowd(NamedTuple):
    """Many different URLs of one host that lie in one set."""

    host: str
    urls: int


class Sets(NamedTuple):
    """`largest` is as the report has it."""

    largest: list[dict[str, Any]]
    crowds: list[Crowd]


def find_copies(table: DocumentTable) -> list[Crowd]:
    """Fills the table `copies`, from among all documents, whatever the other steps would make of them.

    Both the whole and the stripped text of an excluded page count.
    """
    has_pages = table.execute("SELECT 1 FROM documents WHERE is_excluded_page LIMIT 1")
    clusters = Clusters(table.database, table.on_step)
    if has_pages:
        table.execute(
            """CREATE VIEW forms AS
               SELECT number, text_hash FROM documents UNION ALL SELECT number, text_hash FROM unstripped"""
        )
        clusters.link("text_hash", table="forms")
        clusters.link_pairs("SELECT number, lowest FROM matches")
    clusters.save_as("linked")
    table.execute(
        """CREATE TABLE copies AS SELECT number, root FROM documents JOIN linked USING (number)
           WHERE NOT is_excluded_page AND NOT is_on_excluded_site
           AND root IN (SELECT root FROM linked JOIN documents USING (number) WHERE is_excluded_page);
           DROP TABLE linked"""
    )
    return _crowds(table, "copies")


def find_older_captures(table: DocumentTable) -> None:
    """Fills the table `older`, from among all documents, so that no other step brings an old one back."""
    table.execute(
        f"""INSERT INTO older SELECT number, newest FROM (
                SELECT number, id, first_value(id) OVER (
                    PARTITION BY index_key ORDER BY {_NEWEST_FIRST}
                ) AS newest FROM documents
            ) WHERE id != newest"""
    )


def drop_repeated_records(table: DocumentTable) -> None:
    """Two recipes or two queries can both hold the same record. A copy with details is preferred."""
    table.drop(
        REPEATED,
        """SELECT number, 'the same record', id FROM documents JOIN (
                SELECT file_path, id, coalesce(min(number) FILTER (has_details), min(number)) AS best
                FROM documents WHERE hash(file_path, id) IN ( -- numbers take less room to group
                    SELECT hash(file_path, id) AS record FROM documents GROUP BY record HAVING count(*) > 1
                ) GROUP BY file_path, id HAVING count(*) > 1
            ) USING (file_path, id) WHERE number != best""",
    )
    if not table.dropped[REPEATED]:
        del table.dropped[REPEATED]


def deduplicate(table: DocumentTable, mode: str) -> Sets:
    """Keeps the newest of each set, and notes in the table `winners` how many others the set had."""
    table.execute("CREATE TABLE winners (number BIGINT, root BIGINT, duplicates BIGINT)")
    if mode == "none":
        return Sets([], [])
    clusters = Clusters(table.database, table.on_step)
    table.execute(
        """CREATE VIEW texts AS SELECT number, crawl, text_hash FROM documents
           UNION ALL SELECT number, crawl, edits.text_hash FROM documents JOIN edits USING (number)
           UNION ALL
           SELECT number, crawl, unstripped.text_hash FROM documents JOIN unstripped USING (number)"""
    )
    clusters.link("text_hash", table="texts", within_crawl=mode == "crawl")
    clusters.save_as("exact_sets")
    if mode != "exact":
        _link_buckets(table, clusters, within_crawl=mode == "crawl")
    clusters.save_as("sets")
    _list_members(table)
    table.execute(
        """INSERT INTO winners SELECT any_value(number) FILTER (rank = 1), root, count(*) - 1
           FROM members GROUP BY root"""
    )
    sets = Sets(_largest(table), _crowds(table, "members"))
    table.drop(EXACT, "SELECT number, 'the same text', newest FROM members WHERE exact_rank > 1")
    if mode != "exact":
        table.drop(NEAR, "SELECT number, 'nearly the same text', newest FROM members WHERE rank > 1")
    return sets


def _link_buckets(table: DocumentTable, clusters: Clusters, within_crawl: bool) -> None:
    """Most buckets still have their first member, and so need not be grouped again."""
    table.execute(
        f"""CREATE VIEW live_matches AS
            SELECT *, {within_crawl} OR is_led_by_unstripped
                      OR lowest IN (SELECT number FROM drops) AS needs_leader
            FROM matches ANTI JOIN drops USING (number) WHERE NOT is_unstripped;
            CREATE TABLE buckets AS
            SELECT number, crawl, bucket FROM live_matches JOIN documents USING (number) WHERE needs_leader"""
    )
    clusters.link_pairs("SELECT number, lowest FROM live_matches WHERE NOT needs_leader")
    clusters.link("bucket", table="buckets", within_crawl=within_crawl)
    table.execute("DROP TABLE buckets; DROP VIEW live_matches; DROP TABLE matches")


def _list_members(table: DocumentTable) -> None:
    table.execute(
        f"""CREATE TABLE members AS
            SELECT number, sets.root,
                   row_number() OVER whole AS rank, first_value(id) OVER whole AS newest,
                   row_number() OVER same_text AS exact_rank
            FROM documents JOIN sets USING (number) LEFT JOIN exact_sets USING (number)
            WINDOW whole AS (PARTITION BY sets.root ORDER BY {_NEWEST_FIRST}),
                   same_text AS (PARTITION BY coalesce(exact_sets.root, number) ORDER BY {_NEWEST_FIRST});
            DROP TABLE sets; DROP TABLE exact_sets"""
    )


def _largest(table: DocumentTable) -> list[dict[str, Any]]:
    rows = table.execute(
        f"""WITH largest AS (
                SELECT root, duplicates + 1 AS total, url AS kept_url, id AS kept_id
                FROM winners JOIN documents USING (number) ORDER BY total DESC, url, id LIMIT {_MOST_SETS}
            ), hosts AS (
                SELECT root, total, kept_url, kept_id, host, count(*) AS n, count(DISTINCT index_key) AS urls
                FROM largest JOIN members USING (root) JOIN documents USING (number) GROUP BY ALL
            )
            SELECT root, total, sum(urls) OVER (PARTITION BY root), kept_url, host, n FROM hosts
            QUALIFY row_number() OVER (PARTITION BY root ORDER BY n DESC, host) <= {_MOST_HOSTS}
            ORDER BY total DESC, kept_url, kept_id, n DESC, host"""
    )
    sets: dict[int, dict[str, Any]] = {}
    for root, total, urls, kept_url, host, count in rows:
        sets.setdefault(root, {"documents": total, "urls": urls, "kept_url": kept_url, "hosts": {}})
        sets[root]["hosts"][host or "unknown"] = count
    return list(sets.values())


def _crowds(table: DocumentTable, members: str) -> list[Crowd]:
    """Each host's largest, the largest first."""
    rows = table.execute(
        f"""SELECT host, max(urls) AS most FROM (
                SELECT root, host, count(DISTINCT index_key) AS urls
                FROM {members} JOIN documents USING (number) WHERE host IS NOT NULL
                AND root IN (SELECT root FROM {members} GROUP BY root HAVING count(*) >= {MANY_URLS})
                GROUP BY root, host HAVING urls >= {MANY_URLS}
            ) GROUP BY host ORDER BY most DESC, host LIMIT {_MOST_HOSTS}"""
    )
    return [Crowd(*row) for row in rows]
