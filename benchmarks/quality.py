"""How right the text is, on real pages whose right text is known.

The tests import this module, so it needs nothing beyond their packages.
"""

import gzip
import json
import re
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

import pyarrow.parquet as pq
import trafilatura
import turbohtml
from markdown_it import MarkdownIt
from resiliparse.extract.html2text import extract_plain_text

from cc_dagster import corpus
from cc_dagster.documents.document import Document
from cc_dagster.documents.extractors import names
from cc_dagster.documents.reading.page_reader import PageReader
from cc_dagster.documents.reading.payloads import decode
from cc_dagster.documents.reading.responses import Response, responses_in
from cc_dagster.sources.records import read_records
from cc_dagster.testing import make_snapshot

if TYPE_CHECKING:
    from benchmarks.sandbox import Lab

SETS = ("mixed", "sites", "dated")


class Page(NamedTuple):
    record: bytes
    response: Response
    right: dict[str, Any]

    @property
    def html(self) -> str:
        return decode(self.response.payload, self.response.header("content-type"), self.response.document.url)


def read_pages(folder: Path, name: str) -> list[Page]:
    archive = folder / f"{name}.warc.gz"
    if not archive.is_file():
        sys.exit(f"{archive} is missing. Name the folder of real pages with --real-pages.")
    with gzip.open(folder / f"{name}.jsonl.gz") as lines:
        right = {line["url"]: line for line in map(json.loads, lines)}
    whole = archive.read_bytes()
    pages = []
    for response in responses_in(read_records(archive), name, {}, ()):
        document = response.document
        record = gzip.decompress(whole[document.offset : document.offset + document.length])
        pages.append(Page(record, response, right[document.url]))
    return pages


def f1(text: str, right: str) -> float:
    """Of the two bags of lower-cased words."""
    found, wanted = (Counter(re.findall(r"\w+", each.lower())) for each in (text, right))
    return 2 * (found & wanted).total() / ((found.total() + wanted.total()) or 1)


def _words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.lower()))


def _lines(code: str) -> str:
    return "\n".join(line.rstrip() for line in code.replace("\xa0", " ").splitlines()).strip("\n")


def score_structure(page: Page, markdown: str) -> Counter[str]:
    """How many of the right text's listings and headings there are, and how many a CommonMark parser finds.

    The right text is plain. So they are the page's <pre> elements that it holds, and its headings that are a
    line of it. A listing must be found line for line, with its indentation.
    """
    tree = turbohtml.parse(page.html).remove("script, style, svg, template, pre button")
    for line_break in tree.select("br"):
        line_break.replace_with(turbohtml.Text("\n"))
    whole = f" {_words(page.right['text'])} "
    lines = set(map(_words, page.right["text"].splitlines())) - {""}
    listings = {_lines(each.text) for each in tree.select("pre") if re.search(r"[^\W\d]", each.text)}
    listings = {code for code in listings if f" {_words(code)} " in whole}
    headings = {_words(each.text) for each in tree.select("h1, h2, h3, h4, h5, h6")} & lines
    parsed = turbohtml.parse(MarkdownIt("commonmark").render(markdown))
    return Counter(
        {
            "listings": len(listings),
            "listings found": len(listings & {_lines(each.text) for each in parsed.select("pre")}),
            "headings": len(headings),
            "headings found": len(
                headings & {_words(each.text) for each in parsed.select("h1, h2, h3, h4, h5, h6")}
            ),
        }
    )


def score_snippets(page: Page, text: str) -> Counter[str]:
    """Of the snippets that must be in the text and those that must not, how many are."""
    text = " ".join(text.split())
    scores: Counter[str] = Counter()
    for kind in ("with", "without"):
        scores[kind] = len(page.right[kind])
        scores[f"{kind} found"] = sum(" ".join(snippet.split()) in text for snippet in page.right[kind])
    return scores


def our_document(page: Page, extractor: str, details: bool = False) -> Document:
    """A lost page has no text."""
    with PageReader(names.own_version(extractor), details=details) as reader:
        found = reader.read(page.response)
    return page.response.document if isinstance(found, str) else found


def score_details(pages: Sequence[Page], found: Sequence[tuple[str | None, object]]) -> Counter[str]:
    """`found` has each page's title and date. A title may differ in case and in the spaces around it."""
    scores: Counter[str] = Counter()
    for page, (title, published) in zip(pages, found, strict=True):
        if page.right.get("title"):
            scores["titles"] += 1
            scores["titles right"] += (title or "").casefold() == page.right["title"].strip().casefold()
        if page.right.get("published"):
            scores["dates"] += 1
            scores["dates right"] += str(published) == page.right["published"]
            scores["dates wrong"] += published is not None and str(published) != page.right["published"]
    return scores


EXTRACTORS: dict[str, Callable[[Page], str | None]] = {
    "main": lambda page: our_document(page, "main").text,
    "markdown": lambda page: our_document(page, "markdown").text,
    "fast": lambda page: our_document(page, "fast").text,
    "trafilatura": lambda page: trafilatura.extract(page.html, include_comments=False),
    "trafilatura, favor_precision": lambda page: trafilatura.extract(  # datatrove's default
        page.html, include_comments=False, favor_precision=True
    ),
    "resiliparse": lambda page: extract_plain_text(page.html, main_content=True, list_bullets=False),
}


def beside_the_libraries(lab: "Lab") -> None:
    """The F1 by words on real pages, their code and headings, and pages a second of one core's CPU time"""
    sets = {name: read_pages(lab.real_pages, name) for name in ("mixed", "sites")}
    scores: dict[tuple[str, str], list[float]] = {(tool, name): [] for tool in EXTRACTORS for name in sets}
    seconds = {tool: [0.0] * lab.rounds for tool in EXTRACTORS}
    for number in range(lab.rounds):
        for name, pages in sets.items():
            for page in pages:  # the tools take turns, so that a busy machine slows them all alike
                for tool, extract in EXTRACTORS.items():
                    started = time.process_time()
                    text = extract(page)
                    seconds[tool][number] += time.process_time() - started
                    scores[tool, name].append(f1(text or "", page.right["text"]))
    count = sum(map(len, sets.values()))
    print("| extractor | F1, mixed | F1, sites | pages a second |\n|---|---|---|---|")
    for tool in EXTRACTORS:
        means = " | ".join(f"{statistics.mean(scores[tool, name]):.3f}" for name in sets)
        print(f"| {tool} | {means} | {count / statistics.median(seconds[tool]):.1f} |")
    _print_structure(sets)
    dated = read_pages(lab.real_pages, "dated")
    _print_snippets(dated)
    _print_details(dated)


def _print_structure(sets: dict[str, list[Page]]) -> None:
    writers = {
        "markdown": EXTRACTORS["markdown"],
        "trafilatura": lambda page: trafilatura.extract(
            page.html, include_comments=False, output_format="markdown"
        ),
    }
    print("\n| Markdown by | set | code blocks found | headings found |\n|---|---|---|---|")
    for tool, write in writers.items():
        for name, pages in sets.items():
            found = sum((score_structure(page, write(page) or "") for page in pages), Counter())
            cells = (
                f"{found[f'{kind} found']:,} of {found[kind]:,} ({found[f'{kind} found'] / found[kind]:.1%})"
                for kind in ("listings", "headings")
            )
            print(f"| {tool} | {name} | {' | '.join(cells)} |")


def _print_snippets(pages: Sequence[Page]) -> None:
    for tool in ("main", "trafilatura"):
        found = sum((score_snippets(page, EXTRACTORS[tool](page) or "") for page in pages), Counter())
        print(f"snippets, {tool}:", dict(found))


def _print_details(pages: Sequence[Page]) -> None:
    ours = [our_document(page, "main", details=True) for page in pages]
    theirs = [trafilatura.extract_metadata(page.html, page.right["url"], extensive=False) for page in pages]
    print("--details:", dict(score_details(pages, [(found.title, found.published) for found in ours])))
    print("trafilatura:", dict(score_details(pages, [(found.title, found.date) for found in theirs])))


def boilerplate_scores(folder: Path, destination: Path, **steps: Any) -> tuple[float, float]:
    """The F1 of a corpus of the pages' whole texts: of those that share a host with another, and of all."""
    with gzip.open(folder / "sites-whole.json.gz") as file:
        whole = json.load(file)
    with gzip.open(folder / "sites.jsonl.gz") as lines:
        right = {line["url"]: line["text"] for line in map(json.loads, lines)}
    make_snapshot(destination, [{"url": url, "text": text} for url, text in whole.items()])
    rows = pq.read_table(corpus(destination, "sites", **{"dedup": "none"} | steps).locations[0])
    kept = dict(zip(rows["url"].to_pylist(), rows["text"].to_pylist(), strict=True))
    scores = {url: f1(kept.get(url, ""), right[url]) for url in whole}
    hosts = Counter(urlsplit(url).hostname for url in whole)
    paired = [score for url, score in scores.items() if hosts[urlsplit(url).hostname] > 1]
    return statistics.mean(paired), statistics.mean(scores.values())


def without_boilerplate(lab: "Lab") -> None:
    """The F1 by words of real pages' whole text, as WET has it, with and without --strip-boilerplate"""
    print("| steps | F1, pages that share a host | F1, all pages |\n|---|---|---|")
    for steps in ({}, {"strip_boilerplate": True}, {"strip_boilerplate": True, "dedup": "near"}):
        paired, every = boilerplate_scores(lab.real_pages, lab.folder / "runs" / "boilerplate", **steps)
        print(f"| {steps or 'none'} | {paired:.3f} | {every:.3f} |")
