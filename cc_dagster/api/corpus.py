"""Building a training corpus from documents."""

from collections.abc import Sequence

from cc_dagster.api.arguments import JobCall, takes
from cc_dagster.api.blocking import blocking
from cc_dagster.core.options import arguments
from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.corpora.options import CorpusRequest, Steps, require_extra
from cc_dagster.jobs.caller import Caller
from cc_dagster.store import Destination


@arguments
class _Arguments(JobCall, CorpusRequest):
    destination: Destination
    name: str


@takes(_Arguments)
async def corpus_async(request: _Arguments) -> Corpus:
    """Build a deduplicated corpus from the destination's documents. Call it again to resume or update.

    The steps run in the order of their arguments, from `exclude` to `validation`. It makes no request unless
    it is given `from_lock`, and `filters` must then supply the filters that the lock file names. It needs
    the extra `corpus`.

    Args:
        destination: The folder or bucket that holds the documents, and that gets the corpus.
        name: The corpus's name. Its versions go to `corpora/<name>/`.

    Returns:
        The version, where it is, and the rows that each step dropped.

    Raises:
        InputError: An argument is wrong, a filter failed, `opt_outs` has no records, no document is left,
            or the rebuilt version differs from the lock file's.
        IncompleteError: A documents file is damaged, or storage or a download failed.
    """
    return await build_corpus(request.name, request, request.caller(request.destination))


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
    )
    if request.from_lock is None:
        return await caller.run([job])
    return await rebuild(job, request.from_lock, caller, discard_sources=request.discard_sources)


corpus = blocking(corpus_async)
