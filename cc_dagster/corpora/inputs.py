"""Choosing the documents that a corpus reads, among those that the destination holds."""

import itertools
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from cc_dagster.core.disk_list import DiskList, in_groups
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.core.wording import plural, printable, suggestion
from cc_dagster.corpora.editions import newest_files, notices_of_older_exclusions, recipe_family
from cc_dagster.corpora.reading import Input, by_folder, damaged_documents
from cc_dagster.crawls.ranges import among_held, names_several
from cc_dagster.documents.holdings import DocumentsFile, DocumentsHolding
from cc_dagster.documents.lineage import successor_warning
from cc_dagster.documents.recipe import Recipe
from cc_dagster.documents.stored_sites import with_stored_sites
from cc_dagster.inventory.graph import Inventory
from cc_dagster.sources.outputs import folder_parts
from cc_dagster.store.base import Store
from cc_dagster.store.snapshot_files import read_snapshot


@dataclass(frozen=True)
class Inputs:
    """The files, sorted by path, and their recipes by hash."""

    files: Sequence[Input]
    recipes: Mapping[str, Recipe]

    @property
    def folders(self) -> list[str]:
        return list(self._places)

    def files_in(self, folder: str) -> Sequence[Input]:
        return self.files[self._places.get(folder, slice(0))]

    @cached_property
    def _places(self) -> dict[str, slice]:
        places = {}
        start = 0
        for files in by_folder(self.files):
            places[files[0].folder] = slice(start, start + len(files))
            start += len(files)
        return places

    @property
    def detailed_recipes(self) -> set[str]:
        return {recipe_hash for recipe_hash, recipe in self.recipes.items() if recipe.details}

    @property
    def has_details(self) -> bool:
        return bool(self.detailed_recipes)

    def with_sites(self, store: Store, rebuilt: "Inputs | None") -> "Inputs":
        """With each recipe's domains and exclusions, which a lock file needs."""
        recipes = dict(self.recipes)
        for folder, name in {(file.folder, file.recipe) for file in self.files}:
            known = rebuilt.recipes.get(name) if rebuilt else None
            recipes[name] = known or with_stored_sites(store, folder, recipes[name])
        return replace(self, recipes=recipes)

    def report(self, name: str) -> Corpus:
        """The report of a dry run."""
        by_crawl = itertools.groupby(self.files, lambda file: file.crawl)
        return Corpus(
            name=name,
            crawls=sorted({file.crawl for file in self.files}),
            recipes={recipe_hash: describe_recipe(recipe) for recipe_hash, recipe in self.recipes.items()},
            sources_selected=sum(len({file.source for file in own}) for _, own in by_crawl),
            documents_read=sum(file.rows for file in self.files),
            bytes_read=sum(file.size for file in self.files),
        )


def describe_recipe(recipe: Recipe) -> str:
    kind = f"pages of the query {recipe.query}" if recipe.query else "whole files"
    return f"{kind}; {recipe.describe()}; {recipe.extractor}"


def held_inputs(inventory: Inventory, crawls: str | None, recipes: Sequence[str], emit: OnEvent) -> Inputs:
    """All documents of these crawls. Raises InputError if the user must say which recipe is meant."""
    store = inventory.store
    holdings = [holding for holding in inventory.of_kind("extract") if isinstance(holding, DocumentsHolding)]
    if not holdings:
        raise InputError(
            f"{store.root} holds no documents. Make some with `cc-dagster extract`, or with "
            "`cc-dagster pages --extract`, and then build the corpus."
        )
    for warning in filter(None, (successor_warning(holdings, name) for name in recipes)):
        emit(Notice(warning))
    if recipes:
        holdings = _of_recipes(inventory, holdings, recipes)
    if crawls is not None:
        wanted = _expand(crawls, sorted({holding.crawl_subset.crawl for holding in holdings}), emit)
        holdings = [holding for holding in holdings if holding.crawl_subset.crawl in wanted]
        _of_recipes(inventory, holdings, recipes)
    if not recipes:
        holdings = _without_empty_families(inventory, holdings)
    if not recipes and len({recipe_family(inventory, holding) for holding in holdings}) > 1:
        raise InputError(
            "The documents come from several recipes. Name each one to read with --recipe, which can be "
            f"repeated:\n{_list_recipes(inventory, holdings)}"
        )
    by_hash = [holding for holding in holdings if holding.target.name in recipes]
    chosen: list[DocumentsHolding] = []

    def with_files() -> Iterator[tuple[DocumentsHolding, list[DocumentsFile]]]:
        named = ((holding, holding.current_files()) for holding in by_hash)
        others = newest_files(inventory, [one for one in holdings if one not in by_hash])
        for holding, files in itertools.chain(named, others):
            chosen.append(holding)
            yield holding, files
        for notice in notices_of_older_exclusions(inventory, chosen):
            emit(notice)

    return _inputs_of(store, with_files())


def snapshot_inputs(store: Store, versions: Iterable[str]) -> Inputs:
    """Exactly the files of these snapshots of documents."""
    snapshots = (read_snapshot(store, "tree", version)[0] for version in versions)
    return inputs_at(store, (path for files in snapshots for path in files["path"].to_pylist()))


def inputs_at(store: Store, paths: Iterable[str]) -> Inputs:
    def with_files(own: list[str]) -> tuple[DocumentsHolding, list[DocumentsFile]]:
        parts = folder_parts(own[0])
        if not parts:
            raise InputError("A corpus is built from documents, and this snapshot lists other files.")
        holding = DocumentsHolding(store, *parts)
        wanted = set(own)
        files = [file for file in holding.all_files() if file.path in wanted]
        lacking = wanted - {file.path for file in files}
        if lacking:
            raise damaged_documents(store, min(lacking), "was removed")
        return holding, files

    return _inputs_of(store, map(with_files, in_groups(paths, posixpath.dirname)))


def _inputs_of(store: Store, chosen: Iterable[tuple[DocumentsHolding, Sequence[DocumentsFile]]]) -> Inputs:
    """Only one folder's files are in memory at a time."""
    with_files = {}

    def described() -> Iterator[Input]:
        for holding, its_files in chosen:
            for file in its_files:
                if file.damage:
                    raise damaged_documents(store, file.path, f"cannot be used: {printable(file.damage)}")
                name = str(holding.target.name)
                with_files[name] = holding
                origin = (*holding.crawl_subset, name, *file.source)
                yield Input(*origin, file.path, file.size, file.sha256, file.rows, file.row_digest)

    folders = in_groups(described(), lambda file: f"{file.folder}/")
    files = DiskList(file for own in folders for file in sorted(own, key=lambda file: file.path))
    if not any(file.rows for file in files):
        raise InputError(
            "The chosen documents files hold no rows. `cc-dagster status` shows each recipe with its rows."
        )
    return Inputs(files, {name: with_files[name].recipe for name in sorted(with_files)})


def _of_recipes(
    inventory: Inventory, holdings: list[DocumentsHolding], names: Sequence[str]
) -> list[DocumentsHolding]:
    """A name is a recipe's hash, or that of a query, edited or not, that was extracted in one way only."""
    chosen: set[DocumentsHolding] = set()
    for name in names:
        found = [each for each in holdings if each.target.name == name]
        family = inventory.family(name)
        of_query = [each for each in holdings if inventory.family(each.query() or "") == family]
        found = found or _without_empty_families(inventory, of_query)
        if len({recipe_family(inventory, each) for each in found}) != 1:
            problem = "stands for several recipes" if found else "is no recipe of these documents"
            near = suggestion(name, {str(each.target.name) for each in holdings})
            listed = _list_recipes(inventory, found or holdings)
            raise InputError(f"'{printable(name)}' {problem}.{near} Choose from:\n{listed}")
        chosen.update(found)
    return [holding for holding in holdings if holding in chosen]


def _without_empty_families(inventory: Inventory, holdings: list[DocumentsHolding]) -> list[DocumentsHolding]:
    """Recipes that have no rows give the user nothing to choose. If all are like that, one stays."""
    families = defaultdict(list)
    for holding in holdings:
        families[recipe_family(inventory, holding)].append(holding)
    if len(families) < 2:
        return holdings
    filled = [
        family
        for family in families.values()
        if any(file.rows or file.damage for holding in family for file in holding.all_files())
    ]
    kept = {holding for family in filled or list(families.values())[:1] for holding in family}
    return [holding for holding in holdings if holding in kept]


def _list_recipes(inventory: Inventory, holdings: Sequence[DocumentsHolding]) -> str:
    lines = []
    recipes_by_query = defaultdict(set)
    for name in sorted({str(holding.target.name) for holding in holdings}):
        own = [holding for holding in holdings if holding.target.name == name]
        crawls = [each.crawl_subset.crawl for each in own]
        rows = sum(each.summary().rows for each in own)
        where = crawls[0] if len(crawls) == 1 else f"{len(crawls)} crawls from {crawls[0]} to {crawls[-1]}"
        try:
            words = describe_recipe(own[0].recipe)
        except InputError:
            words = "filters unknown"
        lines.append(f"  --recipe {name}  {printable(words)} ({plural(rows, 'row')} in {where})")
        recipes_by_query[inventory.family(own[0].query() or "")].add(own[0])
    for query, own_holdings in recipes_by_query.items():
        is_one_way = len({recipe_family(inventory, each) for each in own_holdings}) == 1
        if query and len(own_holdings) > 1 and is_one_way:
            names = " and ".join(sorted(str(each.target.name) for each in own_holdings))
            lines.append(f"  --recipe {query}  for each crawl, whichever of {names} ran last")
    return "\n".join(lines)


def _expand(text: str, held: Sequence[str], emit: OnEvent) -> Collection[str]:
    wanted: set[str] = set()
    for term in [term for term in text.split(",") if term.strip()] or [text]:
        found = among_held(term, held)
        if not found:
            raise InputError(
                f"There are no such documents of {printable(term)} here, but of {', '.join(held)}. "
                "Extract it first, or change --crawls."
            )
        if names_several(term):
            emit(Notice(f"For {printable(term)}, the documents here are of {', '.join(sorted(found))}."))
        wanted |= found
    return wanted
