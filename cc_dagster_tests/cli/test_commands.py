import gzip
import json
import os
import re
import subprocess
import sys
import time

import pytest

from cc_dagster import __version__
from cc_dagster.testing import Fault
from cc_dagster_tests.helpers import CRAWL, assert_mirrored, cli, cli_json, command, posix_only, wait_for

REPORT_KEYS = """
    files_listed files_selected files_downloaded files_skipped files_adopted files_failed
    bytes_downloaded bytes_resumed requests retries retries_by_reason max_attempts backoff_seconds
    blocked_seconds seconds throughput_mb_s data_version
""".split()


@pytest.mark.slow
def test_fetch_status_verify(origin, dest):
    keys = origin.add_crawl(CRAWL)
    assert "3 files, about 195.0 MB" in cli("fetch", "latest", "wet", dest, "--dry-run").stdout
    origin.script(keys[0], Fault.slow_down())
    report = cli_json("fetch", "latest", "wet", dest)
    assert list(report) == REPORT_KEYS
    assert (report["requests"], report["retries_by_reason"]) == (4, {"http_503": 1})
    shown = cli("status", dest).stdout.splitlines()[-1].split()[0]
    assert shown == report["data_version"][:12]
    assert "3 files checked, 0 damaged" in cli("verify", dest, "--snapshot", shown).stdout
    assert cli_json("status", dest)["manifests"][0]["complete"] == 3
    assert "3 files checked, 0 damaged" in cli("verify", dest).stdout
    (dest / keys[0]).unlink()
    assert keys[0] in cli("verify", dest, status=1).stdout
    origin.remove(keys[0])
    assert cli_json("fetch", "latest", "wet", dest, status=1)["files_failed"] == 1
    assert cli("crawls").stdout.split() == cli_json("crawls")["crawls"] == [CRAWL]


@pytest.mark.slow
def test_extract(origin, dest):
    origin.add_crawl(CRAWL)
    assert "Would then extract" in cli("extract", CRAWL, "wet", dest, "--sample", 2, "--dry-run").stdout
    assert not dest.exists()
    assert (
        "8 documents kept (deu 4, isl 4)"
        in cli("extract", CRAWL, "wet", dest, "--sample", 2, "--languages", "isl,deu").stdout
    )
    assert cli_json("extract", CRAWL, "wet", dest)["documents_kept"] == 16


@pytest.mark.slow
def test_a_repeated_extraction_does_not_pass_old_work_off_as_new(origin, dest):
    origin.add_crawl(CRAWL)
    first, second = (cli("extract", CRAWL, "wet", dest, "--discard-sources").stdout for _ in range(2))
    assert "3 downloaded" in first and "\n24 documents kept" in first
    assert "already there" not in second
    assert "3 already done, 0 failed.\nNew in this run: 0 documents.\n" in second
    assert "\nWith those of earlier runs: 24 documents kept" in second


@pytest.mark.slow
def test_a_long_hash_is_shown_only_in_the_folder_of_a_corpus(origin, dest):
    keys = origin.add_crawl(CRAWL)
    origin.add_indexed_crawl(CRAWL)
    (dest / keys[0]).parent.mkdir(parents=True)
    (dest / keys[0]).write_bytes(origin.get(keys[0]))
    printed = "".join(
        cli(*words).stdout
        for words in [
            ("fetch", CRAWL, "wet", dest),
            ("extract", CRAWL, "wet", dest),
            ("pages", CRAWL, dest, "--domain", "example.org"),
            ("corpus", dest, "web"),
            ("corpus", dest, "web"),
            ("status", dest),
            ("remove", dest, "--crawl", CRAWL, "--dry-run"),
        ]
    )
    (version,) = (dest / "corpora" / "web").glob("*/corpus.lock")
    assert printed.count(str(version.parent)) == 2
    assert not re.search("[0-9a-f]{13}", printed.replace(str(version.parent), ""))
    assert "2 downloaded, 0 already there, 1 found and checked, 0 failed" in printed
    assert printed.count("That version was already there.") == 1
    assert "The corpus has" in printed and "in train" not in printed
    assert "Would leave 3 snapshots incomplete" in printed


def test_a_list_on_stdin(origin, dest):
    keys = origin.add_crawl(CRAWL)
    cli("download", "-", dest, stdin=gzip.compress("\r\n".join(keys).encode("utf-16")))
    assert_mirrored(origin, dest, keys)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["fetch", "CC-MAIN-2024-23", "wet"], f"Did you mean {CRAWL}"),
        (["fetch", "-t", "0", CRAWL, "wet"], "--threads"),
        (["fetch", "--shard", "1", CRAWL, "wet"], "I/N"),
        (["fetch", "--seed", "1", CRAWL, "wet"], "--sample"),
        (["download", "no-such-list"], "Cannot read the list"),
        (["download", "-f", "-n", "x"], "exclude each other"),
        (["download-paths", "contrib", "https://elsewhere.invalid/x.gz"], "another host"),
        (["extract", CRAWL, "wat"], "holds no documents"),
        (["status"], "not a cc-dagster destination"),
    ],
)
def test_bad_input_gets_one_message(origin, dest, words, message):
    origin.add_crawl(CRAWL)
    (line,) = cli(*words, dest, status=2).stderr.splitlines()
    assert message in line
    assert not dest.exists()


@pytest.mark.parametrize(("name", "words"), [("CC_DAGSTER_RATE", ["crawls"]), ("CC_DAGSTER_SAMPLE", ["ui"])])
@pytest.mark.slow
def test_a_bad_variable_is_named(monkeypatch, name, words):
    monkeypatch.setenv(name, "fast")
    assert name in cli(*words, status=2).stderr


def test_download_paths(origin, tmp_path):
    table = origin.add_crawl(CRAWL, "cc-index-table")
    cli("download-paths", "crawl", CRAWL, "cc-index-table", tmp_path, "--subset", "warc", "robotstxt")
    assert gzip.decompress((tmp_path / "cc-index-table.paths.gz").read_bytes()).decode().split() == table[1:]
    origin.put_list(CRAWL, "segment", [f"crawl-data/{CRAWL}/segments/1.0/"])
    cli("download-paths", CRAWL, "segment", tmp_path / "new")
    assert (tmp_path / "new/segment.paths.gz").read_bytes() == origin.get(
        f"crawl-data/{CRAWL}/segment.paths.gz"
    )


def test_version_help_and_completion():
    assert cli("--version").stdout.split() == ["cc-dagster", __version__]
    assert "--files-only" in cli("help", "download").stdout
    words = {
        "_CC_DAGSTER_COMPLETE": "bash_complete",
        "COMP_WORDS": "cc-dagster fetch cc-main-2013",
        "COMP_CWORD": "2",
    }
    assert cli(env=os.environ | words).stdout.split() == ["plain,CC-MAIN-2013-20", "plain,CC-MAIN-2013-48"]


@posix_only
def test_a_terminal_gets_bars(origin, dest, monkeypatch):
    keys = origin.add_crawl(CRAWL)
    origin.script(keys[0], Fault.slow_down("2"))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "200")  # so that no phrase is wrapped
    code = "import pty, sys; pty.spawn(sys.argv[1:])"
    words = command("fetch", CRAWL, "wet", dest, "--backoff-max", 5)
    screen = subprocess.run(
        [sys.executable, "-c", code, *words], capture_output=True, stdin=subprocess.DEVNULL
    ).stdout.decode()
    assert [
        part for part in ("━", "/s", "left", "asked us to", "3 downloaded") if part not in screen
    ] == [], screen


@posix_only
def test_a_tilde_that_names_no_user_is_a_plain_name(origin, tmp_path, monkeypatch):
    origin.add_crawl(CRAWL)
    monkeypatch.setenv("CC_DAGSTER_STATE_DIR", "~no-such-user/state")
    cli("download-paths", CRAWL, "wet", "~no-such-user", cwd=tmp_path)
    assert (tmp_path / "~no-such-user" / "wet.paths.gz").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&-", "2> >(:)"])
@pytest.mark.slow
def test_a_broken_stderr_does_not_end_the_download(origin, dest, redirection):
    keys = origin.add_crawl(CRAWL)
    origin.script(f"crawl-data/{CRAWL}/wet.paths.gz", Fault.slow_down())  # which is announced
    words = ["bash", "-c", f'"$@" {redirection}', "bash", *command("fetch", "latest", "wet", dest)]
    assert subprocess.run(words, stdout=subprocess.DEVNULL).returncode == 0
    assert_mirrored(origin, dest, keys)


@posix_only
def test_any_number_of_signals_is_one_interruption(origin, dest, spawn):
    keys = origin.add_crawl(CRAWL)
    origin.script(keys[0], Fault(stall_after=100))
    run = spawn("fetch", CRAWL, "wet", dest, "--json")
    wait_for(lambda: (dest / keys[1]).exists())
    while run.poll() is None:
        run.terminate()
        time.sleep(0.0002)
    assert (run.returncode, json.loads(run.stdout.read())["error"]) == (130, "interrupted")


def test_another_tools_bandwidth_flag_is_not_taken_for_the_request_rate(dest):
    said = cli("fetch", CRAWL, "wet", dest, "--limit-rate", "20M", status=2).stderr
    assert "--max-bandwidth" in said and "--rate" not in said
