"""The dataset card: a README.md that Hugging Face `datasets` reads for its files, and people for the rest."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.core.wording import human_size, plural
from cc_dagster.corpora.options import DEDUP_MODES
from cc_dagster.corpora.output.lock import Lock
from cc_dagster.corpora.output.markdown import amounts_table, as_code, as_table
from cc_dagster.corpora.steps.step import Step
from cc_dagster.corpora.versions import LOCK


def write_card(
    report: Corpus, lock: Lock, steps: Sequence[Step], data_files: Mapping[str, Sequence[str]]
) -> str:
    """The card's text. It names each file, so that `load_dataset` fails on an unfinished upload."""
    splits = "".join(
        f"  - split: {split}\n    path:\n" + "".join(f"    - {path}\n" for path in paths)
        for split, paths in data_files.items()
    )
    packages = ", ".join(f"{name} {version}" for name, version in lock.written_by.items())
    sections = [
        f"---\nconfigs:\n- config_name: default\n  data_files:\n{splits}---",
        f"# {as_code(report.name)}",
        f"This corpus has {plural(report.documents_kept, 'document')} from Common Crawl, with "
        f"{plural(report.words, 'word')} and {plural(report.characters, 'character')}, in "
        f"{plural(len(report.locations), 'Parquet file')} of {human_size(report.bytes_stored)} in all. "
        f"Its version is `{lock.version}`, which is a digest of the rows.",
        "Each row is the text of one web page. `file_path` and `offset` lead to its record at Common Crawl, "
        "and `duplicates` is the number of copies that were dropped in its favour.",
        "## What went in",
        _inputs(lock),
        as_table(
            ["recipe", "what it keeps"],
            [(as_code(name), as_code(words)) for name, words in report.recipes.items()],
        ),
        "## Steps",
        f"The steps ran in this order. Deduplication removed {DEDUP_MODES[lock.dedup]}.",
        as_table(["step", "what it drops", "rows dropped", "rows left"], _steps(report, steps)),
        *(paragraph for step in steps for paragraph in step.for_card(report, lock)),
        "## Languages",
        "Words lie between spaces. In scripts without spaces, such as Chinese, each character counts as one.",
        amounts_table("first language", report.by_language),
        "## Top hosts",
        as_table(["host", "documents"], [(as_code(host), f"{n:,}") for host, n in report.top_hosts.items()]),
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
    rows = [(*map(as_code, names), f"{len(each):,}", f"{sum(each):,}") for names, each in counts]
    return as_table(["crawl", "subset", "recipe", "sources", "documents"], rows)


def _steps(report: Corpus, steps: Sequence[Step]) -> Iterable[Sequence[str]]:
    meanings = {name: meaning for step in steps for name, meaning in step.meanings.items()}
    left = report.documents_read
    yield "read", "", "", f"{left:,}"
    for name, count in report.dropped_by_step.items():
        reasons = [f"{as_code(reason)} {n:,}" for reason, n in report.dropped_by_reason.get(name, {}).items()]
        meaning = meanings[name] + (f" Its reasons: {', '.join(reasons)}." if reasons else "")
        left -= count
        yield as_code(name), meaning, f"{count:,}", f"{left:,}"


def _rebuild(name: str, filters: Sequence[str]) -> str:
    if not filters:
        return f"```sh\ncc-dagster corpus ./data {name} --from {LOCK}\n```"
    named = ", ".join(f'"{each}": ...' for each in filters)
    return (
        "A lock file cannot hold a filter, so put each one in the place of its dots.\n\n"
        f'```python\ncc_dagster.corpus("./data", "{name}", from_lock="{LOCK}", filters={{{named}}})\n```'
    )
