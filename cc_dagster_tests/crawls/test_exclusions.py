import pickle

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cc_dagster as cc
from cc_dagster.crawls.exclusions import Exclusions, places_of
from cc_dagster.queries.query import conditions_of

SESSION = "0123456789abcdef0123456789abcdef"
ID = "ececb7b0-ed4d-4d27-9ae8-2676df51cf7d"


@pytest.fixture
def listing(tmp_path):
    def write(content, name="list.txt"):
        path = tmp_path / name
        path.write_text(content, "utf-8")
        return path

    return write


def places(urls):
    return places_of(pa.table({"url": [f"https://{url}" for url in urls]}))


def left_out(exclusions, urls):
    matches = exclusions.match(places(urls))
    return [url for url, is_out in zip(urls, matches.sites | matches.pages, strict=True) if is_out]


@pytest.mark.parametrize(
    ("content", "gone", "kept"),
    [
        ("https://a.org/joneses'", "a.org/joneses' a.org/joneses", "a.org/jones"),
        ("https://a.org/joneses", "a.org/joneses", "a.org/joneses'"),
        ("'https://a.org/x',", "a.org/x", "a.org/x' a.org/x',"),
        ("https://a.org/l?i=1,2,", "a.org/l?i=1,2, a.org/l?i=1,2", "a.org/l?i=1,2,3"),
        ("b.org\nhttps://a.org/x.", "a.org/x a.org/x.", "a.org/"),
        ("https://a.org/?x=1&amp;y=2", "a.org/?y=2&x=1", "a.org/?x=1"),
        (
            "https://a.org/École",
            "a.org/%C3%89cole a.org/%c3%a9cole a.org/e\u0301cole a.org/%E9cole",
            "a.org/ecole",
        ),
        ("https://a.org/%C3%A9t%C3%A9", "a.org/Été a.org/ÉTÉ", "b.org/été"),
        (f"a.org/s?i=4&PHPSESSID={SESSION}", f"a.org/s?i=4 a.org/s?sid={SESSION}&i=4", "a.org/s?i=5"),
        (
            "a.org/s?i=4",
            f"a.org/s?i=4&PHPSESSID={SESSION[:26]} a.org/s;jsessionid=1.n2?i=4",
            "a.org/s?i=4&sid=7",
        ),
        (f"b.org\na.org/s;jsessionid={SESSION}/t", "a.org/s/t", "a.org/s"),
        ("straße.example", "strasse.example/ a.xn--strae-oqa.example/ straße.example/", "strase.example/"),
        ("http://βόλος.example/a", "xn--nxasmm1c.example/a xn--nxasmq6b.example/a", "βόλος.example/"),
        ("a.org/forum/*", "a.org/forum www.a.org/Forum/1 a.org/forum/?p=2", "a.org/forums b.a.org/forum/1"),
        ("a.org/É*", "a.org/école", "a.org/e"),
        ("\u202ahttps://a.org/x\u200e", "a.org/x", "a.org/"),
        ("a.org/*", "a.org/ a.org/x", "b.a.org/"),
        ("https://*.a.org/*", "a.org/ b.a.org/x", "aa.org/"),
        ("https://a.org/x https://b.org/y c.org", "a.org/x b.org/y c.org/z", "a.org/ b.org/"),
        ("c.org\nhttps://a.org/x,https://b.org/y;b.org/z", "a.org/x b.org/y b.org/z", "b.org/"),
        ("https://a.org/w=1,https://b.org/y", "a.org/w=1,https://b.org/y a.org/w=1 b.org/y", "b.org/"),
        ("a.org, b.org\nc.org\nd.org, e.org, f.org", "a.org/ b.org/ c.org/ f.org/", "g.org/"),
        ("https://a.org/vs/x.com,y.com", "a.org/vs/x.com,y.com", "y.com/"),
        ("https://a.org/x,spam\nhttps://a.org/l?i=1,2,court order", "a.org/x a.org/l?i=1,2", "a.org/"),
        ("url,why\nhttps://a.org/l?i=1,2,spam", "a.org/l?i=1,2", "a.org/"),
        ('url,why\n"https://a.org/x https://a.org/y",spam', "a.org/x a.org/y", "a.org/"),
        ("1\thttps://a.org/x\n2\thttps://a.org/y\thttps://a.org/z", "a.org/x a.org/y a.org/z", "a.org/"),
        ("domain,url\na.org,https://a.org/x\nb.org,", "a.org/x b.org/y", "a.org/y"),
        (
            "127.0.0.1\tlocalhost\n::1 ip6-localhost\n0.0.0.0\ta.org b.org#ads",
            "a.org/ b.org/",
            "0.0.0.0/ 127.0.0.1/",
        ),
        (
            "[Adblock Plus 2.0]\n! a, c.org\n! https://c.org/\n||a.org^\n||b.org^$important",
            "x.a.org/ b.org/",
            "c.org/",
        ),
        ("a.org\nxxx\n*.zip\n.рф\nza", "b.xxx/ a.b.zip/ a.xn--p1ai/ a.co.za/", "xxx.org/"),
        ("*.xxx", "b.xxx/", "b.org/"),
        ("id\na.org\nid\nb.org", "a.org/ b.org/", "a.id/"),
        ("www.nhs.uk\nwww.github.io", "www.nhs.uk/ nhs.uk/a www.github.io/", "trust.nhs.uk/ me.github.io/"),
        ("www.a.org", "a.org/ b.a.org/", "b.org/"),
        ("www2.a.org", "www2.a.org/ x.www2.a.org/ WWW2.a.org:81/", "a.org/ www.a.org/ www3.a.org/ b.a.org/"),
        ("www2.a.org/*", "www2.a.org/x", "a.org/x"),
    ],
)
def test_what_a_list_leaves_out(listing, content, gone, kept):
    exclusions, urls = Exclusions.read(listing(content)), [*gone.split(), *kept.split()]
    assert left_out(exclusions, urls) == gone.split()
    assert left_out(pickle.loads(pickle.dumps(exclusions)), urls) == gone.split()
    locked = Exclusions(exclusions.match(places(urls)).hashes)
    assert not locked.needs_urls(places(urls)).any()
    assert left_out(locked, urls) == gone.split()


@pytest.mark.parametrize(
    ("content", "notice"),
    [
        ("Our takedowns\na.org", "Line 1 of {}, 'Our takedowns', was skipped as a title."),
        ("Takedowns, 2024\nwhen,url\n1,a.org/x", "'Takedowns, 2024', was skipped as a title."),
        ("xxx\na.org", "write *.xxx."),
        ("site\na.org", "write *.site."),
        ("a.org\nxxx\n*.zip", "every host under .xxx (line 2), .zip (line 3)."),
        ("co.uk", "every host under .co.uk (line 1)."),
        ("# none yet", "nothing is left out"),
        ("url,reason\n", "nothing is left out"),
        ("127.0.0.1 localhost\n", "nothing is left out"),
        ("domain,url\na.org,https://a.org/x", "Its column url was read, and domain only"),
        ("url,copy\nhttps://a.org/x,https://b.org/x", "The column copy of {} also holds URLs"),
        ("url,why\nhttps://a.org/x,spam\n,to follow", "were skipped: 3."),
        ("https://a.org/", "only that home page (line 1)"),
    ],
)
def test_what_the_user_is_told(listing, content, notice):
    path = listing(content)
    (told,) = Exclusions.read(path).notices
    assert notice.format(path) in told


@pytest.mark.parametrize(
    "content", ["url\nhttps://a.org/x", "# why\na.org", "rank,domain\n1,a.org", "! x\n||a.org^"]
)
def test_a_clean_list_needs_no_remark(listing, content):
    assert Exclusions.read(listing(content)).notices == []


@pytest.mark.parametrize(
    ("content", "line"),
    [
        *(
            (f"{typo}\nb.org", 1)
            for typo in ["a,org", "a..org", "a .org", "htp:/a.org/x", "https//a.org/x", "a/x"]
        ),
        ("a.org (old site)\nb.org", 1),
        ("https//a.org/x,spam\n1,https://b.org/y", 1),
        ("url,why\nnot known,spam\nhttps://b.org/y,spam", 2),
        ("domain,url\na.org,https//a.org/x\nb.org,https://b.org/y", 2),
        ("url,why\nhttps://b.org/y,spam\n,https://b.org/z", 3),
        ("b.org\nhttps://a.org/my report.pdf", 2),
        ("b.org\n! https://a.org/urgent", 2),
        ("b.org\n!a.org (urgent)", 2),
        ("b.org\nex*.org", 2),
        ("b.org\n*.a.org/blog/*", 2),
        ("b.org\nNA", 2),
        ("||b.org^\n@@||a.b.org^", 2),
        ("||b.org^\n||a.org/ads/", 2),
        ("xxx", 1),
    ],
)
def test_no_unreadable_exclusion_is_passed_over(listing, content, line):
    with pytest.raises(cc.InputError, match=f"^Line {line} of .* is not a domain or a URL"):
        Exclusions.read(listing(content))


def test_one_error_names_the_first_twenty_lines(listing):
    with pytest.raises(cc.InputError, match="There are more") as refusal:
        Exclusions.read(listing("a.org\n" + "no such thing\n" * 30))
    assert str(refusal.value).count("Line ") == 20 and "Line 21 " in str(refusal.value)


def test_the_account_counts_lines_and_names_pages(listing):
    first = listing(f"a.org\nb.org\nc.org/É c.org/y?z=1\nd.org/f/*\n{ID}\n")
    exclusions = Exclusions.read([first, listing("a.org\nhttps://e.org/x'\n", "second.txt")])
    matched = Exclusions(exclusions.match(places(["a.org/", "c.org/é", "d.org/f/1", "e.org/"])).listed)
    account = exclusions.account(matched)
    assert (account["exclusion_lines"], account["exclusion_lines_matched"]) == (7, 4)
    assert account["exclusions_unmatched"] == ["c.org/y?z=1", ID, "https://e.org/x'"]


@pytest.mark.parametrize("name", ["blocklist.hosts", "blocklist.adblock", "blocklist-with-ending.txt"])
def test_published_blocklists(real_data, name):
    sites = ["casino.example.net/", "track.example.com/", "pixel.example.com/"]
    exclusions = Exclusions.read(real_data / "user-lists" / name)
    assert left_out(exclusions, [*sites, "example.com/", "a.xxx/"]) == sites + ["a.xxx/"] * ("ending" in name)


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("Domain name,Agency\na.org,First\nc.org (old site),Second\nb.org,Third", 3),
        ("Domain name,Agency\nc.org (old site),First\na.org,Second\nb.org,Third", 2),
        ("a.org\nb.org\nxxx", 3),
    ],
)
def test_a_few_unreadable_domains_are_a_warning(listing, content, line):
    conditions = conditions_of(cc.Query(domains_from=listing(content)))
    assert conditions.hash == cc.Query(domains="a.org,b.org").hash
    (notice,) = conditions.notices
    assert f"Skipped 1 unreadable line. Line {line} of" in notice


def test_many_unreadable_domains_are_an_error(listing):
    with pytest.raises(cc.InputError, match="Line 2 of"):
        conditions_of(cc.Query(domains_from=listing("a.org\nsome words\nmore words\n")))


def test_a_file_of_urls_means_what_the_flags_mean(listing, tmp_path):
    urls = ["https://a.org/x?y=1,2", "b.org", "c.org/blog/*", "*.d.org"]
    pq.write_table(pa.table({"domain": ["z.org"] * 4, "url": urls}), tmp_path / "urls.parquet")
    for path in (listing("\n".join(urls)), tmp_path / "urls.parquet"):
        assert cc.Query(urls_from=path).hash == cc.Query(urls=urls).hash


@pytest.mark.parametrize(
    ("wildcard", "meaning"),
    [
        ("example.org/*", {"url_prefixes": "example.org/"}),
        ("https://example.org/blog/*", {"url_prefixes": "example.org/blog/"}),
        ("*.example.org", {"domains": "example.org"}),
        ("http://*.example.org/*", {"domains": "example.org"}),
        ("*.is", {"tlds": "is"}),
    ],
)
def test_the_index_servers_wildcards(wildcard, meaning):
    assert cc.Query(urls=wildcard).hash == cc.Query(url_prefixes=wildcard).hash == cc.Query(**meaning).hash


@pytest.mark.parametrize("field", ["urls", "url_prefixes", "domains"])
@pytest.mark.parametrize("text", ["ex*.org", "a.*.org/", "www.example.*", "*"])
def test_a_star_inside_a_host_is_refused(field, text):
    with pytest.raises(cc.InputError, match=r"as in \*\.example\.org, or at the end"):
        cc.Query(**{field: text})


@pytest.mark.parametrize(
    ("entry", "encoding"),
    [
        ("https://a.org/josé-muñoz", "cp1252"),
        ("https://a.org/josé-muñoz,asked in May", "mac-roman"),
        ("münchen.example", "cp850"),
        ("https://a.org/новости", "cp1251"),
        ("https://a.org/東京", "shift-jis"),
    ],
)
def test_an_entry_whose_letters_are_a_guess_is_refused(tmp_path, entry, encoding):
    path = tmp_path / "list.txt"
    rest = ",asked in May" if "," in entry else ""
    content = f"https://b.org/page{rest}\n{entry}"
    path.write_text(content, encoding)
    for option in ("exclude", "urls_from", "domains_from"):
        with pytest.raises(cc.InputError, match=r"Line 2 of .*list.txt .* Save the file as UTF-8"):
            conditions_of(cc.Query(tlds="org", **{option: path}))
    path.write_text(content, "utf-8")
    url = entry.removesuffix(rest).removeprefix("https://")
    assert left_out(Exclusions.read(path), [url, "c.org/"]) == [url]


def test_a_legacy_letter_is_refused_far_down_in_a_list(tmp_path):
    path = tmp_path / "list.txt"
    path.write_text(f"# {'-' * 1000}\n" * 250 + "https://a.org/josé", "cp1252")
    with pytest.raises(cc.InputError, match=r"Line 251 of .* Save the file as UTF-8"):
        Exclusions.read(path)


@pytest.mark.parametrize(
    "content",
    [
        "url;asked by\nhttps://a.org/x;José Muñoz\n",
        "https://a.org/x,José Muñoz\nhttps://a.org/y,Zoë\n",
        "Pages à retirer\nhttps://a.org/x # demandé par José\n",
    ],
)
def test_accents_beside_the_entries_are_harmless_in_a_legacy_encoding(tmp_path, content):
    path = tmp_path / "list.csv"
    path.write_text(content, "cp1252")
    assert left_out(Exclusions.read(path), ["a.org/x", "a.org/z"]) == ["a.org/x"]
