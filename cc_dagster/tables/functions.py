"""A user's function that makes rows: finding it, telling whether it has changed, and calling it."""

import contextlib
import functools
import hashlib
import importlib
import importlib.util
import inspect
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from cc_dagster.core.errors import IncompleteError, InputError
from cc_dagster.core.wording import as_written, printable
from cc_dagster.documents.reading.text import NotADocument
from cc_dagster.tables.record import Record

RowsOf = Callable[[Record], Any]

_NAMED = re.compile(r"(?P<module>.+):(?P<function>[^\W\d]\w*)")
_PLAIN_VALUES = (str, bytes, int, float, tuple, re.Pattern)


class FunctionFailed(IncompleteError):
    """A user's function raised, hung, crashed its worker, or gave a row that does not fit."""

    kind = "input"
    can_pass = False

    @classmethod
    def at(cls, page: str, problem: str, trace: str = "") -> "FunctionFailed":
        """`page` is what `name_page` gives."""
        address, _, url = page.partition("\n")
        return cls(
            f"{problem} on {as_written(url)}\n{trace}To see that page: cc-dagster get {printable(address)}\n"
            "The finished sources are kept. Once you have mended the function, run again with "
            "--keep-finished to go on from them, or with --replace to start afresh."
        )


def name_page(record: Record) -> str:
    return f"{record.file_path}:{record.offset}\n{record.url}"


@dataclass(frozen=True)
class Function:
    """It can be sent to a worker, which imports the function or unpickles it."""

    name: str  # as module:function
    file: str | None
    file_digest: str | None
    state: str  # a digest that changes with the function's file, and with the plain values bound to it
    folder: str | None = None  # where the module lies, if that is not on Python's path
    pickled: bytes | None = None

    def rows(self, record: Record) -> Iterator[Mapping[str, Any]]:
        """The function's rows for a record. Raises FunctionFailed."""
        function = self.loaded
        try:
            result = function(record)
            for row in [result] if isinstance(result, Mapping | str) else result or ():
                if not isinstance(row, Mapping):
                    raise TypeError(
                        f"A row must be a mapping, such as {{'a': 1}}, not {printable(repr(row))}"
                    )
                yield row
        except (NotADocument, GeneratorExit):  # the first is the record's fault, as when it is too large
            raise
        except BaseException as error:
            problem = f"{self.name} raised {type(error).__name__}"
            raise FunctionFailed.at(name_page(record), problem, _trace(error)) from None

    @functools.cached_property
    def loaded(self) -> RowsOf:
        return self._load()

    @functools.cache  # noqa: B019 - each source brings a copy, and the worker loads only the first
    def _load(self) -> RowsOf:
        """Raises InputError if it cannot be imported, or if its file has changed since the run began."""
        try:
            function = cloudpickle.loads(self.pickled) if self.pickled else self._imported()
        except BaseException as error:
            raise InputError(f"Cannot load {self.name}. Mend this and run again:\n{_trace(error)}") from None
        if self.file and _digest_of_file(self.file) != self.file_digest:
            raise InputError(f"{self.file} was edited during the run. Run again.")
        if not callable(function):
            raise InputError(f"{self.file} has no function '{self.name.rpartition(':')[2]}'. Check the name.")
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise InputError(f"{self.name} is async. Make it a plain function that yields rows.")
        return function  # type: ignore[no-any-return]

    def check(self) -> None:
        self._load()

    def _imported(self) -> object:
        module, _, function = self.name.rpartition(":")
        sys.dont_write_bytecode = True  # a cached copy would hide an edit made within the same second
        if self.folder:
            sys.path.insert(0, self.folder)
        sys.modules.pop(module, None)
        importlib.invalidate_caches()
        return getattr(importlib.import_module(module), function, None)


def names_a_function(rows: str) -> bool:
    return bool(_NAMED.fullmatch(rows))


def find_function(name: str) -> Function:
    """For `module:function` or `FILE.py:function`. It runs none of the module's code."""
    module, _, function = name.rpartition(":")
    folder: str | None = os.getcwd()
    if module.endswith(".py"):
        file = Path(module).expanduser().absolute()
        folder, module = str(file.parent), file.stem
        candidates = [file]
    else:
        candidates = [Path(module.replace(".", "/") + end).absolute() for end in (".py", "/__init__.py")]
    found = next((str(file) for file in candidates if os.path.isfile(file)), None)
    if not found and len(candidates) > 1:
        with contextlib.suppress(ImportError, ValueError, TypeError):
            spec = importlib.util.find_spec(module)
            found, folder = spec.origin if spec and spec.has_location else None, None
    if not found:
        raise InputError(
            f"Cannot find the module of '{printable(name)}' in {os.getcwd()}, nor on Python's path. Run from "
            f"the folder that holds it, or give its file, as in path/to/{printable(module)}.py:{function}."
        )
    digest = _digest_of_file(found)
    return Function(f"{module}:{function}", found, digest, digest, folder)


def describe_function(function: RowsOf) -> Function:
    """For a function object, which may be a closure, a partial, or one of a notebook."""
    bound: list[Any] = []
    inner: Any = function
    while isinstance(inner, functools.partial):
        bound += [*inner.args, *sorted(inner.keywords.items())]
        inner = inner.func
    inner = inspect.unwrap(inner)
    bound += getattr(getattr(inner, "__self__", inner), "__dict__", {}).items()
    if not inspect.isroutine(inner):
        inner = type(inner)
    with contextlib.suppress(ValueError):  # a cell can be empty
        bound += [cell.cell_contents for cell in getattr(inner, "__closure__", None) or ()]
    name = f"{inner.__module__}:{inner.__name__}"
    try:
        pickled = cloudpickle.dumps(function)
    except Exception as error:
        raise InputError(
            f"{name} cannot be sent to a worker process: {printable(error)}. Open files, locks and "
            "connections within the function, and not outside it."
        ) from None
    module = sys.modules.get(inner.__module__)
    file = getattr(module, "__file__", None)
    digest = _digest_of_file(file) if file and os.path.isfile(file) else None
    state = hashlib.sha256(repr([digest, _code_of(inner), _plain(bound)]).encode()).hexdigest()
    is_imported = digest and inner.__module__ != "__main__"  # or else the pickle holds its code
    if digest and getattr(module, inner.__name__, None) is function:
        state = digest  # as if it had been given by name
    return Function(name, file if is_imported else None, digest, state, pickled=pickled)


def _code_of(function: Any) -> object:
    """What tells two functions of one file apart, or two states of one that has no file."""
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        code = getattr(function, "__code__", None)
        return code and [code.co_code, code.co_names, _plain(code.co_consts)]


def _plain(values: Iterable[Any]) -> list[Any]:
    """Those that cannot change while a program runs, and read the same in every run."""
    kept = (value for value in values if isinstance(value, _PLAIN_VALUES))
    return [_plain(value) if isinstance(value, tuple) else value for value in kept]


def _digest_of_file(path: str) -> str:
    try:
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()
    except OSError as error:
        raise InputError(f"Cannot read {printable(path)}: {error.strerror}. Check the file.") from None


def _trace(error: BaseException) -> str:
    """The traceback without our own frames. The message can quote a page, so it is made printable."""
    shown = traceback.TracebackException.from_exception(error)
    shown.stack[:] = [
        one for one in shown.stack if one.filename != __file__ and "importlib" not in one.filename
    ]
    lines = "".join(shown.format()).splitlines()[-100:]
    return "".join(f"{line[: len(line) - len(line.lstrip(' '))]}{as_written(line)}\n" for line in lines)
