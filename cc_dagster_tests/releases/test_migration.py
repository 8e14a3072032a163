"""The records of earlier releases are converted once, whatever happens meanwhile."""

import itertools
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import cc_dagster as cc
from cc_dagster.jobs.heartbeats import Heartbeat, write_heartbeat
from cc_dagster.migration import open_destination
from cc_dagster.sources.manifest import OutputManifest
from cc_dagster.store import open_store
from cc_dagster.store.folder import Folder
from cc_dagster.store.targets import Target
from cc_dagster_tests.helpers import CRAWL
from cc_dagster_tests.services import objects

OLD = ["152eee4/tree", "152eee4/killed", "09a8f89/later", "d259202/web/sites"]


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("releases")
    for archive in Path(__file__).parent.glob("*.tar.gz"):
        shutil.unpack_archive(archive, folder / archive.name.partition(".")[0], filter="data")
    return folder


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "locks" not in path.parts)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def held(dest):
    """What a user sees of a destination, wherever it lies."""
    found = cc.status(dest)
    counts = [(one.name, one.files, one.rows, one.description) for one in [*found.documents, *found.pages]]
    return counts, found.manifests, found.snapshots, len(found.corpora), len(found.problems)


def digests(dest):
    store = open_store(dest)
    folders = {path.rpartition("/")[0] for path in store.list("documents")}
    return sorted(row.row_digest for folder in folders for row in OutputManifest(store, folder).rows())


def unread(dest):
    with cc.Feed(dest, "reader").read() as batch:
        return sorted(batch.to_arrow()["row_digest"].to_pylist())


@pytest.mark.parametrize("name", OLD)
def test_only_the_hidden_folder_changes_and_only_once(frozen, dest, name):
    shutil.copytree(frozen / name, dest)
    before, seen = contents(dest), held(dest)
    assert contents(dest) == before, "status changes nothing"

    events = []
    open_destination(dest, writes=True, emit=events.append)
    after = contents(dest)
    changed = {path for path in before | after if before.get(path) != after.get(path)}
    assert changed and all(path.startswith(".cc-dagster/") for path in changed)
    assert json.loads(after[".cc-dagster/layout.json"])["format_version"] == 2
    assert not any("/minhash1-rensa2/" in path for path in after)
    assert held(dest) == seen

    open_destination(dest, writes=True, emit=events.append)
    assert contents(dest) == after and len(events) == 1


class Killed(BaseException):
    pass


@pytest.mark.slow
@pytest.mark.parametrize("name", OLD)
def test_a_kill_before_any_change_loses_nothing(frozen, tmp_path, monkeypatch, name):
    whole = shutil.copytree(frozen / name, tmp_path / "whole")
    open_destination(whole, writes=True)
    expected = held(whole), digests(whole), unread(whole)
    write, delete = Folder.write, Folder.delete
    for allowed in itertools.count():
        dest = shutil.copytree(frozen / name, tmp_path / str(allowed))
        changes = itertools.count()

        def or_die(change, *arguments, changes=changes, allowed=allowed, **keywords):
            if next(changes) >= allowed:
                raise Killed
            change(*arguments, **keywords)

        with monkeypatch.context() as patch:
            patch.setattr(Folder, "write", lambda *given, **more: or_die(write, *given, **more))
            patch.setattr(Folder, "delete", lambda own, paths: [or_die(delete, own, [one]) for one in paths])
            try:
                open_destination(dest, writes=True)
                break
            except Killed:
                pass
        open_destination(dest, writes=True)
        assert (held(dest), digests(dest), unread(dest)) == expected
    assert allowed >= 2


@pytest.mark.parametrize("name", OLD)
def test_a_read_only_destination_opens(frozen, dest, monkeypatch, name):
    """Permissions do not stop root, so the mount is played by the two calls that would fail on it."""

    def refuse(*_, **__):
        raise OSError(30, "Read-only file system")

    shutil.copytree(frozen / name, dest)
    before, seen = contents(dest), held(dest)
    monkeypatch.setattr(Path, "touch", refuse)
    monkeypatch.setattr(Path, "write_bytes", refuse)
    checked = cc.verify(dest)
    assert checked.files_checked and checked.damaged == {}
    assert held(dest) == seen and contents(dest) == before
    with pytest.raises(cc.InputError, match="Cannot write to"):
        unread(dest)


def test_documents_of_the_first_release_open_and_a_dry_run_changes_nothing(frozen, dest):
    shutil.copytree(frozen / "152eee4/tree", dest)
    before = contents(dest)
    assert sum(pq.read_metadata(path).num_rows for path in cc.open_documents(dest).locations) == 12
    assert cc.extract(CRAWL, "wet", dest, dry_run=True).sources_skipped == 3
    assert cc.corpus(dest, "all", dry_run=True).documents_read == 12
    assert contents(dest) == before


@pytest.mark.parametrize("writes", [False, True])
def test_a_lost_or_cut_file_is_found(frozen, dest, writes):
    shutil.copytree(frozen / "152eee4/tree", dest)
    lost, cut, _ = sorted(dest.glob("documents/*/*/*/*"))
    lost.unlink()
    cut.write_bytes(cut.read_bytes()[:-100])
    open_destination(dest, writes=writes)
    (found,) = cc.status(dest).documents
    assert (found.files, found.damaged, found.missing) == (1, 1, 1)
    assert cc.extract(CRAWL, "wet", dest).sources_extracted == 2


def test_a_lost_layout_file_does_not_hide_the_old_records(frozen, dest):
    shutil.copytree(frozen / "09a8f89/later", dest)
    (dest / ".cc-dagster/layout.json").unlink()
    assert len(unread(dest)) == 2


def test_it_waits_for_a_run_of_an_earlier_release(frozen, dest):
    shutil.copytree(frozen / "09a8f89/later", dest)
    running = Heartbeat.first(Target("extract", CRAWL, "wet"), "old")
    write_heartbeat(open_store(dest), "old", running)
    with pytest.raises(cc.InputError, match="earlier release of cc-dagster is still at work"):
        unread(dest)
    write_heartbeat(open_store(dest), "old", replace(running, heartbeat_at=0))
    assert len(unread(dest)) == 2


@pytest.mark.slow
@pytest.mark.parametrize("name", ["152eee4/tree", "d259202/web/sites"])
def test_a_bucket(frozen, dest, bucket, name):
    shutil.copytree(frozen / name, dest)
    client = objects(bucket)
    for path, data in contents(dest).items():
        client.put(path, data)
    assert held(bucket) == held(dest)
    assert unread(bucket) == unread(dest) != []
    assert (held(bucket), digests(bucket)) == (held(dest), digests(dest))
    assert json.loads(bytes(client.get(".cc-dagster/layout.json").bytes()))["format_version"] == 2
