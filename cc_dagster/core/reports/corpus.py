"""The report of a corpus."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Corpus:
    """One build of a corpus. A dry run fills only the fields up to `bytes_read`.

    Attributes:
        name: The corpus's name.
        crawls: The crawls that were read, in order.
        recipes: The recipes that were read, each by its hash and in words.
        sources_selected: How many sources' documents were read.
        documents_read: The rows that went in.
        bytes_read: The stored size of the documents files that went in.
        documents_hashed: Documents whose signatures this run had to compute.
        documents_kept: The rows of the corpus.
        words: The words of those rows. In scripts without spaces, each character counts as one.
        characters: Their characters.
        documents_dropped: The rows that all steps together dropped.
        dropped_by_step: The rows that each step dropped, in the order of the steps.
        dropped_by_reason: For the opt-outs and each filter, the rows by its most common reasons.
        languages: The corpus's rows by their first language.
        by_language: The "documents", "words" and "characters" of each first language.
        by_split: The same for "train", and with `validation` for "validation".
        top_hosts: The rows of the corpus's 20 largest hosts.
        largest_duplicate_sets: For each of up to ten, how many "documents" and different "urls" it had, its
            "kept_url", and the documents of its three largest "hosts".
        boilerplate_characters: The characters that `strip_boilerplate` took out. None without that step.
        documents_alone_on_host: The documents in which it could find nothing, as their host had no second
            page in their crawl.
        share_alone_on_host: Their share of the documents that reached that step, from 0 to 1.
        hosts_without_robots: The corpus's hosts for which `opt_outs` had no robots.txt record. None without
            that step.
        documents_without_robots: The rows that were therefore kept unchecked.
        documents_without_signals: The rows of which `opt_outs` could not tell whether the page itself opts
            out, because their documents lack the column `opt_out`.
        pages_added: The URLs that the build before lacked. None if that build's version was removed.
        pages_changed: The URLs whose text is another than in that build.
        pages_removed: That build's URLs that this one lacks.
        data_version: The version, which is a digest of the rows alone.
        is_new: False if the destination already had this version.
        location: The version's folder, which `datasets.load_dataset` reads.
        locations: The absolute path or URL of each Parquet file, in order.
        bytes_stored: The size of those files.
        lock_file: The file from which `from_lock` rebuilds this version.
        ledger_files: The Parquet files that have a row for each dropped document.
        sample_file: A sample of the rows that `where` and each filter dropped, if they dropped any.
        exclusion_lines: The lines of the exclusion files that name something.
        exclusion_lines_matched: Those that matched a document.
        exclusions_unmatched: The URLs and record ids in those files that matched none.
        still_held: The other versions, samples, documents and pages that hold excluded pages, with how many.
        still_in_archives: The same for downloaded WARC and WET files.
        seconds: The duration of the run.
    """

    name: str
    crawls: Sequence[str]
    recipes: Mapping[str, str]
    sources_selected: int
    documents_read: int
    bytes_read: int
    documents_hashed: int = 0
    documents_kept: int = 0
    words: int = 0
    characters: int = 0
    documents_dropped: int = 0
    dropped_by_step: Mapping[str, int] = field(default_factory=dict)
    dropped_by_reason: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    languages: Mapping[str, int] = field(default_factory=dict)
    by_language: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    by_split: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    top_hosts: Mapping[str, int] = field(default_factory=dict)
    largest_duplicate_sets: Sequence[dict[str, Any]] = ()
    boilerplate_characters: int | None = None
    documents_alone_on_host: int | None = None
    share_alone_on_host: float | None = None
    hosts_without_robots: int | None = None
    documents_without_robots: int | None = None
    documents_without_signals: int | None = None
    pages_added: int | None = None
    pages_changed: int | None = None
    pages_removed: int | None = None
    data_version: str | None = None
    is_new: bool = False
    location: str | None = None
    locations: Sequence[str] = ()
    bytes_stored: int = 0
    lock_file: str | None = None
    ledger_files: Sequence[str] = ()
    sample_file: str | None = None
    exclusion_lines: int = 0
    exclusion_lines_matched: int = 0
    exclusions_unmatched: Sequence[str] = ()
    still_held: Mapping[str, int] = field(default_factory=dict)
    still_in_archives: Mapping[str, int] = field(default_factory=dict)
    seconds: float = 0.0

    def as_dict(self) -> dict[str, Any]:
        """The report as `--json` prints it."""
        return {item.name: getattr(self, item.name) for item in fields(self)}
