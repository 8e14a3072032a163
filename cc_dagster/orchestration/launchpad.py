"""Deciding which files a run takes, from its config, the asset's default and the partition's past."""

from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg

from cc_dagster.core.wording import plural
from cc_dagster.crawls.selection import Selection, describe, select, selection_record
from cc_dagster.orchestration.config import configured
from cc_dagster.orchestration.recorded import (
    default_run_selection,
    latest_materialization,
    recorded_selection,
    recorded_target,
)
from cc_dagster.orchestration.step import Step
from cc_dagster.origin.listing import list_files
from cc_dagster.store.base import storage_errors
from cc_dagster.store.targets import was_removed


def choose_selection(
    step: Step, default: Selection, subset: str, source: dg.AssetKey | None = None
) -> Selection:
    """The configured selection, unless it is the default and would shrink the partition.

    Documents that were last made from stored files have the selection of their `source` asset.
    """
    assert step.asset
    config = step.context.op_config
    log = step.context.log
    asked = configured(Selection, config)
    for warning in _surprises(config, asked, default):
        log.warning(warning)

    last = latest_materialization(step.context.instance, step.asset, step.partition)
    if source and last and "selection" not in last:
        last = latest_materialization(step.context.instance, source, step.partition)
    earlier = recorded_selection(last)
    if earlier is None or earlier == asked or last["destination"] != step.store.root:
        return asked
    with storage_errors(step.store):
        if was_removed(step.store, recorded_target(step.crawl, subset, last)):
            return asked
    listed = step.run(lambda emit: list_files(step.crawl, subset, step.settings, emit, step.list_counts))
    is_default = selection_record(asked) == selection_record(default)
    if is_default and not config["shrink"] and default_run_selection(asked, earlier, listed) == earlier:
        log.info(
            f"Keeping this partition's selection ({describe(earlier)}), since the default "
            f"({describe(default)}) has fewer files. To take the default anyway, set `shrink: true`."
        )
        return earlier
    after = len(select(listed, asked))
    if after < last["files_selected"]:
        log.warning(
            f"This selection ({describe(asked)}) shrinks the partition from {last['files_selected']:,} to "
            f"{plural(after, 'file')}. Nothing is deleted, but downstream assets no longer get the others."
        )
    return asked


def typed_names(config: Mapping[str, Any], default: Selection) -> list[str]:
    """The selection's fields that differ from what the launchpad offered."""
    typed = [name for name, value in vars(default).items() if config.get(name, value) != value]
    return typed + ["shrink"] * config["shrink"]


def _surprises(config: Mapping[str, Any], asked: Selection, default: Selection) -> Iterator[str]:
    typed = typed_names(config, default)
    for name, other in (("limit", "sample"), ("sample", "limit")):
        value = getattr(asked, name)
        cap = getattr(asked, other)
        if name in typed and cap and (value > cap if value else other not in typed):
            yield (
                f"`{name}: {value or 'all'}` adds no files, because `{other}: {cap}` also applies. "
                f"Set `{other}: all` to lift that."
            )
        if name in typed and config[name] is None and not cap:
            yield f"`{name}` is blank, which takes every file. Write a number to take fewer."
    if "seed" in typed and not asked.sample:
        yield "`seed` has no effect without a sample. Set `sample` to a number of files."
