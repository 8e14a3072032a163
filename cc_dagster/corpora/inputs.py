"""Choosing the documents that a corpus reads, among those that the destination holds."""

import itertools
import posixpath
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from cc_dagster.core.disk_list import DiskList, in_groups
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice, OnEvent, ignore
from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.core.wording import plural, printable, suggestion
from cc_dagster.corpora.reading import Input, by_folder, damaged_documents
from cc_dagster.crawls.ranges import among_held, names_several
from cc_dagster.documents.counting import Counting, Held, Hidden, by_crawl, current_files
from cc_dagster.documents.holdings import DocumentsHolding, find_documents
from cc_dagster.documents.lineage import readable_recipe, successor_warning
from cc_dagster.documents.recipe import Recipe
from cc_dagster.documents.stored_sites import with_stored_sites
from cc_dagster.inventory.graph import Inventory
from cc_dagster.jobs.takedowns import NEEDS_A_TAKEN_DOWN_PAGE
from cc_dagster.queries.folder import QueryFolder
from cc_dagster.queries.holdings import find_pages
from cc_dagster.sources.outputs import folder_parts
from cc_dagster.sources.withholding import Withheld
from cc_dagster.store.base import Store
from cc_dagster.store.row_sets import decode_rows, encode_rows
from cc_dagster.store.snapshot_files import read_snapshot

Counted = tuple[Held, str]  # a file, and the packed numbers of its rows that do not count


@dataclass(frozen=True)
class Inputs:
    """The files, sorted by path, and their recipes by hash."""

    files: Sequence[Input]
    recipes: Mapping[str, Recipe]

    @property
    def folders(self) -> list[str]:
        return list(self._spans)

    def files_in(self, folder: str) -> Sequence[Input]:
        return self.files[self._spans.get(folder, slice(0))]

    @cached_property
    def _spans(self) -> dict[str, slice]:
        spans = {}
        start = 0
        for files in by_folder(self.files):
            spans[files[0].folder] = slice(start, start + len(files))
            start += len(files)
        return spans

    @property
    def schema(self) -> pa.Schema:
        """The columns that any of the documents have."""
        return max((recipe.schema for recipe in self.recipes.values()), key=len)

    def with_sites(self, store: Store, rebuilt: "Inputs | None") -> "Inputs":
        """With each recipe's domains and exclusions, which a lock file needs."""
        recipes = dict(self.recipes)
        for folder, name in {(file.folder, file.recipe) for file in self.files}:
            known = rebuilt.recipes.get(name) if rebuilt else None
            recipes[name] = known or with_stored_sites(store, folder, recipes[name])
        return replace(self, recipes=recipes)

    def report(self, name: str) -> Corpus:
        """The report of a dry run."""
        crawls = itertools.groupby(self.files, lambda file: file.crawl)
        return Corpus(
            name=name,
            crawls=sorted({file.crawl for file in self.files}),
            recipes={recipe_hash: describe_recipe(recipe) for recipe_hash, recipe in self.recipes.items()},
            sources_selected=sum(len({file.source for file in own}) for _, own in crawls),
            documents_read=sum(map(_rows_that_count, self.files)),
            bytes_read=sum(file.size for file in self.files),
        )


def describe_recipe(recipe: Recipe) -> str:
    kind = f"pages of the query {recipe.query}" if recipe.query else "whole files"
    return f"{kind}; {recipe.describe()}; {recipe.extractor}"


def held_inputs(inventory: Inventory, crawls: str | None, recipes: Sequence[str], emit: OnEvent) -> Inputs:
    """The documents that count, of these crawls and recipes or else of all."""
    holdings = [holding for holding in inventory.of_kind("extract") if isinstance(holding, DocumentsHolding)]
    if not holdings:
        raise InputError(
            f"{inventory.store.root} holds no documents. Make some with `cc-dagster extract`, or with "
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
    inputs = _counted(inventory, (current_files(own) for _, own in by_crawl(holdings)), emit)
    if len({holding.target.name for holding in holdings}) > 1:
        emit(Notice(_what_came_from_where(inputs, holdings)))
    return inputs


def snapshot_inputs(store: Store, versions: Iterable[str]) -> Inputs:
    """The documents that count among the files of these snapshots."""
    snapshots = (read_snapshot(store, "tree", version)[0] for version in versions)
    paths = (path for files in snapshots for path in files["path"].to_pylist())
    inventory = Inventory(store, "tree", {"extract": find_documents, "pages": find_pages})
    return _counted(inventory, _crawl_by_crawl(store, paths), ignore)


def inputs_at(store: Store, paths: Iterable[str], locked: Inputs, *, needs_every_row: bool) -> Inputs:
    """These files, which were made again for a lock file. Of their rows, those count that did in `locked`.

    Raises:
        InputError: One of those rows is taken down here, and `needs_every_row` is set.
    """
    # A rebuilt file can have another name and other takedowns, so the digest of all its rows tells it.
    not_counted = defaultdict(list)
    for file in locked.files:
        withheld = Withheld.of(file.row_digest, file.withheld)
        if file.left_out or file.withheld:
            left_out = withheld.numbers(file.rows)[decode_rows(file.left_out)]
            not_counted[withheld.whole_digest].append(
                encode_rows(np.union1d(left_out, decode_rows(withheld.rows)))
            )

    def counted() -> Iterator[Counted]:
        for held in itertools.chain.from_iterable(_crawl_by_crawl(store, paths)):
            file = held.file
            if file.damage:
                raise damaged_documents(store, file.path, f"cannot be used: {printable(file.damage)}")
            withheld = Withheld.of(file.row_digest, file.withheld)
            own = not_counted.get(withheld.whole_digest)
            numbers = decode_rows(own.pop(0) if own else "")
            if needs_every_row and not np.isin(decode_rows(withheld.rows), numbers).all():
                raise InputError(NEEDS_A_TAKEN_DOWN_PAGE.format("The lock file"))
            yield held, encode_rows(np.flatnonzero(np.isin(withheld.numbers(file.rows), numbers)))

    return _inputs_of(counted())


def _crawl_by_crawl(store: Store, paths: Iterable[str]) -> Iterator[list[Held]]:
    def held_in(folder: list[str]) -> list[Held]:
        parts = folder_parts(folder[0])
        if not parts:
            raise InputError("A corpus is built from documents, and this snapshot lists other files.")
        holding = DocumentsHolding(store, *parts)
        wanted = set(folder)
        files = [file for file in holding.all_files() if file.path in wanted]
        lacking = wanted - {file.path for file in files}
        if lacking:
            raise damaged_documents(store, min(lacking), "was removed")
        return [Held(holding, file) for file in files]

    files = (held for folder in in_groups(paths, posixpath.dirname) for held in held_in(folder))
    return (list(own) for _, own in itertools.groupby(files, lambda held: held.holding.crawl_subset.crawl))


def _counted(inventory: Inventory, crawls: Iterable[Iterable[Held]], emit: OnEvent) -> Inputs:
    hidden = Hidden(inventory)
    inputs = _inputs_of(each for files in crawls for each in Counting(files, hidden).counted())
    for warning in hidden.warnings:
        emit(Notice(warning))
    return inputs


def _inputs_of(counted: Iterable[Counted]) -> Inputs:
    """Leaves out the recipes that give no row. Only one crawl's files are in memory at a time."""
    with_rows = {}

    def described() -> Iterator[Input]:
        for (holding, file), left_out in counted:
            name = str(holding.target.name)
            if file.rows:
                with_rows[name] = holding
            origin = (*holding.crawl_subset, name, *file.source)
            yield Input(*origin, *file[:3], file.rows, file.row_digest, left_out, file.withheld)

    groups = in_groups(described(), lambda file: f"{file.folder}/")
    folders = (own for own in groups if own[0].recipe in with_rows)
    files = DiskList(file for own in folders for file in sorted(own, key=lambda file: file.path))
    if not with_rows:
        raise InputError(
            "The chosen documents files hold no rows, or only excluded ones. `cc-dagster status` shows each "
            "recipe with its rows."
        )
    return Inputs(files, {name: with_rows[name].recipe for name in sorted(with_rows)})


def _rows_that_count(file: Input) -> int:
    return file.rows - len(decode_rows(file.left_out)) if file.left_out else file.rows


def _what_came_from_where(inputs: Inputs, holdings: Sequence[DocumentsHolding]) -> str:
    rows = Counter[str]()
    for file in inputs.files:
        rows[file.recipe] += _rows_that_count(file)
    by_name = {holding.target.name: holding for holding in holdings}
    sentences = [
        f"{plural(count, 'document')} from {_in_words(by_name[name])} (--recipe {name})."
        for name, count in rows.most_common()
    ]
    if len(by_name) > len(rows):
        sentences.append(f"Nothing more came from {plural(len(by_name) - len(rows), 'other recipe')}.")
    return "\n  ".join(["Each record counts once, as it was last extracted:", *sentences])


def _in_words(holding: DocumentsHolding) -> str:
    recipe = readable_recipe(holding)
    if not recipe:
        return "a recipe whose filters are unknown"
    crawl, subset = holding.crawl_subset
    query = recipe.query and QueryFolder(holding.store, crawl, recipe.query).description()
    sources = f"the pages with {query}" if query else f"whole {subset} files"
    return printable(f"{sources}; {recipe.describe()}; {recipe.version}", 600)


def _of_recipes(
    inventory: Inventory, holdings: list[DocumentsHolding], names: Sequence[str]
) -> list[DocumentsHolding]:
    """A name is a recipe's hash, or a query's, which stands for all its recipes under any exclusions."""
    chosen: set[DocumentsHolding] = set()
    for name in names:
        found = [
            each
            for each in holdings
            if each.target.name == name
            or inventory.query_lineage(each.query() or "") == inventory.query_lineage(name)
        ]
        if not (found and name):
            by_name = {str(each.target.name): each for each in holdings}
            listed = "".join(f"\n  --recipe {one}  {_in_words(by_name[one])}" for one in sorted(by_name))
            raise InputError(
                f"'{printable(name)}' is no recipe of these documents.{suggestion(name, by_name)} "
                f"Choose from:{listed}"
            )
        chosen.update(found)
    return [holding for holding in holdings if holding in chosen]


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
