"""How long to wait after an error."""

import random

from cc_dagster.core.settings import Settings


def backoff_ceiling(errors_in_a_row: int, settings: Settings) -> float:
    try:
        ceiling = min(settings.backoff_max, float(settings.backoff_base) ** errors_in_a_row)
    except OverflowError:
        ceiling = settings.backoff_max
    return max(settings.backoff_min, ceiling)


def backoff_delay(errors_in_a_row: int, settings: Settings, rng: random.Random) -> float:
    """Seconds, uniform between `backoff_min` and `min(backoff_max, backoff_base ** errors_in_a_row)`."""
    return rng.uniform(settings.backoff_min, backoff_ceiling(errors_in_a_row, settings))
