"""An origin that sends each key on to a signed address at a second server."""

import itertools
from collections import Counter
from urllib.parse import quote

import pytest

import cc_dagster as cc
from cc_dagster.core.object_stores import url_signer
from cc_dagster.testing import Fault, StandIn
from cc_dagster_tests.helpers import (
    CRAWL,
    SkippingClock,
    assert_mirrored,
    download_on,
    noise,
    server_tls,
    watch,
)
from cc_dagster_tests.queries.helpers import SCATTERED, add_scattered, assert_holds_the_origins_bytes, get
from cc_dagster_tests.transfer.test_network import stored_text

KEY = "contrib/a.gz"
SIGNATURE = "sig=s3cret%2F%7E%3d"


def redirect(location, status=302):
    return Fault(status=status, body=f"Found. See {location}".encode(), headers={"Location": location})


@pytest.fixture
def storage(origin):
    with StandIn() as server:
        numbers = itertools.count()
        origin.fault_rule = lambda request: redirect(
            f"{server.base_url}{quote(request.key)}?{SIGNATURE}&n={next(numbers)}"
        )
        yield server


def test_files_are_fetched_and_resumed_and_the_password_stays_behind(origin, storage, dest):
    storage.put(KEY, noise(100_000))
    storage.script(KEY, Fault(cut_after=50_000), Fault.firewall(), Fault.access_denied())
    settings = origin.settings(base_url=origin.base_url.replace("//", "//me:pw@"), max_blocked=0)
    report = cc.download([KEY], dest, settings=settings)
    assert_mirrored(storage, dest, [KEY])
    assert (report.retries_by_reason, report.bytes_resumed) == ({"cut": 1, "expired": 1}, 50_000)
    assert [request.query for request in storage.requests] == [f"{SIGNATURE}&n={n}" for n in (0, 0, 1, 2)]
    assert all("Authorization" in request.headers for request in origin.requests)
    assert not any("Authorization" in request.headers for request in storage.requests)
    assert "s3cret" not in stored_text(dest)


@pytest.mark.parametrize("query", [{"tlds": "example"}, {"languages": "isl"}])
def test_ranges_and_both_indexes(origin, storage, dest, query):
    storage.add_indexed_crawl(CRAWL)
    assert_holds_the_origins_bytes(storage, get(dest, **query), 14 if "tlds" in query else 12)


def test_a_signed_address_is_used_until_it_expires(origin, storage, tmp_path):
    add_scattered(storage, files=2, each=6)
    assert get(tmp_path / "lasting", **SCATTERED).pages == 12
    assert set(Counter(request.key for request in origin.requests).values()) == {1}
    assert len(storage.requests) >= len(origin.requests) + 10

    uses = Counter()

    def expire_after_two_uses(request):
        uses[request.query] += 1
        return Fault.access_denied() if uses[request.query] > 2 else None

    storage.fault_rule = expire_after_two_uses
    report = get(tmp_path / "expiring", **SCATTERED, settings=origin.settings(threads=1, retries=0))
    assert_holds_the_origins_bytes(storage, report, 12)
    assert max(uses.values()) == 3


@pytest.mark.parametrize(
    ("status", "quotas", "wait"),
    [
        (429, '"resolvers";r=0;t=123', 123),
        (429, '"day";r=9;t=900, "resolvers"; r=0; t=45', 45),
        (429, '"resolvers";t=60', 60),
        (302, '"resolvers";r=0;t=80', 80),
        (302, '"resolvers";r=7;t=80', 0),
    ],
)
def test_the_wait_in_ratelimit_is_honoured(origin, storage, dest, status, quotas, wait):
    keys = [KEY, "contrib/b.gz"]
    for key in keys:
        storage.put(key, noise(100))
    sign = origin.fault_rule
    clock = SkippingClock()

    def answer(now):
        signed = sign(origin.requests[-1])
        return signed if times[1:] else Fault(status=status, headers={**signed.headers, "RateLimit": quotas})

    times = watch(origin, clock, answer)
    download_on(clock, keys, dest, threads=1)
    assert wait <= times[1] <= wait + 2


@pytest.mark.parametrize(
    "fault",
    [
        Fault(status=403, body=f"Expired: {SIGNATURE}".encode()),
        Fault(status=404, body=SIGNATURE.encode()),
        Fault(status=500, body=SIGNATURE.encode()),
        Fault(status=200, body=f"<html>{SIGNATURE}".encode(), headers={"Content-Type": "text/html"}),
        Fault(headers={"Content-Length": SIGNATURE}),
        redirect(f"ftp://127.0.0.1/{SIGNATURE}"),
        redirect(f"http://[{SIGNATURE}"),
    ],
)
def test_no_signature_is_shown_or_stored(origin, storage, dest, fault):
    storage.put(KEY, noise(100))
    storage.fault_rule = lambda request: fault
    events = []
    with pytest.raises(cc.IncompleteError) as failure:
        cc.download([KEY], dest, settings=origin.settings(retries=2), on_event=events.append)
    assert "s3cret" not in f"{failure.value} {events} {stored_text(dest)}"


def test_signatures_that_never_work_are_not_taken_for_missing_files(origin, storage, dest):
    storage.fault_rule = lambda request: Fault.access_denied()
    with pytest.raises(cc.IncompleteError, match="signed address is refused"):
        cc.download([KEY], dest, allow_missing=True)
    assert len(storage.requests) == 6


def test_a_loop_ends_and_the_origin_keeps_its_password(origin, dest):
    origin.fault_rule = lambda request: redirect(origin.base_url + KEY, 301)
    with pytest.raises(cc.IncompleteError, match="there were 5 before it"):
        cc.download([KEY], dest, settings=origin.settings(base_url=origin.base_url.replace("//", "//me:pw@")))
    assert [request.headers["Authorization"] for request in origin.requests] == ["Basic bWU6cHc="] * 6


def test_https_never_leads_to_http(origin, dest, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with StandIn(tls=server_tls(tmp_path / "ca.pem")) as secure:
        secure.fault_rule = lambda request: redirect(origin.base_url + KEY)
        with pytest.raises(cc.IncompleteError, match="from https to http"):
            cc.download([KEY], dest, settings=secure.settings())
    assert not origin.requests


def test_a_profile_may_have_its_endpoint_in_a_services_section(origin, dest, tmp_path, monkeypatch):
    keys = "aws_access_key_id=a\naws_secret_access_key=b\nendpoint_url=http://127.0.0.1:9\n"
    (tmp_path / "config").write_text(
        f"[profile own]\n{keys}services=local\n[profile typo]\n{keys}services=lokal\n"
        f"[services local]\ns3 =\n  endpoint_url = {origin.base_url.rstrip('/')}\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "absent"))
    origin.put(f"bucket/{KEY}", noise(100))
    cc.download([KEY], dest, settings=origin.settings(base_url="s3://bucket", origin_profile="own"))
    assert (dest / KEY).read_bytes() == origin.get(f"bucket/{KEY}")
    with pytest.raises(cc.InputError, match=r"\[services lokal\], which the config file lacks"):
        url_signer("s3://bucket", "typo")
