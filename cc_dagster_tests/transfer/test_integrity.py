"""One file under each kind of fault, over real sockets."""

import hashlib

import pytest

from cc_dagster import IncompleteError, Settings, download
from cc_dagster.testing import Fault, make_wet
from cc_dagster.testing.archives import make_file
from cc_dagster_tests.helpers import assert_mirrored, flipped, manifest, noise, place, ranges, staged

KEY, TABLE = "contrib/a.gz", "contrib/a.gz.parquet"
BODY = noise(200_000)
CUT = Fault(cut_after=50_000)
NO_LENGTH = {"Content-Length": None}
NO_MD5 = '"' + "0" * 32 + '"'
REST = "bytes=50000-"


@pytest.mark.parametrize(
    ("faults", "reasons", "asked"),
    [
        ([], {}, [None]),
        (
            [Fault.slow_down(), Fault(status=429), Fault(status=408)],
            {"http_503": 1, "http_429": 1, "http_408": 1},
            [None] * 4,
        ),
        ([Fault(drop=True)], {"connection": 1}, [None, None]),
        ([Fault(delay=30)], {"timeout": 1}, [None, None]),
        ([CUT], {"cut": 1}, [None, REST]),
        ([CUT, CUT], {"cut": 2}, [None, REST, "bytes=100000-"]),
        ([Fault(stall_after=50_000)], {"stalled": 1}, [None, REST]),
        ([CUT, Fault(ignore_range=True)], {"cut": 1}, [None, REST]),
        ([CUT, Fault(shift_range=-10)], {"cut": 1, "bad_range": 1}, [None, REST, REST]),
        ([CUT, *[Fault(shift_range=10)] * 2], {"cut": 1, "bad_range": 2}, [None, REST, REST, None]),
        ([CUT, Fault(status=416)], {"cut": 1, "bad_range": 1}, [None, REST, None]),
        ([CUT, Fault.error_page()], {"cut": 1, "error_page": 1}, [None, REST, REST]),
        ([Fault.error_page()] * 4, {"error_page": 4}, [None] * 5),
        ([Fault(status=200)], {"damaged": 1}, [None, None]),
        ([Fault(flip_byte=1000)], {"damaged": 1}, [None, None]),
        ([Fault(endless=True, headers={"Content-Length": str(len(BODY) + 9)})], {"damaged": 1}, [None, None]),
        ([Fault(headers={"Content-Encoding": "gzip"})], {}, [None]),
        ([Fault(status=503, body=b"x" * 9000, endless=True)], {"http_503": 1}, [None, None]),
        ([Fault(status=302, headers={"Location": "/contrib/other.gz"})], {"http_302": 1}, [None, None]),
        ([Fault(headers=NO_LENGTH)], {}, [None]),
        ([Fault(headers=NO_LENGTH, cut_after=50_000)], {"cut": 1}, [None, "bytes=0-0", REST]),
    ],
)
def test_comes_through(origin, dest, faults, reasons, asked):
    origin.put(KEY, BODY)
    origin.script(KEY, *faults)
    stalls = bool({"timeout", "stalled"} & set(reasons))
    report = download([KEY], dest, settings=Settings(stall_timeout=1.5 if stalls else 60))
    assert_mirrored(origin, dest, [KEY])
    assert (report.retries_by_reason, ranges(origin, KEY)) == (reasons, asked)
    assert report.requests == len(origin.requests)
    row = manifest(dest)[KEY]
    assert (row["sha256"], row["verified"]) == (hashlib.sha256(BODY).hexdigest(), "etag")
    assert row["attempts"] == report.max_attempts == report.retries + 1
    assert not staged(dest)


def test_a_trickle_is_given_up_but_a_slow_file_is_not(origin, dest):
    origin.put(KEY, BODY)
    origin.script(KEY, Fault(bytes_per_second=200), Fault(bytes_per_second=60_000))
    report = download([KEY], dest, settings=Settings(stall_timeout=1))
    assert report.retries_by_reason == {"stalled": 1}
    assert_mirrored(origin, dest, [KEY])


@pytest.mark.parametrize("honours_if_range", [True, False])
def test_two_versions_are_never_spliced(origin, dest, honours_if_range):
    key, old, new = "contrib/cluster.idx", b"a" * 100_000, b"b" * 100_000  # no format check to fall back on
    origin.put(key, old, etag='"old"')
    origin.script(key, CUT)
    with pytest.raises(IncompleteError):
        download([key], dest, settings=Settings(retries=0))
    origin.put(key, new, etag='"new"' if honours_if_range else '"old"')
    origin.fault_rule = lambda request: Fault(headers={"ETag": '"new"'})
    download([key], dest)
    assert (dest / key).read_bytes() == new
    assert ranges(origin, key)[1] == REST


@pytest.mark.parametrize("etag", ['W/"same"', ""])
def test_a_weak_etag_or_a_date_does_not_identify_a_version(origin, dest, etag):
    key, same_date = "contrib/cluster.idx", {"Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}
    origin.put(key, b"a" * 100_000, etag=etag)
    origin.script(key, Fault(cut_after=50_000, headers=same_date), Fault(headers=same_date))
    with pytest.raises(IncompleteError):
        download([key], dest, settings=Settings(retries=0))
    origin.put(key, b"b" * 100_000, etag=etag)
    download([key], dest)
    assert (dest / key).read_bytes() == b"b" * 100_000


def test_without_a_validator_nothing_is_resumed(origin, dest):
    origin.put(KEY, BODY, etag="")
    origin.script(KEY, Fault(cut_after=50_000, headers={"Last-Modified": None}))
    download([KEY], dest)
    assert ranges(origin, KEY) == [None, None]


def test_a_cut_between_gzip_members_is_noticed(origin, dest):
    origin.put(KEY, make_wet(KEY, 4), etag='"opaque"')
    origin.script(KEY, Fault(headers=NO_LENGTH, cut_after=len(make_wet(KEY, 2))))
    download([KEY], dest)
    assert_mirrored(origin, dest, [KEY])


@pytest.mark.parametrize(
    ("size", "options", "verified"),
    [
        (11 << 20, {"part_size": 5 << 20}, "etag"),
        (9 << 20, {"part_size": 5 << 20}, "etag"),  # 8 MiB parts fit as well, and are tried first
        (1000, {"part_size": 64 << 20}, "etag"),
        (100_000, {"part_size": 7777}, "gzip"),
        (1000, {"etag": 'W/"abc"'}, "gzip"),
        (1000, {"etag": ""}, "gzip"),
    ],
)
def test_a_wrong_guess_about_etags_never_rejects_a_good_file(origin, dest, size, options, verified):
    origin.put(KEY, noise(size), **options)
    assert download([KEY], dest).requests == 1
    assert manifest(dest)[KEY]["verified"] == verified


def test_a_flipped_bit_that_no_crc_covers_is_caught_by_the_etag(origin, dest):
    origin.put(KEY, BODY)
    origin.script(KEY, Fault(flip_byte=5))  # in the time stamp of the gzip header
    assert download([KEY], dest).retries_by_reason == {"damaged": 1}
    assert_mirrored(origin, dest, [KEY])
    assert manifest(dest)[KEY]["verified"] == "etag"


@pytest.mark.parametrize("already_there", [False, True])
def test_etags_that_we_cannot_reproduce_cost_a_run_one_extra_file(origin, dest, already_there):
    keys = [f"contrib/{number}.gz" for number in range(12)]
    for number, key in enumerate(keys):
        origin.put(key, noise(1000, number), etag=NO_MD5 if number % 2 else NO_MD5[:-1] + '-1"')
        if already_there:
            place(dest / key, origin.get(key))
    report = download(keys, dest)
    assert (report.requests, report.files_adopted) == (13, 11 if already_there else 0)
    assert_mirrored(origin, dest, keys)
    assert {row["verified"] for row in manifest(dest).values()} == {"gzip"}


def test_one_odd_etag_does_not_excuse_damage_where_the_others_are_md5s(origin, dest):
    sound, odd, damaged = keys = ["a/1.gz", "a/2.gz", "a/3.gz"]
    for key in keys:
        origin.put(key, BODY, etag=NO_MD5 if key == odd else None)
    origin.script(damaged, Fault(flip_byte=5))
    download(keys, dest, settings=Settings(threads=1))
    assert [request.key for request in origin.requests] == [sound, odd, odd, damaged, damaged]
    assert_mirrored(origin, dest, keys)


def test_with_no_crc_to_decide_a_second_copy_does(origin, dest):
    origin.put(TABLE, make_file(TABLE, 5), etag=NO_MD5)
    origin.script(TABLE, Fault(flip_byte=50))
    assert download([TABLE], dest).requests == 3
    assert_mirrored(origin, dest, [TABLE])
    assert manifest(dest)[TABLE]["verified"] == "length"


def test_a_multipart_etag_catches_corruption_in_a_file_with_no_crc(origin, dest):
    origin.put(TABLE, b"PAR1" + noise(6 << 20) + b"PAR1", part_size=5 << 20)
    origin.script(TABLE, Fault(flip_byte=5000))
    assert download([TABLE], dest).retries_by_reason == {"damaged": 1}
    assert_mirrored(origin, dest, [TABLE])


def test_a_wrong_guess_at_the_part_size_costs_a_run_one_second_copy(origin, dest):
    keys = [f"contrib/{number}.parquet" for number in range(3)]
    for key in keys:
        origin.put(key, b"PAR1" + noise(6 << 20) + b"PAR1", part_size=4_000_000)
    assert download(keys, dest, settings=Settings(threads=1)).requests == 4
    assert_mirrored(origin, dest, keys)


@pytest.mark.parametrize("key", [KEY, "contrib/cluster.idx"])
def test_a_page_is_known_by_its_type_too(origin, dest, key):
    origin.put(key, BODY)
    html = {"Content-Type": "text/html", "ETag": None}
    origin.script(key, *[Fault(status=200, body=b"<p>Log in first", headers=html)] * 4)
    assert download([key], dest).retries_by_reason == {"error_page": 4}
    assert_mirrored(origin, dest, [key])


@pytest.mark.parametrize(
    ("key", "body", "etag"),
    [
        (KEY, flipped(BODY, 5000), NO_MD5),
        (KEY, BODY[:-100], '"opaque"'),
        (KEY, b"", None),
        (KEY, b"not gzip", None),
        (TABLE, b"PAR1 cut short", '"opaque"'),
        ("contrib/metadata.yaml", Fault.firewall().body, None),
    ],
    ids=range(6),
)
def test_damage_at_the_origin_fails_after_three_tries(origin, dest, key, body, etag):
    origin.put(key, body, etag=etag)
    with pytest.raises(IncompleteError, match="bad at the origin in 3 tries"):
        download([key], dest)
    assert len(origin.requests) == 3
    assert not (dest / key).exists()
    assert manifest(dest)[key]["status"] == "failed"


def test_a_dropped_keep_alive_connection_is_not_retried_behind_our_back(origin, dest):
    keys = ["a/1.gz", "a/2.gz"]
    for key in keys:
        origin.put(key, BODY)
    origin.script(keys[1], Fault(drop=True))
    report = download(keys, dest, settings=Settings(threads=1))
    assert (report.requests, report.retries, len(origin.requests)) == (3, 1, 3)
