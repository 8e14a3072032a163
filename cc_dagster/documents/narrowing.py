"""Keeping newly excluded pages out of a snapshot whose sources were discarded.

A file that holds such a page is copied without it, into the folder of a narrowed recipe. The first file
stays, since the exclusion may be lifted. The copy notes which rows it lacks, so it can be rebuilt anywhere.
"""

import uuid
from collections.abc import Collection
from dataclasses import replace

import pyarrow.parquet as pq

from cc_dagster.core.concurrency import stop_check
from cc_dagster.core.files import file_sha256
from cc_dagster.crawls.exclusions import Exclusions
from cc_dagster.documents.recipe import Recipe
from cc_dagster.documents.sites import NAMING_COLUMNS
from cc_dagster.documents.stored_sites import RecipeOutputs, with_stored_sites
from cc_dagster.sources.erasing import OTHER_BYTES
from cc_dagster.sources.examining import describe_new
from cc_dagster.sources.manifest import Output
from cc_dagster.sources.outputs import Outputs
from cc_dagster.sources.withholding import write_without

_CLEAR_OF = "clear_of"  # in the manifest: exclusions that name none of a file's rows, so it is read once


def narrowed(earlier: Recipe, latest: Recipe) -> Recipe | None:
    """The recipe of the copies, or None if the earlier recipe's files can hold no page that is excluded."""
    if earlier.narrowed_by or latest.exclusions in (None, earlier.exclusions):
        return None
    return replace(earlier, narrowed_by=latest.exclusions)


def narrow(outputs: Outputs, paths: Collection[str], earlier: Recipe, latest: Recipe) -> None:
    """Copy those of the earlier recipe's files that hold a page which the latest excludes."""
    recipe = narrowed(with_stored_sites(outputs.store, outputs.folder, earlier), latest)
    exclusions = latest.required_sites().exclusions
    if not (recipe and exclusions):
        return
    copies = RecipeOutputs(outputs.store, outputs.crawl_subset, recipe)
    check = stop_check()
    outputs.store.prepare()
    for output in outputs.manifest.rows():
        if output.path in paths and output.facts.get(_CLEAR_OF) != recipe.narrowed_by:
            check()
            _narrow_file(outputs, output, copies, recipe, exclusions)
    outputs.manifest.compact()
    copies.manifest.compact()


def _narrow_file(
    outputs: Outputs, output: Output, copies: Outputs, recipe: Recipe, exclusions: Exclusions
) -> None:
    assert output.source
    store = outputs.store
    with store.local_copy(output.path) as file:
        if file_sha256(file) != output.sha256:
            outputs.manifest.append([output.amended(damage=OTHER_BYTES)])
            return
        with pq.ParquetFile(file) as parquet:
            going = exclusions.covers(parquet.read(NAMING_COLUMNS.names))
        if not going.any():
            outputs.manifest.append([output.amended(facts={**output.facts, _CLEAR_OF: recipe.narrowed_by})])
            return
        staged = store.partials / f"{output.identity}-{uuid.uuid4().hex[:8]}.parquet"
        try:
            write_without(file, staged, going, [], reason="excluded", noting={"recipe": recipe.record()})
            copy = describe_new(staged, copies.path(output.source), output)
            copies.publish(staged, copy)
        finally:
            staged.unlink(missing_ok=True)
    copies.manifest.append([copy])
