import gzip
import io
from datetime import datetime

import pytest
from isal import igzip
from warcio.archiveiterator import ArchiveIterator

from cc_dagster import (
    IncompleteError,
)
from cc_dagster.sources.records import DamagedSource, read_records
from cc_dagster.testing import make_wet
from cc_dagster_tests.documents.helpers import (
    documents,
    extract_one,
    record,
    zipped,
)
from cc_dagster_tests.helpers import flipped


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("selected-2026-12.warc.wet.gz", 96),
        ("head-2014-35.warc.wet", 3),
        ("whirlwind-2024-22.warc.wet.gz", 1),
    ],
)
def test_real_wet_equals_what_warcio_reads(origin, dest, real_data, name, count):
    body = (real_data / "records" / name).read_bytes()
    rows = documents(dest, extract_one(origin, dest, body, name=name))
    texts = [
        r.content_stream().read().decode()
        for r in ArchiveIterator(io.BytesIO(body))
        if r.rec_type == "conversion"
    ]
    assert [row["text"] for row in rows] == texts and len(rows) == count
    for row in rows:
        found = next(ArchiveIterator(io.BytesIO((dest / row["file_path"]).read_bytes()[row["offset"] :])))
        header = found.rec_headers.get_header
        codes = header("WARC-Identified-Content-Language")
        assert row["text"] == found.content_stream().read().decode()
        assert (row["id"], row["url"]) == (header("WARC-Record-ID"), header("WARC-Target-URI"))
        assert (row["date"], row["refers_to"]) == (
            datetime.fromisoformat(header("WARC-Date")),
            header("WARC-Refers-To"),
        )
        assert (row["language"], row["languages"]) == ((codes[:3], codes.split(",")) if codes else (None, []))


@pytest.mark.parametrize("name", ["a.warc.wet.gz", "a.warc.wet"])
def test_bad_records_are_counted_and_skipped(origin, dest, name):
    records = [
        record(b"first", 1),
        b"not a record\r\n\r\n",
        record(b"junk \xff byte", 2),
        record(b"too short for its length", 3, length=5000),
        record(b"bad date", 4).replace(b"2024-01-01", b"yesterday!"),
        record(b" \n", 5),
        record(b"first", 1),
        record(b"last", 6),
    ]
    result = extract_one(
        origin, dest, zipped(*records) if name.endswith("gz") else b"".join(records), name=name
    )
    assert [row["text"] for row in documents(dest, result)] == ["first", "junk \ufffd byte", "last"]
    assert result.dropped_by_reason == {"bad_record": 3, "empty": 1, "duplicate": 1}


WET = make_wet("a")


@pytest.mark.parametrize(
    ("body", "name"),
    [
        (WET[:-3], "a.gz"),
        (WET[:-300], "a.gz"),
        (flipped(WET, 900), "a.gz"),
        (gzip.compress(b"hello"), "a.gz"),
        (gzip.decompress(WET)[:-50], "a.wet"),
    ],
    ids=range(5),
)
def test_a_damaged_source_is_reported_and_never_read_short(origin, dest, body, name):
    with pytest.raises(IncompleteError, match=f"{name}: damaged source") as error:
        extract_one(origin, dest, body, name=name)
    assert error.value.report.documents_kept == 0
    assert not (dest / "documents").exists()


def read(tmp_path, body):
    (path := tmp_path / "a.gz").write_bytes(body)
    return [
        entry if isinstance(entry, str) else entry.reader.read()[:5] for _, _, entry in read_records(path)
    ]


@pytest.mark.parametrize("one_member", [False, True])
def test_a_record_over_the_limit_is_dropped_and_the_others_are_read(tmp_path, one_member):
    records = [record(b"first", 1), record(bytes(65 << 20), 2), b"junk\r\n\r\n", record(b"last", 3)]
    body = b"".join(map(igzip.compress, [b"".join(records)] if one_member else records))
    assert read(tmp_path, body) == [b"first", "too_large", "bad_record", b"last"]
    with pytest.raises(DamagedSource, match="truncated"):
        read(tmp_path, body[:-3])


def test_a_file_gzipped_as_one_member_goes_on_after_a_bad_record(tmp_path):
    whole = record(b"first", 1) + b"junk\r\n\r\n" + record(b"last", 2)
    assert read(tmp_path, gzip.compress(whole)) == [b"first", "bad_record", b"last"]
    with pytest.raises(DamagedSource, match="truncated"):
        read(tmp_path, gzip.compress(whole[:-6]))
