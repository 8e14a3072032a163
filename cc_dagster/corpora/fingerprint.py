"""A hash of a user's filter that is the same in every process, and changes when its code or data does.

A pickle will not do: it names a function without its code, and the order of a set differs between
processes. Installed libraries count by name only, and so does whatever has no attributes to look at.
"""

import contextlib
import functools
import hashlib
import re
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping, Set
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath

_PLAIN = (str, bytes, int, float, complex, type(None), range, date, timedelta, Decimal, Enum, PurePath)
_MOST_DEPTH = 30


def fingerprint(value: object) -> str:
    seen: dict[int, tuple[object, str]] = {}  # holding each object keeps its id from being reused

    def digest(value: object, depth: int) -> str:
        if isinstance(value, _PLAIN):
            return repr(value)
        if id(value) not in seen:
            seen[id(value)] = value, "within itself"
            parts = [digest(part, depth + 1) for part in _parts(value)] if depth < _MOST_DEPTH else []
            words = [type(value).__qualname__, *(sorted(parts) if _may_be_in_any_order(value) else parts)]
            seen[id(value)] = value, hashlib.sha256(ascii(words).encode()).hexdigest()
        return seen[id(value)][1]

    return digest(value, 0)


def _may_be_in_any_order(value: object) -> bool:
    """Words may have come out of a set, as the stop characters of FineWeb's filter have."""
    is_words = isinstance(value, list | tuple) and all(isinstance(each, str) for each in value)
    return is_words or isinstance(value, Set | Mapping)


def _parts(value: object) -> Iterator[object]:
    match value:
        case Mapping():
            yield from ((key, [item]) for key, item in value.items())
        case list() | tuple() | Set():
            yield from value
        case re.Pattern():
            yield from (value.pattern, value.flags)
        case functools.partial():
            yield from (value.func, value.args, value.keywords)
        case types.MethodType():
            yield from (value.__self__, value.__func__)
        case types.CodeType():
            yield from (value.co_code, *value.co_consts, *value.co_names)
        case types.ModuleType():
            yield value.__name__
        case types.FunctionType():
            with contextlib.suppress(ValueError):  # a variable that has no value yet
                yield from (cell.cell_contents for cell in value.__closure__ or ())
            if _is_installed(value.__code__.co_filename):
                yield value.__qualname__
            else:
                yield from (value.__code__, value.__defaults__, value.__kwdefaults__)
                yield from (value.__globals__.get(name) for name in _names(value.__code__))
        case type():
            yield value.__qualname__
            if not _is_installed(getattr(sys.modules.get(value.__module__), "__file__", None) or ""):
                public = (
                    name for name in vars(value) if name in ("__call__", "__init__") or "__" not in name
                )
                yield from (value.__bases__, {name: getattr(value, name, None) for name in public})
        case _ if type(value).__module__.partition(".")[0] not in ("logging", "loguru", "os", "_io"):
            yield from (type(value), getattr(value, "__dict__", None))
            yield from (getattr(value, name, None) for name in getattr(type(value), "__slots__", ()))


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names(inner) if isinstance(inner, types.CodeType) else ()


def _is_installed(file: str) -> bool:
    return file.startswith(sysconfig.get_path("stdlib")) or "-packages" in file
