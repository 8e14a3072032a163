import json

import pytest

from cc_dagster import (
    IncompleteError,
    InputError,
    Query,
    Selection,
    Settings,
    corpus,
    download,
    extract,
    fetch,
    pages,
    remove,
    status,
    verify,
)
from cc_dagster.api.inventory import take_inventory
from cc_dagster.inventory.retention import remove_snapshots
from cc_dagster.store import open_store
from cc_dagster.store.folder import Folder
from cc_dagster.store.manifest import Manifest, Row
from cc_dagster.store.targets import Target, removed_targets, was_removed
from cc_dagster.testing import Fault
from cc_dagster_tests.helpers import CRAWL, cli, manifest, place, staged

OLDER, OLDEST = "CC-MAIN-2024-18", "CC-MAIN-2024-10"
FILES = Target("download", CRAWL, "wet")


def fill(origin, destination, *crawls, subset="wet", files=2):
    keys = [origin.add_crawl(crawl, subset, files=files) for crawl in crawls]
    return keys, [fetch(crawl, subset, destination).data_version for crawl in crawls]


def held(destination):
    return [(one.crawl, one.subset) for one in status(destination).manifests]


def tree(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def leave_a_partial_file(origin, dest, crawl):
    (key,) = origin.add_crawl(crawl, files=1, documents=50)
    origin.script(key, Fault(cut_after=500))
    with pytest.raises(IncompleteError):
        fetch(crawl, "wet", dest, settings=Settings(retries=0))


@pytest.mark.parametrize("where", ["folder", pytest.param("bucket", marks=pytest.mark.slow)])
def test_removing_a_crawl(origin, dest, where, request):
    store = open_store(dest if where == "folder" else request.getfixturevalue("bucket"))
    (_, keys), (_, version) = fill(origin, store.root, OLDER, CRAWL)
    store.write(own_file := f"{keys[0]}.notes", b"mine")
    preview = remove(store.root, crawl=CRAWL.lower(), dry_run=True)
    assert (preview.files, preview.bytes) == (2, sum(len(origin.get(key)) for key in keys))
    assert preview.broken_snapshots == [version] and len(store.sizes(keys)) == 2

    assert remove(store.root, crawl=CRAWL) == preview
    assert list(store.list(f"crawl-data/{CRAWL}")) == [own_file]
    assert held(store.root) == [(OLDER, "wet")] and removed_targets(store) == {FILES}
    assert status(store.root).problems == [] and verify(store.root).damaged == {}
    assert remove(store.root, crawl=CRAWL).files == 0
    assert fetch(CRAWL, "wet", store.root).data_version == version
    assert not was_removed(store, FILES) and len(store.list("runs")) == 3


def test_a_subset_and_a_range_of_crawls(origin, dest):
    fill(origin, dest, OLDEST, OLDER, CRAWL, files=1)
    fill(origin, dest, CRAWL, subset="wat", files=1)
    remove(dest, crawl=f"{OLDER}..{CRAWL}", subset="WET")
    assert held(dest) == [(OLDEST, "wet"), (CRAWL, "wat")]
    assert not (dest / "crawl-data" / OLDER).exists()


def test_a_flat_folder(origin, dest):
    download(origin.add_crawl(OLDER, files=1) + origin.add_crawl(CRAWL), dest, numbered=True)
    assert remove(dest, crawl=CRAWL).files == 3
    assert sorted(path.name for path in dest.iterdir()) == [".cc-dagster", "0.txt.gz"]


def test_files_go_and_their_documents_stay_until_the_recipe_goes(origin, dest):
    origin.add_crawl(CRAWL, files=1)
    first, second = (extract(CRAWL, "wet", dest, selection=Selection(), min_length=n) for n in (0, 5))
    remove(dest, only="files")
    assert not (dest / "crawl-data").exists() and status(dest).problems == []
    assert extract(CRAWL, "wet", dest, discard_sources=True, dry_run=True).download.would_fetch == ()
    assert remove(dest, recipe=first.recipe[:6]).broken_snapshots == [first.data_version]
    assert [one.name for one in status(dest).documents] == [second.recipe]
    remove(dest, only="documents")
    assert sorted(path.name for path in dest.iterdir()) == [".cc-dagster", "runs", "snapshots"]


def test_keep_last_counts_finished_crawls_and_news_apart(origin, dest):
    fill(origin, dest, OLDEST, OLDER, files=1)
    fill(origin, dest, "CC-NEWS-2024-01", "CC-NEWS-2024-02", subset="warc", files=1)
    leave_a_partial_file(origin, dest, CRAWL)
    assert remove(dest, keep_last=2).files == 0
    remove(dest, keep_last=1)
    assert [crawl for crawl, _ in held(dest)] == [OLDER, CRAWL, "CC-NEWS-2024-02"]


@pytest.mark.slow
def test_keep_last_spares_the_documents_of_a_corpus(origin, dest):
    for crawl in (OLDER, CRAWL):
        origin.add_crawl(crawl, files=1)
        extract(crawl, "wet", dest, selection=Selection())
    version = corpus(dest, "mine", dedup="none").data_version
    assert [(one.name, one.version, one.rows) for one in status(dest).corpora] == [("mine", version, 16)]
    assert "mine" in remove(dest, crawl=OLDER, dry_run=True).warnings[0]
    (reason,) = remove(dest, keep_last=1).spared.values()
    assert "corpus mine" in reason and [one.crawl for one in status(dest).documents] == [OLDER, CRAWL]
    assert not (dest / "crawl-data" / OLDER).exists() and verify(dest).damaged == {}

    remove(dest, corpus="mine", version=version[:8])
    assert status(dest).corpora == [] and not (dest / "corpora").exists()
    remove(dest, keep_last=1)
    assert held(dest) == [(CRAWL, "wet")] and [one.crawl for one in status(dest).documents] == [CRAWL]


def test_the_pages_of_one_query(origin, dest):
    origin.add_indexed_crawl(CRAWL)
    gone, kept = (pages(CRAWL, dest, Query(domains=["example.org"], limit=limit)) for limit in (2, 3))
    assert sorted(one.rows for one in status(dest).pages) == [2, 3]
    place(spool := dest / ".cc-dagster" / "partial" / f"pages-{CRAWL}-{kept.query}-0.v1.part", b"left over")
    assert remove(dest, partials=True).files == 1 and not spool.exists()
    assert remove(dest, query=gone.query).broken_snapshots == [gone.data_version]
    found = status(dest)
    assert [one.name for one in found.pages] == [kept.query] and found.problems == []
    assert {one.data_version for one in found.snapshots if one.files_lacking} == {gone.data_version}
    assert verify(dest).damaged == {}
    target = Target("pages", CRAWL, None, kept.query)
    assert remove_snapshots(take_inventory(open_store(dest)), [target], [kept.data_version]).files == 2
    assert not (dest / "pages").exists()


def test_partial_files(origin, dest):
    for crawl in (OLDEST, OLDER, CRAWL):
        leave_a_partial_file(origin, dest, crawl)
    assert (remove(dest, partials=True, crawl=OLDEST).files, len(staged(dest)), len(held(dest))) == (1, 2, 3)
    with open_store(dest).lock("key", (in_use := staged(dest)[0]).stem):
        assert remove(dest, partials=True).files == 1
    assert staged(dest) == [in_use]
    remove(dest, subset="wet")
    assert staged(dest) == [] and status(dest).runs == []


def test_missing_forgets_a_deleted_file_outside_the_selection(origin, dest):
    (keys,), _ = fill(origin, dest, CRAWL, files=3)
    (dest / keys[2]).unlink()
    fetch(CRAWL, "wet", dest, selection=Selection(limit=1))
    assert list(verify(dest).damaged) == [keys[2]]
    result = remove(dest, missing=True)
    assert (result.files, result.keys_forgotten, list(manifest(dest))) == (0, 1, keys[:2])
    assert (verify(dest).damaged, status(dest).problems) == ({}, [])


@pytest.mark.parametrize("deletions", range(5))
def test_a_removal_that_is_cut_short_is_finished_by_the_next(origin, dest, monkeypatch, deletions):
    fill(origin, dest, CRAWL, files=3)
    delete, left = Folder.delete, iter(range(deletions))

    def failing(self, paths):
        for path in paths:
            if next(left, None) is None:
                raise OSError("the disk went away")
            delete(self, [path])

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "delete", failing)
        with pytest.raises(IncompleteError):
            remove(dest, crawl=CRAWL)
    assert status(dest).manifests[0].complete == len(list(dest.rglob("*.wet.gz")))
    assert was_removed(open_store(dest), FILES)
    remove(dest, crawl=CRAWL)
    assert held(dest) == [] and not (dest / "crawl-data").exists()


def test_bad_requests_remove_nothing(origin, dest):
    fill(origin, dest, CRAWL, files=1)
    before = tree(dest)
    for options, words in (
        ({}, "Say what to remove"),
        ({"crawl": OLDER}, f"Nothing in .* matches.*{CRAWL} wet files"),
        ({"crawl": []}, "Nothing in"),
        ({"crawl": ""}, "no crawl"),
        ({"subset": ""}, "no subset"),
        ({"recipe": ""}, "first 6 characters"),
        ({"keep_last": 0}, "at least 1"),
        ({"keep_last": 1, "crawl": CRAWL}, "chooses the crawls itself"),
        ({"version": "abcdef"}, "Add --corpus"),
        ({"corpus": "a", "crawl": CRAWL}, "no one crawl"),
        ({"only": "everything"}, "--only must be"),
    ):
        with pytest.raises(InputError, match=words):
            remove(dest, **options)
    assert tree(dest) == before


def test_a_record_that_points_outside_is_refused(origin, dest, tmp_path):
    fill(origin, dest, CRAWL, files=1)
    place(tmp_path / "outside", b"x")
    downloads = Manifest(open_store(dest), "tree", f"crawl={CRAWL}/subset=wet")
    downloads.append([Row("a/b", "../outside", "complete", 1, "hash", finished_at=1)])
    with pytest.raises(InputError, match="unsafe path"):
        remove(dest, crawl=CRAWL)
    assert (tmp_path / "outside").exists()


def test_keep_last_in_dagster_spares_what_another_snapshot_names(origin, dest):
    keys, store = origin.add_crawl(CRAWL), open_store(dest)
    theirs = fetch(CRAWL, "wet", dest, selection=Selection(limit=1)).data_version
    ours = fetch(CRAWL, "wet", dest).data_version
    assert remove_snapshots(take_inventory(store), [FILES], [ours]).files == 2
    assert list(manifest(dest)) == keys[:1] and not was_removed(store, FILES)
    assert {one.data_version: one.files_lacking for one in status(dest).snapshots} == {theirs: 0, ours: 2}
    assert extract(CRAWL, "wet", dest, dry_run=True).sources_selected == 1
    assert remove_snapshots(take_inventory(store), [FILES], [theirs]).files == 1
    assert held(dest) == [] and was_removed(store, FILES)


@pytest.mark.slow
def test_the_command_asks_first(origin, dest):
    fill(origin, dest, OLDER, CRAWL)
    words = "remove", dest, "--crawl", OLDER
    unasked = cli(*words, stdin=b"", status=2)
    assert "Would delete 2 files" in unasked.stdout and "--yes" in unasked.stderr
    assert "Would leave 1 snapshot incomplete" in unasked.stdout
    cli(*words, stdin=b"n\n", status=1)
    assert len(held(dest)) == 2
    assert json.loads(cli(*words, "--json", stdin=b"y\n").stdout)["files"] == 2
    assert held(dest) == [(CRAWL, "wet")]
