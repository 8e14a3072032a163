import pickle
import random
import re

import pytest

import cc_dagster as cc
from cc_dagster.core.patterns import Pattern


def found(pattern, text):
    return [match.text for match in Pattern(pattern, "--grep").matches(text)]


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        (r"\bþing\b", "á þing í alþingi, þings", ["þing"]),
        (r"(?i)\bÞING\b", "Þing", ["Þing"]),
        (r"\bing\b", "þing", []),
        (r"\w+", "á þing, 北京 हिन्दी", ["á", "þing", "北京", "हिन्दी"]),
        (r"\b北京\b", "我在北京北京工作", ["北京", "北京"]),
        (r"\bPython\b", "用Python写", ["Python"]),
        (r"\bहि\b", "हिन्दी", []),
        (r"\b(cat|category)\b.*\bdog\b", "category: dogs, dog", ["category: dogs, dog"]),
        (r"[^\W\d_]+|\d+", "þú_٣4", ["þú", "٣4"]),
        (r"[[:alpha:]]+\s[\S]", "þú\N{NO-BREAK SPACE}é", ["þú\N{NO-BREAK SPACE}é"]),
        (r"\u00fea{,2}\Z", "þa þaa", ["þaa"]),
        (r"\b\Qa.\w\E|[](?=]x\\1", r"a.\w =x\1", [r"a.\w", r"=x\1"]),
        (r"\bþing\b", b"\xff\0 \xc3\xbeing\xfe", ["þing"]),
        (r"^\bþú\b$", "ég\nþú\nþú og ég", ["þú"]),
        (r"(a+)+$", "a" * 100_000 + "!", []),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_pattern_knows_every_script(pattern, text, expected):
    assert found(pattern, text) == expected
    assert Pattern(pattern, "--grep").found_in(text) == bool(expected)


def test_patterns_match_as_in_python():
    choose = random.Random(1)
    atoms = ["a", "þ", "-", " ", ".", "[^a]", r"\d", r"\s", r"\S", "(?:a|aþ)", r"(?:\bþ|-)"]
    for _ in range(150):
        parts = [choose.choice(atoms) + choose.choice(["", "", "+", "?", "*?", "{2}"]) for _ in range(3)]
        parts[0] = "[aþ-]"
        parts = [
            part if "?" in part or r"\b" in part else choose.choice(["", r"\b"]) + part for part in parts
        ]
        source = f"{parts[0]}(?P<middle>{parts[1]}){parts[2]}" + choose.choice(
            ["", r"\b", r"\b$", r"|\b-|[^aþ]"]
        )
        pattern = Pattern(source, "--grep")
        for _ in range(20):
            text = "".join(choose.choices("aaþþ- 7", k=8))
            expected = [(match[0], match.groupdict()) for match in re.finditer(source, text)]
            assert [(match.text, match.groups) for match in pattern.matches(text)] == expected, (source, text)


def test_a_match_has_its_groups_and_context_in_another_process_too():
    pattern = pickle.loads(pickle.dumps(Pattern(r"\b(?P<sum>\d+) (?P<kr>kr)?(?<euro>€)?", "--grep")))
    (match,) = pattern.matches("verðið er 30 € á mann".encode())
    assert pattern.names == ("sum", "kr", "euro")
    assert match.groups == {"sum": "30", "kr": None, "euro": "€"}
    assert match.context(5) == "ð er 30 € á ma"


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("(a", r"missing \).*backslash"),
        ("*.pdf", "no argument for repetition"),
        ("[a", r"missing \]"),
        ("a\\", "trailing"),
        ("(?<=a)b", "look-arounds"),
        (r"(a)\1", "backreferences"),
        (r"a\B", r"\\B"),
        ("", "empty text"),
        (r"\d*", "empty text"),
        ("(?P<a>x)(?P<a>y)", "two groups"),
        ("\udcff", "UTF-8"),
        ("[" * 100_001, "100,000 characters"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_pattern_that_cannot_be_run_is_refused(pattern, cause):
    with pytest.raises(cc.InputError, match=f"--match cannot use .*{cause}"):
        Pattern(pattern, "--match")
