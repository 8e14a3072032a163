import gzip
import random
import zlib

import brotli
import pyarrow as pa
import pytest

from cc_dagster import get
from cc_dagster.documents.reading.page_reader import read_one_record
from cc_dagster_tests.documents.helpers import converted, documents, extract_one, response, zipped
from cc_dagster_tests.helpers import CRAWL


@pytest.mark.parametrize(
    ("name", "count", "words"),
    [("whirlwind-2024-22.warc.gz", 1, "Escopete ye un municipio"), ("head-2014-35.warc", 3, "Photo")],
)
def test_real_warc(origin, dest, real_data, name, count, words):
    """Of the four 2014 responses, one has no body, and one is plain though its header says gzip."""
    rows = documents(
        dest, extract_one(origin, dest, (real_data / "records" / name).read_bytes(), "warc", name)
    )
    assert len(rows) == count
    assert any(words in row["text"] for row in rows)
    assert not any("<div" in row["text"] for row in rows)


def test_html_is_decoded_as_a_browser_would(origin, dest):
    russian = "Москва является столицей России и самым большим городом страны, где живут миллионы людей."
    german = "Größere Städte wie München und Köln sind für ihre schönen Plätze und Straßen bekannt."
    japanese = "東京は日本の首都であり、たくさんの人々がここに住んでいます。"
    pages = [  # text, real encoding, the header's label, the page's label
        (russian, "cp1251", "windows-1251", ""),
        (russian, "koi8-r", "", "koi8-r"),
        (russian, "cp1251", "", ""),
        (german, "utf-8", "", ""),
        (german, "cp1252", "iso-8859-1", "utf-8"),
        (japanese, "shift_jis", "nonsense", "Shift_JIS"),
    ]

    records = []
    for number, (text, encoding, in_header, in_page) in enumerate(pages):
        meta = f'<meta charset="{in_page}">' * bool(in_page)
        page = f"<html><head>{meta}</head><body><nav>Menu</nav><main><p>{text}</p></main></body></html>"
        records.append(
            response(number, page.encode(encoding), "text/html" + f"; charset={in_header}" * bool(in_header))
        )
    records += [response(8, b"%PDF", "application/pdf"), response(9, b"<p>Gone</p>", "text/html", 404)]
    result = extract_one(origin, dest, zipped(*records), "warc")
    assert [row["text"] for row in documents(dest, result)] == [page[0] for page in pages]
    assert result.languages == {"rus": 3, "deu": 2, "jpn": 1}
    assert result.dropped_by_reason == {"not_html": 1, "http_status": 1}


@pytest.mark.parametrize(
    ("name", "count", "dropped"),
    [
        ("still_deflate", 4, {}),
        ("still_brotli", 4, {}),
        ("cp932", 4, {}),
        ("cp949", 4, {}),
        ("deep_divs", 3, {"too_complex": 1}),
        ("one_large_member", 4, None),
    ],
)
def test_odd_records(tmp_path, real_data, name, count, dropped):
    rows, reasons = converted(tmp_path, real_data / f"odd-records/{name}.warc.gz")
    texts = [row["text"] for row in rows]
    assert len(texts) == count and not any("\ufffd" in text for text in texts)
    assert set(reasons) == {"http_status"} if dropped is None else reasons == dropped
    assert not name.startswith("still") or sum(text.startswith("ODD") for text in texts) == 1


TEXT = "Größere Städte wie München und Köln sind für ihre schönen Plätze bekannt."
PAGE = f"<html><body><p>{TEXT}</p></body></html>".encode()
NOISE = random.Random(0).randbytes(2000)


EXTRACTORS = ["main", "markdown", "fast"]


def outcome_of(body, encoding="", extractor=None, kind="text/html", *, chunked=False, cut=False):
    """The page's text, or the reason why it has none."""
    headers = f"Content-Encoding: {encoding}\r\n" + "Transfer-Encoding: chunked\r\n" * chunked
    record = response(1, body, kind, headers=headers, more="WARC-Truncated: length\r\n" * cut)
    found = read_one_record(record, extractor)
    return getattr(found, "text", found)


def in_chunks(body, size=20):
    chunks = [body[start : start + size] for start in range(0, len(body), size)]
    return b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in [*chunks, b""])


ENCODERS = {
    "gzip": gzip.compress,
    "x-gzip": gzip.compress,
    "deflate": zlib.compress,
    "Deflate": lambda data: zlib.compress(data, wbits=-15),
    "br": lambda data: brotli.compress(data, quality=1),
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "deflate, br": lambda data: brotli.compress(zlib.compress(data)),
}


@pytest.mark.parametrize("encoding", ENCODERS)
def test_content_encodings(encoding):
    encode = ENCODERS[encoding]
    for body in (encode(PAGE), in_chunks(encode(PAGE)), PAGE):  # a crawl may store it with the codings undone
        assert outcome_of(body, encoding, chunked=True) == TEXT
    assert outcome_of(TEXT.encode(), encoding, kind="text/plain") == TEXT
    assert outcome_of(encode(PAGE + b" " * (17 << 20)), encoding) == "too_large"
    assert outcome_of(NOISE, encoding) == "not_text"


@pytest.mark.parametrize("text", ["1\n0\n5\n", "1\n0\n", "2\n10\n0\n", "cafe\nbeef\n", "0\n1\n", "12\n"])
def test_text_that_starts_like_a_chunk_is_whole(text):
    body = text.replace("\n", "\r\n").encode()
    for sent, chunked in ((body, False), (body, True), (in_chunks(body), True)):
        assert outcome_of(sent, kind="text/plain", chunked=chunked) == text


def test_chunks_may_have_extensions_and_trailers_or_be_cut():
    assert outcome_of(b"4;a=b\r\nword\r\n0\r\nExpires: 0\r\n\r\n", kind="text/plain", chunked=True) == "word"
    whole = in_chunks(b"0123456789" * 3, 16)
    for end in range(5, len(whole)):
        text = outcome_of(whole[:end], kind="text/plain", chunked=True, cut=True)
        assert text and ("0123456789" * 3).startswith(text)


def test_only_what_is_text_is_kept():
    assert outcome_of(gzip.compress(PAGE)) == outcome_of(PAGE.decode().encode("utf-16")) == TEXT
    assert outcome_of(brotli.compress(PAGE + NOISE.hex().encode())) == "not_text"
    assert outcome_of(PAGE[: PAGE.rindex("ä".encode()) + 1]).startswith("Größere Städte")


@pytest.mark.parametrize(
    "page",
    [
        "<div>" * 20_000,
        "<span><div></span>" * 20_000,
        "<div><!-- </div> -->" * 20_000,
        "<div>" * 2000 + "<p>word</p>" * 10_000,
        "".join(f"<p><b id={number}>word</p>" for number in range(2000)),
        "<p " + " ".join(f"a{number}=1" for number in range(20_000)) + ">",
        "<select>" + "<option>word" * 30_000,
        "<br>" * 500_001,
    ],
    ids=["divs", "misnested", "comments", "deep and wide", "formatting", "attributes", "options", "tags"],
)
def test_a_page_that_would_take_resiliparse_too_long_is_dropped(page):
    assert outcome_of(f"{page}word".encode(), extractor="fast") == "too_complex"


WORDS = "word " * 8
BUILT_TO_BE_SLOW = {
    "divs": "<div>" * 200_000,
    "tags": "<br>" * 500_001,
    "formatting": "".join(f"<p><b id={number}>word</p>" for number in range(30_000)),
    "attributes": "<p " + " ".join(f"a{number}='>'" for number in range(2000)) + ">",
    "attributes with slashes": "<p " + "/".join(f"a{number}" for number in range(2000)) + ">",
}


@pytest.mark.parametrize("name", BUILT_TO_BE_SLOW)
def test_a_page_that_was_built_to_be_slow_is_dropped(name):
    assert outcome_of(f"{BUILT_TO_BE_SLOW[name]}word".encode()) == "too_complex"


COMMENT = '<div class="comment"><p>A reader found that this was a very fine post.</p><script>track()</script>'
LARGE_PAGES = {  # the markup, and how often its text has `word`
    "breakable": ("<p>" + "word <wbr>" * 260, 260),
    "open comments": (f"<p>{WORDS * 9}</p>" + COMMENT * 260, 72),
    "more open comments than a browser nests": (f"<p>{WORDS * 9}</p>" + COMMENT * 700, 72),
    "open fonts": ("".join(f"<font color=#{number:06}>word " for number in range(300)), 300),
    "more open fonts": ("<font size=2><p>word</p>word<script>track()</script>" * 700, 1400),
    "novel": (f"{WORDS}<br>" * 9000, 72_000),
    "drawing": (f"<p>{WORDS}</p><svg>" + "<path d='M 1 2'/>" * 51_000 + "</svg>", 8),
    "table": ("<table>" + "<tr><td>word<td><a href=/>word</a><td>1" * 3500, 7000),
    "highlighted code": ("<pre>" + "<span class=k>word</span> <span class=n>word</span>\n" * 6000, 12_000),
    "spans": ("<table>" + "<tr><td colspan=9999 rowspan=9999>word<td>word" * 100, 200),
    "padded rows": ("<table><tr>" + "<td>word" * 100 + "<tr><td>word" * 1000, 1100),
    "pieces": ("<p>" + f"<font>{WORDS}<script></script></font>" * 10_000, 80_000),
    "nested text": ("<div>" * 300 + WORDS * 50_000, 400_000),
}


@pytest.mark.parametrize("name", LARGE_PAGES)
def test_no_ordinary_page_is_too_complex(name):
    markup, count = LARGE_PAGES[name]
    text = outcome_of(markup.encode())
    assert text.split().count("word") == count and "track" not in text


def test_a_sloppy_page_is_kept():
    page = "<table>" + "<tr><td><font size=2><span>word<td><p>word" * 3000 + "</table>"
    page += "<svg>" + "<path d='M 1 2'/>" * 30_000 + "</svg>"
    assert outcome_of(page.encode(), extractor="fast").split() == ["word"] * 6000
    assert outcome_of(page.encode()).count("word") == 6000


def in_article(markup):
    prose = "<p>This paragraph is here so that the page has enough prose to count as an article.</p>" * 5
    return f"<html><body><nav>Menu</nav><article>{prose}{markup}</article></body></html>".encode()


@pytest.mark.parametrize("extractor", EXTRACTORS)
def test_no_lone_character_is_lost(extractor):
    sentences = {
        "It is <span>\u2212</span>5": "It is \u22125",
        "It is <span> &minus;</span>6 or <span>&#x2212;</span>7": "It is \u22126 or \u22127",
        "他<b>不</b>来": "他不来",
        "<span>你们</span>和<span>我们</span>": "你们和我们",
        "Den ligger <span>på</span> bordet": "Den ligger på bordet",
        "See <span>¶</span>4": "See ¶4",
    }
    page = in_article("".join(f"<p>{markup}</p>" for markup in sentences))
    lines = outcome_of(page, extractor=extractor).replace("**", "").splitlines()
    assert list(filter(None, lines))[-len(sentences) :] == list(sentences.values())
    for markup, text in sentences.items():
        assert (
            outcome_of(f"<nav><a href=/>Home</a></nav><p>{markup}</p>".encode(), extractor=extractor) == text
        )


@pytest.mark.parametrize("extractor", EXTRACTORS)
def test_text_after_a_premature_end_is_kept(extractor):
    assert outcome_of(PAGE + b"<p>And more.</p>", extractor=extractor).endswith("And more.")


def test_main_keeps_what_belongs_to_the_text_and_no_comments():
    text = outcome_of(
        in_article(
            '<section id="copyright"><h2>Copyright</h2><p>You may copy this manual.</p></section>'
            "<p>The shop opens on <time>Monday</time> at nine.</p>"
            '<div class="comments"><p>A reader found that this was a very fine manual.</p></div>'
        )
    )
    assert text.endswith("Copyright\nYou may copy this manual.\nThe shop opens on Monday at nine.")


def test_markdown_has_headings_lists_tables_and_code():
    page = in_article(
        "<h2>Sizes</h2><ul><li>small</li><li>large</li></ul>"
        "<table><tr><th>Name</th><th>Size</th></tr><tr><td>WET</td><td>65</td></tr></table>"
        "<pre><code>if a:\n    b()</code></pre>"
    )
    text = outcome_of(page, extractor="markdown")
    for part in ("## Sizes", "- small\n- large", "| WET | 65 |", "```\nif a:\n    b()\n```"):
        assert part in text


def test_fast_has_no_alt_texts_icons_or_links_to_headings():
    page = in_article('<p>End<img alt="A cat"><i>\ue001</i><a href="#end">¶</a></p>')
    assert outcome_of(page, extractor="fast").endswith("\nEnd")


@pytest.mark.parametrize("extractor", EXTRACTORS)
def test_one_stray_byte_spoils_nothing_else(extractor):
    page = PAGE.replace(b"<body>", b"<body><!-- \xff -->")
    assert outcome_of(page, extractor=extractor, kind="text/html; charset=utf-8") == TEXT
    assert outcome_of(b"<meta charset=utf-8>" + page, extractor=extractor) == TEXT


def test_a_header_that_lies_is_believed():
    kind = "text/html; charset=iso-8859-1"
    assert outcome_of(PAGE, kind=kind).startswith("GrÃ¶ÃŸere")


@pytest.mark.parametrize(
    ("headers", "sent"),
    [
        ("Transfer-Encoding: chunked\r\n", in_chunks),
        ("Transfer-Encoding: chunked\r\n", bytes),
        ("X-Crawler-Content-Encoding: gzip\r\n", bytes),
        (
            "Content-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n",
            lambda body: in_chunks(gzip.compress(body)),
        ),
    ],
)
def test_a_gzip_file_is_given_as_the_gzip_file_that_it_is(origin, headers, sent):
    packed = gzip.compress(b"a,b\n1,2\n")
    key = f"crawl-data/{CRAWL}/segments/1/warc/one.warc.gz"
    origin.put(key, zipped(response(1, sent(packed), "application/gzip", headers=headers)))
    assert get(f"{key}:0", raw=True).body == packed
