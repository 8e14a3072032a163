import subprocess
import sys

import pytest

import cc_dagster
import cc_dagster.testing

OPERATIONS = """
    download download_contrib_paths download_paths extract fetch list_crawls status verify
    takedown corpus pages remove scan search get
""".split()
OTHER_NAMES = """
    BlockedError CommonCrawlComponent CommonCrawlError CommonCrawlResource Event Extraction FileDone
    IncompleteError InputError Notice Progress Report Selection Settings Snapshot Status Verification
    Takedown
    Corpus Document Feed PagesReport Query Record Removal ScanReport SearchResult WebPage open_documents
    StoredCorpus open_corpus
    build_definitions crawl_partitions news_partitions on_content_change
""".split()


def test_exports_are_exactly_the_promised_ones():
    promised = [*OPERATIONS, *(f"{name}_async" for name in OPERATIONS), *OTHER_NAMES]
    assert sorted(cc_dagster.__all__) == sorted(promised)
    assert all(getattr(cc_dagster, name) is not None for name in promised)
    assert cc_dagster.testing.__all__ == [
        "Fault",
        "Page",
        "Request",
        "StandIn",
        "make_record",
        "make_snapshot",
        "make_warc",
        "make_wet",
    ]


def imported_by(code):
    script = f"import sys\ntry:\n    {code}\nfinally:\n    print(*sys.modules, file=sys.stderr)"
    return set(subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr.split())


def test_help_imports_nothing_heavy():
    modules = imported_by("from cc_dagster.cli import main; main(['fetch', '--help'])")
    assert "cc_dagster.cli" in modules
    assert not modules & {"dagster", "aiohttp", "pyarrow", "pydantic"}


def test_the_library_does_not_import_dagster():
    modules = imported_by("from cc_dagster import fetch, extract, Snapshot")
    assert "cc_dagster.api.downloads" in modules
    assert "dagster" not in modules


def test_loading_the_definitions_is_silent_and_offline(origin):
    code = (
        "import dagster, cc_dagster.definitions as module; from cc_dagster import CommonCrawlComponent; "
        "dagster.Definitions.validate_loadable(module.defs)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert origin.requests == []


def test_the_suite_notices_a_foreign_address(violations):
    with pytest.raises(OSError, match="only loopback"):
        sys.audit("socket.getaddrinfo", "host.invalid", 443, 0, 0, 0)  # the event alone; nothing is sent
    assert violations.read_text() == "host.invalid\n"
    violations.unlink()
