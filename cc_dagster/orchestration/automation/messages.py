"""The text of a tick that starts nothing."""

from collections import defaultdict
from collections.abc import Mapping

_MOST_NAMES = 12


def grouped_by_reason(reasons: Mapping[str, str]) -> str:
    """Gives each reason once, after the names that it applies to."""
    names: dict[str, list[str]] = defaultdict(list)
    for name, reason in reasons.items():
        names[reason].append(name)
    return " ".join(f"{_listed(found)}: {reason}" for reason, found in names.items())


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more
