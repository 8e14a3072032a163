"""The rows of each kind, from made and from real records."""

import contextlib
import gzip
import json

import pytest

from cc_dagster import InputError, get, scan
from cc_dagster.sources.records import DamagedSource, read_records
from cc_dagster.testing import make_record, make_wet
from cc_dagster_tests.documents.helpers import record, response, zipped
from cc_dagster_tests.helpers import CRAWL
from cc_dagster_tests.tables.helpers import ALL, publish, scanned, values, wat_record, wat_response

PAGE = """<base href="/shop/">
<a href=" ../a b?x=1&amp;copy=2 " rel="NoFollow  ugc">One<br>line <style>p{}</style></a>
<a href="mailto:a@example.org">mail</a><a href="http://[broken">no</a><a name="top">none</a>
<div><template shadowrootmode="open"><area href="//BÜCHER.example:443/"></template></div>
<img src="é.png" alt=" A  cat "><img src="data:,x"><img src="">"""


def test_matches_have_context_and_groups_in_any_script(origin, dest):
    texts = ["Við fórum á þing í gær.", "þingmaður", "今天的会议很长", "x" * 200 + " þing " + "y" * 200]
    report = scanned(origin, dest, "wet", make_wet("a", texts), "matches", grep=r"\b(?P<word>þing|会议)\b")
    assert values(report, "match, word, context") == [
        ("þing", "þing", texts[0]),
        ("会议", "会议", texts[2]),
        ("þing", "þing", "x" * 79 + " þing " + "y" * 79),
    ]
    assert report.dropped_by_reason == {"no_match": 1}
    ((url, file_path, offset, crawl),) = values(
        report, 'url, file_path, "offset", crawl', "WHERE word = '会议'"
    )
    page = get(f"{file_path}:{offset}")
    assert (page.url, page.text, crawl) == (url, texts[2], CRAWL)


def test_matches_are_found_however_the_records_are_packed(origin, dest):
    records = [record(text, number) for number, text in enumerate([b"no", b"x end", b"end x", b"end"])]
    apart, together, spaced = (
        zipped(*records),
        zipped(b"".join(records)),
        zipped(*(r + b"\r\n" for r in records)),
    )
    publish(origin, "wet", apart, together, spaced)
    report = scan(CRAWL, "wet", dest, "matches", grep=r"end\Z", selection=ALL)
    assert values(report, "url[-1], count(*)", "GROUP BY 1 ORDER BY 1") == [("1", 3), ("3", 3)]
    assert report.dropped_by_reason == {"no_match": 6}


def test_a_body_is_searched_as_characters(origin, dest):
    latin = response(1, "<p>á þing í".encode("latin-1"), "text/html; charset=iso-8859-1")
    packed = response(2, gzip.compress("þing".encode()), "text/plain", 404, "Content-Encoding: gzip\r\n")
    binary = response(3, bytes(range(32)) * 9 + "þing".encode(), "image/png")
    report = scanned(origin, dest, "warc", zipped(latin, packed, binary), "matches", grep="þing")
    assert values(report, "context") == [("<p>á þing í",), ("þing",)]
    assert report.dropped_by_reason == {"not_text": 1}


def test_links_and_images_are_the_same_from_html_and_from_wat(origin, dest):
    in_wat = [
        {"path": "A@/href", "url": " ../a b?x=1&amp;copy=2 ", "text": "One line", "rel": "NoFollow  ugc"},
        {"path": "A@/href", "url": "mailto:a@example.org"},
        {"path": "FORM@/action", "url": "/form"},
        {"path": "AREA@/href", "url": "//BÜCHER.example:443/"},
        {"path": "IMG@/src", "url": "&eacute;.png", "alt": " A  cat "},
    ]
    bodies = {
        "warc": zipped(response(1, PAGE.encode(), "text/html; charset=utf-8"), response(2, b"%PDF", "x/pdf")),
        "wat": zipped(
            wat_response(1, in_wat, {"Base": "/shop/"}), wat_record(2, {"HTTP-Request-Metadata": {}})
        ),
    }
    for subset, body in bodies.items():
        links = scanned(origin, dest, subset, body, "links", name=f"links-{subset}")
        assert values(links, "target, target_host, text, rel") == [
            ("http://example.org/a%20b?x=1&copy=2", "example.org", "One line", "nofollow ugc"),
            ("http://xn--bcher-kva.example:443/", "xn--bcher-kva.example", None, None),
        ]
        images = scan(CRAWL, subset, dest, "images", name=f"images-{subset}")
        assert values(images, "target, alt") == [("http://example.org/shop/%C3%A9.png", "A cat")]


def in_members(path):
    """An uncompressed excerpt, as Common Crawl stores it."""
    raw, members = path.read_bytes(), []
    with contextlib.suppress(DamagedSource):  # its last record is cut
        members += (raw[offset : offset + length] for offset, length, _ in read_records(path) if length)
    return zipped(*members)


@pytest.mark.parametrize(("rows", "count"), [("links", 25), ("images", 4), ("headers", 1)])
def test_a_real_wat_file_gives_the_rows_of_its_warc(origin, dest, real_data, rows, count):
    found = []
    for subset, ending in (("warc", ""), ("wat", ".wat")):
        body = in_members(real_data / "records" / f"head-2014-35.warc{ending}")
        report = scanned(origin, dest, subset, body, rows, name=subset, where="url LIKE '%photo=496'")
        columns = {"links": "target, text", "images": "target, alt", "headers": "status, headers"}[rows]
        found.append(values(report, f"url, record_id, {columns}, epoch(date)"))
    assert found[0] == found[1] and len(found[0]) == count
    ((file_path, offset),) = values(report, 'DISTINCT file_path, "offset"')
    assert file_path.endswith("/warc/CC-MAIN-20140820021334-00006-ip-10-180-136-8.ec2.internal.warc.gz")
    assert offset == 2520


def test_json_ld_items(origin, dest):
    blocks = [
        '{"@context": "https://schema.org", "@graph": [{"@type": ["Product", "Thing"]}, {"name": "é"}]}',
        '//<![CDATA[\n[{"@type": "http://schema.org/JobPosting", "title": "two\nlines"}];\n//]]>',
        '{"@type": "First"} {"@type": "Second"}, {"@type": "Broken",}',
        '{"price": NaN}',
    ]
    page = "".join(f'<script type="application/LD+JSON">{block}</script>' for block in blocks)
    report = scanned(origin, dest, "warc", zipped(response(1, page.encode())), "json-ld")
    found = [(kind, kinds, json.loads(text)) for kind, kinds, text in values(report, "type, types, json")]
    assert [row[:2] for row in found] == [
        ("Product", ["Product", "Thing"]),
        (None, []),
        ("JobPosting", ["JobPosting"]),
        ("First", ["First"]),
        ("Second", ["Second"]),
    ]
    assert found[0][2]["@context"] == "https://schema.org" and found[2][2]["title"] == "two\nlines"
    assert report.dropped_by_reason == {"bad_json_ld": 2}


@pytest.mark.parametrize("subset", ["non200responses", "robotstxt", "wat"])
def test_headers_join_repeated_ones(origin, dest, subset):
    in_wat = wat_response(1, headers={"Content-Type": "text/html", "Via": ["a", "b"]})
    body = zipped(in_wat if subset == "wat" else response(1, b"", headers="Via: a\r\nVIA: b\r\n"))
    report = scanned(origin, dest, subset, body, "headers")
    assert values(report, "status, mime, headers") == [
        (200, "text/html", {"content-type": "text/html", "via": "a, b"})
    ]


def test_grep_narrows_wat_whatever_its_json_escapes(origin, dest):
    link = {"path": "A@/href", "url": "https://example.is/þing"}
    body = zipped(wat_response(1, [link], escape=True), wat_response(2, [link | {"url": "/other"}]))
    report = scanned(origin, dest, "wat", body, "links", grep=r"example\.is/þing")
    assert (values(report, "url"), report.dropped_by_reason) == ([("http://example.org/1",)], {"no_match": 1})


@pytest.mark.parametrize("subset", ["warc", "wat"])
def test_languages_come_from_the_record_that_follows(origin, dest, subset):
    members = []
    for number, code in enumerate(["isl", "deu"]):
        cld2 = json.dumps({"languages": [{"code-iso-639-3": code}]})
        fields = {"WARC-Metadata-Metadata": {"Metadata-Records": [{"Name": "languages-cld2", "Value": cld2}]}}
        about = f"WARC-Concurrent-To: <urn:x:{number}>\r\n"
        members += {
            "warc": [
                response(number, b"x"),
                record(f"languages-cld2: {cld2}".encode(), 9, "metadata", more=about),
            ],
            "wat": [
                wat_response(number),
                wat_record(9, fields, own={"WARC-Concurrent-To": f"<urn:of:{number}>"}),
            ],
        }[subset]
    report = scanned(origin, dest, subset, zipped(*members), "headers", languages="is")
    assert (values(report, "url"), report.dropped_by_reason) == (
        [("http://example.org/0",)],
        {"other_language": 1},
    )


def test_news_is_filtered_by_its_detected_language_and_its_domain(origin, dest):
    origin.add_crawl("CC-NEWS-2025-01", "warc", files=1)
    options = {"selection": ALL, "languages": "deu"}
    assert scan("CC-NEWS-2025-01", "warc", dest, "headers", **options).rows == 2
    other = scan("CC-NEWS-2025-01", "warc", dest, "headers", **options, domains="a.example", name="a")
    assert (other.rows, other.dropped_by_reason) == (0, {"other_site": 8})


def test_bad_records_are_counted_and_the_rest_is_read(origin, dest):
    bad = record(b'{"HTTP-Response-Metadata" no json', 1, "metadata")
    half = wat_response(2, [{"path": "A@/href", "url": "/", "text": "cut \ud83d"}], escape=True)
    report = scanned(origin, dest, "wat", zipped(bad, half), "links")
    assert (values(report, "text"), report.dropped_by_reason) == ([("cut ?",)], {"bad_record": 1})


@pytest.mark.parametrize(
    ("subset", "rows", "options", "words"),
    [
        ("wet", "matches", {}, "needs a pattern"),
        ("wet", "matches", {"grep": "(a"}, "--grep cannot use"),
        ("wet", "matches", {"grep": r"(a)\1"}, "backreferences"),
        ("wet", "matches", {"grep": "(?P<url>a)"}, "name of the table's column 'url'"),
        ("wet", "matches", {"grep": "(?P<context>a)"}, "Rename that group"),
        ("wet", "links", {}, "Scan wat or warc"),
        ("wat", "json-ld", {}, "Scan warc or pages"),
        ("wat", "link", {}, "Did you mean links"),
        ("cc-index", "links", {}, "holds no records"),
        ("wat", "links", {"where": "host = 'a'"}, "target_host"),
        ("wat", "links", {"where": "random() < 0.1"}, "could not be repeated"),
        ("wat", "links", {"name": "../a"}, "cannot be the name"),
        ("wat", "links", {"keep_finished": True}, "for an edited function"),
        ("wat", "links", {"replace": True, "selection": {"shard": "0/2"}}, "each shard would delete"),
        ("wat", "absent:rows", {}, "Cannot find the module"),
        ("wat", lambda record: None, {}, "Give it a --name"),
        ("pages", "links", {}, "Leave out the selection"),
    ],
)
def test_what_cannot_work_is_refused_before_any_request(origin, dest, subset, rows, options, words):
    publish(origin, "wat", b"")
    with pytest.raises(InputError, match=words):
        scan(CRAWL, subset, dest, rows, **{"selection": ALL, **options})
    assert not origin.requests and not dest.exists()


def test_a_made_record_is_like_a_real_one():
    page = make_record("<p>þing".encode("cp1252"), headers={"Content-Type": "text/html; charset=latin1"})
    assert (page.text, page.status, page.mime, page.metadata) == ("<p>þing", 200, "text/html", None)
    assert page.headers["content-TYPE"].endswith("latin1") and page.date.year == 2024
    text = make_record("þing", subset="wet", languages="isl", url="https://a.example/")
    assert (text.body, text.languages, text.status, text.url) == (
        "þing".encode(),
        ["isl"],
        None,
        "https://a.example/",
    )
    assert make_record({"Envelope": {}}, subset="wat").metadata == {"Envelope": {}}
    with pytest.raises(InputError, match="Only a warc record"):
        make_record("a", subset="wet", status=404)
