import pytest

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
