"""Declaring an option once. The command, the library and Dagster make theirs from that declaration.

This is not pydantic, because importing that would double the time of `--help`.
"""

import inspect
import os
import re
import textwrap
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import FrozenInstanceError, dataclass
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Generic,
    Self,
    TypeVar,
    dataclass_transform,
    get_args,
    get_origin,
)

from cc_dagster.core.errors import InputError, UnknownOption
from cc_dagster.core.given_values import Files, as_texts
from cc_dagster.core.wording import printable, suggestion

T = TypeVar("T")
Given = TypeVar("Given")
Value = TypeVar("Value")

ONE_OR_MORE_TEXTS: Any = str | list[str]


class Option(Generic[Given, Value]):
    """A field of `Options`. It takes what users may write, `Given`, and holds the checked `Value`.

    None stands for the default, as a blank does in YAML.

    Args:
        help: What the option does, for `--help`, the docstring, the launchpad and the YAML's schema.
        metavar: What `--help` calls the value.
        default: In place of the default of its kind.
        flags: In place of the flag that its name gives.
        check: Gets each value that is not the default. It returns the value to hold, or raises InputError.
    """

    written_as: ClassVar[Any] = str  # its type in YAML and after a flag. None if only Python can give it.
    names_files: ClassVar[bool] = False
    default: Any = None

    def __init__(
        self,
        help: str,
        metavar: str | None = None,
        *,
        default: Value | None = None,
        flags: Sequence[str] = (),
        check: Callable[[Any], Value] | None = None,
    ) -> None:
        self.help = help
        self.metavar = metavar
        self.flags = flags
        self._check = check
        if default is not None:
            self.default = default

    def read(self, given: Any) -> Value:
        """The value to hold for one that is not None. Raises InputError."""
        value: Value = given
        return value

    def refuse(self, given: object, wanted: str, advice: str = "") -> InputError:
        return InputError(f"{self.name} must be {wanted}, not '{printable(given)}'. {advice}".rstrip())

    @property
    def annotation(self) -> Any:
        """`Given`, for signatures."""
        bases = (base for kind in type(self).__mro__ for base in vars(kind).get("__orig_bases__", ()))
        return next(get_args(base)[0] for base in bases if get_origin(base) is Option)

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        self.flags = self.flags or ["--" + name.replace("_", "-")]

    def __get__(self, options: object, owner: type | None = None) -> Value:
        value: Value = self.default if options is None else vars(options)[self.name]
        return value

    def __set__(self, options: object, given: Given) -> None:
        if self.name in vars(options):
            raise FrozenInstanceError(f"cannot assign to field {self.name!r}")
        value = self.default if given is None else self.read(given)
        vars(options)[self.name] = self._check(value) if self._check and value != self.default else value


class Switch(Option[bool, bool]):
    written_as = bool
    default = False

    def read(self, given: Any) -> bool:
        if type(given) is not bool:
            raise self.refuse(given, "true or false")
        return given


class Whole(Option[int, int]):
    """A whole number, which is 0 by default."""

    written_as = int
    default = 0

    def read(self, given: Any) -> int:
        if type(given) is not int:
            raise self.refuse(given, "a whole number")
        return given


class Count(Option[int | None, int | None]):
    """A number of things, of which there must be at least one."""

    written_as = int
    wanted = "a whole number of at least 1"

    def read(self, given: Any) -> int:
        if type(given) is not int or given < 1:
            raise self.refuse(given, self.wanted)
        return given


class Text(Option[str | None, str | None]):
    def read(self, given: Any) -> str:
        if not isinstance(given, str):
            raise InputError(f"{self.name} must be text, not {printable(given)}. Put it in quotes.")
        return given


class Word(Option[str | None, str]):
    """A text that has a default."""

    read = Text.read


class Texts(Option[str | Sequence[str] | None, tuple[str, ...]]):
    """One text or several."""

    written_as = ONE_OR_MORE_TEXTS
    default = ()

    def read(self, given: Any) -> tuple[str, ...]:
        return as_texts(self.name, given)


class Words(Texts):
    """One text or several, each of which may join several by commas."""

    def read(self, given: Any) -> tuple[str, ...]:
        return as_texts(self.name, given, commas=True)


class Crawls(Option[str | Sequence[str] | None, str | None]):
    """Crawls, held as one text such as "A,B..C". An empty list gives "", which names no crawl."""

    written_as = ONE_OR_MORE_TEXTS

    def read(self, given: Any) -> str:
        return ",".join(as_texts(self.name, given, commas=True))


class FileNames(Option[Files | None, tuple[str, ...]]):
    """One file of the user's or several."""

    written_as = ONE_OR_MORE_TEXTS
    names_files = True
    default = ()

    def read(self, given: Any) -> tuple[str, ...]:
        return as_texts(self.name, given)


class PathName(Option[str | os.PathLike[str] | None, str | None]):
    """One file or folder."""

    names_files = True

    def read(self, given: Any) -> str:
        if not isinstance(given, str | os.PathLike):
            raise self.refuse(given, "a folder" if self.metavar == "DIR" else "a file")
        return os.fsdecode(given)


class RefusesUnknown:
    """Base of a dataclass that answers an unknown keyword with the nearest known one."""

    if not TYPE_CHECKING:  # editors must show each dataclass's own signature

        def __new__(cls, *positional, **keywords):
            require_known(keywords, cls.__dataclass_fields__, cls.__name__)
            return super().__new__(cls)


# `Options` has the other methods of a frozen dataclass. Generating them for each model would slow `--help`.
@dataclass_transform(kw_only_default=True, eq_default=False)
def model(kind: type[T]) -> type[T]:
    """Make a subclass of `Options` a dataclass, whose fields are keywords."""
    return dataclass(kw_only=True, eq=False, repr=False, match_args=False)(kind)


@dataclass_transform(eq_default=False)
def arguments(kind: type[T]) -> type[T]:
    """Like `model`, for the class that adds a function's positional arguments to its request."""
    return dataclass(eq=False, repr=False, match_args=False)(kind)


@model
class Options(RefusesUnknown):
    """Base of the models, whose fields are `Option`s. An instance that exists has been checked."""

    def __post_init__(self) -> None:
        """Refuse values that do not go together. A subclass that adds rules calls this too."""

    def __eq__(self, other: object) -> bool:
        return vars(self) == vars(other) if type(other) is type(self) else NotImplemented

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({values})"

    @classmethod
    def taken_from(cls, other: "Options", **changes: Any) -> Self:
        """These options, with the values that `other` has for them."""
        shared = options_of(cls).keys() & options_of(type(other)).keys()
        return cls(**{name: getattr(other, name) for name in shared} | changes)

    def chosen(self) -> dict[str, Any]:
        """The values that are not the defaults, by name."""
        declared = options_of(type(self)).items()
        return {name: getattr(self, name) for name, one in declared if getattr(self, name) != one.default}

    def as_flags(self) -> list[str]:
        """The words of a command line that gives the chosen values, from whichever folder it is run."""
        words: list[str] = []
        for name, value in self.chosen().items():
            option = options_of(type(self))[name]
            for one in value if isinstance(value, tuple) else [value]:
                text = os.path.abspath(os.path.expanduser(one)) if option.names_files else str(one)
                words += [option.flags[-1]] if one is True else [option.flags[-1], text]
        return words

    def as_json(self) -> dict[str, Any]:
        """Every option's value, with lists for tuples."""
        values = {name: getattr(self, name) for name in options_of(type(self))}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}


def options_of(kind: type[Options]) -> Mapping[str, Option[Any, Any]]:
    """A model's options by name, with the inherited ones first."""
    members = (item for base in reversed(kind.__mro__) for item in vars(base).items())
    return {name: member for name, member in members if isinstance(member, Option)}


def require_known(names: Iterable[object], known: Collection[str], owner: str) -> None:
    """Refuse a keyword or a key that `owner`, such as "A query", does not have."""
    for name in names:
        if name not in known:
            advice = suggestion(str(name), known) or f" It has {', '.join(known)}."
            raise UnknownOption(f"{owner} has no '{printable(name)}'.{advice}")


def signature_of(kind: type[Options]) -> inspect.Signature:
    """The signature of a model's constructor, with the types that users may give."""
    declared = options_of(kind)
    parameters = list(inspect.signature(kind.__init__).parameters.values())[1:]
    return inspect.Signature(
        [
            one.replace(annotation=declared[one.name].annotation) if one.name in declared else one
            for one in parameters
        ]
    )


def with_arguments(docstring: str | None, helps: Mapping[str, str]) -> str:
    """A docstring whose section `Args` has gained these arguments."""
    entries = "".join(
        textwrap.fill(f"{name}: {help}", 106, initial_indent=" " * 4, subsequent_indent=" " * 8) + "\n"
        for name, help in helps.items()
    )
    text = inspect.cleandoc(docstring or "")
    head, *rest = re.split(r"\n\n(?=(?:Returns|Raises):\n)", text, maxsplit=1)
    title = "\n" if "\nArgs:\n" in head else "\n\nArgs:\n"
    return "\n".join([head + title + entries, *rest])


Model = TypeVar("Model", bound=Options)


def documented(kind: type[Model]) -> type[Model]:
    """For a model that users make themselves: its docstring and its signature show its options."""
    kind.__doc__ = with_arguments(kind.__doc__, {name: one.help for name, one in options_of(kind).items()})
    kind.__signature__ = signature_of(kind)  # type: ignore[attr-defined]
    return kind
