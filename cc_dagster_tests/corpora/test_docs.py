import pytest

from cc_dagster_tests.corpora.helpers import NEW, OLD, versions
from cc_dagster_tests.helpers import posix_only


@posix_only
@pytest.mark.slow
def test_the_page_on_corpora(origin, run_page, tmp_path):
    for crawl in (OLD, NEW):
        origin.add_crawl(crawl)
    assert "'few_words@1': " in run_page("corpus.md")
    assert len(versions(tmp_path / "data", "nordic")) == 1
    assert versions(tmp_path / "copy", "nordic") == versions(tmp_path / "data", "nordic")
