"""`status` and `verify` on destinations that something has damaged."""

import errno
import json
import shutil

import pytest

from cc_dagster import IncompleteError, InputError, Selection, download, extract, fetch, status, verify
from cc_dagster.api.inventory import take_inventory
from cc_dagster.inventory.presence import snapshot_problems
from cc_dagster.store import open_store
from cc_dagster.store.folder import Folder
from cc_dagster.store.manifest import Manifest, rows_of
from cc_dagster_tests.helpers import CRAWL, flipped, place

GROUP = f"crawl={CRAWL}/subset=wet"


def counts(dest):
    (found,) = status(dest).manifests
    return {name: n for name in ("complete", "failed", "pending", "missing") if (n := getattr(found, name))}


def marked_damaged(store, version):
    return snapshot_problems(take_inventory(store), version, look_at_files=False)


def test_a_folder_removed_by_hand_is_missing_and_not_failed(origin, dest):
    origin.add_crawl(CRAWL)
    fetch(CRAWL, "wet", dest)
    shutil.rmtree(dest / "crawl-data")
    assert counts(dest) == {"missing": 3}
    assert status(dest).snapshots[0].files_lacking == 3 and "--missing" in status(dest).problems[0]
    assert len(verify(dest).damaged) == 3
    assert counts(dest) == {"missing": 3}
    fetch(CRAWL, "wet", dest)
    assert (counts(dest), status(dest).problems) == ({"complete": 3}, [])


def test_a_copy_without_the_hidden_folder_is_a_destination(origin, dest, tmp_path):
    keys = origin.add_crawl(CRAWL)
    fetch(CRAWL, "wet", dest)
    shutil.copytree(dest, copy := tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    assert (counts(copy), verify(copy).files_checked) == ({"complete": 3}, 3)
    with pytest.raises(InputError, match="has the tree layout"):
        download(keys, copy, files_only=True)
    assert extract(CRAWL, "wet", copy, dry_run=True).sources_selected == 3
    assert fetch(CRAWL, "wet", copy).requests == 0


def test_one_damaged_record_does_not_silence_the_rest(origin, dest):
    for crawl in ("CC-MAIN-2024-18", CRAWL):
        origin.add_crawl(crawl, files=1)
        version = fetch(crawl, "wet", dest).data_version
    for path in (f"snapshots/{version}.parquet", f"manifests/{GROUP}/manifest.parquet"):
        place(dest / path, b"garbage")
    found = status(dest)
    assert [one.crawl for one in (*found.manifests, *found.snapshots)] == ["CC-MAIN-2024-18"] * 2
    assert sorted(found.unreadable) == [f"manifests/{GROUP}", f"snapshots/{version}.parquet"]
    assert len(found.problems) == 2
    assert (verify(dest).files_checked, list(verify(dest).damaged)) == (1, [f"manifests/{GROUP}"])


@pytest.mark.parametrize("pattern", ["manifests/*/*/*", "snapshots/*"])
def test_a_flipped_bit_in_a_record_gives_no_raw_error(origin, dest, pattern):
    origin.add_crawl(CRAWL, files=2)
    fetch(CRAWL, "wet", dest)
    (path,) = dest.glob(pattern)
    body, noticed = path.read_bytes(), 0
    for at in range(0, len(body), len(body) // 60):
        path.write_bytes(body[:at] + bytes([body[at] ^ 2]) + body[at + 1 :])
        found = status(dest)
        noticed += bool(found.unreadable)
        assert found.unreadable or (found.manifests[0].complete, found.snapshots[0].files) == (2, 2)
    assert noticed > 10


def test_a_damaged_journal_is_not_taken_for_a_damaged_file(origin, dest):
    origin.add_crawl(CRAWL, files=1)
    fetch(CRAWL, "wet", dest)
    downloads = Manifest(open_store(dest), "tree", GROUP)
    (row,) = rows_of(downloads.read())
    downloads.append([row._replace(finished_at=row.finished_at + 5)])
    (journal,) = dest.glob(".cc-dagster/journals/*/*/*/*")
    journal.write_text(journal.read_text().replace(row.sha256, row.sha256[::-1]))
    assert verify(dest).damaged == {}
    for rows in ([["too short"]], [[1] * 13], 7):  # the first release's journals have no checksum
        journal.write_text(json.dumps({"format_version": 1, "rows": rows}))
        assert counts(dest) == {"complete": 1}


def test_too_many_open_files_is_no_damage(origin, dest, monkeypatch):
    origin.add_crawl(CRAWL, files=1)
    fetch(CRAWL, "wet", dest)

    def blocks(self, path):
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(Folder, "blocks", blocks)
    with pytest.raises(IncompleteError, match="Too many open files"):
        verify(dest)
    assert counts(dest) == {"complete": 1}


def test_damage_is_named_even_if_it_cannot_be_recorded(origin, dest):
    keys = origin.add_crawl(CRAWL)
    fetch(CRAWL, "wet", dest)
    place(dest / keys[1], flipped(origin.get(keys[1]), 50))
    shutil.rmtree(dest / ".cc-dagster" / "tmp")
    place(dest / ".cc-dagster" / "tmp", b"")  # unlike a mode, this stops root from writing too
    result = verify(dest)
    assert list(result.damaged) == [keys[1]] and "Cannot write to" in result.not_marked


def test_documents_in_status_verify_and_the_cheap_checks(origin, dest):
    keys, store = origin.add_crawl(CRAWL, files=2), open_store(dest)
    result = extract(CRAWL, "wet", dest, selection=Selection(), min_length=5)
    (shown,) = status(dest).documents
    assert (shown.name, shown.files, shown.rows, shown.bytes) == (result.recipe, 2, 16, result.bytes_stored)
    versions = result.download.data_version, result.data_version
    file = next(dest.glob("documents/*/*/*/*"))
    name = file.relative_to(dest).as_posix()

    place(file, flipped(file.read_bytes(), 100))
    (dest / keys[0]).unlink()
    assert [list(snapshot_problems(take_inventory(store), version)) for version in versions] == [
        [keys[0]],
        [],
    ]
    assert [marked_damaged(store, version) for version in versions] == [{}, {}]
    assert list(verify(dest, snapshot=versions[1]).damaged) == [name]
    assert [list(marked_damaged(store, version)) for version in versions] == [[], [name]]
    assert list(verify(dest).damaged) == [keys[0], name]
    assert [list(marked_damaged(store, version)) for version in versions] == [[keys[0]], [name]]
    assert status(dest).documents[0].damaged == 1
