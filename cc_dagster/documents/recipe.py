"""A recipe: everything besides the source that decides what an extraction writes."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from fnmatch import fnmatchcase
from typing import Any

import pyarrow as pa

from cc_dagster.core.errors import InputError, NewerFormat
from cc_dagster.core.events import OnEvent, ignore
from cc_dagster.core.wording import printable
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.documents.extractors import names
from cc_dagster.documents.language_watch import require_language_data
from cc_dagster.documents.options import ExtractionOptions
from cc_dagster.documents.schema import schema_of
from cc_dagster.documents.sites import Sites, describe_domains, read_sites

_WITHOUT_OPT_OUT = ("html/1", "html/2", "main/1", "markdown/1", "fast/1")
_HTML_SUBSETS = ("warc", "pages")


@dataclass(frozen=True)
class Recipe:
    """A new field needs a default. It is left out of the hash while it has that value, so old names hold.

    Every documents file records its recipe, so `domains` and `exclusions` only stand for lists that can be
    long. The lists are in `sites`, which a recipe that was read from such a file lacks.
    """

    extractor: str
    languages: Sequence[str]
    min_length: int
    any_language: bool = False
    query: str | None = None  # the hash of the query, where the sources are single pages
    details: bool = False
    mime: tuple[str, ...] = ()  # empty for HTML alone
    domains: Mapping[str, Any] | None = None
    exclusions: str | None = None
    narrowed_by: str | None = None  # later exclusions, whose rows its files lack. See `narrowing`
    sites: Sites | None = field(default=None, compare=False, repr=False)

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Recipe":
        values = {name: value for name, value in record.items() if name != "hash"}
        unknown = values.keys() - {field.name for field in fields(cls)}
        if unknown:
            raise NewerFormat(
                f"A stored recipe has the option '{printable(min(unknown))}', which this cc-dagster does not "
                "know. Upgrade cc-dagster."
            )
        sites = values.pop("sites", None)
        values["mime"] = tuple(values.get("mime", ()))
        recipe = cls(**values)
        return recipe.with_sites(Sites.from_record(sites)) if sites else recipe

    def with_sites(self, sites: Sites) -> "Recipe":
        return replace(self, domains=sites.domains_summary, exclusions=sites.exclusions_digest, sites=sites)

    def as_installed(self) -> "Recipe":
        """This recipe with the libraries that are installed here.

        Raises:
            InputError: A library is lacking, or this release does not have the extractor's version.
        """
        names.require_current(self.extractor)
        return self.upgraded()

    def upgraded(self) -> "Recipe":
        """The recipe that the same options make now. Raises InputError if a library is lacking."""
        version = names.current_version(self.extractor)
        names.require_libraries(version, self.details, self.mime)
        return replace(self, extractor=names.installed_name(version, self.details, self.mime))

    @property
    def version(self) -> str:
        """Our own part of the extractor's name, such as main/2. Its libraries' versions follow that."""
        return self.extractor.split()[0]

    @property
    def reads_html(self) -> bool:
        return names.without_version(self.extractor) in names.CURRENT

    @property
    def schema(self) -> pa.Schema:
        """The columns of its documents."""
        return schema_of(
            self.details, from_responses=self.reads_html and self.version not in _WITHOUT_OPT_OUT
        )

    @property
    def has_lists(self) -> bool:
        return bool(self.domains or self.exclusions)

    @property
    def hash(self) -> str:
        # The letter keeps Hive readers from taking an all-digit hash for a number.
        return "r" + hashlib.sha256(json.dumps(self._set_fields(), sort_keys=True).encode()).hexdigest()[:11]

    @property
    def lineage(self) -> str:
        """The same for recipes that differ only in their extractor's version and in their exclusions."""
        mime = () if self.query else self.mime  # a query decides the types
        extractor = names.without_version(self.extractor)
        return replace(self, extractor=extractor, exclusions=None, narrowed_by=None, mime=mime).hash

    def record(self) -> dict[str, Any]:
        return {"hash": self.hash, **self._set_fields()}

    def portable_record(self) -> dict[str, Any]:
        """The record with the lists, which is enough to run the recipe anywhere."""
        return self.record() | ({"sites": self.required_sites().record()} if self.has_lists else {})

    def required_sites(self) -> Sites:
        if self.has_lists and not self.sites:
            raise InputError(
                f"The domains and exclusions of the recipe {self.hash} are not recorded here. "
                "Run its extraction again with the same lists, which records them."
            )
        return self.sites or Sites()

    @property
    def options(self) -> ExtractionOptions:
        """The options that make this recipe, without its domains and exclusions."""
        return replace(
            self._filters(), extractor=names.without_version(self.extractor) if self.reads_html else None
        )

    def _filters(self) -> ExtractionOptions:
        return ExtractionOptions(
            languages=self.languages,
            min_length=self.min_length,
            any_language=self.any_language,
            details=self.details,
            mime=self.mime,
        )

    def describe(self) -> str:
        sites = [describe_domains(self.domains)] if self.domains else []
        if self.exclusions or self.narrowed_by:
            sites.append("without excluded pages")
        return self._filters().describe(sites)

    def _set_fields(self) -> dict[str, Any]:
        return {
            field.name: getattr(self, field.name)
            for field in fields(self)
            if field.compare and (field.default is MISSING or getattr(self, field.name) != field.default)
        }


def make_recipe(
    crawl_subset: CrawlSubset, options: ExtractionOptions, emit: OnEvent = ignore, *, query: str | None = None
) -> Recipe:
    """Raises InputError if these options cannot work on these files."""
    options = options.with_labels(emit)
    version = _version_for(crawl_subset.subset, options)
    require_language_data(crawl_subset, options.languages)
    recipe = Recipe(
        extractor=version,
        languages=options.languages,
        min_length=options.min_length,
        any_language=options.any_language,
        query=query,
        details=options.details,
        mime=_types_to_read(options.mime, is_of_query=query is not None),
    )
    return recipe.as_installed().with_sites(read_sites(options, emit))


def _version_for(subset: str, options: ExtractionOptions) -> str:
    if subset == "wet":
        if options.extractor or options.mime:
            flag = "--extractor" if options.extractor else "--mime"
            raise InputError(
                f"WET files hold finished text, so {flag} does nothing. Leave it out, or extract warc."
            )
        return names.WET
    if subset not in _HTML_SUBSETS:
        raise InputError(f"The subset {printable(subset)} holds no documents. Extract wet, or warc for HTML.")
    return names.own_version(options.extractor)


def _types_to_read(patterns: Sequence[str], *, is_of_query: bool) -> tuple[str, ...]:
    """Empty for HTML alone. A query may also name types that have no text, to get their records."""
    types = set()
    for pattern in patterns:
        matching = [each for each in names.READABLE_TYPES if fnmatchcase(each, pattern)]
        if not matching and not is_of_query:
            raise InputError(
                f"cc-dagster can extract no text from {pattern}. Give --mime some of text/html, "
                f"{names.PDF} and {names.PLAIN_TEXT}."
            )
        types.update(matching)
    if "text/html" in types:
        types.update(names.HTML_TYPES)
    is_html_alone = types <= set(names.HTML_TYPES) if is_of_query else types == set(names.HTML_TYPES)
    return () if is_html_alone else tuple(sorted(types))
