"""PDFs and plain text."""

import gzip

import psutil
import pytest

from cc_dagster import InputError
from cc_dagster.documents.extractors import pdf
from cc_dagster.documents.reading.page_reader import read_one_record
from cc_dagster_tests.documents.helpers import converted, make_pdf, response, zipped

PDF = "application/pdf"
REPORT = make_pdf("The first page of the report.", "And its second page.")
REPORT_TEXT = "The first page of the report.\n\nAnd its second page."
MIXED = zipped(
    response(1, b"<p>A page</p>"),
    response(2, REPORT, PDF),
    response(3, "Größe\r\n<b>kept</b>".encode("cp1252"), "text/plain; charset=iso-8859-1"),
    response(4, b"\x89PNG", "image/png"),
)


@pytest.mark.parametrize(
    ("mime", "texts", "dropped"),
    [
        ((), ["A page"], {"not_html": 3}),
        ("application/pdf,text/plain", [REPORT_TEXT, "Größe\n<b>kept</b>"], {"other_type": 2}),
        (["TEXT/*"], ["A page", "Größe\n<b>kept</b>"], {"other_type": 2}),
    ],
)
def test_only_the_named_types_give_documents(tmp_path, mime, texts, dropped):
    rows, reasons = converted(tmp_path, MIXED, mime=mime)
    assert ([row["text"] for row in rows], reasons) == (texts, dropped)


@pytest.mark.parametrize(
    ("subset", "options", "words"),
    [
        ("warc", {"mime": "image/png"}, "no text from image/png"),
        ("warc", {"mime": "pdf"}, "not a type"),
        ("warc", {"extractor": "best"}, "main, markdown or fast"),
        ("wet", {"mime": PDF}, "--mime does nothing"),
        ("wet", {"extractor": "fast"}, "--extractor does nothing"),
    ],
)
def test_an_option_that_cannot_work_is_refused(tmp_path, subset, options, words):
    with pytest.raises(InputError, match=words):
        converted(tmp_path, MIXED, subset, **options)


def test_each_pdf_without_text_has_its_reason(tmp_path):
    lock = b"/Encrypt<</Filter/Standard/V 1/R 2/P -1/O(%b)/U(%b)>>/ID[(a)(a)]" % (b"o" * 32, b"u" * 32)
    records = [
        response(1, REPORT[:-200], PDF),
        response(2, REPORT, PDF, more="WARC-Truncated: length\r\n"),
        response(3, make_pdf("Secret", trailer=lock), PDF),
        response(4, make_pdf(""), PDF),
        response(5, b"%PDF-1.4 nonsense %%EOF", PDF),
        response(
            6,
            gzip.compress(REPORT),
            "application/octet-stream",
            more=f"WARC-Identified-Payload-Type: {PDF}\r\n",
        ),
        response(7, bytes(range(256)) * 9, "text/plain"),
    ]
    rows, reasons = converted(tmp_path, zipped(*records), mime=[PDF, "text/plain"], details=True)
    assert reasons == {
        "pdf_truncated": 2,
        "pdf_encrypted": 1,
        "pdf_no_text": 1,
        "pdf_damaged": 1,
        "not_text": 1,
    }
    (row,) = rows
    assert (row["text"], row["title"], row["author"]) == (REPORT_TEXT, "A report", None)
    assert (row["mime"], row["language"], row["published"]) == (PDF, "eng", None)


def test_a_pdf_that_hangs_the_library_costs_only_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(pdf, "_CPU_SECONDS", 0.3)
    before = psutil.Process().children()
    records = [
        response(1, REPORT, PDF),
        response(2, make_pdf("Endless", nesting=12), PDF),
        response(3, REPORT, PDF),
    ]
    rows, reasons = converted(tmp_path, zipped(*records), mime=PDF)
    assert ([row["text"] for row in rows], reasons) == ([REPORT_TEXT] * 2, {"pdf_failed": 1})
    assert psutil.Process().children() == before


def test_a_hyphen_at_a_lines_end_stays_unless_the_text_has_the_word_without():
    lines = ["A well-", "known harbour, see https://example.org/pier-", "plan for the har-", "bour today."]
    pdf = make_pdf(")Tj 0 -14 Td(".join(lines))
    text = read_one_record(response(1, pdf, PDF)).text
    assert text == "A well-\nknown harbour, see https://example.org/pier-plan for the harbour today."


def test_arabic_words_are_not_reversed(real_data):
    pdf = (real_data / "text-cases/arabic.pdf").read_bytes()
    assert read_one_record(response(1, pdf, PDF)).text.splitlines() == [
        "قرر مجلس الميناء إصلاح الرصيف الشمالي قبل الشتاء.",
        "لا يمكن للسفن الاقتراب خلال عام 2025 من الرصيف.",
    ]
