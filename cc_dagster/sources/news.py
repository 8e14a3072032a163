"""What a follower of the news holds, where it makes a file of rows from each source."""

from collections.abc import Iterable

from cc_dagster.sources.holding import OutputsHolding


def sources_held(holdings: Iterable[OutputsHolding]) -> dict[str, bool]:
    """The key of each source that has a file, and whether the latest of its files is sound."""
    files = (file for holding in holdings for file in holding.current_files())
    return {file.source.key: not file.damage for file in sorted(files, key=lambda file: file.written_at)}
