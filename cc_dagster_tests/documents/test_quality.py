"""A few of the real pages. `python -m benchmarks quality` scores them all."""

from collections import Counter
from statistics import mean

import pytest

from benchmarks.quality import EXTRACTORS, f1, our_document, read_pages, score_details, score_structure


@pytest.fixture(scope="module")
def pages(real_data):
    return read_pages(real_data / "real-pages", "mixed")[::8]


@pytest.mark.parametrize(("extractor", "least"), [("main", 0.905), ("fast", 0.855)])
def test_the_text_is_as_right_as_it_was(pages, extractor, least):
    assert mean(f1(EXTRACTORS[extractor](page), page.right["text"]) for page in pages) >= least


def test_a_parser_finds_the_code_and_the_headings(real_data):
    pages = [
        page for page in read_pages(real_data / "real-pages", "mixed") if b"<pre" in page.response.payload
    ]
    found = sum((score_structure(page, EXTRACTORS["markdown"](page)) for page in pages), Counter())
    assert (
        found["listings found"] == found["listings"] > 0 and found["headings found"] > 0.9 * found["headings"]
    )


def test_a_page_gives_the_same_text_whatever_came_before(pages):
    texts = [our_document(page, "markdown").text for page in [pages[0], pages[1], *[pages[0]] * 3]]
    assert texts[0] and texts[2:] == [texts[0]] * 3


def test_titles_and_dates_are_as_right_as_they_were(real_data):
    dated = read_pages(real_data / "real-pages", "dated")[::4]
    documents = [our_document(page, "fast", details=True) for page in dated]
    scores = score_details(dated, [(document.title, document.published) for document in documents])
    assert scores["titles right"] >= 29 and scores["dates right"] >= 29 and scores["dates wrong"] <= 2, scores
