import itertools

from hypothesis import given, settings, strategies as st

from cc_dagster.corpora.texts.minhash import ALGORITHM, MOST_CHARACTERS, band_hashes
from cc_dagster_tests.corpora.helpers import prose


def share_that_match(pairs):
    left, right = map(band_hashes, zip(*pairs, strict=True))
    return (left == right).any(axis=1).mean()


def test_stored_signatures_stay_valid():
    assert ALGORITHM == "minhash1-rensa2"
    assert band_hashes(["Það er saga, sem 我们 tell — at 5 o'clock."])[0, [0, 13]].tolist() == [
        17737450360930441973,
        4503387132633096732,
    ]


def test_similar_texts_share_a_band_and_others_do_not():
    texts = [prose(seed, 104).split() for seed in range(600)]

    def pairs(shared):  # of 100 5-grams
        return [
            (" ".join(a), " ".join(a[: shared + 4] + b[shared + 4 :])) for a, b in itertools.pairwise(texts)
        ]

    assert share_that_match(pairs(95)) >= 0.99  # Jaccard similarity 0.905
    assert 0.2 < share_that_match(pairs(80)) < 0.6  # 0.667, for which the theory gives 0.43
    assert share_that_match(pairs(46)) <= 0.004  # 0.299


def test_case_and_punctuation_are_ignored_but_digits_and_vowel_signs_are_not():
    assert share_that_match([("Þú ert hér, og ÉG þar!", "þú  ert\nhér og ég — þar")]) == 1
    assert share_that_match([("it is 1 or so", "it is 2 or so"), ("कि ख ग घ च", "की ख ग घ च")]) == 0


@given(st.lists(st.text("aÉ \0我ก.😀𠀀", max_size=30), max_size=6))
@settings(deadline=None, max_examples=60)
def test_a_signature_does_not_depend_on_its_neighbours(texts):
    assert band_hashes(texts).tolist() == [band_hashes([text])[0].tolist() for text in texts]


def test_only_the_start_of_a_huge_text_counts():
    huge = prose(0, 1000) * 300
    bands = band_hashes(["x" * 65_000, huge, huge[:MOST_CHARACTERS]])
    assert not bands[0].any()
    assert bands[1].tolist() == bands[2].tolist()
