"""The dataset card: a README.md that Hugging Face `datasets` reads for its files, and people for the rest."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence

from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.core.wording import human_size, plural
from cc_dagster.corpora.lock import Lock
from cc_dagster.corpora.steps import COPIES, DEDUP_MODES, EXACT, EXCLUDE, NEAR, REPEATED, WHERE
from cc_dagster.corpora.versions import LOCK

_MOST_LANGUAGES = 30
_MEANINGS = {
    EXCLUDE: "Pages and sites that the exclusion file names.",
    COPIES: "Exact and near copies of the pages that it names by URL or record id.",
    REPEATED: "Records that another recipe or query had already supplied.",
    EXACT: "Older copies of the very same text.",
    NEAR: "Older copies of nearly the same text, by MinHash of word 5-grams in 14 bands of 8.",
}


def write_card(report: Corpus, lock: Lock, data_files: Sequence[str]) -> str:
    """It names each file, so that `load_dataset` fails on an upload to a bucket that is not yet whole."""
    paths = "".join(f"    - {path}\n" for path in data_files)
    packages = " and ".join(f"{name} {version}" for name, version in lock.written_by.items())
    sections = [
        f"---\nconfigs:\n- config_name: default\n  data_files:\n  - split: train\n    path:\n{paths}---",
        f"# {_text(report.name)}",
        f"This corpus has {plural(report.documents_kept, 'document')} from Common Crawl, in "
        f"{plural(len(data_files), 'Parquet file')} of {human_size(report.bytes_stored)} in all. "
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
        "## Languages",
        _counts("first language", report.languages, _MOST_LANGUAGES),
        "## Top hosts",
        _counts("host", report.top_hosts, len(report.top_hosts)),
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
        own = "A filter of the corpus's maker." + (f" Its reasons: {', '.join(reasons)}." if reasons else "")
        meaning = f"Rows that fail {_text(lock.where or '')}." if step == WHERE else _MEANINGS.get(step, own)
        yield _text(step), meaning, f"{count:,}", f"{(left := left - count):,}"


def _rebuild(name: str, filters: Sequence[str]) -> str:
    if not filters:
        return f"```sh\ncc-dagster corpus ./data {name} --from {LOCK}\n```"
    named = ", ".join(f'"{each}": ...' for each in filters)
    return (
        "A lock file cannot hold a filter, so put each one in the place of its dots.\n\n"
        f'```python\ncc_dagster.corpus("./data", "{name}", from_lock="{LOCK}", filters={{{named}}})\n```'
    )


def _counts(noun: str, counts: Mapping[str, int], most: int) -> str:
    ranked = list(counts.items())
    rows = [(_text(name), f"{count:,}") for name, count in ranked[:most]]
    if rest := ranked[most:]:
        rows.append((f"{len(rest):,} more", f"{sum(count for _, count in rest):,}"))
    return _table([noun, "documents"], rows)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _text(value: str) -> str:
    """A code span that the text cannot end, in which Markdown sees no link, HTML or table cell."""
    line = "".join(each if each.isprintable() else " " for each in value).replace("|", "\\|")
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}" if "`" in line or not line else f"`{line}`"
