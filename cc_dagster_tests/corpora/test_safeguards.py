"""What keeps an excluded page out of a later build, and out of the files that are handed over."""

import io
import json
import zipfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import cc_dagster as cc
from cc_dagster.testing import Page
from cc_dagster_tests.corpora.helpers import (
    NEW,
    NEWER,
    card,
    prose,
    store_pages,
    urls,
    versions,
    with_notices,
)
from cc_dagster_tests.corpora.test_opt_outs import CLOSED, fetch_robots, robots
from cc_dagster_tests.services import module

PAGES = {f"https://{host}.example/": prose(host, 20) for host in "abcd"}


def listing(path, *lines):
    path.write_text("\n".join(lines))
    return path


def test_a_build_that_lacks_an_exclusion_file_of_the_last_is_refused(dest, tmp_path):
    store_pages(dest, PAGES)
    first = listing(tmp_path / "first.txt", "a.example")
    second = listing(tmp_path / "second.txt", "https://b.example/", "https://b.example/unseen")
    cc.corpus(dest, "web", exclude=[first, second])
    for options in ({}, {"exclude": first}, {"exclude": first, "dry_run": True}):
        with pytest.raises(cc.InputError, match=f"--exclude {second}, .* add --reset"):
            cc.corpus(dest, "web", **options)
    assert len(versions(dest, "web")) == 1

    listing(first, "c.example")
    moved = second.rename(tmp_path / "moved.txt")
    assert urls(cc.corpus(dest, "web", exclude=[moved, first])) == {
        "https://a.example/",
        "https://d.example/",
    }
    result, notices = with_notices(dest, exclude=first, reset=True)
    assert result.documents_kept == 3
    assert f"had --exclude {moved}, and this one does not" in notices
    assert cc.corpus(dest, "web", exclude=first).documents_kept == 3


def test_a_build_that_lacks_the_opt_outs_of_the_last_is_refused(origin, dest):
    store_pages(dest, PAGES)
    fetch_robots(origin, dest, robots("a", CLOSED))
    plain = cc.corpus(dest, "web")
    careful = cc.corpus(dest, "web", opt_outs=NEWER, opt_out_agents="GPTBot,OtherBot")
    cc.corpus(dest, "web", from_lock=careful.lock_file)
    for options in ({}, {"from_lock": plain.lock_file}):
        with pytest.raises(cc.InputError, match=f"had --opt-outs {NEWER}, "):
            cc.corpus(dest, "web", **options)
    with pytest.raises(cc.InputError, match="had OtherBot among --opt-out-agents"):
        cc.corpus(dest, "web", opt_outs=NEWER)
    assert cc.corpus(dest, "web", from_lock=plain.lock_file, reset=True).data_version == plain.data_version


def in_the_clear(data):
    """All that a Parquet file holds, with the Parquet files in its cells."""
    if not data.startswith(b"PAR1"):
        return data.decode(errors="replace")
    file = pq.ParquetFile(io.BytesIO(data))
    cells = (cell for row in file.read().to_pylist() for cell in row.values())
    texts = (in_the_clear(cell) if isinstance(cell, bytes) else str(cell) for cell in cells)
    return " ".join([str(file.metadata.metadata), *texts])


def test_no_lock_file_card_or_run_tells_an_excluded_url_or_an_unmatched_line(origin, dest, tmp_path):
    pages = [f"https://example.org/{name}" for name in ("public", "secret-early", "secret-late")]
    origin.add_indexed_crawl(NEW, [Page(url) for url in pages])
    settings = origin.settings(workers=1)
    early = listing(tmp_path / "early.txt", pages[1], "https://example.org/secret-typo")
    query = cc.Query(urls=pages[1], url_prefixes="example.org/", exclude=early)
    assert cc.pages(NEW, dest, query, extract=True, extractor="fast", settings=settings).exclusions_unmatched
    result = cc.corpus(dest, "web", exclude=[early, listing(tmp_path / "late.txt", pages[2])])
    assert urls(result) == {pages[0]}
    assert "https://example.org/secret-typo" in result.exclusions_unmatched

    with zipfile.ZipFile(result.lock_file) as lock:
        held = [in_the_clear(lock.read(member)) for member in lock.namelist()]
    runs = [in_the_clear(file.read_bytes()) for file in dest.glob("runs/**/*.parquet")]
    assert len(runs) == 3 and "SITES-0" in " ".join(held)
    assert "secret" not in " ".join([*held, *runs, card(result)])
    rebuilt = cc.corpus(tmp_path / "copy", "web", from_lock=result.lock_file, settings=settings)
    assert rebuilt.data_version == result.data_version


@pytest.mark.slow
def test_the_sample_of_dropped_rows_is_masked_as_the_corpus_is(dest, without_workers):
    module("datatrove")
    from datatrove.pipeline.filters.base_filter import BaseFilter
    from datatrove.pipeline.formatters import PIIFormatter

    class WithoutNames(BaseFilter):
        def filter(self, document):
            document.text = document.text.replace("Jo Bloggs", "someone")
            return True

    store_pages(dest, {url: f"Jo Bloggs, jo@{url[8]}-mail.net" for url in PAGES})
    filters = {
        "no_b": lambda one: "b" * ("//b" in one.url) or None,
        "pii": PIIFormatter(),
        "own": WithoutNames(),
    }
    result = cc.corpus(dest, "web", where="host != 'a.example'", filters=filters)
    sample = [json.loads(line) for line in Path(result.sample_file).read_text().splitlines()]
    assert [(row["step"], row["text"]) for row in sample] == [
        ("where", "someone, email@example.com"),
        ("no_b", "someone, email@example.com"),
    ]
