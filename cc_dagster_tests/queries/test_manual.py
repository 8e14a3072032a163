import pytest

from cc_dagster_tests.helpers import CRAWL, posix_only


@posix_only
@pytest.mark.slow
def test_the_examples_of_the_manual(origin, run_page, tmp_path):
    origin.add_indexed_crawl(CRAWL)
    printed = run_page("pages.md")
    assert "Would fetch 21 pages" in printed and "18 documents kept" in printed
    assert "16 pages on 3 hosts: 6 fetched, 0 already there, 10 copied" in printed
    assert "[('https://saga-shop.example/report.pdf',), ('https://saga.example/report.pdf',)]" in printed
    assert (tmp_path / f"data/pages/crawl={CRAWL}/query=q9f086304579/query.txt").exists()
    assert list(tmp_path.glob("from-list/pages/*/*/part-00000.warc.gz"))
