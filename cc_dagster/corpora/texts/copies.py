"""Whether a page is a near copy of another, which is called its original.

A copy has little that its original lacks, and no paragraph of its own. Another date, a teaser, a short menu
or some edited words make no such paragraph. Lock files are rebuilt with these rules, so raise the number in
`RULES` with any change to the result.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cc_dagster.core.errors import require_known_format
from cc_dagster.corpora.texts.minhash import (
    ALGORITHM,
    BANDS,
    GRAM,
    MOST_CHARACTERS,
    Hashes,
    band_hashes,
    starts_a_gram,
    words_of,
)

RULES = f"copies1-{ALGORITHM}"

Mask = NDArray[np.bool_]
Wording = bytes
"""A text as it is compared: for each word, 31 bits of its 5-gram's hash, and whether it is running text."""

_WORD = np.dtype("<u4")
_RUNNING_LINE = 7  # words; the entries of a menu have fewer
_PARAGRAPH = 24  # words
_OWN_WEIGHT = 3
_MENU_WEIGHT = 1  # of a word in a short line before or after all that is shared, as another site's menu is
_SHARED_WEIGHT = -2  # so that a stock phrase does not end a paragraph, and scattered edits make none
_LEAST_SHARED = 0.85  # of the copy's 5-grams
_WORDS_FOR_AN_EDIT = 50  # more differences than one in so many words are a form that was filled in
_SLOTS_FOR_A_WORD = 128
_WORDS_AT_ONCE = 1 << 15  # so that the arrays stay in the processor's cache
_LONG_LINE = 80  # bytes
_PRINT_FORMAT = 1
_BANDS_IN_A_PRINT = 2 * BANDS


class Print(NamedTuple):
    """All that is needed to know the copies of a text. It does not spell out the text."""

    bands: Hashes
    wording: Wording


def print_of(text: str) -> bytes:
    """The value to store in place of a text that is taken down.

    It has the bands of the long lines too, by which a copy is found that lacks the page's menus. The 5-grams
    are out of order, and so coarse that one in 128 of all possible 5-grams fits.
    """
    long_lines = "\n".join(line for line in text.split("\n") if len(line.encode()) >= _LONG_LINE)
    words = np.frombuffer(wordings_of([text])[0], _WORD)
    slots = np.sort(_slots(words, np.uint32(_SLOTS_FOR_A_WORD * len(words))) << 1)
    bands = band_hashes([text, long_lines]).astype("<u8")
    return bytes([_PRINT_FORMAT]) + bands.tobytes() + slots.astype(_WORD).tobytes()


def read_print(stored: bytes) -> Print:
    """Raises InputError if a later release made it."""
    require_known_format(str(stored[0]), _PRINT_FORMAT, "A takedown")
    bands = np.frombuffer(stored, "<u8", _BANDS_IN_A_PRINT, offset=1)
    return Print(np.unique(bands[bands != 0]), stored[1 + bands.nbytes :])


def near_copies(prints: Sequence[bytes], texts: Sequence[str]) -> Mask:
    """For each text, whether it is a near copy of a text that one of the prints was made from."""
    bands = band_hashes(texts)
    found = np.zeros(len(texts), np.bool_)
    for original in map(read_print, prints):
        candidates = np.flatnonzero(np.isin(bands, original.bands, kind="sort").any(axis=1) & ~found).tolist()
        pages = wordings_of([texts[at] for at in candidates])
        found[candidates] = are_copies(pages, [original.wording] * len(pages))
    return found


def wordings_of(texts: Sequence[str]) -> list[Wording]:
    """A text that is too long to be read to its end gets no words, and so is no copy and has none."""
    wordings = []
    for words in words_of([text if len(text) <= MOST_CHARACTERS else "" for text in texts]):
        line_starts = np.searchsorted(words.starts, np.flatnonzero(words.characters == ord("\n")))
        line_sizes = np.diff(line_starts, append=len(words.starts))
        is_running = np.repeat(line_sizes >= _RUNNING_LINE, line_sizes)
        grams = (words.grams() >> np.uint64(33)) * starts_a_gram(words.counts)
        values = (grams << np.uint64(1) | is_running).astype(_WORD)
        wordings += [own.tobytes() for own in np.split(values, np.cumsum(words.counts[:-1]))]
    return wordings


def are_copies(pages: Sequence[Wording], originals: Sequence[Wording]) -> Mask:
    """For each page, whether it is a near copy of the original at the same position."""
    found = np.zeros(len(pages), np.bool_)
    for some in _in_groups(pages, originals):
        found[some] = _are_copies([pages[at] for at in some], [originals[at] for at in some])
    return found


def _in_groups(pages: Sequence[Wording], originals: Sequence[Wording]) -> Iterator[list[int]]:
    """The positions of the pairs in which both have 5-grams."""
    group = []
    words = 0
    for at, (page, original) in enumerate(zip(pages, originals, strict=True)):
        if min(len(page), len(original)) >= GRAM * _WORD.itemsize:
            group.append(at)
            words += max(len(page), len(original)) // _WORD.itemsize
        if words >= _WORDS_AT_ONCE:
            yield group
            group = []
            words = 0
    if group:
        yield group


def _are_copies(pages: Sequence[Wording], originals: Sequence[Wording]) -> Mask:
    words, counts = _joined(pages)
    firsts = np.cumsum(counts) - counts
    is_known = _known_grams(words, counts, *_joined(originals)) & starts_a_gram(counts)
    # One or two 5-grams can fit by chance, so only runs of three count.
    is_amid_known = is_known & np.roll(is_known, 1) & np.roll(is_known, -1)
    is_shared = is_amid_known | np.roll(is_amid_known, 1) | np.roll(is_amid_known, -1)
    is_own = ~is_shared
    for distance in range(1, GRAM):
        is_own[distance:] &= ~is_shared[:-distance]
    is_running = (words & 1).astype(np.bool_)

    def total(mask: Mask) -> NDArray[np.int64]:
        return np.add.reduceat(mask, firsts, dtype=np.int64)

    shared = total(is_shared)
    shared_so_far: NDArray[np.int64] = np.cumsum(is_shared) - np.repeat(np.cumsum(shared) - shared, counts)
    is_menu = ~is_running & ((shared_so_far == 0) | (shared_so_far == shared.repeat(counts)))
    weights = np.where(is_own, np.where(is_menu, _MENU_WEIGHT, _OWN_WEIGHT), _SHARED_WEIGHT)
    has_paragraph = _heaviest_stretches(weights, firsts) >= _PARAGRAPH * _OWN_WEIGHT
    is_mostly_shared = shared >= _LEAST_SHARED * (counts - (GRAM - 1))
    starts_an_edit = is_own & ~np.roll(is_own, 1)
    starts_an_edit[firsts] = is_own[firsts]
    has_few_edits = total(starts_an_edit) <= np.maximum(counts // _WORDS_FOR_AN_EDIT, 1)
    # However short, an article under a long menu is much of the page's running text.
    has_own_subject = 3 * total(is_own & is_running) > total(is_running)
    return is_mostly_shared & has_few_edits & ~has_paragraph & ~has_own_subject


def _known_grams(
    words: NDArray[np.uint32],
    counts: NDArray[np.int64],
    original_words: NDArray[np.uint32],
    original_counts: NDArray[np.int64],
) -> Mask:
    """Whether each word's 5-gram is in the page's original. Each original gets a hash table of its own."""
    sizes = (_SLOTS_FOR_A_WORD * original_counts).astype(np.uint32)
    starts = np.cumsum(sizes, dtype=np.int64) - sizes
    tables = np.zeros(sizes.sum(), np.bool_)
    tables[starts.repeat(original_counts) + _slots(original_words, sizes.repeat(original_counts))] = True
    return tables[starts.repeat(counts) + _slots(words, sizes.repeat(counts))]


def _slots(words: NDArray[np.uint32], sizes: NDArray[np.uint32] | np.uint32) -> NDArray[np.uint32]:
    return (words >> np.uint32(1)) % sizes


def _heaviest_stretches(weights: NDArray[np.int64], firsts: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each page, the largest sum of the weights of neighbouring words."""
    barriers = np.zeros(len(weights), np.int64)
    barriers[firsts] = _OWN_WEIGHT * len(weights)  # no stretch gains by reaching into the page before
    sums = np.cumsum(weights - barriers)
    return np.maximum.reduceat(sums - np.minimum.accumulate(sums - weights), firsts)


def _joined(wordings: Sequence[Wording]) -> tuple[NDArray[np.uint32], NDArray[np.int64]]:
    counts = np.array([len(wording) for wording in wordings], np.int64) // _WORD.itemsize
    return np.frombuffer(b"".join(wordings), _WORD), counts
