"""Building a training corpus from documents."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from cc_dagster.api.blocking import blocking, public
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import OnEvent, ignore
from cc_dagster.core.given_values import Files
from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.core.settings import Settings
from cc_dagster.corpora.options import read_steps, require_extra
from cc_dagster.jobs.runner import run_job
from cc_dagster.store import Destination, open_store


@public
async def corpus_async(
    destination: Destination,
    name: str,
    *,
    crawls: str | Sequence[str] | None = None,
    recipes: str | Sequence[str] = (),
    exclude: Files | None = None,
    opt_outs: str | None = None,
    opt_out_agents: str | Sequence[str] | None = None,
    newest: bool = False,
    strip_boilerplate: bool = False,
    where: str | None = None,
    filters: Mapping[str, Any] | None = None,
    dedup: str | None = None,
    validation: str | float | None = None,
    from_lock: str | os.PathLike[str] | None = None,
    discard_sources: bool = False,
    settings: Settings | None = None,
    dry_run: bool = False,
    on_event: OnEvent | None = None,
) -> Corpus:
    """Build a deduplicated corpus from the destination's documents. Call it again to resume or update.

    The steps run in the order of their arguments, from `exclude` to `validation`. It makes no request unless
    it is given `from_lock`. It needs the extra `corpus`.

    Args:
        destination: The folder or bucket that holds the documents, and that gets the corpus.
        name: The corpus's name. Its versions go to `corpora/<name>/`.
        crawls: The crawls to read, as a list or as a text such as "A,B", "A..B" or "last:6". By default, all
            that have documents in the destination.
        recipes: The hashes of the recipes or queries to read. Needed if the documents have several.
        exclude: One or several files of domains, URLs and record ids. A domain leaves out that site and its
            subdomains. A URL or an id leaves out that page and its duplicates.
        opt_outs: A crawl. Drops each page that its site's robots.txt in that crawl closes to AI crawlers, and
            each row whose column `opt_out` is set. The destination must hold the robots.txt records.
        opt_out_agents: The crawlers that count for `opt_outs`, in place of the usual twelve.
        newest: Keep only the newest capture of each URL.
        strip_boilerplate: Drop the lines that pages of one host share within a crawl, such as menus.
        where: An SQL condition over the columns of documents, `crawl` and `host`, in DuckDB's dialect.
        filters: Filters by name, applied in order. Each is a function from a `Document` to a reason for
            dropping it or None, or one of datatrove's filters or formatters. They run in worker processes.
            Under a name with a version, such as "quality@3", later builds reuse a filter's verdicts.
        dedup: "near" (the default) drops exact and near duplicates across all crawls, and "crawl" within
            each crawl. "exact" drops only identical texts, and "none" keeps all.
        validation: The share of sites that go to a validation split, such as "1%" or 0.01.
        from_lock: A `corpus.lock`, whose version is downloaded and rebuilt. It fixes the crawls, recipes and
            steps, and `filters` must supply the filters that it names.
        discard_sources: With `from_lock`, delete each downloaded source once it has been extracted.
        settings: The number of workers and, for `from_lock`, rates and retries.
        dry_run: Only report the crawls, sources, rows and bytes that would be read.
        on_event: Is called with each Progress and Notice.

    Returns:
        The version, where it is, and the rows that each step dropped.

    Raises:
        InputError: An argument is wrong, a filter failed, `opt_outs` has no records, no document is left,
            or the rebuilt version differs from the lock file's.
        IncompleteError: A documents file is damaged, or storage or a download failed.
    """
    steps = read_steps(
        opt_outs=opt_outs,
        opt_out_agents=opt_out_agents,
        newest=newest,
        strip_boilerplate=strip_boilerplate,
        where=where,
        filters=filters,
        dedup=dedup,
        validation=validation,
    )
    if from_lock is None and discard_sources:
        raise InputError("--discard-sources applies only to --from, as nothing else downloads. Leave it out.")
    if from_lock is not None and (
        recipes or steps.optional() or any(each is not None for each in (crawls, exclude, where, dedup))
    ):
        raise InputError(
            "A lock file fixes the crawls, recipes and steps. Leave out --crawls, --recipe and the flags "
            "of the steps. For other steps, rebuild it first and then build again without --from."
        )
    require_extra()
    from cc_dagster.corpora.job import CorpusJob
    from cc_dagster.corpora.rebuild import rebuild

    settings = settings or Settings()
    emit = on_event or ignore
    job = CorpusJob(
        store=open_store(destination, settings),
        settings=settings,
        name=name,
        steps=steps,
        crawls=crawls if crawls is None or isinstance(crawls, str) else ",".join(crawls),
        recipes=[
            each.strip()
            for text in ([recipes] if isinstance(recipes, str) else recipes)
            for each in text.split(",")
        ],
        exclude=exclude,
    )
    if from_lock is None:
        return await run_job(job, emit, dry_run=dry_run)
    return await rebuild(job, from_lock, emit, discard_sources=discard_sources, dry_run=dry_run)


corpus = blocking(corpus_async)
