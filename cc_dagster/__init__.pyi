from .api.corpus import corpus as corpus, corpus_async as corpus_async, open_corpus as open_corpus
from .api.crawls import list_crawls as list_crawls, list_crawls_async as list_crawls_async
from .api.downloads import (
    download as download,
    download_async as download_async,
    fetch as fetch,
    fetch_async as fetch_async,
)
from .api.extraction import extract as extract, extract_async as extract_async
from .api.feed import Feed as Feed, open_documents as open_documents
from .api.inspection import (
    status as status,
    status_async as status_async,
    verify as verify,
    verify_async as verify_async,
)
from .api.pages import pages as pages, pages_async as pages_async
from .api.path_lists import (
    download_contrib_paths as download_contrib_paths,
    download_contrib_paths_async as download_contrib_paths_async,
    download_paths as download_paths,
    download_paths_async as download_paths_async,
)
from .api.removal import remove as remove, remove_async as remove_async
from .api.scanning import scan as scan, scan_async as scan_async
from .api.searching import (
    get as get,
    get_async as get_async,
    search as search,
    search_async as search_async,
)
from .api.takedown import takedown as takedown, takedown_async as takedown_async
from .core.errors import (
    BlockedError as BlockedError,
    CommonCrawlError as CommonCrawlError,
    IncompleteError as IncompleteError,
    InputError as InputError,
)
from .core.events import Event as Event, FileDone as FileDone, Notice as Notice, Progress as Progress
from .core.reports.corpus import Corpus as Corpus
from .core.reports.download import Report as Report
from .core.reports.extraction import Extraction as Extraction
from .core.reports.pages import PagesReport as PagesReport
from .core.reports.removal import Removal as Removal
from .core.reports.scan import ScanReport as ScanReport
from .core.reports.search import SearchResult as SearchResult, WebPage as WebPage
from .core.reports.takedown import Takedown as Takedown
from .core.settings import Settings as Settings
from .core.version import __version__ as __version__
from .corpora.stored import StoredCorpus as StoredCorpus
from .crawls.selection import Selection as Selection
from .documents.document import Document as Document
from .inventory.status import Status as Status
from .inventory.verification import Verification as Verification
from .orchestration.automation.condition import on_content_change as on_content_change
from .orchestration.component import CommonCrawlComponent as CommonCrawlComponent
from .orchestration.factory import build_definitions as build_definitions
from .orchestration.partitions import crawl_partitions as crawl_partitions, news_partitions as news_partitions
from .orchestration.resource import CommonCrawlResource as CommonCrawlResource
from .queries.query import Query as Query
from .store.snapshot import Snapshot as Snapshot
from .tables.record import Record as Record
