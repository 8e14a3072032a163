"""What a page says about itself: its title, its author and its date. A wrong value is worse than none."""

from dataclasses import replace

from turbohtml import Document as Tree

from cc_dagster.documents.document import Document
from cc_dagster.documents.extractors.details.authors import author_of
from cc_dagster.documents.extractors.details.dates import publication_date
from cc_dagster.documents.extractors.details.statements import read_statements
from cc_dagster.documents.extractors.details.titles import title_of


def with_details(document: Document, tree: Tree) -> Document:
    """It leaves the tree as it is."""
    page = read_statements(tree, document.url)
    return replace(
        document,
        title=title_of(page),
        author=author_of(page),
        published=publication_date(page, document.date),
    )
