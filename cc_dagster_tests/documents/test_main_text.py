"""The text of `main` and `markdown` says what the page says, and leaves out what surrounds it."""

import json
import random

import pytest
import turbohtml
from markdown_it import MarkdownIt

from cc_dagster.documents.reading.page_reader import read_one_record
from cc_dagster_tests.documents.helpers import converted, response, zipped

MENU = '<header><nav><a href="/">Home</a> <a href="/news">News</a></nav></header>'
FOOTER = '<footer><p>All rights are reserved by the owners of this site. <a href="/law">Law</a></p></footer>'
PARSER = MarkdownIt("commonmark").enable("table")


def sentence(number):
    return f"In year {number} the council agreed, after a long debate, that the old pier be repaired at once."


def paragraphs(*numbers):
    return "".join(f"<p>{sentence(number)}</p>" for number in numbers)


def text_of(body, extractor="main"):
    found = read_one_record(response(1, f"<html><body>{MENU}{body}{FOOTER}".encode()), extractor)
    return getattr(found, "text", found)


def written(markup, extractor="main"):
    """What becomes of markup in the middle of an article."""
    text = text_of(f"<article>{paragraphs(1, 2, 3)}{markup}{paragraphs(4, 5, 6)}</article>", extractor)
    assert text.startswith(sentence(1)) and text.endswith(sentence(6))
    return text.partition(sentence(3))[2].partition(sentence(4))[0].strip("\n")


@pytest.mark.parametrize("extractor", ["main", "markdown"])
def test_the_reported_pages(tmp_path, real_data, extractor):
    folder = real_data / "text-cases"
    cases = [json.loads(line) for line in (folder / "cases.jsonl").read_text().splitlines()]
    records = [
        response(n, (folder / case["file"]).read_bytes(), url=case["url"]) for n, case in enumerate(cases)
    ]
    records = [record.replace(b"2024-01-01T", b"2024-09-21T", 1) for record in records]
    rows, _ = converted(tmp_path, zipped(*records), extractor=extractor, details=True)
    for case, row in zip(cases, rows, strict=True):
        assert [each for each in case.get("must", ()) if each not in row["text"]] == []
        assert [each for each in case.get("must_not", ()) if each in row["text"]] == []
        for name in case.keys() & {"title", "author", "published"}:
            assert str(row[name]) == case[name]


FRACTION = "<mfrac><mrow><mi>a</mi><mo>+</mo><mi>b</mi></mrow><mn>2</mn></mfrac>"
SQUARE = '<math><semantics><msup><mi>x</mi><mn>2</mn></msup><annotation encoding="application/x-tex">x^{2}'
SQUARE += "</annotation></semantics></math>"
KATEX = (
    f'<span class="katex"><span class="katex-mathml">{SQUARE}</span><span class="katex-html">x2</span></span>'
)


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("5 m<sup>2</sup>, 10<sup>-3</sup> and 2<sup>n+1</sup>", "5 m^2, 10^-3 and 2^(n+1)"),
        ('In 1987<sup><a href="#n">3</a></sup> and 1990<sup>[4]</sup>', "In 1987[3] and 1990[4]"),
        ("The 1<sup>st</sup> Acme<sup>®</sup>", "The 1st Acme®"),
        ("H<sub>2</sub>O, x<sub>i</sub> and 101<sub>2</sub>", "H2O, x_i and 101_2"),
        (f"It is <math><mi>c</mi><mo>=</mo>{FRACTION}</math>.", "It is c = (a+b)/2."),
        ("It is <math><mn>1</mn><mfrac><mn>1</mn><mn>2</mn></mfrac></math>.", "It is 1 1/2."),
        ("It is <math><msqrt><mi>x</mi><mo>-</mo><mn>1</mn></msqrt></math>.", "It is √(x-1)."),
        (f"It is {KATEX} here.", "It is x^2 here."),
        (
            f'It is <span class="mwe-math-element"><span style="display: none">{SQUARE}</span></span>.',
            "It is x^2.",
        ),
        ('It is <script type="math/tex">a < b</script> or <img class="latex" alt="c">.', "It is a < b or c."),
        (
            'Ask <span class="share byline">the clerk</span> or press <button>Save</button>.',
            "Ask the clerk or press Save.",
        ),
        ('A<span hidden> secret</span><span class="sr-only"> aside</span> word', "A word"),
        ("Super<wbr>market and ship&shy;yard", "Supermarket and shipyard"),
        ("1<sup>1</sup>/<sub>2</sub> cups, log<sub>2</sub>8, x<sup>2</sup>y", "1 1/2 cups, log_2 8, x^2 y"),
        ("He said <q>no</q>.", "He said “no”."),
        ("<ruby>港<rp>(</rp><rt>みなと</rt><rp>)</rp></ruby>へ", "港(みなと)へ"),
        ("<b>Price</b><span class=a>$20</span><span class=b>In stock</span>", "Price $20 In stock"),
        ("<span>T</span><span>he</span> <b>Java</b><span>Script</span>", "The JavaScript"),
        ('<span style="display:block">one</span><span style="display:block">two</span>', "one\ntwo"),
        ("Roses are red,<br>\n&nbsp;&nbsp;violets blue", "Roses are red,\n  violets blue"),
    ],
)
def test_a_paragraph_has_what_a_browser_shows(markup, text):
    assert written(f"<p>{markup}</p>") == text


CODE = "if a:\n\n    b()"


@pytest.mark.parametrize(
    "markup",
    [
        f"<pre>\n{CODE}\n</pre>",
        "<pre><span class=line>if a:</span><br><br><span class=line>&nbsp;&nbsp;&nbsp;&nbsp;b()</span></pre>",
        "<pre><button>Copy</button><div>if a:</div><div>\n</div><div>    b()</div></pre>",
        '<pre><span class="linenos">1</span>if a:\n<span class="linenos">2</span>\n    b()</pre>',
        f'<table><tr><td class="linenos"><pre>1\n2\n3</pre><td class="code"><pre>{CODE}</pre></table>',
        "<table>"
        + "".join(
            f'<tr> <td class="blob-num"></td> <td class="blob-code">{line}\n</td></tr>'
            for line in CODE.split("\n")
        )
        + "</table>",
        f'<div style="white-space: pre">{CODE}</div>',
        "<p><code>if a:<br><br>&nbsp;&nbsp;&nbsp;&nbsp;b()</code></p>",
        f'<ol start="9"><li>Type this:<pre>{CODE}</pre>Then wait.</li></ol>',
        f"<blockquote><dl><dt>Example</dt><dd>Such as<pre>{CODE}</pre></dd></dl></blockquote>",
        f"<table><tr><th>Task<th>Code<tr><td>Call<td><pre>{CODE}</pre></table>",
    ],
)
def test_code_is_kept_line_for_line(markup):
    assert f"\n{CODE}\n" in f"\n{written(markup)}\n"
    tokens = PARSER.parse(written(markup, "markdown"))
    assert [token.content for token in tokens if token.tag == "code"] == [f"{CODE}\n"]


def test_markdown_has_the_pages_structure():
    markup = f"""
        <h2>The <code>pier</code><a href="#pier">¶</a><button>Copy</button></h2>
        <ol start="3"><li>Larch<ul><li><b>forty</b> planks</ul><li><p>Steel<p>Two ladders</ol>
        <blockquote><p>It is <i>rotten</i>.</p><p>So is {KATEX}.</p></blockquote>
        <table><tr><th>Day<th colspan=2>Boats
        <tr><td rowspan=2>Email<td>a|b<td>2<tr><td><p>3<p>4<td>5</table>
        <pre class="language-md">```\nfence\n```</pre>
    """
    assert written(markup, "markdown").split("\n\n") == [
        "## The `pier`",
        "3. Larch\n   - **forty** planks\n4. Steel",
        "   Two ladders",
        "> It is *rotten*.\n>\n> So is $x^{2}$.",
        "| Day | Boats |  |\n| --- | --- | --- |\n| Email | a\\|b | 2 |\n|  | 3 4 | 5 |",
        "````md\n```\nfence\n```\n````",
    ]


def test_no_character_of_a_page_becomes_markup():
    pieces = "# ## - + * _ ` ``` ~~~ > 1. 2) = --- | [ ] ( ) ]( : \\ ! &lt;b&gt; &amp;amp; a 1".split()
    pieces += [" ", " ", " ", "<br>", "<b>", "</b>", "<i>", "</i>", "<code>", "</code>"]
    rng = random.Random(0)
    for _ in range(12):
        soups = ("".join(rng.choices(pieces, k=6)) + "</b></i></code>" * 6 for _ in range(40))
        forms = ["<p>{}</p>", "<h2>a {}</h2><p>b</p>", "<blockquote>{}</blockquote>"]
        markup = "".join(rng.choice(forms).format(soup) for soup in soups)
        rendered = turbohtml.parse(PARSER.render(written(markup, "markdown")))
        assert "".join(rendered.text.split()) == "".join(written(markup).split())
        assert len(rendered.select("h1, h2")) == markup.count("<h2>")


@pytest.mark.parametrize(
    "markup",
    [
        '<section id="comments"><h2>Comments</h2><p>They start with a hash.</p></section>'
        '<section id="sharing"><h2>Sharing data</h2><p>Threads can do that.</p></section>',
        '<div id="cookies"><h2>Cookies</h2><p>A session keeps them.</p></div>',
        f'<section class="social-impact"><h2>What it means</h2>{paragraphs(9)}</section>',
        f'<div id="share-capital"><h2>Capital</h2>{paragraphs(9)}</div>',
        '<button class="accordion">Hours</button><div style="display: none"><p>Nine to five.</p></div>',
        '<ul><li><label><input type="checkbox"> Two eggs</label></li></ul>',
        '<dl><dt class="author">Author</dt><dd class="author">Jo Bloggs</dd></dl>',
        "<figure><pre>print(1)</pre><figcaption>The first program</figcaption></figure>",
        "<details><summary>Is it free?</summary>Yes.</details>",
        '<h3><button aria-expanded="false">Dogs</button></h3><div role="region" hidden>Welcome.</div>',
        '<aside class="admonition note"><p>Note</p><p>Mind the gap.</p></aside>',
        '<p>See these:</p><ul><li><a href="/a">Tides</a></li><li><a href="/b">Ferries</a></li></ul>',
        '<p>See <a href="/a">the chapter on tides and ferries</a>.</p>',
        "<p>Row, row, row your boat, gently down the stream, and merrily all the long way home.</p>" * 3,
        "<blockquote><p>Never again.</p><footer>A fisherman</footer></blockquote>",
    ],
)
def test_what_belongs_to_an_article_stays(markup):
    assert "".join(written(markup).replace("- ", "").split()) == "".join(turbohtml.parse(markup).text.split())


@pytest.mark.parametrize(
    "markup",
    [
        '<div class="ad-slot"><p>Advertisement</p></div>',
        '<div class="share-buttons"><a href="/f">Facebook</a> Tell your friends</div>',
        '<div class="related-posts"><h2>Read on</h2><a href="/x">Another story about the pier</a></div>',
        '<div class="newsletter"><p>Get the best stories of the coast in your inbox, every day.</p></div>',
        '<p style="display: none">No browser shows this sentence, however long it may be.</p>',
    ],
)
def test_what_interrupts_an_article_goes(markup):
    assert written(markup) == ""


def test_an_article_in_several_containers_is_whole_from_its_headline_on():
    parts = [paragraphs(*range(1, 12)), paragraphs(12), f"<h2>Later</h2>{paragraphs(13)}"]
    body = '<div class="ad">Buy boats</div>'.join(
        f'<div><div class="post-content">{part}</div></div>' for part in parts
    )
    text = text_of(f'<div class="top"><h1>The pier</h1><p class="intro">{sentence(0)}</p></div>{body}')
    assert text.splitlines() == ["The pier", *map(sentence, range(13)), "Later", sentence(13)]


@pytest.mark.parametrize("name", ["entry-content", "more-text"])
def test_a_further_container_is_kept_with_its_short_lines(name):
    first = f'<div class="entry-content">{paragraphs(*range(20))}</div><div class="advert">Buy boats</div>'
    text = text_of(
        f'<div>{first}<div class="{name}">{paragraphs(20, 21)}<ul><li>Oars</ul>The end.</div></div>'
    )
    assert text.splitlines() == [*map(sentence, range(22)), "- Oars", "The end."]


def test_content_that_react_streams_is_put_in_its_place():
    waiting = '<!--$?--><template id="B:0"></template><p>Loading</p><!--/$-->'
    text = text_of(
        f'<div>{paragraphs(1)}{waiting}{paragraphs(3)}</div><div hidden id="S:0">{paragraphs(2)}</div>'
    )
    assert text.splitlines() == [sentence(1), sentence(2), sentence(3)]


def test_comments_are_content_only_where_the_page_has_nothing_else():
    comments = "".join(f'<div class="comment">{paragraphs(number)}</div>' for number in range(10, 30))
    assert text_of(f"<h1>The pier</h1><div>{paragraphs(1, 2)}</div>{comments}").endswith(sentence(2))
    assert text_of(f"<h1>The pier</h1>{comments}").splitlines() == ["The pier", *map(sentence, range(10, 30))]


def test_a_listing_has_every_card():
    card = (
        '<li class="card"><a href="/{0}"><h3>Rowing boat number {0} in larch</h3><p>{0}00 euros</p></a></li>'
    )
    text = text_of(f"<h1>Boats</h1><ul>{''.join(map(card.format, range(1, 9)))}</ul>")
    assert all(f"Rowing boat number {number} in larch\n{number}00 euros" in text for number in range(1, 9))


NOTICES = [
    f'<div id="onetrust-banner-sdk">{paragraphs(7, 8, 9)}</div>',
    "<div><h2>Your choice</h2><p>We use cookies to improve your experience, to show adverts and to count "
    "visits. You can change your mind at any time in the settings.</p><button>Accept</button></div>",
    "<div><p>Diese Website verwendet Cookies, damit wir Ihnen das beste Erlebnis bieten können.</p></div>",
    '<div><h2>Your cart is empty</h2><p>Have an account? <a href="/in">Log in</a> to pay faster.</p></div>',
    "<noscript>You need to enable JavaScript to run this app.</noscript>",
]


@pytest.mark.parametrize("notice", NOTICES)
def test_a_notice_gives_way_to_the_content_or_to_nothing(notice):
    assert text_of(f'{notice}<div id="root"></div>') == "empty"
    assert (
        text_of(f"{notice}<div><h1>Oars</h1><div>A pair, made of ash.</div></div>")
        == "Oars\nA pair, made of ash."
    )


@pytest.mark.parametrize(
    "page",
    [
        '<h1>Cart</h1><p>Your cart is currently empty.</p><a href="/shop">Go on shopping</a>',
        "<h1>Your cart is empty</h1>",
        "<h1>We value your privacy</h1><p>We and our partners use cookies to show you adverts.</p>",
    ],
)
def test_a_page_that_is_a_notice_gives_no_document(page):
    assert text_of(f"<main>{page}</main><aside><nav>{paragraphs(1, 2, 3)}</nav></aside>") == "empty"


def test_a_heading_that_was_left_open_glues_nothing():
    text = written(f"<div><h2>Tides<div>{paragraphs(7, 8, 9, 10, 11)}<pre>{CODE}</pre></div></div>")
    assert text == "\n".join(["Tides", *map(sentence, range(7, 12)), CODE])


def test_a_page_about_cookies_keeps_its_text():
    policy = "We use cookies to count visits, and we keep what they tell us for no more than thirty days."
    assert text_of(f"<div><h1>Cookie policy</h1><div>{policy}</div></div>") == f"Cookie policy\n{policy}"
    assert written(f"<p>{policy}</p>") == policy
