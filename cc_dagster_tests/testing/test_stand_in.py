import hashlib
import http.client
import io
import urllib.error
import urllib.request

import pytest
from warcio.archiveiterator import ArchiveIterator

from cc_dagster.testing import Fault, make_warc, make_wet


def get(origin, key, **headers):
    return urllib.request.urlopen(urllib.request.Request(origin.base_url + key, headers=headers))


def test_answers_like_s3(origin):
    origin.put("a/b", b"0123456789")
    with get(origin, "a/b", Range="bytes=2-4") as reply:
        assert (reply.status, reply.read()) == (206, b"234")
        assert reply.headers["Content-Range"] == "bytes 2-4/10"
        assert reply.headers["ETag"] == f'"{hashlib.md5(b"0123456789").hexdigest()}"'
        assert (reply.headers["Server"], reply.headers["Accept-Ranges"]) == ("AmazonS3", None)
    with pytest.raises(urllib.error.HTTPError) as missing:
        get(origin, "a/B")
    assert b"NoSuchKey" in missing.value.read()
    assert [(request.key, request.status) for request in origin.requests] == [("a/b", 206), ("a/B", 404)]


def test_scripted_faults_come_once_each(origin):
    origin.put("a/b", b"0123456789")
    origin.script("a/b", Fault.slow_down(), Fault(cut_after=4))
    with pytest.raises(urllib.error.HTTPError, match="503"):
        get(origin, "a/b")
    with pytest.raises(http.client.IncompleteRead):
        get(origin, "a/b").read()
    assert get(origin, "a/b").read() == b"0123456789"


@pytest.mark.parametrize(("make", "kind"), [(make_warc, "response"), (make_wet, "conversion")])
def test_generated_archives_are_valid(make, kind):
    records = ArchiveIterator(io.BytesIO(make("x.gz", 3)))
    assert [record.rec_type for record in records] == ["warcinfo", kind, kind, kind]
