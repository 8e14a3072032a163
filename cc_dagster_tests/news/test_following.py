"""`--days new` takes each file of the news once, and `--days last:N` says what it has passed over."""

import re
import shlex

import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import cc_dagster as cc
from cc_dagster.cli import main
from cc_dagster.testing import Fault
from cc_dagster_tests.helpers import CRAWL

NEW = cc.Selection(days="new")


def follow(dest, said=None, crawl="CC-NEWS", days="new", **options):
    def hear(event):
        if isinstance(event, cc.Notice) and said is not None:
            said.append(event.message)

    options = {"extractor": "fast", "discard_sources": True, **options}
    return cc.extract(crawl, "warc", dest, selection=cc.Selection(days=days), on_event=hear, **options)


def fetch_last(dest, month, said=None):
    hear = (
        (lambda event: isinstance(event, cc.Notice) and said.append(event.message))
        if said is not None
        else None
    )
    return cc.fetch(month, "warc", dest, selection=cc.Selection(days="last:2"), on_event=hear)


def unread(dest):
    with cc.Feed(dest, "reader").read() as batch:
        return [url for path in batch.locations for url in pq.ParquetFile(path).read()["url"].to_pylist()]


def run(*words):
    done = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def run_the_advice(message):
    return run(*shlex.split(re.search(r"`cc-dagster (.*?)`", message)[1]))


@pytest.mark.slow
def test_no_file_is_missed_over_a_pause_of_months(news, dest):
    *_, newest = news.publish(4, 1) + news.publish(2, 25, 26)
    said = []
    assert follow(dest, said).documents_new == 3  # the last two months have no list yet
    assert news.downloaded() == [newest] and f"from {news.day(2, 26)}, which is the newest day" in said[0]

    since = news.publish(2, 27, 28) + news.publish(1, 1, 28) + news.publish(0, 1)
    said.clear()
    planned = follow(dest, said, dry_run=True)
    assert list(planned.download.would_fetch) == since and news.downloaded() == []
    assert re.match(r"There are 5 days to catch up on.*: 5 files, about 4\.\d GB", said[0])
    caught_up = follow(dest)
    assert caught_up.documents_new == 15 and news.downloaded() == since
    (snapshot,) = (one for one in cc.status(dest).snapshots if one.data_version == caught_up.data_version)
    assert (snapshot.files, snapshot.files_lacking) == (6, 0)
    lock = dest / "snapshots" / f"{caught_up.data_version}.parquet"
    assert cc.extract(lock, dest, discard_sources=True).content_version == caught_up.content_version

    late = news.publish(2, 28, hour=23)
    assert follow(dest).documents_new == 3 and news.downloaded() == late
    assert follow(dest).documents_new == 0 and news.downloaded() == []
    urls = unread(dest)
    assert len(urls) == len(set(urls)) == 21 and cc.status(dest).problems == []


def test_a_dry_run_notes_no_start(news, dest):
    news.publish(1, 1)
    assert follow(dest, dry_run=True).sources_selected == 1 and not dest.exists()


def test_a_failed_file_comes_with_the_next_run_and_a_removed_one_does_not(origin, news, dest):
    def fetch():
        return cc.fetch("CC-NEWS", "warc", dest, selection=NEW)

    news.publish(1, 27)
    fetch()
    failing, _ = news.publish(1, 28) + news.publish(0, 1)
    origin.script(failing, Fault(status=404))
    with pytest.raises(cc.IncompleteError):
        fetch()
    news.downloaded()
    fetch()
    assert news.downloaded() == [failing]

    cc.remove(dest, crawl=[news.month(1), news.month(0)])
    assert fetch().files_selected == 0
    added = news.publish(0, 2)
    fetch()
    assert news.downloaded() == added
    (dest / added[0]).unlink()
    fetch()
    assert news.downloaded() == added, "a lost file is no removal"


def test_adding_a_publisher_downloads_nothing_again(news, dest, tmp_path):
    (publishers := tmp_path / "my publishers.txt").write_text("spiegel.example\nspigel.example\n")
    words = ["extract", "CC-NEWS", "warc", dest, "--days", "new", "--domains-from", publishers]
    words += ["--extractor", "fast", "--discard-sources"]
    earlier = news.publish(1, 28)
    run(*words)
    earlier += news.publish(1, 28, hour=5) + news.publish(0, 1)
    printed = run(*words)
    assert "New in this run: 2 documents (spiegel.example 2).\nNothing came from spigel.example." in printed
    assert len(unread(dest)) == 3 and news.downloaded() == earlier

    publishers.write_text("spiegel.example\nzeit.example\n")
    added = news.publish(0, 2)
    folder = re.search(r"sources into (.*)", run(*words, "--dry-run"))[1]
    printed = run(*words)
    assert f" in {folder}\n" in printed
    assert news.downloaded() == added and "Nothing came" not in printed
    assert len(unread(dest)) == 2 and "publishers have changed" not in run(*words)

    run_the_advice(printed)
    assert news.downloaded() == earlier
    assert [url.split("/")[2] for url in unread(dest)] == ["www.zeit.example"] * 3


def test_a_failed_run_is_no_problem_once_other_publishers_have_made_up_for_it(origin, news, dest):
    (key,) = news.publish(1, 1)
    origin.script(key, Fault(status=404))
    with pytest.raises(cc.IncompleteError):
        follow(dest, domains="spiegel.example")
    assert cc.status(dest).problems
    assert follow(dest, domains="spiegel.example,zeit.example").documents_new == 2
    assert cc.status(dest).problems == []


@pytest.mark.slow
def test_commands_for_other_publishers_do_not_take_each_others_files(news, dest):
    for day in (1, 2):
        news.publish(1, day)
        counts = [follow(dest, domains=one).documents_new for one in ("spiegel.example", "zeit.example", ())]
        assert counts == [1, 1, 3]


def test_two_files_that_share_a_publisher_are_two_commands(news, dest, tmp_path):
    (one := tmp_path / "one.txt").write_text("spiegel.example\n")
    (two := tmp_path / "two.txt").write_text("spiegel.example\nzeit.example\n")
    news.publish(1, 1)
    assert [follow(dest, domains_from=file).documents_new for file in (one, two)] == [1, 2]
    news.publish(1, 2, 3)
    counts = [follow(dest, domains_from=file, min_length=1).documents_new for file in (one, two)]
    assert counts == [3, 6], "with a new option, each goes on where it left off itself"


@pytest.mark.slow
def test_a_copy_of_a_list_takes_no_file_from_the_edited_original(news, dest, tmp_path):
    copy, original = files = [tmp_path / "copy.txt", tmp_path / "original.txt"]
    copy.write_text("spiegel.example\n")
    for day, added, counts in [(1, "", [1, 0]), (2, "zeit.example\n", [1, 2])]:
        original.write_text(copy.read_text() + added)
        keys = news.publish(1, day)
        assert [follow(dest, domains_from=file).documents_new for file in files] == counts
        assert set(news.downloaded()) == set(keys)


@pytest.mark.slow
def test_lists_that_take_turns_make_up_for_what_they_left_to_each_other(news, dest):
    lists = ["spiegel.example", "spiegel.example,zeit.example", "spiegel.example,other.example"]
    counts = []
    for day, domains in enumerate(lists * 3, 1):
        news.publish(1, day)
        counts.append(follow(dest, domains=domains).documents_new)
    assert counts == [1, 2, 2, 1, 8, 10, 5, 6, 6]  # four seem edits, and then each takes all that it lacks


@pytest.mark.slow
def test_an_edit_can_be_undone_and_a_single_run_is_no_edit(news, dest):
    both = "spiegel.example,zeit.example"
    for day, domains in enumerate([both, "spiegel.example", both], 1):
        added = news.publish(1, day)
        follow(dest, domains=domains)
        assert news.downloaded() == added
    news.publish(1, 4)
    follow(dest, crawl=news.month(1), days="last:1", domains="zeit.example")
    assert follow(dest, domains=both).documents_new == 2


@pytest.mark.slow
def test_other_options_go_on_where_the_command_left_off(news, dest):
    news.publish(1, 1)
    follow(dest)
    *_, last = news.publish(1, 2, 3)
    follow(dest)
    news.downloaded()
    since, said = news.publish(1, 4, 5), []
    follow(dest, said, details=True)
    assert news.downloaded() == [last, *since] and "where an earlier command left off" in said[1]
    follow(dest, details=True, discard_sources=False)
    assert news.downloaded() == []


def test_a_scan_follows_the_news(news, dest):
    def scan(**options):
        return cc.scan("CC-NEWS", "warc", dest, "headers", selection=NEW, discard_sources=True, **options)

    _, newest = news.publish(1, 27, 28)
    assert scan().rows == 3 and news.downloaded() == [newest]
    added = news.publish(1, 28, hour=9) + news.publish(0, 1)
    assert scan().sources_scanned == 2 and news.downloaded() == added

    said = []
    assert scan(replace=True, on_event=said.append).rows == 3 and news.downloaded() == added[1:]
    assert f"Following the news from {news.day(0, 1)}" in str(said)
    assert scan().sources_scanned == 0


def test_a_hole_behind_the_last_days_is_named_until_it_is_filled(news, dest):
    news.publish(1, *range(1, 21))
    said = []
    fetch_last(dest, news.month(1), said)
    news.publish(1, 21)
    fetch_last(dest, news.month(1), said)
    assert said == cc.status(dest).problems == []

    passed_over = news.publish(1, 22, 23)
    news.publish(1, 24, 25)
    fetch_last(dest, news.month(1), said)
    (problem,) = cc.status(dest).problems
    assert f"{news.day(1, 22)} to {news.day(1, 23)} was passed over" in said[0] and said[0] in problem
    news.downloaded()
    run_the_advice(problem)
    assert news.downloaded() == passed_over and cc.status(dest).problems == []


@pytest.mark.parametrize("is_accepted", [False, True])
def test_a_hole_across_a_months_end(news, dest, is_accepted):
    news.publish(1, 25, 26)
    fetch_last(dest, news.month(1))
    passed_over = news.publish(1, 27) + news.publish(0, 1)
    news.publish(0, 2, 3)
    fetch_last(dest, news.month(0))
    (problem,) = cc.status(dest).problems
    assert f"{news.day(1, 26)} to {news.day(0, 1)}" in problem
    news.downloaded()
    if is_accepted:
        assert "Will forget 1 hole in the news" in run("remove", dest, "--missing", "--yes")
    else:
        run_the_advice(problem)
    assert news.downloaded() == ([] if is_accepted else passed_over) and cc.status(dest).problems == []


def test_a_first_run_on_two_months_leaves_no_hole_and_a_month_without_a_list_is_no_error(news, dest):
    news.publish(2, 26, 27, 28)
    news.publish(1, 1, 2, 3, 4)
    printed = run("fetch", "CC-NEWS-last:3", "warc", dest, "--days", "last:2")
    assert f"Skipped {news.month(0)}, which has no list yet" in printed and "passed over" not in printed
    assert cc.status(dest).problems == []


def test_a_damaged_note_is_named_and_never_taken_for_a_new_start(news, dest):
    news.publish(1, 1)
    cc.fetch("CC-NEWS", "warc", dest, selection=NEW)
    (note,) = dest.glob(".cc-dagster/news/*/*.json")
    note.write_text(note.read_text().replace("-01", "-02"))
    assert "is damaged" in cc.status(dest).problems[0]
    with pytest.raises(cc.InputError, match="is damaged"):
        cc.fetch("CC-NEWS", "warc", dest, selection=NEW)


def test_what_is_refused(news, dest):
    with pytest.raises(cc.InputError, match="has no list of news from"):
        follow(dest)
    keys = news.publish(2, 1) + news.publish(1, 1)
    for call, message in [
        (lambda: follow(dest, days="last:2"), "needs --days new"),
        (lambda: follow(dest, crawl=news.month(2)), "is over. Give the crawl CC-NEWS"),
        (lambda: follow(dest, crawl=CRAWL), "is for the news"),
        (lambda: cc.download(keys, dest, selection=NEW), "For a list"),
        (lambda: cc.fetch("CC-NEWS", "wet", dest, selection=NEW), "comes only as warc"),
        (lambda: cc.Selection(days="new", limit=3), "neither --sample nor --limit"),
    ]:
        with pytest.raises(cc.InputError, match=message):
            call()
    assert news.downloaded() == []
