"""A feed hands out each record once, and says what is wrong."""

import io
import shutil
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cc_dagster as cc
from cc_dagster.store.folder import Folder
from cc_dagster.testing import make_snapshot
from cc_dagster_tests.helpers import cli, place
from cc_dagster_tests.inventory.helpers import (
    NEW,
    OLD,
    get_site,
    get_site_but_for_one,
    publish_site,
    take,
    url,
)


def test_an_edited_query_gives_only_its_new_records(origin, dest):
    publish_site(origin, NEW)
    feed = cc.Feed(dest, "index")
    get_site(NEW, dest, 0)
    assert take(feed) == [url(1), url(2), url(3)]
    get_site(NEW, dest, 0, 1)
    with feed.read() as batch:
        assert len(batch) == 0
    get_site(NEW, dest, 1)
    with feed.read() as batch:
        assert duckdb.read_parquet(batch.locations, hive_partitioning=True).select(
            "url, crawl"
        ).fetchall() == [(url(0), NEW)]
    assert take(feed) == []
    assert take(cc.Feed(dest, "late")) == [url(0), url(2), url(3)]
    stepwise = [take(cc.Feed(dest, "stepwise"), limit=1) for _ in range(3)]
    assert stepwise == [[url(0), url(2), url(3)], [], []]
    cc.remove(dest, only="documents")
    assert not Path(batch.locations[0]).exists()


def test_records_that_a_file_gains_are_handed_out(origin, dest):
    rows = publish_site(origin, NEW)
    get_site_but_for_one(origin, NEW, dest, rows)
    assert len(take(cc.Feed(dest, "index"))) == 3
    get_site(NEW, dest)
    assert take(cc.Feed(dest, "index")) == [rows[0]["url"]]


@pytest.mark.parametrize("whole_files_first", [False, True])
def test_a_record_comes_once_from_pages_and_from_its_whole_file(origin, dest, whole_files_first):
    rows = publish_site(origin, NEW, 2)
    steps = [lambda: get_site(NEW, dest), lambda: cc.extract([rows[0]["warc_filename"]], dest)]
    taken = []
    for step in reversed(steps) if whole_files_first else steps:
        step()
        taken += take(cc.Feed(dest, "index"))
    assert sorted(taken) == [url(0), url(1)]


@pytest.mark.parametrize("documents_are_removed", [False, True])
def test_a_cursor_of_the_last_release_keeps_its_place(origin, dest, documents_are_removed):
    publish_site(origin, NEW, 3)
    (file,) = cc.Snapshot(dest, get_site(NEW, dest, 0).extraction.data_version).to_arrow().to_pylist()
    row = {"source": file["sources"][0]["path"], "path": file["path"], "committed_at": 1}
    cursor = io.BytesIO()
    pq.write_table(pa.Table.from_pylist([row], metadata={"cc_dagster.format_version": "1"}), cursor)
    place(dest / ".cc-dagster/feeds/index/cursor.parquet", cursor.getvalue())
    if documents_are_removed:
        cc.remove(dest, only="documents")
    get_site(NEW, dest, 1)
    assert take(cc.Feed(dest, "index")) == [url(0)]


@pytest.mark.parametrize("name", ["cursor.parquet", "journal"])
def test_a_damaged_cursor_is_named_with_advice_that_works(dest, name):
    for text in ("one", "two"):
        make_snapshot(dest, [text])
    had = take(cc.Feed(dest, "index"), "text", limit=1 if name == "journal" else None)
    (path,) = dest.glob(
        ".cc-dagster/journals/cursors/*/*" if name == "journal" else f".cc-dagster/cursors/*/{name}"
    )
    path.write_bytes(path.read_bytes()[:-9])

    (problem,) = cc.status(dest).problems
    assert str(path) in problem and "or delete it" in problem
    assert list(cc.verify(dest).damaged.values()) == [problem]
    with pytest.raises(cc.InputError) as error:
        take(cc.Feed(dest, "index"))
    assert str(error.value) == problem
    path.unlink()
    assert set(had) <= set(take(cc.Feed(dest, "index"), "text")) and cc.status(dest).problems == []


@pytest.mark.slow
def test_the_command_gives_no_other_advice_for_a_cursor(dest):
    place(dest / ".cc-dagster/cursors/index/cursor.parquet", b"torn")
    make_snapshot(dest, ["one"])
    printed = cli("verify", dest, status=1).stdout
    assert "or delete it" in printed and "Run the" not in printed


def test_crawls_are_named_as_everywhere_else(dest):
    held = ["CC-MAIN-2024-10", OLD, NEW]
    for crawl in [*held, "CC-NEWS-2024-05"]:
        make_snapshot(dest, [crawl], crawl=crawl)
    for number, (text, expected) in enumerate(
        {
            "latest": [NEW],
            "last:2": [OLD, NEW],
            f"CC-MAIN-2023-50..{OLD}": held[:2],
            f"{OLD}..latest,news": [OLD, NEW, "CC-NEWS-2024-05"],
            "CC-MAIN-2025-05..latest": [],
            "CC-NEWS-2024-01..CC-NEWS-2024-06": ["CC-NEWS-2024-05"],
        }.items()
    ):
        assert take(cc.Feed(dest, f"c{number}", crawls=text), "text") == expected
    for text in ("last:x", f"{NEW}..{OLD}", "a..latest"):
        with pytest.raises(cc.InputError):
            cc.Feed(dest, "index", crawls=text)


def test_an_unknown_recipe_warns_and_a_nested_read_is_refused(dest):
    make_snapshot(dest, ["one"])
    with pytest.warns(
        UserWarning, match=f"no recipe r00000000000. It has {cc.status(dest).documents[0].name}"
    ):
        assert take(cc.Feed(dest, "index", recipe="r00000000000")) == []
    with cc.Feed(dest, "index").read(), pytest.raises(cc.InputError, match="still open here"):
        take(cc.Feed(dest, "index"))


def test_a_backlog_is_worked_off_without_looking_at_it_all_again(dest, monkeypatch):
    texts = [str(number) for number in range(7)]
    paths = {make_snapshot(dest, [text]).locations[0]: text for text in texts}
    monkeypatch.setattr("cc_dagster.feeds.backlog._FILES_IN_A_PIECE", 3)
    taken = take(cc.Feed(dest, "index"), "text", limit=2)
    listed = []
    real_list = Folder.list
    with monkeypatch.context() as patch:
        patch.setattr(Folder, "list", lambda self, folder: listed.append(folder) or real_list(self, folder))
        with pytest.raises(ZeroDivisionError), cc.Feed(dest, "index").read(limit=2):
            1 / 0  # noqa: B018
        taken += take(cc.Feed(dest, "index"), "text", limit=2)
    assert listed and not [folder for folder in listed if folder.startswith("documents")]

    gone = sorted(paths)[4]
    shutil.move(gone, dest / "away")
    with pytest.warns(UserWarning, match="holds back 1"):
        taken += take(cc.Feed(dest, "index"), "text", limit=2)
    shutil.move(dest / "away", gone)
    taken += take(cc.Feed(dest, "index"), "text", limit=2)
    assert sorted(taken) == texts and take(cc.Feed(dest, "index"), limit=2) == []
