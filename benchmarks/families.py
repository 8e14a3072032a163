"""Generated texts: unrelated ones, copies, and families of pages that are similar but distinct."""

import random
import string
from collections.abc import Callable, Iterable, Iterator
from functools import partial

Words = list[str]


class TextGenerator:
    """Generates texts from 50,000 made-up words, whose frequencies follow Zipf's law."""

    def __init__(self, seed: int = 0) -> None:
        self.rng = rng = random.Random(seed)
        words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 9))) for _ in range(50_000)]
        self._pool = [word for rank, word in enumerate(words, 10) for _ in range(1 + 50_000 // rank)]

    def words(self, count: int) -> Words:
        return self.rng.choices(self._pool, k=count)

    def line(self, words: int) -> str:
        return " ".join(self.words(words))

    def lines(self, words: int, in_a_line: int) -> str:
        return "\n".join(self.line(in_a_line) for _ in range(words // in_a_line))

    def with_copies(self, count: int, shortest: int, longest: int) -> Iterator[Words]:
        """Of each ten texts, one is an exact copy of an earlier one, and two are copies with a word added."""
        earlier: list[Words] = []
        for number in range(count):
            if number % 10 < 7:
                earlier[number % 9973 : number % 9973 + 1] = [self.words(self.rng.randint(shortest, longest))]
                yield earlier[min(number % 9973, len(earlier) - 1)]
            else:
                yield self.rng.choice(earlier) + self.words(number % 10 > 7)

    def pair(self, lowest: float, highest: float) -> tuple[Words, Words]:
        """Two texts whose 5-grams have a Jaccard similarity in this range. They differ in scattered words."""
        while True:
            first = self.words(self.rng.randint(100, 600))
            changes = round(len(first) * (1 - (2 * lowest / (1 + lowest)) ** 0.2) * self.rng.uniform(0.8, 1))
            second = first.copy()
            for place, word in zip(
                self.rng.sample(range(len(first)), changes), self.words(changes), strict=True
            ):
                second[place] = word
            left, right = ({*zip(*(text[at:] for at in range(5)), strict=False)} for text in (first, second))
            if lowest <= len(left & right) / len(left | right) <= highest:
                return first, second


def products(writer: TextGenerator, count: int, template_words: int) -> list[str]:
    head = writer.lines(template_words // 2, 10)
    foot = writer.lines(template_words // 2, 10)
    return [f"{head}\n{writer.line(100)}\n{foot}" for _ in range(count)]


def source_files(writer: TextGenerator, count: int) -> list[str]:
    """Short lines of their own under one licence header."""
    licence = writer.lines(200, 10)
    return [f"{licence}\n{writer.lines(100, 4)}" for _ in range(count)]


def weather_reports(writer: TextGenerator, count: int) -> list[str]:
    """One pattern of 150 words, in which every eighth is one of a few values. Each names its town."""
    pattern = writer.words(150)
    values = [writer.words(4) for _ in pattern]

    def report(number: int) -> str:
        words = [writer.rng.choice(values[at]) if at % 8 == 7 else word for at, word in enumerate(pattern)]
        return " ".join([f"town{number}", *words])

    return [report(number) for number in range(count)]


def drifting_versions(writer: TextGenerator, count: int) -> list[str]:
    """A text of 40 passages, a line each. Every version replaces one passage of the version before."""
    passages = [writer.line(15) for _ in range(40)]
    versions = []
    for _ in range(count):
        passages[writer.rng.randrange(len(passages))] = writer.line(15)
        versions.append("\n".join(passages))
    return versions


def under_a_menu(writer: TextGenerator, count: int) -> list[str]:
    menu = writer.lines(1500, 3)
    return [f"{menu}\n{writer.line(40)}" for _ in range(count)]


def above_a_notice(writer: TextGenerator, count: int) -> list[str]:
    notice = writer.lines(1500, 100)
    return [f"{writer.line(40)}\n{notice}" for _ in range(count)]


FAMILIES: dict[str, Callable[[TextGenerator], list[str]]] = {
    "products with 200 words of template": partial(products, count=2000, template_words=200),
    "products with 300 words of template": partial(products, count=2000, template_words=300),
    "source files under one licence": partial(source_files, count=2000),
    "weather reports from one pattern": partial(weather_reports, count=2000),
    "short articles under a long menu": partial(under_a_menu, count=100),
    "short articles above a long notice": partial(above_a_notice, count=50),
}
"""No page of these is a copy of another."""


def passages_of(texts: Iterable[str]) -> set[str]:
    return {line for text in texts for line in text.split("\n")}
