"""The asset check that warns while a run is blocked or stuck. The waiting step itself evaluates it."""

import dagster as dg

from cc_dagster.orchestration.internals import check_has_warned, keep_in_view
from cc_dagster.orchestration.metadata.values import Metadata

_CHECK = "runs_make_progress"
_ALL_IS_WELL = {"summary": "No run is blocked or stuck."}


def progress_check(asset: dg.AssetKey) -> dg.AssetChecksDefinition:
    """The check's own step, which passes. A run that is still waiting warns again within seconds."""

    @dg.asset_check(
        asset=asset,
        name=_CHECK,
        description="Warns while a run is blocked by the origin's firewall, or has made no progress for "
        "5 minutes. If that run ends meanwhile, the warning stays until the next run.",
    )
    def check(context: dg.AssetCheckExecutionContext) -> dg.AssetCheckResult:
        result = dg.AssetCheckResult(passed=True, severity=dg.AssetCheckSeverity.WARN, metadata=_ALL_IS_WELL)
        return keep_in_view(context, result)

    return check


def show_trouble(instance: dg.DagsterInstance, asset: dg.AssetKey, trouble: Metadata | None) -> None:
    """Makes the check warn, or without `trouble` pass, unless it does so already."""
    if check_has_warned(instance, dg.AssetCheckKey(asset, _CHECK)) != bool(trouble):
        metadata = trouble or _ALL_IS_WELL
        instance.report_runless_asset_event(
            dg.AssetCheckEvaluation(
                asset,
                _CHECK,
                passed=not trouble,
                metadata=metadata,
                severity=dg.AssetCheckSeverity.WARN,
                description=metadata["summary"],
            )
        )
