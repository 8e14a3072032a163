import pytest

from cc_dagster.corpora.options import AI_AGENTS
from cc_dagster.corpora.robots.rules import RobotsRules


def closed_by(text, path="/a", agents=AI_AGENTS):
    return RobotsRules(text.replace("; ", "\n"), agents).closed_by(path)


@pytest.mark.parametrize(
    ("value", "agent"),
    [
        ("CCBot/2.0", "CCBot"),
        ("GPTBot (OpenAI)", "GPTBot"),
        ("gptbot1.1", "GPTBot"),
        ("AI2Bot # a remark", "AI2Bot"),
        ("Google-Extended", "Google-Extended"),
        ("* Disallow: /x", "*"),
        ("DI", None),
        ("Google", None),
        ("Applebot", None),
        ("AI", None),
        ("*bot", None),
        ("NotGPTBot", None),
        ("", None),
    ],
)
def test_an_agent_is_named_by_its_whole_product_token(value, agent):
    assert closed_by(f"User-agent: {value}; Disallow: /") == agent


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("User-agent: GPTBot; Crawl-delay: 5; Sitemap: /s; ; User-agent: x; Disallow: /", "GPTBot"),
        ("User-agent: GPTBot; Disallow:; User-agent: x; Disallow: /", None),
        (
            "User-agent: GPTBot; Disallow: /b; User-agent: x; Allow: /; User-agent: GPTBot; Disallow: /a",
            "GPTBot",
        ),
        ("User agent GPTBot\rDissallow /", "GPTBot"),
        ("Disallow: /", None),
        ("# User-agent: *; # Disallow: /", None),
        ("User-agent: *; Content-Signal: search=yes, ai-train=no; Allow: /", "Content-Signal"),
        ("Content-signal: ai-train=no; User-agent: *; Allow: /", "Content-Signal"),
        ("User-agent: *; Content-Signal: search=no, ai-train=yes; User-agent: x; Disallow: /", None),
        ("# ai-train=no; User-agent: *; Content-Signal: search=yes # ai-train=no", None),
        ("User-agent: x; Content-Signal: ai-train=no", None),
        ("User-agent: *; Content-Usage: train-ai=n", "Content-Usage"),
        ("User-agent: *; Content-Usage: train-ai=n; Content-Usage: /a train-ai=y", None),
        ("User-agent: *; Content-Usage: /b/ train-ai=n", None),
        ("User-agent: *; Content-Usage: train-ai=y; Content-Signal: ai-train=no", "Content-Signal"),
    ],
)
def test_groups_and_preferences(text, cause):
    assert closed_by(text) == cause


def test_an_agent_with_its_own_rules_still_has_the_common_preferences():
    own = "User-agent: GPTBot; Allow: /; User-agent: *; Disallow: /"
    assert closed_by(own, agents=["GPTBot/1.0"]) is None
    assert closed_by(f"{own}; Content-Signal: ai-train=no", agents=["GPTBot"]) == "Content-Signal"


@pytest.mark.parametrize(
    ("rules", "closed", "open_"),
    [
        ("Disallow: /a; Allow: /a/b", "/a /ab /a/c", "/A /a/b /a/bc /"),
        ("Disallow: /a; Allow: /a", "", "/a"),
        ("Disallow: /*.pdf$", "/a.pdf /a.pdf/b.pdf", "/a.pdf?x /apdf"),
        ("Disallow: /; Allow: /$", "/a /?x", "/"),
        ("Disallow: /café; Disallow: /%7ex", "/caf%c3%a9 /café /~x", "/cafe"),
        ("Disallow: /a%2Fb; Disallow: /c$d; Disallow: /e%2A", "/a%2fb /c$d /e*", "/a/b /c /ef"),
        ("Disallow: /" + "*a" * 200 + "b", "", "/" + "a" * 2000),
    ],
)
def test_the_longest_rule_that_matches_decides(rules, closed, open_):
    paths = [*closed.split(), *open_.split()]
    assert [path for path in paths if closed_by(f"User-agent: *; {rules}", path)] == closed.split()
