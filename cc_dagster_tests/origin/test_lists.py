import gzip
import io
import subprocess
import sys
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cc_dagster import InputError, download
from cc_dagster.testing import Fault
from cc_dagster.testing.archives import make_keys
from cc_dagster_tests.helpers import CRAWL

KEYS = [*make_keys(CRAWL, "wet", 2), *make_keys("CC-MAIN-2023-50", "cc-index-table", 1)]
CLEAN = "".join(f"{key}\n" for key in KEYS)


def each(form):
    return "".join(form.format(key) + "\n" for key in KEYS).encode()


def parquet(**columns):
    pq.write_table(pa.table(columns), sink := io.BytesIO())
    return sink.getvalue()


@pytest.fixture
def read(tmp_path, dest):
    def read(content):
        (tmp_path / "list.csv").write_bytes(content)
        return list(download(tmp_path / "list.csv", dest, dry_run=True).would_fetch)

    return read


FORMS = {
    "gzip": gzip.compress(CLEAN.encode()),
    "gzipped utf-16": gzip.compress(CLEAN.encode("utf-16")),
    "crlf": each("{}\r"),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16-be": CLEAN.encode("utf-16-be"),
    "blank lines and spaces": each("\n \t{}\u00a0 "),
    "comments": each("# a/b\n{}  # mine"),
    "quotes": each('"{}"'),
    "duplicates": CLEAN.encode() * 2,
    "directories": each("crawl-data/x/\n{}"),
    "athena": b'"warc_filename"\n' + each('"{}"'),
    "title": b"Export of 1/2/2024,,\n,,\npath,,\n" + each("{},,"),
    "title in a legacy encoding": "Übersicht\n".encode("cp1252") + CLEAN.encode(),
    "table": b"url,warc_filename,size\n" + each('"https://a.example/x,y",{},12'),
    "table under a title": b"Hits of May;;\n\nRank;Key;Note\n" + each('1;{};"two\nlines"') + b";;\n",
    "tsv without a header": each("https://a.example/\t{}\t7").decode().encode("utf-16"),
    "a spreadsheet's errors": b"note,path\n" + each("#N/A,{}"),
    "tables joined": b"".join(f"n,path\n1,s3://commoncrawl/{key}\n".encode() for key in KEYS),
    "two columns of keys": b"wat,warc_filename\n" + each("crawl-data/x.wat.gz,{}"),
    "parquet": parquet(languages=[["eng"]] * 4, warc_filename=[*KEYS, None]),
    "aws s3 ls": each("2024-05-18 02:08:09   65000000 {}"),
    "aws s3 ls for people": each("2024-05-18 02:08:09   62.0 MiB {}")
    + b"\nTotal Objects: 3\n  Total Size: 1 GiB",
    "slash": each("/{}"),
    "https": each("https://data.commoncrawl.org/{}").replace(b"=", b"%3D"),
    "s3": each("s3://commoncrawl/{}"),
    "old host": each("https://commoncrawl.s3.amazonaws.com/{}"),
    "old prefix": each("common-crawl/{}"),
}


@pytest.mark.parametrize("form", FORMS)
def test_lists_as_people_keep_them(read, form):
    assert read(FORMS[form]) == KEYS


@pytest.mark.parametrize(
    "line",
    [
        "../../etc/passwd",
        "crawl-data/../../x",
        "//elsewhere.invalid/x",
        "https://elsewhere.invalid/crawl-data/x.gz",
        "https://data.commoncrawl.org/a/%2e%2e/%2e%2e/x",
        "C:\\Users\\x",
        "a/b\x1b[2Jc",
        "a/b\0c",
        "manifests/crawl=x/subset=y/manifest.parquet",
        ".CC-dagster/layout.json",
        "a/" + "b" * 300,
        "crawl-data/a.gz,123",
        "just some words",
    ],
)
def test_a_line_that_is_no_key_is_named(read, line, dest):
    with pytest.raises(InputError, match=r"Line 4 of .*list\.csv is not a key") as error:
        read(f"{CLEAN}{line}\n".encode())
    assert str(error.value).isprintable()
    assert not dest.exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no keys"),
        (b"path\n\n", "no keys"),
        (b"crawl-data/a/\n", "only directories"),
        (gzip.compress(CLEAN.encode())[:-5], "truncated"),
        (Fault.slow_down().body, "error page"),
        (Fault.firewall().body, "error page"),
        (b"name.warc.gz\n" + CLEAN.encode(), "Line 1"),
        (b"PAR1 and nothing more", "Cannot read"),
        (b"2024-05-18 02:08:09   65000000 a.warc.gz\n", "without --recursive"),
        (b"                           PRE segments/\n", "without --recursive"),
        (each("{},1234,567"), "may be the offsets"),
        (b"file,start,len\n" + each("{},1234,567"), "may be the offsets"),
        (b"a,b\n" + each("crawl-data/x.gz,{}"), "several columns of keys"),
        (b"n,path\n" + each("1,{}") + b"total\n", "Line 5 .* only 1 of the 2 columns"),
        (parquet(url=["https://a.example/"]), "no column of keys"),
        (parquet(path=KEYS, size=[1] * 3, sha256=["0"] * 3), "cc-dagster did not write it"),
    ],
)
def test_unusable_lists(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(("unit", "message"), [(b"\0", "line of over"), (b"a/b\n", "12,000,000 lines")])
def test_bombs_are_refused_without_being_held(read, unit, message):
    bomb = gzip.compress(unit * 1_000_000) * 4000
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            read(bomb)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_real_user_lists(read, real_data):
    lists = {path.name.split("-20")[0]: path.read_bytes() for path in (real_data / "user-lists").iterdir()}
    assert [len(read(lists[name])) for name in ("blank-line", "four-lines", "news")] == [900, 4, 305]
    assert read(lists["old-prefix"]) == lists["old-prefix"].decode().replace("common-crawl/", "").split()
    with pytest.raises(InputError, match=r"Line 1 .* no folder"):
        read(lists["basenames-only"])
    assert read(lists["aws-s3-ls.txt"]) == lists["aws-s3-ls.txt"].decode().split()[3::4]


def test_a_key_beyond_ascii_far_down_a_list(read):
    assert read(CLEAN.encode() * 2000 + "contrib/é.gz".encode()) == [*KEYS, "contrib/é.gz"]


@pytest.mark.parametrize("nested", [False, True])
def test_the_limits_hold_for_snapshots(read, nested):
    many = pa.nulls(13_000_000, pa.bool_())
    columns = {"path": pa.ListArray.from_arrays([0, len(many)], many) if nested else many}
    pq.write_table(pa.table(columns, metadata={"cc_dagster.data_version": '""'}), sink := io.BytesIO())
    with pytest.raises(InputError, match="12,000,000 lines"):
        read(sink.getvalue())


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and a limit on memory")
def test_a_list_that_does_not_fit_in_memory_gets_advice(tmp_path, dest):
    (tmp_path / "list").write_text("".join(f"a/{number}{'x' * 200}\n" for number in range(800_000)))
    code = """if True:
        import resource, sys, psutil, cc_dagster.cli
        cc_dagster.download(["a/b"], sys.argv[3], dry_run=True)
        resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + 100_000_000,) * 2)
        cc_dagster.cli.main()
    """
    words = [sys.executable, "-c", code, "download", tmp_path / "list", dest, "--dry-run"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert (done.returncode, "Split the list" in done.stderr) == (2, True), done.stderr
