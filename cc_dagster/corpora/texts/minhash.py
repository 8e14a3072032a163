"""MinHash signatures of texts: word 5-grams, in 14 bands of 8.

A word is a run of characters between spaces, punctuation and symbols, in lower case. In scripts that are
written without spaces, each character counts as a word. numpy hashes the 5-grams of many texts at once,
and rensa takes the minima. Raise the number in `ALGORITHM` with any change to the result.
"""

import functools
import os
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rensa import RMinHash

Hashes = NDArray[np.uint64]

ALGORITHM = f"minhash1-rensa{RMinHash.ALGORITHM_VERSION}"
BANDS = 14
BAND_SIZE = 8
GRAM = 5
MOST_CHARACTERS = 1 << 20  # of one text, which bounds memory

_CHARACTERS_AT_ONCE = 1 << 16  # so that the arrays stay in the processor's cache
_BASE = 0x9E3779B97F4A7C15
SPACELESS = [
    (0x0E00, 0x109F),  # Thai, Lao, Tibetan, Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x3040, 0x30FF),  # Hiragana, Katakana
    (0x3400, 0x9FFF),  # Han
    (0xA000, 0xA4CF),  # Yi
    (0xF900, 0xFAFF),  # Han
    (0xFF66, 0xFF9F),  # narrow Katakana
    (0x20000, 0x3FFFF),  # Han
]
_EMOJI = (0x1F000, 0x1FAFF)
_STANDS_ALONE = 1 << 21  # a flag above every code point

os.environ.setdefault("RAYON_NUM_THREADS", "1")  # each core has a worker process already


class Words(NamedTuple):
    """The words of several texts, one text after the other."""

    hashes: Hashes
    counts: NDArray[np.int64]  # of each text
    starts: NDArray[np.int64]  # where each word begins in `characters`
    characters: NDArray[np.uint32]  # the texts, each after a line break

    def grams(self) -> Hashes:
        """The hash of the 5-gram that starts at each word. The last four of a text reach past its end."""
        padded = np.append(self.hashes, np.zeros(GRAM - 1, np.uint64))
        return _mixed(_polynomial([padded[at : len(self.hashes) + at] for at in range(GRAM)]))


def band_hashes(texts: Sequence[str]) -> Hashes:
    """A row of `BANDS` hashes for each text. A text of fewer than five words gets zeros."""
    return np.concatenate([np.zeros((0, BANDS), np.uint64), *map(_bands, words_of(texts))])


def words_of(texts: Sequence[str]) -> Iterator[Words]:
    """Split the texts into words, a few texts at a time."""
    start = characters = 0
    for end, text in enumerate(texts, 1):
        characters += len(text) + 1
        if characters >= _CHARACTERS_AT_ONCE or end == len(texts):
            yield _words([each[:MOST_CHARACTERS] for each in texts[start:end]])
            start = end
            characters = 0


def starts_a_gram(word_counts: NDArray[np.int64]) -> NDArray[np.bool_]:
    """For each word of texts with these numbers of words, whether four more of its text follow it."""
    ends = np.repeat(np.cumsum(word_counts), word_counts)
    return np.arange(GRAM, len(ends) + GRAM) <= ends


def _bands(words: Words) -> Hashes:
    gram_counts = np.maximum(words.counts - (GRAM - 1), 0)
    if not gram_counts.any():
        return np.zeros((len(gram_counts), BANDS), np.uint64)
    grams = words.grams()[starts_a_gram(words.counts)]
    offsets = np.concatenate([[0], np.cumsum(gram_counts)]).astype(np.uint64)
    minima = RMinHash.digest_matrix_from_flat_token_hashes(grams, offsets, BANDS * BAND_SIZE, 1).to_rows()
    slots = np.array(minima, np.uint64).reshape(len(gram_counts), BANDS, BAND_SIZE)
    bands = _mixed(_polynomial([slots[:, :, at] for at in range(BAND_SIZE)]))
    bands[gram_counts == 0] = 0
    return bands


def _words(texts: Sequence[str]) -> Words:
    characters = np.frombuffer("\n".join(["", *texts]).encode("utf-32-le"), "<u4")
    letters = _alphabet().take(characters)
    in_word = letters != 0
    alone = letters >= _STANDS_ALONE
    starts = np.flatnonzero(in_word[1:] & (~in_word[:-1] | alone[:-1] | alone[1:])) + 1
    counts = np.diff(np.searchsorted(starts, np.cumsum([0, *(len(text) + 1 for text in texts)])))
    # The sum of letter * base ** position over a word, shifted back to position 0. Spaces add nothing.
    powers, inverse_powers = _powers()
    sums = np.add.reduceat(letters * powers[: len(letters)], starts)
    return Words(_mixed(sums * inverse_powers[starts]), counts, starts, characters)


@functools.cache
def _alphabet() -> NDArray[np.uint32]:
    """For each code point, its lower case, or 0 if it is no part of a word."""
    letters = np.arange(0x110000, dtype=np.uint32)
    for first, last in SPACELESS:
        letters[first : last + 1] |= _STANDS_ALONE
    letters[_EMOJI[0] : _EMOJI[1] + 1] = 0
    for code in range(0x10000):
        # Unicode 3.2 is the one version that every Python has, so all machines find the same words.
        category = unicodedata.ucd_3_2_0.category(chr(code))
        if category[0] in "PSZ" or category == "Cc":
            letters[code] = 0
        elif category in ("Lu", "Lt"):
            letters[code] = ord(chr(code).lower()[0])
    return letters


@functools.cache
def _powers() -> tuple[Hashes, Hashes]:
    count = MOST_CHARACTERS + _CHARACTERS_AT_ONCE + 1
    bases = _BASE, pow(_BASE, -1, 1 << 64)
    up, down = (np.full(count, base, np.uint64).cumprod(dtype=np.uint64) for base in bases)
    return up, down


def _polynomial(terms: Sequence[Hashes]) -> Hashes:
    return functools.reduce(lambda total, term: total * np.uint64(_BASE) + term, terms)


def _mixed(values: Hashes) -> Hashes:
    """SplitMix64's last step, after which every bit depends on every bit of the input."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))
