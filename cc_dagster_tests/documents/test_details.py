import gzip
import io
import json
from datetime import date

import pytest

from cc_dagster.documents.extractors import names
from cc_dagster.documents.reading.page_reader import PageReader
from cc_dagster.documents.reading.responses import responses_in
from cc_dagster.documents.schema import SCHEMA
from cc_dagster.sources.records import records_in
from cc_dagster_tests.documents.helpers import converted, record, response, zipped

PROSE = "<p>This paragraph is here so that the page has enough prose to count as an article.</p>" * 5


def page(head="", body="", top=""):
    return f"<html><head>{head}</head><body>{top}<article>{body}{PROSE}</article></body></html>".encode()


def details_of(tmp_path, *pages, extractor=None, **record_options):
    records = [response(number, body, **record_options) for number, body in enumerate(pages)]
    return converted(tmp_path, zipped(*records), details=True, extractor=extractor)[0]


@pytest.mark.parametrize("extractor", ["main", "markdown", "fast"])
def test_details_add_columns_and_change_no_other(tmp_path, extractor):
    head = (
        '<title>Rain at last | The Daily</title><meta property="og:site_name" content="The Daily">'
        '<meta name="author" content="Jo Bloggs"><meta name="robots" content="index, NoAI">'
        '<meta property="article:published_time" content="2023-05-06T10:00:00Z">'
    )
    more = "WARC-Payload-Digest: sha1:ABC\r\nWARC-Truncated: length\r\n"
    member = gzip.compress(response(1, page(head), headers="TDM-Reservation: 1\r\n", more=more))
    (plain,), _ = converted(tmp_path, member, extractor=extractor)
    (detailed,), _ = converted(tmp_path, member, extractor=extractor, details=True)
    assert list(plain) == [*SCHEMA.names, "opt_out"]
    assert detailed == plain | {
        "title": "Rain at last",
        "author": "Jo Bloggs",
        "published": date(2023, 5, 6),
        "mime": "text/html",
        "digest": "sha1:ABC",
        "length": len(member),
        "truncated": True,
        "opt_out": ["noai", "tdm"],
    }


def test_titles_lack_the_name_of_the_site(tmp_path):
    titles = ["Rain at last - Example", "Example | Rain at last", "example.org: Rain at last"]
    pages = [page(f"<title>{title}</title>") for title in titles]
    pages.append(page('<meta property="og:title" content="Example">', "<h1>Rain at last</h1>"))
    rows = details_of(tmp_path, *pages, page())
    assert [row["title"] for row in rows] == ["Rain at last"] * 4 + [None]


def test_a_date_that_the_page_states_is_found(tmp_path):
    """The pages were crawled on the day that they were published."""
    modified = '<meta property="article:modified_time" content="2024-01-02">'
    pages = [
        page(modified + '<script type="application/ld+json">{"datePublished" : "2024-01-01T08:00"}</script>'),
        page(body='<time datetime="2024-01-01">Today</time>'),
        page(top='<div class="byline">By Jo Bloggs, January 1, 2024</div>'),
        page(top="<p>Veröffentlicht am 01.01.2024</p>"),
    ]
    assert [row["published"] for row in details_of(tmp_path, *pages)] == [date(2024, 1, 1)] * 4


def test_no_date_is_guessed(tmp_path):
    pages = [
        page(),
        page('<meta property="og:image" content="https://example.org/2020/03/04/logo.png">'),
        page('<meta itemprop="copyrightYear" content="2020">', top="<footer>© 2020</footer>"),
        page(body='<script>built = "2023-12-01T10:00:00"</script>'),
        page(body="<h1>Peace</h1><p>The treaty was signed on 2019-03-04.</p>"),
        page(top='<div class="date">Monday, January 1, 2024</div>'),
        page(body='<div class="comments"><time datetime="2023-02-03">then</time></div>'),
    ]
    assert [row["published"] for row in details_of(tmp_path, *pages)] == [None] * len(pages)


def test_only_signals_against_training_opt_out(tmp_path):
    others = '<meta name="robots" content="noimageai"><meta name="keywords" content="noai">'
    pages = (
        page(others + '<meta name="tdm-reservation" content="0">'),
        page('<meta name="TDM-reservation" content="1">'),
    )
    assert [row["opt_out"] for row in details_of(tmp_path, *pages)] == [[], ["tdm"]]
    (row,) = details_of(tmp_path, page(), headers="X-Robots-Tag: noindex\r\nx-robots-tag: bot: noai\r\n")
    assert (row["opt_out"], row["truncated"], row["digest"]) == (["noai"], False, None)


@pytest.mark.parametrize(
    ("header", "signals"),
    [
        ("Content-Signal: search=yes, ai-train=no", ["content-signal"]),
        ("content-usage: train-ai=n;until=2030", ["content-usage"]),
        ("Content-Signal: ai-train=yes, search=no, ai-input=no", []),
        ("Content-Usage: train-ai=y, search=n", []),
        ("Link: </ai-train=no>", []),
    ],
)
def test_a_header_of_preferences_opts_out_without_details(tmp_path, header, signals):
    (row,), _ = converted(tmp_path, response(1, page(), headers=f"{header}\r\n"), extractor="fast")
    assert row["opt_out"] == signals


def test_wet_has_only_what_its_record_tells(tmp_path):
    body = record(b"Title\nText", 1, more="Content-Type: text/plain\r\nWARC-Block-Digest: sha1:ABC\r\n")
    (row,), _ = converted(tmp_path, body, "wet", details=True)
    told = {name: value for name, value in row.items() if name not in SCHEMA.names and value is not None}
    assert told == {"mime": "text/plain", "digest": "sha1:ABC", "length": len(body)}


@pytest.mark.parametrize(
    "name", ["whirlwind-2024-22.warc.gz", "head-2014-35.warc", "selected-2026-12.warc.wet.gz"]
)
def test_offset_and_length_cut_out_the_record(tmp_path, real_data, name):
    source = real_data / "records" / name
    rows, _ = converted(tmp_path, source, "wet" if "wet" in name else "warc", details=True)
    whole = source.read_bytes()
    assert rows
    for row in rows:
        piece = whole[row["offset"] : row["offset"] + row["length"]]
        piece = gzip.decompress(piece) if name.endswith(".gz") else piece
        assert piece.count(b"WARC-Record-ID: ") == 1 and row["id"].encode() in piece
        assert (
            piece.startswith(b"WARC/1.0") and piece.endswith(b"\r\n\r\n") and row["digest"].encode() in piece
        )


def found_in(markup, url="https://example.org/page", language=""):
    """The details of a page that was crawled on 2024-01-01."""
    whole = f'<html lang="{language}">{markup}<article>{PROSE}</article></html>'
    (answer,) = responses_in(records_in(io.BytesIO(response(1, whole.encode(), url=url))), "", {}, ())
    with PageReader(names.own_version("fast"), details=True) as reader:
        return reader.read(answer)


def structured(*items):
    return f'<script type="application/ld+json">{json.dumps({"@graph": items})}</script>'


@pytest.mark.parametrize(
    ("language", "written", "right"),
    [
        ("en-US", "7/2/2023", "2023-07-02"),
        ("en-GB", "7/2/2023", "2023-02-07"),
        ("fr", "07/02/2023", "2023-02-07"),
        ("en", "7/2/2023", None),
        ("", "7/2/2023", None),
        ("no such language", "7-2-2023", None),
        ("", "25/2/2023", "2023-02-25"),
        ("de", "07.02.23", "2023-02-07"),
        ("en", "Sept. 4th, 2023", "2023-09-04"),
        ("", "1er août 2023", "2023-08-01"),
        ("es", "lunes, 4 de septiembre de 2023", "2023-09-04"),
        ("ru", "4 сентября 2023", "2023-09-04"),
        ("pl", "4 listopada 2023", "2023-11-04"),
        ("hr", "4. listopada 2023.", "2023-10-04"),
        ("", "4 listopada 2023", None),
        ("hi", "4 सितंबर 2023", "2023-09-04"),
        ("ar", "٤ سبتمبر ٢٠٢٣", "2023-09-04"),
        ("ja", "2023年9月4日", "2023-09-04"),
        ("en", "September 2023", None),
        ("en", "31 February 2023", None),
        ("en", "Updated 5 May 2023", None),
        ("en", "Updated 5 May 2023, first posted 1 May 2023", "2023-05-01"),
    ],
)
def test_a_written_date_follows_the_pages_language(language, written, right):
    found = found_in(f'<p class="post-date">{written}</p>', language=language).published
    assert found == (right and date.fromisoformat(right))


def test_an_address_gives_only_a_whole_date():
    paths = [
        "2023/03/05/ways",
        "2023/03/5-ways",
        "2023/03/10.html",
        "news/2023-03-05-ways",
        "item/2023/45/67/",
    ]
    found = [found_in("", f"https://example.org/{path}").published for path in paths]
    assert found == [date(2023, 3, 5), None, None, date(2023, 3, 5), None]


@pytest.mark.parametrize(
    "other",
    [
        structured({"@type": "Book", "datePublished": "1998-06-01", "author": "Old Master"}),
        structured({"@type": "Article", "comment": [{"datePublished": "2023-06-01", "author": "A Reader"}]}),
        structured(
            {"@type": "Product"}, {"@type": "Review", "datePublished": "2023-06-01", "author": "A Buyer"}
        ),
        '<div itemscope itemtype="https://schema.org/Book"><b itemprop="author">Old Master</b>'
        '<time itemprop="datePublished">1998-06-01</time></div>',
        '<meta property="book:release_date" content="1998-06-01">',
        "<ul><li>Published: 1 June 1998</li><li>ISBN 978-3-16-148410-0</li></ul>",
        '<ol class="comment-list"><li><b class="author">A Reader</b><time>2023-06-01</time></li></ol>',
        '<p>It closed on <time>2023-06-01</time>, said <span class="author-name">The Clerk</span> to us.</p>',
    ],
)
def test_the_date_and_author_of_something_else_are_not_the_pages(other):
    alone = found_in(other)
    assert (alone.published, alone.author) == (None, None)
    own = found_in(other + '<p class="byline">By Jo Bloggs on 3 May 2023</p>')
    assert (own.published, own.author) == (date(2023, 5, 3), "Jo Bloggs")


@pytest.mark.parametrize(
    ("markup", "title"),
    [
        ("<title>Rovers 2 - 1 United</title>", "Rovers 2 - 1 United"),
        ("<title>Paris — a love story - Example</title>", "Paris — a love story"),
        ("<title>Paris - a love story | Coast Post</title>", "Paris - a love story"),
        (
            "<title>Paris - a love story - Coast Post</title><h1>Paris - a love story</h1>",
            "Paris - a love story",
        ),
        (
            "<title>Coast Post - Rain at last</title><h1><a href=/>Coast Post</a></h1><h2>Rain at last</h2>",
            "Rain at last",
        ),
        (
            "<title>Tides - A Sailor's Book</title><h1>A Sailor's Book</h1><main><h2>Tides</h2></main>",
            "Tides",
        ),
        ("<title>桟橋を修理へ | 海岸新聞</title>", "桟橋を修理へ"),
    ],
)
def test_a_dash_does_not_end_a_headline(markup, title):
    assert found_in(markup).title == title


@pytest.mark.parametrize(
    ("markup", "author"),
    [
        ('<meta name="author" content="प्रिया त्रिपाठी">', "प्रिया त्रिपाठी"),
        (
            structured({"@type": "NewsArticle", "author": [{"name": "佐々木 太郎"}, "ジョン・スミス"]}),
            "佐々木 太郎; ジョン・スミス",
        ),
        (
            structured({"@type": "Article", "author": {"@id": "#me"}}, {"@id": "#me", "name": "Ian McKay"}),
            "Ian McKay",
        ),
        (
            '<p class="byline">By Anne-Marie O\'Neil and J. van der Berg | Coast Post</p>',
            "Anne-Marie O'Neil; J. van der Berg",
        ),
        ('<meta name="author" content="Example">', None),
        ('<meta property="article:author" content="https://social.example/jo">', None),
    ],
)
def test_names_stay_whole(markup, author):
    assert found_in(markup).author == author
