import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cc_dagster import InputError
from cc_dagster.crawls.place_lists import DOMAINS, EXCLUSIONS
from cc_dagster.crawls.place_names import read_exclusion
from cc_dagster.crawls.places import Places, listed_places
from cc_dagster.crawls.surt import surt_key

SESSION = "0123456789abcdef0123456789ABCDEF"
ID = "ececb7b0-ed4d-4d27-9ae8-2676df51cf7d"


def read_places(path, as_domains=False):
    return Places.of(listed_places([path], DOMAINS if as_domains else EXCLUSIONS, print))


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("https://user:pw@WWW.www2.Example.org:443/A/#part", "org,example)/a"),
        ("example.org", "org,example)/"),
        ("https://example.com:8443", "com,example:8443)/"),
        ("https://example.com:80/", "com,example:80)/"),
        ("http://165.22.100.0/", "0,100,22,165)/"),
        ("http://Bücher.example./þ a", "example,xn--bcher-kva)/%c3%be%20a"),
        ("http://straße.example/%7Ea%2520/%E9", "example,strasse)/~a%20/%e9"),
        ("http://example.org/a/./b/../c//d/?", "org,example)/a/c/d"),
        ("http://example.org/?b=2&a-b=0&a=2&a=1&a", "org,example)/?a&a=1&a=2&a-b=0&b=2"),
        (f"http://example.org/?PHPSESSID={SESSION}&x=1", "org,example)/?x=1"),
        ("http://example.org/a?CFID=1&CFTOKEN=2", "org,example)/a"),
        (f"http://example.org/a;jsessionid={SESSION}", f"org,example)/a;jsessionid={SESSION.lower()}"),
        ("http://example.org/?sid=7", "org,example)/?sid=7"),
    ],
)
def test_keys_follow_the_rules_of_the_index(url, key):
    assert surt_key(url) == key


def test_our_keys_equal_those_of_real_index_lines(real_data):
    lines = gzip.decompress((real_data / "index/cdx-2024-30-00187-excerpt.gz").read_bytes()).decode()
    pairs = [(key, json.loads(rest)["url"]) for key, _, rest in (n.split(" ", 2) for n in lines.splitlines())]
    served = map(json.loads, (real_data / "index/cdx-api-lines.jsonl").read_text().splitlines())
    pairs += [(line["urlkey"], line["url"]) for line in served]
    assert len(pairs) == 1174
    assert [surt_key(url) for _, url in pairs] == [key for key, _ in pairs]


@pytest.mark.parametrize(
    ("place", "url", "covered"),
    [
        ("example.org", "https://a.b.example.org:8443/x", True),
        ("*.example.org", "https://www.example.org/", True),
        ("www.example.org", "https://blog.example.org/", True),
        ("example.org", "https://example-shop.org/", False),
        ("example.org", "https://example.org.example.net/", False),
        ("www.gov.uk", "https://www.gov.uk/x", True),
        ("www.gov.uk", "https://council.gov.uk/", False),
        ("https://example.org/a/", "http://www.example.org/A", True),
        ("https://example.org/a", "https://example.org/ab", False),
    ],
)
def test_what_a_place_covers(place, url, covered):
    places, key = Places.of(read_exclusion(place)), surt_key(url)
    assert places.covers(key) == covered
    assert any(first <= key < end for first, end in places.key_ranges()) == covered


@pytest.mark.parametrize(
    "content",
    [
        "example.org\nxn--bcher-kva.example",
        "Our sites\n# a comment\n\n  Example.ORG  # why\r\n'BÜCHER.example',\n",
        "1,example.org\n2,bücher.example\n",
        "id;Domain;notes\n1;example.org;see notes.txt\n2;bücher.example;\n",
        "example.org, bücher.example\n",
        "url\thits\tday\nhttps://www.example.org/a,b\t1\t1\nhttp://bücher.example:81/\t2\t1\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_lists_and_tables_of_domains_read_alike(tmp_path, content, encoding):
    (path := tmp_path / "list").write_bytes(content.encode(encoding))
    assert read_places(path, as_domains=True) == Places(frozenset({"org,example", "example,xn--bcher-kva"}))


def test_a_takedown_list_holds_domains_urls_and_ids(tmp_path):
    (path := tmp_path / "list").write_text(f"https://example.org/a,b#c\nexample.net\n<urn:uuid:{ID}>\n{ID}\n")
    places = read_places(path)
    assert (places.domains, places.urls) == ({"net,example"}, {"org,example)/a,b"})
    assert places.record_ids == {f"<urn:uuid:{ID}>"}
    rows = {"domain": ["example.org", "example.net", None], "url": ["example.org/a,b", None, None]}
    pq.write_table(pa.table(rows | {"id": [None, None, ID]}), path)
    assert read_places(path).digest == places.digest


def test_a_table_of_urls_without_a_header_excludes_them(tmp_path):
    (path := tmp_path / "list").write_text("https://example.org/a,spam\nhttps://example.org/b,court order\n")
    assert read_places(path).urls >= {"org,example)/a", "org,example)/b"}


@pytest.mark.parametrize(
    ("content", "line"),
    [("example.org\nnonsense\n", 2), ("<html>\nexample.org", 1), ("a b.org\nc.org", 1), ("no sites", 1)],
)
def test_a_line_that_is_no_place_is_named(tmp_path, content, line):
    (path := tmp_path / "list").write_text(content)
    with pytest.raises(InputError, match=f"Line {line} of .* is not a domain or a URL"):
        read_places(path)


RANKS = "#harmonicc_pos\t#pr_val\t#host_rev\t#n_hosts\n1\t9.1E-4\tcom.163\t3491\n90\t7.4E-5\tuk.co.bbc\t236\n"


@pytest.mark.parametrize("as_domains", [True, False])
@pytest.mark.parametrize(
    "text",
    [
        RANKS,
        RANKS + RANKS,
        RANKS.replace("\t", " "),
        "The top two\n" + RANKS.replace("\t", ",").replace("#", "").replace("\n", "\r\n"),
        "host_rev\ncom.163\nuk.co.bbc\n",
        "host_rev,domain\ncom.163,163.com\nuk.co.bbc,bbc.co.uk\n",
        "# made from host_rev\n163.com\nbbc.co.uk\n",
        '{"host": "163.com", "pages": 1}\n\n{"host": "www.bbc.co.uk", "pages": 2}\n',
        None,
    ],
)
def test_reversed_names_and_json_lines(tmp_path, text, as_domains):
    path = tmp_path / "sites"
    if text:
        path.write_bytes(gzip.compress(text.encode()))
    else:
        pq.write_table(pa.table({"#pos": [1, 2], "#host_rev": ["com.163", "uk.co.bbc"]}), path)
    assert read_places(path, as_domains) == Places(domains=frozenset({"com,163", "uk,co,bbc"}))
