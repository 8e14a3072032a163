"""What `status` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cc_dagster.jobs.heartbeats import RunState


@dataclass(frozen=True, kw_only=True)
class ManifestStatus:
    """The downloads of one crawl and subset. Each key is in exactly one of the counts.

    Attributes:
        crawl: The crawl, or "other" for keys of no crawl.
        subset: The subset, or "other".
        complete: Files that are there, with the size that was recorded.
        failed: Keys that could not be downloaded, and files that were found damaged.
        pending: Keys that a run has selected and not yet finished.
        discarded: Sources that were deleted on purpose after extraction.
        bytes: The size of the complete files.
        missing: Files that were downloaded, and that something else has deleted since.
        unavailable: Keys that the origin lacks, and that `allow_missing` left out.
    """

    crawl: str
    subset: str
    complete: int
    failed: int
    pending: int
    discarded: int
    bytes: int
    missing: int = 0
    unavailable: int = 0


@dataclass(frozen=True, kw_only=True)
class HoldingStatus:
    """One crawl's documents of a recipe, pages of a query or rows of a table, or a version of a corpus.

    Attributes:
        crawl: The crawl, or None for a corpus.
        subset: The subset that documents were extracted from.
        name: The hash of the recipe or the query, or the name of the table or the corpus.
        version: The version of a corpus.
        location: The folder's absolute path or URL.
        description: The filters, the query or the steps, in words.
        files: The sound files. Documents have one for each source that is done.
        rows: The documents, pages or rows in them.
        bytes: The size of the sound files.
        damaged: Files that `verify` marked, or that have another size than was recorded.
        missing: Recorded files that are gone.
        details: Further values, which depend on the kind.
    """

    crawl: str | None
    subset: str | None
    name: str | None
    version: str | None
    location: str
    description: str
    files: int
    rows: int
    bytes: int
    damaged: int
    missing: int
    details: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class ConsumerStatus:
    """One consumer of a feed, and its backlog.

    Attributes:
        name: Its name.
        reads: The crawls and the recipe of its last read, in words.
        unread_documents: The documents among those that it has not had.
        unread_files: The files that hold them.
    """

    name: str
    reads: str
    unread_documents: int
    unread_files: int


@dataclass(frozen=True, kw_only=True)
class SnapshotStatus:
    """One stored snapshot.

    Attributes:
        data_version: Its name.
        created_at: When a run first made exactly these files, in ISO 8601.
        crawl: The crawl, or None for a user's list.
        subset: The subset, or None for a user's list.
        recipe: The recipe's hash if the files are documents. Several are joined by commas.
        files: The number of files that it names.
        files_listed: The number of keys in the list that they were selected from.
        bytes: The size of its files.
        files_lacking: Those of its files that were removed, or are missing or damaged.
        table: The table's name, if the files are a table's.
    """

    data_version: str
    created_at: str
    crawl: str | None
    subset: str | None
    recipe: str | None
    files: int
    files_listed: int
    bytes: int
    files_lacking: int = 0
    table: str | None = None


@dataclass(frozen=True, kw_only=True)
class RunStatus:
    """A run as of its last heartbeat. Times are in ISO 8601 and UTC.

    Attributes:
        state: "running", "blocked" by the firewall, "stuck" without progress, "dead" or "failed".
        kind: The job: "download", "extract", "scan", "pages" or "corpus", or "feed" for an open batch.
        description: The job and what it works on, in words.
        crawls: The crawls that it works on.
        run_id: Its id in the table of runs. In Dagster, it is the run's id.
        host: The machine that it runs on.
        pid: Its process id there.
        started_at: When it started.
        heartbeat_at: When it last gave a sign of life.
        last_progress_at: When it last received a byte or finished a file.
        progress: How far it has come, in words.
        waiting: What it is waiting for.
        waiting_until: When that wait should end, if that is known.
        last_error: Its latest error, even if a retry has overcome it since.
        failure_kind: For a failed run, "blocked", "origin", "storage", "input" or "unexpected".
    """

    state: RunState
    kind: str
    description: str
    crawls: Sequence[str]
    run_id: str
    host: str
    pid: int
    started_at: str
    heartbeat_at: str
    last_progress_at: str
    progress: str | None
    waiting: str | None
    waiting_until: str | None
    last_error: str | None
    failure_kind: str | None


@dataclass(frozen=True, kw_only=True)
class Status:
    """What a destination holds, and what is happening in it.

    Attributes:
        destination: Its absolute path or URL.
        layout: "tree", "flat" or "numbered".
        manifests: The downloads, by crawl and subset.
        snapshots: The snapshots, oldest first.
        documents: The documents, by crawl and recipe.
        pages: The pages, by crawl and query.
        tables: The tables, by name and crawl.
        corpora: The corpora, by version.
        consumers: The consumers of feeds.
        runs: Runs under way, and runs that failed or died and have not been repeated since.
        unreadable: What is wrong with each damaged manifest, cursor or snapshot, by its path.
        problems: A sentence for each thing that makes `status --check` fail. Empty if all is well.
    """

    destination: str
    layout: str
    manifests: Sequence[ManifestStatus]
    snapshots: Sequence[SnapshotStatus]
    documents: Sequence[HoldingStatus] = ()
    pages: Sequence[HoldingStatus] = ()
    tables: Sequence[HoldingStatus] = ()
    corpora: Sequence[HoldingStatus] = ()
    consumers: Sequence[ConsumerStatus] = ()
    runs: Sequence[RunStatus] = ()
    unreadable: Mapping[str, str] = field(default_factory=dict)
    problems: Sequence[str] = ()
