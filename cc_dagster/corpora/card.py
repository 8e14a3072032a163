"""The dataset card: a README.md that Hugging Face `datasets` reads for its files, and people for the rest."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.core.wording import as_written, human_size, plural
from cc_dagster.corpora.lock import Lock
from cc_dagster.corpora.names import COPIES, EMPTIED, EXACT, EXCLUDE, NEAR, OLDER, OPTED_OUT, REPEATED, WHERE
from cc_dagster.corpora.options import DEDUP_MODES
from cc_dagster.corpora.splits import VALIDATION
from cc_dagster.corpora.versions import LOCK

_AMOUNTS = ("documents", "words", "characters")
_MEANINGS = {
    EXCLUDE: "Pages and sites that the exclusion file names.",
    COPIES: "Exact and near copies of the pages that it names by URL or record id.",
    OPTED_OUT: "Pages that their sites closed to AI crawlers.",
    OLDER: "Captures of a URL that has a newer one.",
    EMPTIED: "Pages of which nothing was left without the lines that their host's pages share.",
    REPEATED: "Records that another recipe or query had already supplied.",
    EXACT: "Older copies of the very same text.",
    NEAR: "Older copies of nearly the same text, by MinHash of word 5-grams in 14 bands of 8.",
}


def write_card(report: Corpus, lock: Lock, data_files: Mapping[str, Sequence[str]]) -> str:
    """It names each file, so that `load_dataset` fails on an upload to a bucket that is not yet whole."""
    splits = "".join(
        f"  - split: {split}\n    path:\n" + "".join(f"    - {path}\n" for path in paths)
        for split, paths in data_files.items()
    )
    packages = ", ".join(f"{name} {version}" for name, version in lock.written_by.items())
    sections = [
        f"---\nconfigs:\n- config_name: default\n  data_files:\n{splits}---",
        f"# {_text(report.name)}",
        f"This corpus has {plural(report.documents_kept, 'document')} from Common Crawl, with "
        f"{plural(report.words, 'word')} and {plural(report.characters, 'character')}, in "
        f"{plural(len(report.locations), 'Parquet file')} of {human_size(report.bytes_stored)} in all. "
        f"Its version is `{lock.version}`, which is a digest of the rows.",
        "Each row is the text of one web page. `file_path` and `offset` lead to its record at Common Crawl, "
        "and `duplicates` is the number of copies that were dropped in its favour.",
        "## What went in",
        _inputs(lock),
        _table(
            ["recipe", "what it keeps"],
            [(_text(name), _text(words)) for name, words in report.recipes.items()],
        ),
        "## Steps",
        f"The steps ran in this order. Deduplication removed {DEDUP_MODES[lock.dedup]}.",
        _table(["step", "what it drops", "rows dropped", "rows left"], _steps(report, lock)),
        *_opt_outs(report, lock),
        *_boilerplate(report),
        *_duplicates(report),
        "## Splits",
        _how_split(report, lock.optional_steps.get("validation")),
        _amounts("split", report.by_split),
        "## Languages",
        "Words lie between spaces. In scripts without spaces, such as Chinese, each character counts as one.",
        _amounts("first language", report.by_language),
        "## Top hosts",
        _table(["host", "documents"], [(_text(host), f"{n:,}") for host, n in report.top_hosts.items()]),
        "## Terms of use",
        "Common Crawl collected the pages, and its [terms of use](https://commoncrawl.org/terms-of-use) "
        "apply. The texts belong to their authors, and may be under terms of their own. "
        "They can hold personal data and offensive content.",
        "## Rebuilding it",
        "This downloads the sources again, and fails unless it arrives at the same version. "
        f"The corpus was built with {packages}.",
        _rebuild(report.name, lock.filters),
    ]
    return "\n\n".join(sections) + "\n"


def _inputs(lock: Lock) -> str:
    groups = itertools.groupby(lock.inputs.files, lambda file: (file.crawl, file.subset, file.recipe))
    counts = ((names, [file.rows for file in files]) for names, files in groups)
    rows = [(*map(_text, names), f"{len(each):,}", f"{sum(each):,}") for names, each in counts]
    return _table(["crawl", "subset", "recipe", "sources", "documents"], rows)


def _steps(report: Corpus, lock: Lock) -> Iterable[Sequence[str]]:
    left = report.documents_read
    yield "read", "", "", f"{left:,}"
    for step, count in report.dropped_by_step.items():
        reasons = [f"{_text(reason)} {n:,}" for reason, n in report.dropped_by_reason.get(step, {}).items()]
        meaning = _MEANINGS.get(step, "A filter of the corpus's maker.")
        if step == WHERE:
            meaning = f"Rows that fail {_text(lock.where or '')}."
        if reasons:
            meaning += f" Its reasons: {', '.join(reasons)}."
        left -= count
        yield _text(step), meaning, f"{count:,}", f"{left:,}"


def _opt_outs(report: Corpus, lock: Lock) -> Iterator[str]:
    yield "## Opt-outs"
    if not lock.robots:
        yield "The build applied no opt-outs beyond those that Common Crawl's own crawler obeys."
        return
    agents = ", ".join(map(_text, lock.optional_steps["opt_out_agents"]))
    yield (
        f"A page was dropped if its site's robots.txt in {lock.optional_steps['opt_outs']} closes it to any "
        f"of {agents}."
    )
    hosts, documents = lock.robots[1:]
    if documents:
        yield (
            f"**The coverage is partial.** There was no robots.txt record for {plural(hosts, 'host')}. "
            f"Their {plural(documents, 'document')} ({documents / report.documents_kept:.1%} of the corpus) "
            "were kept unchecked."
        )
    else:
        yield "Every host in the corpus had a robots.txt record, so 0 documents were kept unchecked."
    unknown = sum(file.rows for file in lock.inputs.files if file.recipe not in lock.inputs.detailed_recipes)
    if unknown < report.documents_read:
        yield "A page was also dropped if it opted out by itself, with `noai` or `tdm-reservation`."
    if unknown:
        yield (
            f"For {unknown:,} of the documents that were read, it is not known whether the page opted out by "
            "itself, in a header or a `<meta>` element."
        )


def _boilerplate(report: Corpus) -> Iterator[str]:
    if report.share_alone_on_host is None:
        return
    yield "## Boilerplate"
    yield (
        f"The lines that pages of one host share within a crawl were dropped, which took out "
        f"{plural(report.boilerplate_characters or 0, 'character')}. Of the documents at this step, "
        f"{report.share_alone_on_host:.1%} had no second page on their host, so they still have their menus."
    )


def _duplicates(report: Corpus) -> Iterator[str]:
    rows = [
        (
            f"{each['documents']:,}",
            f"{each['urls']:,}",
            ", ".join(f"{_text(host)} {count:,}" for host, count in each["hosts"].items()),
            _text(as_written(each["kept_url"])),
        )
        for each in report.largest_duplicate_sets
    ]
    if rows:
        yield "## The largest sets of duplicates"
        yield "Many different URLs of one host in one set can be different pages under one long menu."
        yield _table(["documents", "different URLs", "largest hosts", "the one that was kept"], rows)


def _how_split(report: Corpus, share: float | None) -> str:
    if share is None:
        return "All rows are in one split."
    rows = report.by_split[VALIDATION]["documents"]
    return (
        f"Each registered domain is wholly in one split, by a hash of its name that gives {share * 100:g}% "
        f"of all sites to `{VALIDATION}`. That came to {plural(rows, 'row')}, or "
        f"{rows / report.documents_kept:.2%} of the corpus."
    )


def _rebuild(name: str, filters: Sequence[str]) -> str:
    if not filters:
        return f"```sh\ncc-dagster corpus ./data {name} --from {LOCK}\n```"
    named = ", ".join(f'"{each}": ...' for each in filters)
    return (
        "A lock file cannot hold a filter, so put each one in the place of its dots.\n\n"
        f'```python\ncc_dagster.corpus("./data", "{name}", from_lock="{LOCK}", filters={{{named}}})\n```'
    )


def _amounts(noun: str, amounts: Mapping[str, Mapping[str, int]]) -> str:
    rows = [(_text(name), *(f"{each[unit]:,}" for unit in _AMOUNTS)) for name, each in amounts.items()]
    return _table([noun, *_AMOUNTS], rows)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _text(value: str) -> str:
    """A code span that the text cannot end, in which Markdown sees no link, HTML or table cell."""
    line = "".join(each if each.isprintable() else " " for each in value).replace("|", "\\|")
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}" if "`" in line or not line else f"`{line}`"
