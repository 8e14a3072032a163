"""From a response to its document, with the extractor that its type and the recipe call for.

Each extractor is imported when it is first needed, so that a worker loads only its own libraries.
"""

import io
import re
from dataclasses import replace
from typing import Self

from turbohtml import Document as Tree

from cc_dagster.core.gzips import GZIP_MAGIC
from cc_dagster.documents.document import Document
from cc_dagster.documents.extractors import names
from cc_dagster.documents.extractors.details import with_details
from cc_dagster.documents.extractors.languages import detect_languages
from cc_dagster.documents.extractors.opt_outs import opt_outs
from cc_dagster.documents.extractors.pdf import PdfReader
from cc_dagster.documents.extractors.trees import meta_fields, parse_page
from cc_dagster.documents.reading.payloads import body_of, decode
from cc_dagster.documents.reading.responses import Response, responses_in, unwanted_type, with_languages
from cc_dagster.documents.reading.text import BAD_RECORD_ERRORS, DocumentOrReason, NotADocument
from cc_dagster.sources.records import records_in

_META = re.compile(r"<meta\s[^<>]*+>", re.IGNORECASE)


class PageReader:
    """`version` is an extractor's own, such as `main/2`. Without `types` it reads only HTML."""

    def __init__(self, version: str, types: tuple[str, ...] = (), *, details: bool = False) -> None:
        self._version = version
        self._types = types
        self._details = details
        self._pdfs = PdfReader()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._pdfs.close()

    def read(self, response: Response) -> DocumentOrReason:
        try:
            document = self._with_text(response)
        except NotADocument as reason:
            return str(reason)
        if not document.text or document.text.isspace():
            return "empty"
        return document if document.languages else with_languages(document, detect_languages(document.text))

    def _with_text(self, response: Response) -> Document:
        document = replace(response.document, opt_out=opt_outs(response.headers))
        body = body_of(response.payload, response.headers, truncated=bool(document.truncated))
        if body.startswith(GZIP_MAGIC):  # no page and no PDF starts so: the server left out its header
            body = body_of(body, [("content-encoding", "gzip")])
        if not document.mime:
            document = replace(document, mime=self._sniffed_type(body))
        if document.mime == names.PDF:
            return self._from_pdf(document, body)
        try:
            return self._from_characters(document, body, response)
        except RecursionError:
            raise NotADocument("too_complex") from None
        except (*BAD_RECORD_ERRORS, TypeError, AttributeError):  # one odd page must not fail its whole source
            raise NotADocument("bad_record") from None

    def _sniffed_type(self, body: bytes) -> str:
        if names.PDF in self._types and body.startswith(b"%PDF-"):
            return names.PDF
        if "text/html" in (self._types or names.HTML_TYPES) and b"<html" in body[:4096].lower():
            return "text/html"
        raise unwanted_type(self._types)

    def _from_pdf(self, document: Document, body: bytes) -> Document:
        pdf = self._pdfs.read(body, bool(document.truncated))
        if isinstance(pdf, str):
            raise NotADocument(pdf)
        return replace(document, text=pdf.text, title=pdf.title, author=pdf.author)

    def _from_characters(self, document: Document, body: bytes, response: Response) -> Document:
        page = decode(body, response.header("content-type"), document.url)
        if document.mime == names.PLAIN_TEXT:
            return replace(document, text=page.replace("\r\n", "\n"))
        if names.without_version(self._version) == "fast":
            return self._by_resiliparse(document, page, response)
        from cc_dagster.documents.extractors.main_text import main_text

        tree = parse_page(page)
        document = self._described(document, tree, response)
        return replace(
            document, text=main_text(tree, markdown=names.without_version(self._version) == "markdown")
        )

    def _by_resiliparse(self, document: Document, page: str, response: Response) -> Document:
        from cc_dagster.documents.extractors.fast_text import fast_text

        document = replace(document, text=fast_text(page))
        metas = parse_page("".join(_META.findall(page)))  # it spares most pages a second parse
        if self._details or opt_outs(meta_fields(metas)):
            try:
                return self._described(document, parse_page(page), response)
            except NotADocument:
                return replace(document, opt_out=opt_outs([*response.headers, *meta_fields(metas)]))
        return document

    def _described(self, document: Document, tree: Tree, response: Response) -> Document:
        document = replace(document, opt_out=opt_outs([*response.headers, *meta_fields(tree)]))
        return with_details(document, tree) if self._details else document


def read_one_record(record: bytes, extractor: str | None = None) -> DocumentOrReason:
    """The document of one response record, gzipped or not, of any type that can be read.

    Raises:
        InputError: There is no such extractor.
        DamagedSource: The bytes are not a whole WARC record.
    """
    version = names.own_version(extractor)
    responses = responses_in(records_in(io.BytesIO(record)), "", {}, names.READABLE_TYPES)
    response = next(responses, "not_a_response")
    if isinstance(response, str):
        return response
    with PageReader(version, names.READABLE_TYPES) as reader:
        return reader.read(response)
