"""About how much CPU time an extraction takes, for a dry run."""

from cc_dagster.core.wording import human_cpu_time
from cc_dagster.documents.extractors.names import without_version
from cc_dagster.documents.recipe import Recipe

# Seconds for a megabyte of gzipped source, from the benchmarks `extract`, `html` and `quality`.
_SECONDS_FOR_A_MEGABYTE = {"wet": 0.08, "main": 2.0, "markdown": 2.0, "fast": 0.4}
_SECONDS_FOR_ITS_DETAILS = 0.2
_WORTH_SAYING = 2 * 3600  # seconds saved


def cpu_seconds(recipe: Recipe, source_bytes: int, extractor: str | None = None) -> float:
    """If every page is parsed. Filters by site, type and language spare the pages that they drop."""
    rate = _SECONDS_FOR_A_MEGABYTE[extractor or without_version(recipe.extractor)]
    if recipe.details and recipe.reads_html:
        rate += _SECONDS_FOR_ITS_DETAILS
    return round(rate * source_bytes / 1e6, 1)


def advice_on_speed(recipe: Recipe, source_bytes: int) -> str | None:
    """Of a crawl's files, a list of domains leaves too few pages for the extractor to matter."""
    if not recipe.reads_html or recipe.domains:
        return None
    fast = cpu_seconds(recipe, source_bytes, "fast")
    if cpu_seconds(recipe, source_bytes) - fast < _WORTH_SAYING:
        return None
    return f"`--extractor fast` would take about {human_cpu_time(fast)} of CPU time, for less exact text."


def describe_cost(recipe: Recipe, source_bytes: int) -> str:
    time = human_cpu_time(cpu_seconds(recipe, source_bytes))
    advice = advice_on_speed(recipe, source_bytes) or ""
    return f"Extracting the pages to be fetched would take about {time} of CPU time. {advice}".strip()
