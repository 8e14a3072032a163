"""When a filter's verdicts are used again, and datatrove's steps that keep state."""

import numpy as np
import pytest

import cc_dagster as cc
from cc_dagster_tests.corpora.helpers import OLD, prose, store_pages, texts, urls
from cc_dagster_tests.helpers import flipped
from cc_dagster_tests.services import module

ONE_WORKER = cc.Settings(workers=1)


def logging_to(log):
    def check(document):
        with log.open("a") as file:
            print(document.url, file=file)
        return "short" if len(document.text) < 10 else None

    return check


def seen(log):
    """Since the last look."""
    found = log.read_text().split() if log.exists() else []
    log.write_text("")
    return found


def test_a_resumed_build_asks_a_filter_without_a_version_again(held, tmp_path, without_workers):
    trap = tmp_path / "trap"
    least = np.array([10_000])

    def check(document):
        if trap.exists() and "b.example" in document.url:
            raise RuntimeError("stop")
        return "short" if len(document.text) < least[0] else None

    options = {"filters": {"check": check}, "dedup": "none", "settings": ONE_WORKER}
    trap.touch()
    with pytest.raises(cc.InputError, match="stop"):
        cc.corpus(held, "web", **options)
    trap.unlink()
    least[0] = 0
    assert cc.corpus(held, "web", **options).documents_kept == 13


def test_a_versioned_filter_sees_each_text_once(dest, tmp_path, without_workers):
    log = tmp_path / "log"
    takedowns = tmp_path / "takedowns.txt"
    takedowns.write_text("b.example")
    pages = {"https://a.example/1": "Menu\nOne", "https://a.example/2": "Menu\nTwo and more"}
    store_pages(dest, pages | {"https://b.example/": prose("b"), "https://c.example/": prose("c")})

    def build(name="quality@3", **options):
        return cc.corpus(
            dest, "web", filters={name: logging_to(log)}, settings=ONE_WORKER, reset=True, **options
        )

    first = build(exclude=takedowns)
    assert len(seen(log)) == 3
    assert build().dropped_by_reason == first.dropped_by_reason == {"quality@3": {"short": 1}}
    assert seen(log) == ["https://b.example/"]
    build(strip_boilerplate=True, exclude=takedowns)
    assert seen(log) == list(pages)

    for pack in dest.glob(".cc-dagster/documents/**/verdicts/*/*.parquet"):
        pack.write_bytes(flipped(pack.read_bytes(), 50))
    assert build(exclude=takedowns).data_version == first.data_version
    assert len(seen(log)) == 3
    build("quality@4")
    assert len(seen(log)) == 4
    cc.remove(dest, only="documents")
    assert not [path for path in dest.glob(".cc-dagster/documents/**/*") if path.is_file()]


@pytest.mark.slow
def test_datatroves_steps_share_metadata_and_do_not_depend_on_the_workers(dest, tmp_path):
    module("datatrove")
    from datatrove.pipeline.filters import LambdaFilter, SamplerFilter
    from datatrove.pipeline.formatters import PIIFormatter

    for number in range(8):
        pages = {f"https://a.example/{number}/{n}": f"Write to a{n}@mail.example {number}" for n in range(11)}
        store_pages(dest, pages, OLD)
    once = tmp_path / "once"

    def score(document):
        assert not once.exists()
        document.metadata["score"] = np.float32(document.metadata["url"].rpartition("/")[2])
        return True

    def build(workers, least=1, seed=None):
        filters = {
            "score@1": LambdaFilter(score),
            "good": LambdaFilter(lambda document: document.metadata["score"] >= least),
            "half": SamplerFilter(0.5, seed),
            "pii": PIIFormatter(),
        }
        return cc.corpus(dest, "web", filters=filters, dedup="none", settings=cc.Settings(workers=workers))

    first = build(1)
    assert first.dropped_by_step["good"] == 8 and 25 < first.documents_kept < 55
    assert {text[:-2] for text in texts(first).values()} == {"Write to email@example.com"}
    assert first.characters == first.documents_kept * len("Write to email@example.com 0")
    once.touch()
    assert build(2).data_version == first.data_version
    other = build(1, least=2, seed=7)
    assert other.dropped_by_step["good"] == 16 and not urls(other) <= urls(first)
