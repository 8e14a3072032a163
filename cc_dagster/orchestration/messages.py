"""Naming partitions, sites and other things in the messages of steps and ticks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

_MOST_NAMES = 12


def grouped_by_reason(reasons: Mapping[str, str]) -> str:
    """Gives each reason once, after the names that it applies to."""
    names: dict[str, list[str]] = defaultdict(list)
    for name, reason in reasons.items():
        names[reason].append(name)
    return " ".join(f"{some_names(found)}: {reason}" for reason, found in names.items())


def some_names(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more
