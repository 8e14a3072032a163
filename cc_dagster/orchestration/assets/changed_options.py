"""How the options that made a partition of documents differ from those of its definition, in words."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from cc_dagster.core.errors import InputError, NewerFormat
from cc_dagster.core.wording import printable, some_names
from cc_dagster.crawls.exclusions import places_of
from cc_dagster.crawls.surt import host_name
from cc_dagster.documents.extractors import names
from cc_dagster.documents.recipe import Recipe
from cc_dagster.documents.sites import Sites
from cc_dagster.documents.stored_sites import with_sites_of_snapshot
from cc_dagster.store.base import Store, storage_errors
from cc_dagster.store.snapshot_files import read_snapshot

# By destination and snapshot. A sensor asks at every tick, and a whole crawl's snapshot is large.
_RECIPES: dict[tuple[str, str], list[Recipe]] = {}


class Difference(NamedTuple):
    """How a partition differs from its definition. `is_usable` says that a corpus may read it even so."""

    reason: str
    is_usable: bool = False


def stored_recipes(store: Store, version: str) -> list[Recipe]:
    """The recipes of a snapshot's files, with their lists. There are none if it is empty or gone."""
    if (store.root, version) not in _RECIPES:
        try:
            with storage_errors(store):
                files, about = read_snapshot(store, "tree", version)
        except NewerFormat:
            raise
        except InputError:  # whatever reads the partition says so
            return []
        records = [one["recipe"] for one in about.get("recipes") or [about] if files.num_rows]
        recipes = map(Recipe.from_record, records)
        _RECIPES[store.root, version] = [with_sites_of_snapshot(files, recipe) for recipe in recipes]
    return _RECIPES[store.root, version]


def former_publishers_of(stored: Sequence[Recipe], wanted: Sites) -> Difference | None:
    """Name the sites that these recipes took, and that are no longer wanted."""
    redo = "materialize it with its `days` as FIRST..LAST in the launchpad, which downloads them again"
    if any(not one.domains for one in stored):
        return Difference(f"It still has days with every site, so {redo}")
    keys = {key for one in stored for key in _domain_keys(one) if not wanted.domains.covers_host(key)}
    former = sorted(map(host_name, keys))
    if former and wanted.exclusions:
        sites = places_of(pa.table({"url": [f"https://{name}/" for name in former]}))
        is_excluded = wanted.exclusions.match(sites).sites
        former = [name for name, excluded in zip(former, is_excluded, strict=True) if not excluded]
    if former:
        return Difference(
            f"It still has {some_names(former)}. Add that to the documents' `exclude`, or {redo}"
        )
    return Difference("It has former publishers, which `exclude` names", is_usable=True) if keys else None


def _domain_keys(recipe: Recipe) -> frozenset[str]:
    return recipe.sites.domains.domains | recipe.sites.domains.hosts if recipe.sites else frozenset()


def differences_between(stored: Recipe, wanted: Recipe) -> Iterator[Difference]:
    """Of all differences, a corpus can make up only for a newer extractor and for added exclusions."""
    before, now = stored.options.as_json(), wanted.options.as_json()
    for name in now:
        is_up_to_the_query = name == "mime" and wanted.query
        if before[name] != now[name] and not is_up_to_the_query:
            yield Difference(f"`{name}` is now {_in_words(now[name])}, and was {_in_words(before[name])}")
    if stored.domains != wanted.domains:
        yield Difference(_change_of_domains(stored, wanted))
    if stored.extractor != wanted.extractor and before["extractor"] == now["extractor"]:
        yield from _change_of_version(stored.extractor, wanted.extractor)
    if stored.exclusions != wanted.exclusions:
        earlier = stored.sites and stored.sites.exclusions
        present = wanted.required_sites().exclusions
        if not stored.exclusions or (earlier and present and present.includes(earlier)):
            yield Difference("`exclude` has gained lines", is_usable=True)
        else:
            yield Difference("`exclude` has lost lines")


def _change_of_version(before: str, now: str) -> Iterator[Difference]:
    """Our own version decides, and then the libraries that both name. The options decide which those are."""
    (own_before, *earlier), (own_now, *present) = before.split(), now.split()
    pairs = [(own_before, own_now)]
    if own_before == own_now:
        pairs = [(a, b) for a in earlier for b in present if a != b and a.split("/")[0] == b.split("/")[0]]
    older = [b for a, b in pairs if names.age_order(b) < names.age_order(a)]
    if older:
        yield Difference(f"The extractor has an older version, {' '.join(older)}")
    elif pairs:
        yield Difference(
            f"The extractor has a newer version, {' '.join(b for _, b in pairs)}", is_usable=True
        )


def _change_of_domains(stored: Recipe, wanted: Recipe) -> str:
    before, now = _domain_keys(stored), _domain_keys(wanted)
    if not (before and now):
        return "It now takes only some domains" if now else "It now takes every domain"
    changes = {"lost": before - now, "gained": now - before}
    words = [f"{verb} {some_names(sorted(map(host_name, keys)))}" for verb, keys in changes.items() if keys]
    return printable(f"The domains have {' and '.join(words) or 'changed'}")


def _in_words(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(value) or "unset"
    return str(value).lower()
