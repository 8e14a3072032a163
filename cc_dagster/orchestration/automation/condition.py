"""The automation condition for users' own assets."""

from typing import Any

import dagster as dg

from cc_dagster.orchestration.internals import built_in_the_same_run


def on_content_change() -> dg.AutomationCondition[Any]:
    """An automation condition that rebuilds an asset when the content of an input has changed.

    Unlike `AutomationCondition.eager()`, it ignores a materialization whose data version is the same as
    before, and it looks at every month of news and not only at the newest. The run is requested one
    tick after the change is seen. A change that arrives while the asset is being built starts one more
    run afterwards.

    Returns:
        The condition, for the `automation_condition` argument of an asset downstream of ours.
    """
    condition = dg.AutomationCondition
    changed = condition.any_deps_match(condition.data_version_changed() & ~built_in_the_same_run())
    # since_last_handled() would forget a change that comes during a run, or just after its request.
    waiting = changed.since(condition.newly_requested() & ~changed)
    # A change that lands during a tick is reported by that tick and by the next, so wait for a quiet one.
    return (waiting & ~changed & ~condition.in_progress()).with_label("on_content_change")
