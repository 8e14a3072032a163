"""The extractors `main` and `markdown`.

A page is cut into blocks, trafilatura tells where among them the main content lies, and those blocks are
written as the page has them.
"""

from turbohtml import Document

from cc_dagster.documents.extractors.main_text.choosing import main_content
from cc_dagster.documents.extractors.main_text.cutting import cut_into_blocks
from cc_dagster.documents.extractors.main_text.writing import as_markdown, as_plain_text


def main_text(tree: Document, *, markdown: bool = False) -> str:
    """The main content of a page. It changes the tree."""
    blocks = main_content(cut_into_blocks(tree))
    return as_markdown(blocks) if markdown else as_plain_text(blocks)
