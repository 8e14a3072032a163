"""The records of earlier releases are converted once, whatever happens meanwhile."""

import shutil
from pathlib import Path

import pytest

from cc_dagster.migration import open_destination


@pytest.mark.parametrize("name", ["152eee4/tree", "152eee4/killed", "09a8f89/later", "d259202/web/sites"])
def test_a_preview_shows_the_files_that_the_migration_leaves(name, tmp_path):
    commit, _, folder = name.partition("/")
    shutil.unpack_archive(Path(__file__).with_name(f"{commit}.tar.gz"), tmp_path, filter="data")
    a = open_destination(tmp_path / folder, writes=False).list(".cc-dagster")
    b = open_destination(tmp_path / folder, writes=True).list(".cc-dagster")
    assert {p for p in a if "/locks/" not in p} == {p for p in b if "/locks/" not in p}
