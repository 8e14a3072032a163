"""The asset checks that warn when a corpus was built, but a step could not do all that was asked."""

from collections.abc import Callable, Iterator
from functools import partial

import dagster as dg

from cc_dagster.core.wording import plural
from cc_dagster.corpora.options import Steps
from cc_dagster.orchestration.recorded import Recorded, latest_materialization


def corpus_checks(asset: dg.AssetKey, steps: Steps, reads_wet: bool) -> Iterator[dg.AssetChecksDefinition]:
    if steps.opt_outs:
        description = "Warns if the corpus keeps documents whose opt-outs could not be checked."
        if reads_wet:  # a warning that nothing can end would teach people to overlook the check
            description += " WET files lack the pages' own signals, so here only robots.txt counts."
        yield _check(asset, "opt_outs_are_checked", description, partial(_unchecked, reads_wet))
    if steps.validation is not None:
        yield _check(asset, "splits_have_documents", "Warns if a split is empty.", _empty_splits)


def _check(
    asset: dg.AssetKey, name: str, description: str, doubts: Callable[[Recorded], Iterator[str]]
) -> dg.AssetChecksDefinition:
    @dg.asset_check(asset=asset, name=name, description=description)
    def check(context: dg.AssetCheckExecutionContext) -> dg.AssetCheckResult:
        report = latest_materialization(context.instance, asset, None).get("corpus")
        found = " ".join(doubts(report)) if report else "The corpus has not been built. Materialize it."
        return dg.AssetCheckResult(
            passed=not found, severity=dg.AssetCheckSeverity.WARN, description=found or None
        )

    return check


def _unchecked(reads_wet: bool, report: Recorded) -> Iterator[str]:
    if report.get("hosts_without_robots") is None:
        yield "The corpus was last built without `opt_outs`. Materialize it again."
    if report.get("documents_without_robots"):
        documents = plural(report["documents_without_robots"], "document")
        yield (
            f"The corpus keeps {documents} on {plural(report['hosts_without_robots'], 'host')} without a "
            "usable robots.txt record. More crawls in `opt_outs` may have one."
        )
    if report.get("documents_without_signals") and not reads_wet:
        yield (
            f"For {plural(report['documents_without_signals'], 'document')}, the page's own signals are not "
            "known. Materialize their partitions again, and then the corpus."
        )


def _empty_splits(report: Recorded) -> Iterator[str]:
    for name in ("train", "validation"):
        if not report["by_split"].get(name, {}).get("documents"):
            yield f"The split {name} is empty. Change the share in `validation`, or read more sites."
