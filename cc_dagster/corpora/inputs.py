"""Choosing the documents that a corpus reads, among those that the destination holds."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.core.wording import plural, printable, suggestion
from cc_dagster.corpora.reading import Input, damaged_documents
from cc_dagster.crawls.ranges import expand_crawls, names_several
from cc_dagster.crawls.series import series_of
from cc_dagster.documents.holdings import DocumentsFile, DocumentsHolding, find_holdings
from cc_dagster.documents.outputs import folder_parts
from cc_dagster.documents.recipe import Recipe
from cc_dagster.store.base import Store
from cc_dagster.store.snapshot_files import read_snapshot


@dataclass(frozen=True)
class Inputs:
    """The files, sorted by path, and their recipes by hash."""

    files: Sequence[Input]
    recipes: Mapping[str, Recipe]

    @property
    def folders(self) -> list[str]:
        return list(dict.fromkeys(file.folder for file in self.files))

    def report(self, name: str) -> Corpus:
        """The report of a dry run."""
        return Corpus(
            name=name,
            crawls=sorted({file.crawl for file in self.files}),
            recipes={recipe_hash: describe_recipe(recipe) for recipe_hash, recipe in self.recipes.items()},
            sources_selected=len({file.source for file in self.files}),
            documents_read=sum(file.rows for file in self.files),
            bytes_read=sum(file.size for file in self.files),
        )


def describe_recipe(recipe: Recipe) -> str:
    kind = f"pages of the query {recipe.query}" if recipe.query else "whole files"
    return f"{kind}; {recipe.options.describe()}; {recipe.extractor}"


def held_inputs(store: Store, crawls: str | None, recipes: Sequence[str], emit: OnEvent) -> Inputs:
    """All documents of these crawls. Raises InputError if the user must say which recipe is meant."""
    holdings = find_holdings(store)
    if not holdings:
        raise InputError(
            f"{store.root} holds no documents. Make some with `cc-dagster extract`, or with "
            "`cc-dagster pages --extract`, and then build the corpus."
        )
    if recipes:
        holdings = _of_recipes(holdings, recipes)
    if crawls is not None:
        wanted = _expand(crawls, sorted({holding.crawl_subset.crawl for holding in holdings}), emit)
        holdings = [holding for holding in holdings if holding.crawl_subset.crawl in wanted]
        _of_recipes(holdings, recipes)
    if not recipes and len({holding.target.name for holding in holdings}) > 1:
        raise InputError(
            "The documents come from several recipes. Name each one to read with --recipe, which can be "
            f"repeated:\n{_list_recipes(holdings)}"
        )
    return _inputs(store, {holding: holding.current_files() for holding in holdings})


def snapshot_inputs(store: Store, versions: Iterable[str]) -> Inputs:
    """Exactly the files of these snapshots of documents."""
    paths = {
        path for version in versions for path in read_snapshot(store, "tree", version)[0]["path"].to_pylist()
    }
    chosen = {}
    for parts in {folder_parts(path) for path in paths}:
        if not parts:
            raise InputError("A corpus is built from documents, and this snapshot lists other files.")
        holding = DocumentsHolding(store, *parts)
        chosen[holding] = [file for file in holding.current_files() if file.path in paths]
    if lacking := paths - {file.path for files in chosen.values() for file in files}:
        raise damaged_documents(store, min(lacking), "was removed or replaced")
    return _inputs(store, chosen)


def _inputs(store: Store, chosen: Mapping[DocumentsHolding, Sequence[DocumentsFile]]) -> Inputs:
    files = []
    for holding, its_files in chosen.items():
        for file in its_files:
            if file.damage:
                raise damaged_documents(store, file.path, f"cannot be used: {printable(file.damage)}")
            origin = (*holding.crawl_subset, str(holding.target.name), *file.source)
            files.append(Input(*origin, file.path, file.size, file.sha256, file.rows, file.row_digest))
    if not any(file.rows for file in files):
        raise InputError(
            "The chosen documents files hold no rows. `cc-dagster status` shows each recipe with its rows."
        )
    recipes = {str(holding.target.name): holding.recipe for holding, held in chosen.items() if held}
    return Inputs(sorted(files, key=lambda file: file.path), dict(sorted(recipes.items())))


def _of_recipes(holdings: list[DocumentsHolding], names: Sequence[str]) -> list[DocumentsHolding]:
    """A name is a recipe's hash, or the hash of a query that was extracted in one way only."""
    chosen: set[str | None] = set()
    for name in names:
        found = [each for each in holdings if each.target.name == name] or [
            each for each in holdings if each.crawl_subset.subset == "pages" and each.recipe.query == name
        ]
        if len(hashes := {each.target.name for each in found}) != 1:
            problem = "stands for several recipes" if found else "is no recipe of these documents"
            near = suggestion(name, {str(each.target.name) for each in holdings})
            raise InputError(
                f"'{printable(name)}' {problem}.{near} Choose from:\n{_list_recipes(found or holdings)}"
            )
        chosen |= hashes
    return [holding for holding in holdings if holding.target.name in chosen]


def _list_recipes(holdings: Sequence[DocumentsHolding]) -> str:
    lines = []
    for name in sorted({str(holding.target.name) for holding in holdings}):
        own = [holding for holding in holdings if holding.target.name == name]
        crawls, rows = [each.crawl_subset.crawl for each in own], sum(each.summary().rows for each in own)
        where = crawls[0] if len(crawls) == 1 else f"{len(crawls)} crawls from {crawls[0]} to {crawls[-1]}"
        try:
            words = describe_recipe(own[0].recipe)
        except InputError:
            words = "filters unknown"
        lines.append(f"  --recipe {name}  {printable(words)} ({plural(rows, 'row')} in {where})")
    return "\n".join(lines)


def _expand(text: str, held: Sequence[str], emit: OnEvent) -> Collection[str]:
    """`latest`, `last:N` and ranges choose among the crawls that have documents here."""
    known, wanted = [crawl for crawl in held if series_of(crawl).is_in_catalog], set[str]()
    for term in [term for term in text.split(",") if term.strip()] or [text]:
        named = [] if "latest" in term.lower() and not known else expand_crawls(term, known)
        if not (found := set(named) & set(held)):
            raise InputError(
                f"There are no such documents of {printable(term)} here, but of {', '.join(held)}. "
                "Extract it first, or change --crawls."
            )
        if names_several(term):
            emit(Notice(f"For {printable(term)}, the documents here are of {', '.join(sorted(found))}."))
        wanted |= found
    return wanted
