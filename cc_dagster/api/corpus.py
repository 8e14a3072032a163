"""Building a training corpus from documents."""

from collections.abc import Sequence

from cc_dagster.api.arguments import JobCall, takes
from cc_dagster.api.blocking import blocking
from cc_dagster.core.options import arguments
from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.core.settings import Settings
from cc_dagster.corpora.names import check_name
from cc_dagster.corpora.options import CorpusRequest, Steps, require_extra
from cc_dagster.corpora.stored import StoredCorpus
from cc_dagster.jobs.caller import Caller
from cc_dagster.migration import open_destination
from cc_dagster.store import Destination
from cc_dagster.store.base import storage_errors


@arguments
class _Arguments(JobCall, CorpusRequest):
    destination: Destination
    name: str


@takes(_Arguments)
async def corpus_async(request: _Arguments) -> Corpus:
    """Build a deduplicated corpus from the destination's documents. Call it again to resume or update.

    The steps run in the order of their arguments, from `exclude` to `validation`. It makes no request, except
    for `opt_outs` and `from_lock`. With the latter, `filters` must supply the filters that the lock file
    names. It needs the extra `corpus`.

    Args:
        destination: The folder or bucket that holds the documents, and that gets the corpus.
        name: The corpus's name. Its versions go to `corpora/<name>/`.

    Returns:
        The version, where it is, and the rows that each step dropped.

    Raises:
        InputError: An argument is wrong, a filter failed, no document is left, an exclusion file or the
            opt-outs of the last build are lacking, or the rebuilt version differs from the lock file's.
        IncompleteError: A documents file is damaged, or storage or a download failed.
    """
    return await build_corpus(request.name, request, await request.open(request.destination))


async def build_corpus(
    name: str, request: CorpusRequest, caller: Caller, snapshots: Sequence[str] = ()
) -> Corpus:
    """Build from the destination's documents, or from those of some `snapshots`, or rebuild a lock file."""
    require_extra()
    from cc_dagster.corpora.job import CorpusJob  # needs that extra
    from cc_dagster.corpora.rebuild import rebuild

    job = CorpusJob(
        store=caller.store,
        settings=caller.settings,
        name=name,
        steps=Steps.taken_from(request),
        crawls=request.crawls,
        recipes=request.recipes,
        snapshots=snapshots or None,
        exclude=request.exclude or None,
        reset=request.reset,
    )
    if request.from_lock is None:
        return await caller.run([job])
    return await rebuild(job, request.from_lock, caller, discard_sources=request.discard_sources)


corpus = blocking(corpus_async)


def open_corpus(
    destination: Destination, name: str, version: str | None = None, *, settings: Settings | None = None
) -> StoredCorpus:
    """Open a corpus that was built before. It builds and writes nothing.

    Args:
        destination: The folder or bucket that holds the corpus.
        name: The corpus's name.
        version: One of its versions, or the first 6 or more digits. The default is that of the last build.
        settings: Used to reach a bucket.

    Returns:
        The version, with its files and with what has changed in it.

    Raises:
        InputError: There is no such corpus or version, or its files are not whole.
        IncompleteError: Storage failed.
    """
    check_name(name)
    store = open_destination(destination, settings, writes=False)
    with storage_errors(store):
        return StoredCorpus(store, name, version)
