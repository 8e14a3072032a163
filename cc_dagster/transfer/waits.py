"""What a run is waiting for, for progress lines and for `status`."""

from dataclasses import dataclass

from cc_dagster.core.wording import human_duration, plural
from cc_dagster.transfer.budget import Budget
from cc_dagster.transfer.retrying import Traffic


@dataclass(frozen=True)
class Wait:
    """`until` is when the next request is due, in seconds since the epoch, if that is known."""

    reason: str
    until: float | None = None
    blocked: bool = False


def current_wait(budget: Budget, traffic: Traffic) -> Wait | None:
    """None if nothing holds the run back but its own rate and the link."""
    pace = budget.pace
    now = budget.clock.now()
    if pace.awaits_probe(now):
        return Wait("testing whether the firewall's block has lifted", blocked=True)
    if pace.blocked:
        left = human_duration(max(0, pace.next_probe - now))
        return Wait(f"blocked by the firewall, next probe in {left}", pace.next_probe, blocked=True)
    reasons = []
    until = min(traffic.retry_times.values(), default=None)
    if pace.held_until > now:
        reasons.append(f"the origin asked us to wait {human_duration(pace.held_until - now)}")
        until = pace.held_until
    elif pace.stretched_gap > budget.base_gap:
        reasons.append(f"slowed to {1 / pace.stretched_gap:.1f} requests a second after errors")
    asleep = +traffic.backing_off
    if asleep:
        reasons.append(f"{plural(asleep.total(), 'file')} backing off ({', '.join(sorted(asleep))})")
    return Wait("; ".join(reasons), until) if reasons else None
