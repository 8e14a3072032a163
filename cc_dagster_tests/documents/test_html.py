import gzip
import random
import zlib
from collections import Counter

import brotli
import pyarrow as pa
import pytest

from cc_dagster.documents.html import html_documents
from cc_dagster.documents.records import read_records
from cc_dagster_tests.documents.helpers import documents, extract_one, response, zipped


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


def test_html_in_its_real_encoding(origin, dest):
    russian = "Москва является столицей России и самым большим городом страны, где живут миллионы людей."
    german = "Größere Städte wie München und Köln sind für ihre schönen Plätze und Straßen bekannt."
    japanese = "東京は日本の首都であり、たくさんの人々がここに住んでいます。"
    pages = [  # text, real encoding, the header's label, the page's label
        (russian, "cp1251", "windows-1251", ""),
        (russian, "koi8-r", "iso-8859-1", "koi8-r"),
        (russian, "cp1251", "", ""),
        (german, "utf-8", "iso-8859-1", ""),
        (german, "cp1252", "utf-8", "iso-8859-1"),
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
def test_odd_records(real_data, name, count, dropped):
    outcomes = list(html_documents(read_records(real_data / f"odd-records/{name}.warc.gz"), name, {}, []))
    texts = [outcome.text for outcome in outcomes if not isinstance(outcome, str)]
    reasons = Counter(outcome for outcome in outcomes if isinstance(outcome, str))
    assert len(texts) == count and not any("\ufffd" in text for text in texts)
    assert set(reasons) == {"http_status"} if dropped is None else reasons == dropped
    assert not name.startswith("still") or sum(text.startswith("ODD") for text in texts) == 1


TEXT = "Größere Städte wie München und Köln sind für ihre schönen Plätze bekannt."
PAGE = f"<html><body><p>{TEXT}</p></body></html>".encode()
NOISE = random.Random(0).randbytes(2000)


def outcome_of(tmp_path, body, encoding=""):
    """The page's text, or the reason why it has none."""
    (path := tmp_path / "a.warc").write_bytes(response(1, body, headers=f"Content-Encoding: {encoding}\r\n"))
    (outcome,) = html_documents(read_records(path), "key", {}, [])
    return getattr(outcome, "text", outcome)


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
def test_content_encodings(tmp_path, encoding):
    encode = ENCODERS[encoding]
    chunked = b"%x\r\n%b\r\n0\r\n\r\n" % (len(encode(PAGE)), encode(PAGE))
    assert [outcome_of(tmp_path, body, encoding) for body in (encode(PAGE), chunked, PAGE)] == [TEXT] * 3
    assert outcome_of(tmp_path, encode(PAGE + b" " * (17 << 20)), encoding) == "too_large"
    assert outcome_of(tmp_path, NOISE, encoding) == "not_text"


def test_only_what_is_text_is_kept(tmp_path):
    assert (
        outcome_of(tmp_path, gzip.compress(PAGE))
        == outcome_of(tmp_path, PAGE.decode().encode("utf-16"))
        == TEXT
    )
    assert outcome_of(tmp_path, brotli.compress(PAGE + NOISE.hex().encode())) == "not_text"
    assert outcome_of(tmp_path, PAGE[: PAGE.rindex("ä".encode()) + 1]).startswith("Größere Städte")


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
def test_a_page_that_would_take_too_long_is_dropped(tmp_path, page):
    assert outcome_of(tmp_path, f"{page}word".encode()) == "too_complex"


def test_a_sloppy_page_is_kept(tmp_path):
    page = "<table>" + "<tr><td><font size=2><span>word<td><p>word" * 3000 + "</table>"
    page += "<svg>" + "<path d='M 1 2'/>" * 30_000 + "</svg>"
    assert outcome_of(tmp_path, page.encode()).split() == ["word"] * 6000
