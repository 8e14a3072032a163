import gzip
import re
import zipfile

import pyarrow.parquet as pq
import pytest

import cc_dagster as cc
from cc_dagster.cli.corpus import summarize
from cc_dagster.testing import Page
from cc_dagster.testing.archives import make_keys
from cc_dagster_tests.corpora.helpers import (
    NEW,
    NEWER,
    OLD,
    add_documents,
    card,
    ledger,
    prose,
    record_id,
    rows,
    store_pages,
    urls,
    versions,
    with_notices,
)
from cc_dagster_tests.helpers import flipped

CLOSED = "User-agent: GPTBot\nDisallow: /"


def response(url, body="", status=200, headers="", date="2024-06-20T00:00:00Z"):
    block = f"HTTP/1.1 {status} X\r\n{headers}\r\n".encode() + (
        body.encode() if isinstance(body, str) else body
    )
    head = (
        f"WARC/1.0\r\nWARC-Type: response\r\nWARC-Target-URI: {url}\r\nWARC-Date: {date}\r\n"
        f"WARC-Record-ID: {record_id(date, url, 'response')}\r\n"
        f"Content-Type: application/http; msgtype=response\r\nContent-Length: {len(block)}\r\n\r\n"
    )
    return gzip.compress(head.encode() + block + b"\r\n\r\n")


def robots(host, *arguments, **more):
    return response(f"https://{host}.example/robots.txt", *arguments, **more)


def redirects(host, count):
    names = ["robots.txt", *map(str, range(count))]
    hops = [
        response(f"https://{host}.example/{name}", status=301, headers=f"location: /{number}\r\n")
        for number, name in enumerate(names[:-1])
    ]
    return b"".join(hops) + response(f"https://{host}.example/{names[-1]}", CLOSED)


def fetch_robots(origin, dest, *files):
    keys = make_keys(NEWER, "robotstxt", len(files))
    for key, body in zip(keys, files, strict=True):
        origin.put(key, body)
    origin.put_list(NEWER, "robotstxt", keys)
    cc.fetch(NEWER, "robotstxt", dest, settings=origin.settings())


RECORDS = [
    robots("gpt", CLOSED),
    robots("part", "User-agent: *\nDisallow: /private/\nAllow: /private/open\nDisallow: /*.pdf$"),
    robots("search", "User-agent: Googlebot\nDisallow: /"),
    robots("windows", b"\xef\xbb\xbfUSER-AGENT: claudebot\r\nDisallow: /caf\xc3\xa9 # \xe9\r\n"),
    robots("packed", gzip.compress(CLOSED.encode()), headers="Content-Encoding: gzip\r\n"),
    robots("long", "#" * (500 << 10) + "\n" + CLOSED),
    robots("html", "<html>Welcome</html>"),
    robots("absent", CLOSED, 404),
    robots("failing", CLOSED, 503),
    robots("changed", CLOSED, date="2024-06-19T00:00:00Z"),
    robots("changed", "User-agent: *\nAllow: /"),
    robots("moved", status=301, headers="Location: https://GPT.example:443/robots.txt\r\n"),
    robots("lost", status=302, headers="Location: //cdn.example/robots.txt\r\n"),
    robots("versioned", "User-agent: CCBot/2.0\nDisallow: /"),
    robots("explained", "User-agent: GPTBot (OpenAI)\nDisallow: /"),
    robots("others", "User-agent: DI\nUser-agent: Google\nDisallow: /"),
    robots("signal", "User-agent: *\nContent-Signal: search=yes, ai-train=no\nAllow: /"),
    robots("usage", "User-agent: *\nContent-Usage: train-ai=n"),
    robots("blocking", CLOSED, date="2024-06-19T00:00:00Z"),
    robots("blocking", status=403),
    robots("forbidden", status=403),
    robots("unauthorized", status=401),
    robots("astray", CLOSED, date="2024-06-19T00:00:00Z"),
    robots("astray", status=302, headers="Location: /captcha\r\n"),
    robots("secure", CLOSED),
    response("http://secure.example/robots.txt", status=404),
    redirects("five", 5),
    redirects("six", 6),
]
DROPPED = {
    "https://gpt.example/a": "robots.txt: GPTBot",
    "https://part.example/private/a": "robots.txt: *",
    "https://part.example/a.pdf": "robots.txt: *",
    "https://windows.example/caf%C3%A9": "robots.txt: ClaudeBot",
    "https://packed.example/": "robots.txt: GPTBot",
    "https://moved.example/": "robots.txt: GPTBot",
    "https://five.example/": "robots.txt: GPTBot",
    "https://versioned.example/": "robots.txt: CCBot",
    "https://explained.example/": "robots.txt: GPTBot",
    "https://signal.example/": "robots.txt: Content-Signal",
    "https://usage.example/": "robots.txt: Content-Usage",
    "https://blocking.example/": "robots.txt: GPTBot",
    "https://astray.example/": "robots.txt: GPTBot",
    "http://gpt.example/a": "robots.txt: GPTBot",
    "http://secure.example/": "robots.txt: GPTBot",
}
OPEN = [
    "https://part.example/private/open",
    "https://part.example/Private/a",
    "https://others.example/",
    "http://search.example/",
    *(f"https://{host}.example/" for host in ("search", "windows", "long", "html", "absent", "changed")),
]
UNKNOWN = [
    "https://gpt.example:8443/a",
    *(
        f"https://{host}.example/"
        for host in ("www.gpt", "failing", "lost", "six", "forbidden", "unauthorized")
    ),
]


def test_rules_redirects_and_hosts_without_a_record(origin, dest, tmp_path):
    add_documents(origin, dest, OLD, {url: prose(url, 20) for url in [*DROPPED, *OPEN, *UNKNOWN]})
    fetch_robots(origin, dest, b"".join(RECORDS[::2]), b"".join(RECORDS[1::2]))
    origin.requests.clear()
    result, notices = with_notices(dest, opt_outs=NEWER.lower())
    assert not origin.requests
    assert urls(result) == {*OPEN, *UNKNOWN}
    assert {row["url"]: row["reason"] for row in ledger(result)} == DROPPED
    assert (result.hosts_without_robots, result.documents_without_robots) == (7, 7)
    assert "no robots.txt record for 7 hosts. Their 7 documents" in card(result)
    assert "7 documents on 7 hosts" in notices

    others = cc.corpus(dest, "search", opt_outs=NEWER, opt_out_agents="Googlebot, OtherBot")
    assert others.dropped_by_reason["opted_out"] == {
        "robots.txt: Googlebot": 4,
        "robots.txt: Content-Signal": 1,
        "robots.txt: Content-Usage": 1,
    }

    with zipfile.ZipFile(result.lock_file) as lock:
        assert not any(b"packed.example" in lock.read(member) for member in lock.namelist())
    again = cc.corpus(
        tmp_path / "copy", "web", from_lock=result.lock_file, settings=origin.settings(workers=1)
    )
    assert (card(again), ledger(again)) == (card(result), ledger(result))
    assert "robotstxt" not in str(origin.requests)


def test_a_record_is_parsed_once_and_goes_with_its_download(origin, dest, monkeypatch):
    store_pages(dest, {"https://gpt.example/": "Closed.", "https://absent.example/": "Open."})
    fetch_robots(origin, dest, b"".join(RECORDS))
    (file,) = dest.rglob("*.warc.gz")
    sound = file.read_bytes()
    file.write_bytes(flipped(sound, 100))
    with pytest.raises(cc.IncompleteError, match=r"is missing or damaged\. Run `cc-dagster verify`"):
        cc.corpus(dest, "web", opt_outs=NEWER)
    file.write_bytes(sound)
    first = cc.corpus(dest, "web", opt_outs=NEWER)
    assert "0 documents were kept unchecked" in card(first)
    file.write_bytes(flipped(sound, 100))
    monkeypatch.delattr("cc_dagster.corpora.robots.verdicts.RobotsRules")
    assert cc.corpus(dest, "other", opt_outs=NEWER).data_version == first.data_version
    cc.remove(dest, crawl=NEWER)
    assert not [path for path in dest.rglob("*") if path.is_file() and "/robots/" in path.as_posix()]


def test_a_page_can_opt_out_by_itself_and_no_filter_sees_it(origin, dest, without_workers):
    signals = {
        "https://a.example/no": ["noai", "tdm"],
        "https://a.example/yes": [],
        "https://a.example/": None,
    }
    store_pages(dest, {url: {"text": prose(url), "opt_out": each} for url, each in signals.items()})
    fetch_robots(origin, dest, robots("a"))

    def check(document):
        assert not document.opt_out

    result = cc.corpus(dest, "web", opt_outs=NEWER, filters={"check": check}, settings=cc.Settings(workers=1))
    assert [(row["url"], row["reason"]) for row in ledger(result)] == [
        ("https://a.example/no", "the page: noai, tdm")
    ]
    assert result.documents_without_signals == 1
    assert cc.corpus(dest, "web", reset=True).documents_kept == 3
    assert "the card and the lock file still give its steps" in with_notices(dest, newest=True)[1]


def test_headers_opt_out_without_details_and_other_documents_count_as_unchecked(origin, dest):
    headers = {
        "noai": "X-Robots-Tag: noai",
        "content-signal": "Content-Signal: ai-train=no",
        "content-usage": "Content-Usage: train-ai=n",
        "open": "X-Robots-Tag: noindex",
    }
    pages = [
        response(
            f"https://a.example/{name}",
            f"<html><p>{prose(name)}",
            200,
            f"Content-Type: text/html\r\n{header}\r\n",
        )
        for name, header in headers.items()
    ]
    (key,) = make_keys(NEW, "warc", 1)
    origin.put(key, b"".join(pages))
    cc.extract([key], dest, extractor="fast", settings=origin.settings(workers=1))
    add_documents(origin, dest, OLD, {"https://a.example/wet": prose("wet")})
    fetch_robots(origin, dest, robots("a"))
    recipes = [one.name for one in cc.status(dest).documents]
    result = cc.corpus(dest, "web", opt_outs=NEWER, recipes=recipes)
    assert urls(result) == {"https://a.example/open", "https://a.example/wet"}
    assert result.dropped_by_reason["opted_out"] == {f"the page: {name}": 1 for name in list(headers)[:3]}
    assert "Kept unchecked for the page's own opt-out, such as noai: 1 document." in summarize(result)
    assert "For 1 of the corpus's documents, it is not known" in card(result)
    marked = cc.corpus(
        dest, "marked", recipes=recipes, where="list_contains(opt_out, 'noai') OR opt_out IS NULL"
    )
    assert sorted(str(row["opt_out"]) for row in rows(marked)) == ["None", "['noai']"]


def captured(host, text="", status=200, redirect=None, scheme="https"):
    return Page(f"{scheme}://{host}.example/robots.txt", text, None, "text/plain", status, redirect)


def fetched(dest, crawl):
    files = dest.glob(f"pages/crawl={crawl}/*/*.parquet")
    held = (row for file in files for row in pq.ParquetFile(file).read().to_pylist())
    return sorted((row["url"].removesuffix(".example/robots.txt"), row["fetch_status"]) for row in held)


@pytest.mark.parametrize(
    "crawl", [NEWER, pytest.param("CC-MAIN-2018-13", marks=pytest.mark.slow)]
)  # that index does not say where a redirect leads
def test_a_build_fetches_the_newest_usable_record_of_each_address_once(origin, dest, tmp_path, crawl):
    hosts = ("often", "www", "far", "open", "blocked", "unvisited", "excluded")
    pages = {f"https://{host}.example/": prose(host, 20) for host in hosts[:1] + hosts[2:]}
    add_documents(
        origin, dest, OLD, pages | {"http://old.example/": "Old.", "https://moved.example/": "Moved."}
    )
    origin.add_indexed_crawl(
        crawl,
        [
            *[captured("often", "User-agent: *\nAllow: /")] * 12,
            *[captured("often", status=404, scheme="http")] * 12,
            captured("often", CLOSED),
            captured("often", status=403),
            captured("moved", status=301, redirect="https://www.moved.example/robots.txt"),
            captured("www.moved", CLOSED),
            captured("far", status=302, redirect="//cdn.example/robots.txt"),
            captured("cdn", CLOSED),
            captured("open", status=404),
            captured("blocked", status=403),
            captured("old", CLOSED),
            captured("excluded", CLOSED),
            captured("unrelated", CLOSED),
        ],
    )
    (tmp_path / "list").write_text("excluded.example")
    options = {"opt_outs": crawl, "exclude": tmp_path / "list", "settings": origin.settings(workers=1)}
    origin.requests.clear()
    assert "would also fetch" in with_notices(dest, dry_run=True, **options)[1]
    assert not origin.requests
    result = cc.corpus(dest, "web", **options)
    assert urls(result) == {f"https://{host}.example/" for host in ("open", "blocked", "unvisited")}
    assert result.documents_without_robots == 2
    assert fetched(dest, crawl) == [
        ("https://cdn", 200),
        ("https://far", 302),
        ("https://moved", 301),
        ("https://often", 200),
        ("https://old", 200),
        ("https://open", 404),
        ("https://www.moved", 200),
    ]
    assert not cc.status(dest).problems

    origin.requests.clear()
    assert cc.corpus(dest, "other", **options).data_version == result.data_version
    assert not origin.requests
    rebuilt = cc.corpus(tmp_path / "copy", "web", from_lock=result.lock_file, settings=options["settings"])
    assert card(rebuilt) == card(result)
    assert "robotstxt" not in str(origin.requests) and "cc-index" not in str(origin.requests)

    for file in dest.glob("pages/*/*/*.warc.gz"):
        file.unlink()
    assert cc.corpus(dest, "third", **options).data_version == result.data_version
    assert not cc.status(dest).problems
    cc.remove(dest, crawl=crawl)
    assert not [path for path in dest.rglob("*") if path.is_file() and crawl in str(path.parent)]


def test_each_hosts_newest_usable_record_counts_among_several_crawls(origin, dest):
    hosts = ("lifted", "banned", "blocking", "unvisited", "nowhere")
    store_pages(dest, {f"https://{host}.example/": host for host in hosts} | {"http://moved.example/": "x"})
    earlier = [captured(host, CLOSED) for host in ("lifted", "blocking", "unvisited")]
    origin.add_indexed_crawl(NEW, [*earlier, captured("banned"), captured("moved", CLOSED, scheme="http")])
    later = [
        captured("lifted"),
        captured("banned", CLOSED),
        captured("blocking", status=403),
        captured("moved"),
    ]
    origin.add_indexed_crawl(NEWER, later)
    result = cc.corpus(dest, "web", opt_outs=[NEWER, NEW], settings=origin.settings())
    assert urls(result) == {"https://lifted.example/", "https://nowhere.example/", "http://moved.example/"}
    assert result.documents_without_robots == 1
    assert fetched(dest, NEW) == [("https://blocking", 200), ("https://unvisited", 200)]
    by_count = cc.corpus(dest, "last", opt_outs="last:2", settings=origin.settings())
    assert f"robots.txt in {NEW}, {NEWER} closes" in card(by_count)


def test_a_part_of_the_subset_is_completed_and_the_cost_of_many_records_is_said(origin, dest, monkeypatch):
    store_pages(dest, {f"https://{host}.example/": host for host in "abcd"})
    indexed = origin.add_indexed_crawl(
        NEWER, [captured(host, CLOSED * (host != "a")) for host in "abcd"], files=4
    )
    origin.put_list(NEWER, "robotstxt", [row["warc_filename"] for row in indexed])
    cc.fetch(NEWER, "robotstxt", dest, selection=cc.Selection(limit=1), settings=origin.settings())
    monkeypatch.setattr("cc_dagster.queries.robots._REQUESTS_WORTH_A_NOTICE", 3)
    monkeypatch.setattr("cc_dagster.corpora.robots.finding._ADDRESSES_FOR_A_QUERY", 2)
    result, notices = with_notices(dest, opt_outs=NEWER, settings=origin.settings())
    assert urls(result) == {"https://a.example/"}
    assert re.match(f"Getting 3 robots.txt records of {NEWER} one by one takes up to 4 requests", notices)
    assert f"run `cc-dagster fetch {NEWER} robotstxt {dest}`" in notices


def test_without_the_records_nothing_is_built(origin, dest):
    store_pages(dest, {f"https://{host}.example/": host for host in "ab"})
    indexed = origin.add_indexed_crawl(NEWER, [captured("a"), captured("b", CLOSED)], files=1)
    with pytest.raises(cc.InputError, match="There is no crawl 'CC-MAIN-2024-14'"):
        cc.corpus(dest, "web", opt_outs="CC-MAIN-2024-14", settings=origin.settings())
    key = indexed[0]["warc_filename"]
    body = origin.get(key)
    origin.put(key, bytes(len(body)))
    with pytest.raises(cc.IncompleteError, match=f"The opt-outs need robots.txt records of {NEWER}"):
        cc.corpus(dest, "web", opt_outs=NEWER, settings=origin.settings())
    assert not versions(dest, "web")
    origin.put(key, body)
    assert urls(cc.corpus(dest, "web", opt_outs=NEWER, settings=origin.settings())) == {"https://a.example/"}
    assert len(cc.status(dest).pages) == 1
