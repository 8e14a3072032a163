"""A table's definition: everything besides the source that decides its rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

from cc_dagster.core.errors import NewerFormat
from cc_dagster.core.wording import as_written, printable
from cc_dagster.documents.options import ExtractionOptions
from cc_dagster.documents.sites import describe_domains

EDITED = "the function {} or its file has been edited"

_CALLED = {"subset": "the subset", "rows": "the kind of rows", "domains": "the list of domains"}


@dataclass(frozen=True, kw_only=True)
class Definition:
    """All files of a table have the same one. Exclusions are not a part, as they can grow."""

    subset: str
    rows: str  # a kind, or module:function
    function_state: str | None = None
    grep: str | None = None
    where: str | None = None
    languages: Sequence[str] = ()
    any_language: bool = False
    domains: Mapping[str, Any] | None = None

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Definition":
        unknown = record.keys() - {field.name for field in fields(cls)}
        if unknown:
            raise NewerFormat(
                f"A stored table has the option '{printable(min(unknown))}', which this cc-dagster does not "
                "know. Upgrade cc-dagster."
            )
        return cls(**{**record, "languages": tuple(record["languages"])})

    def record(self) -> dict[str, Any]:
        return asdict(self) | {"languages": list(self.languages)}

    def describe(self) -> str:
        """In words, such as "links, where target_host = 'example.org'"."""
        parts = [self.rows]
        if self.grep:
            parts.append(f"pattern '{as_written(self.grep, 80)}'")
        if self.where:
            parts.append(f"where {as_written(self.where, 80)}")
        if self.domains:
            parts.append(describe_domains(self.domains))
        if self.languages:
            parts.append(
                ExtractionOptions(languages=self.languages, any_language=self.any_language).describe()
            )
        return ", ".join(parts)

    def changes_to(self, new: "Definition") -> Iterator[str]:
        """Each difference, in words."""
        for name in (field.name for field in fields(self)):
            before, after = getattr(self, name), getattr(new, name)
            if before == after:
                continue
            if name != "function_state":
                called = _CALLED.get(name, f"--{name.replace('_', '-')}")
                yield f"{called} was {_shown(before)}, and is now {_shown(after)}"
            elif self.rows == new.rows:
                yield EDITED.format(self.rows)


def _shown(value: Any) -> str:
    if isinstance(value, Mapping):
        return describe_domains(value)
    if value is True or not value:
        return "given" if value else "not given"
    return f"'{as_written(value if isinstance(value, str) else ','.join(value), 80)}'"
