import gzip
import re
import shlex
import zipfile
from pathlib import Path

import pytest

import cc_dagster as cc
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
    store_pages,
    urls,
    versions,
    with_notices,
)
from cc_dagster_tests.helpers import cli, flipped

CLOSED = "User-agent: GPTBot\nDisallow: /"


def response(url, body="", status=200, headers="", date="2024-06-20T00:00:00Z"):
    block = f"HTTP/1.1 {status} X\r\n{headers}\r\n".encode() + (
        body.encode() if isinstance(body, str) else body
    )
    head = (
        f"WARC/1.0\r\nWARC-Type: response\r\nWARC-Target-URI: {url}\r\nWARC-Date: {date}\r\n"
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
}
OPEN = [
    "https://part.example/private/open",
    "https://part.example/Private/a",
    *(f"https://{host}.example/" for host in ("search", "windows", "long", "html", "absent", "changed")),
]
UNKNOWN = [
    "http://gpt.example/a",
    "https://gpt.example:8443/a",
    *(f"https://{host}.example/" for host in ("www.gpt", "failing", "lost", "six")),
]


def test_rules_redirects_and_hosts_without_a_record(origin, dest, tmp_path):
    add_documents(origin, dest, OLD, {url: prose(url, 20) for url in [*DROPPED, *OPEN, *UNKNOWN]})
    fetch_robots(origin, dest, b"".join(RECORDS[::2]), b"".join(RECORDS[1::2]))
    origin.requests.clear()
    result, notices = with_notices(dest, opt_outs=NEWER.lower())
    assert not origin.requests
    assert urls(result) == {*OPEN, *UNKNOWN}
    assert {row["url"]: row["reason"] for row in ledger(result)} == DROPPED
    assert (result.hosts_without_robots, result.documents_without_robots) == (5, 6)
    assert "no robots.txt record for 5 hosts. Their 6 documents" in card(result)
    assert "6 documents on 5 hosts" in notices
    assert "https://cdn.example/robots.txt\n" in (dest / "corpora/web/robots-urls.txt").read_text()

    others = cc.corpus(dest, "search", opt_outs=NEWER, opt_out_agents="Googlebot, OtherBot")
    assert others.dropped_by_reason == {"opted_out": {"robots.txt: Googlebot": 3}}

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
    monkeypatch.delattr("protego.Protego.parse")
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
    assert cc.corpus(dest, "web").documents_kept == 3
    assert "the card and the lock file still give its steps" in with_notices(dest, newest=True)[1]


def advised_command(dest, **options):
    with pytest.raises(cc.InputError, match=f"holds no robots.txt record of {NEWER}") as raised:
        cc.corpus(dest, "web", opt_outs=NEWER, **options)
    assert not versions(dest, "web")
    return shlex.split(re.search("cc-dagster (.*)", str(raised.value))[1], comments=True)


def test_without_records_the_cheaper_command_is_named(dest, tmp_path, monkeypatch):
    store_pages(
        dest, {url: url for url in ("https://a.example/1", "http://b.example:81/", "https://c.example/")}
    )
    takedowns = tmp_path / "takedowns.txt"
    takedowns.write_text("c.example")
    command = advised_command(dest, exclude=takedowns)
    assert command[:4] == ["pages", NEWER, str(dest), "--urls-from"]
    assert Path(command[4]).read_text() == "http://b.example:81/robots.txt\nhttps://a.example/robots.txt\n"
    monkeypatch.setattr("cc_dagster.corpora.opt_outs._MOST_HOSTS_FOR_A_QUERY", 2)
    assert advised_command(dest) == ["fetch", NEWER, "robotstxt", str(dest)]
    cc.remove(dest, corpus="web")
    assert not list(dest.glob("corpora/web/*"))


@pytest.mark.slow
def test_the_named_command_gets_the_records(origin, dest):
    store_pages(dest, {f"https://{host}.example/": prose(host) for host in "abc"}, NEW)
    pages = [
        Page("https://a.example/robots.txt", CLOSED, mime="text/plain"),
        Page("https://b.example/robots.txt", "", status=301, redirect="https://www.b.example/robots.txt"),
        Page("https://www.b.example/robots.txt", CLOSED, mime="text/plain"),
        Page("https://c.example/robots.txt", "Not found.", status=404),
    ]
    origin.add_indexed_crawl(NEWER, pages)
    cli(*advised_command(dest))
    shown = cli("corpus", dest, "web", "--opt-outs", NEWER, "--opt-out-agents", "GPTBot").stdout
    assert "2 dropped: opted_out" in shown and "0 documents on 0 hosts" in shown
    assert not (dest / "corpora/web/robots-urls.txt").exists()
    cc.remove(dest, crawl=NEWER)
    assert not [path for path in dest.rglob("*") if path.is_file() and NEWER in str(path.parent)]
