"""Deciding which files a run takes, from its config, the asset's default and the partition's past."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import plural
from cc_dagster.crawls.days import NEW
from cc_dagster.crawls.selection import Selection, describe, select, selection_record
from cc_dagster.orchestration.config import configured
from cc_dagster.orchestration.recorded import (
    Recorded,
    default_run_selection,
    history_of,
    is_removed,
    latest_materialization,
    latest_observation,
    recorded_selection,
)
from cc_dagster.orchestration.step import Step
from cc_dagster.origin.listing import list_files

_REQUEST = "request_values"


def choose_selection(
    step: Step, default: Selection, subset: str, source: dg.AssetKey | None = None
) -> Selection:
    """The configured selection, unless it is the default and the partition has or was to have more files.

    Documents that were last made from stored files have the selection of their `source` asset.
    """
    assert step.asset
    instance = step.context.instance
    config = step.context.op_config
    asked = configured(Selection, config)
    for warning in _surprises(config, asked, default):
        step.warn(warning)

    made = next(history_of(instance, step.asset, step.partition), None)
    last = made.metadata if made else {}
    if source and last and "selection" not in last:
        last = latest_materialization(instance, source, step.partition)
    if last and last["destination"] != step.store.root:
        last = {}
    was_removed = is_removed(step.store, step.crawl, subset, last)
    held = None if was_removed else recorded_selection(last)
    where = {"destination": step.store.root, "after_removal": was_removed}

    def list_them() -> list[str]:
        return step.run(lambda emit: list_files(step.crawl, subset, step.settings, emit, step.list_counts))

    if config["shrink"] or selection_record(asked) != selection_record(default):
        _note_request(step, asked, where)
        if held not in (None, asked) and asked.days != NEW:
            _warn_if_it_shrinks(step, asked, len(select(list_them(), asked)), last)
        return asked

    unfinished = _unfinished_request(step, made.time if made else None, where)
    if held in (None, asked) and unfinished in (None, asked):
        return asked
    listed = list_them()
    chosen = default_run_selection(asked, held, listed)
    with contextlib.suppress(InputError):  # that run failed because its selection fits no file
        chosen = default_run_selection(chosen, unfinished, listed)
    if chosen != asked:
        whose = (
            "this partition's selection" if chosen == held else "the selection of a run that did not finish"
        )
        step.context.log.info(
            f"Keeping {whose} ({describe(chosen)}), since the default ({describe(default)}) has fewer files. "
            "To take the default anyway, set `shrink: true`."
        )
    return chosen


def _note_request(step: Step, asked: Selection, where: Recorded) -> None:
    """Record a selection from the launchpad before any work, so that it outlives even a killed run."""
    values = {"selection": selection_record(asked), **where}
    step.observe("A run began with a selection of its own.", {_REQUEST: dg.MetadataValue.json(values)})


def _unfinished_request(step: Step, since: float | None, where: Recorded) -> Selection | None:
    """The latest selection from the launchpad that no materialization has followed."""
    assert step.asset
    noted = latest_observation(step.context.instance, step.asset, step.partition, _REQUEST, since)
    if noted and where.items() <= noted[_REQUEST].items():
        return Selection(**noted[_REQUEST]["selection"])
    return None


def _warn_if_it_shrinks(step: Step, asked: Selection, files: int, last: Recorded) -> None:
    if files < last["files_selected"]:
        step.warn(
            f"This selection ({describe(asked)}) shrinks the partition from {last['files_selected']:,} to "
            f"{plural(files, 'file')}. Nothing is deleted, but downstream assets no longer get the others."
        )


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
