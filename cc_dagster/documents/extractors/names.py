"""Which extractors there are, and the names under which recipes record them.

A name is our own version, such as `main/2`, followed by the versions of the libraries that decide its rows.
"""

import contextlib
import re
from collections.abc import Sequence
from functools import cache
from importlib import metadata

from cc_dagster.core.errors import InputError
from cc_dagster.core.version import release_name
from cc_dagster.core.wording import printable

# Raise an extractor's number with any change to the rows that it writes, and add the old one to _RETIRED.
WET = "wet/1"
CURRENT = {"main": "main/2", "markdown": "markdown/2", "fast": "fast/2"}
DEFAULT = "main"
# Stored documents of these still open. Each has the last release that can write them.
_RETIRED = {
    "html/1": "0.1.0",
    **dict.fromkeys(("html/2", "main/1", "markdown/1", "fast/1"), "0.3.0"),
}

HTML_TYPES = ("application/xhtml+xml", "text/html")
PDF = "application/pdf"
PLAIN_TEXT = "text/plain"
READABLE_TYPES = (PDF, *HTML_TYPES, PLAIN_TEXT)

_RENAMED = {"html": "main"}
_LIBRARIES = {
    "wet": (),
    "main": ("trafilatura", "lxml", "turbohtml", "w3lib"),
    "markdown": ("trafilatura", "lxml", "turbohtml", "w3lib"),
    "fast": ("resiliparse", "w3lib"),
}
_LIBRARIES_OF_DETAILS = ("turbohtml", "babel")
_ALWAYS_IMPORTED = ("babel", "brotli", "turbohtml")
_LIBRARY_OF_PDFS = "pypdfium2"


def own_version(chosen: str | None) -> str:
    """Such as `main/2`, for what a user chose."""
    if chosen is not None and chosen not in list(CURRENT):
        raise InputError(f"extractor must be main, markdown or fast, not '{printable(chosen)}'.")
    return CURRENT[chosen or DEFAULT]


def installed_name(version: str, details: bool = False, types: Sequence[str] = ()) -> str:
    """Our own version, with the versions of those of its libraries that are installed."""
    words = [version]
    for library in _libraries(version, details, types):
        with contextlib.suppress(metadata.PackageNotFoundError):
            words.append(f"{library}/{metadata.version(library)}")
    return " ".join(words)


def require_libraries(version: str, details: bool = False, types: Sequence[str] = ()) -> None:
    if version == WET:
        return
    missing = _missing(version, details, types)
    if missing:
        raise InputError(
            f"Text from HTML needs the extra `html`. Run `pip install {' '.join(missing)}`, or extract wet."
        )


@cache
def detector() -> str:
    """The library that detects languages here. The extra `html` installs the one that has a wheel."""
    return "pycld2" if _is_installed("pycld2") else "py3langid"


def require_current(name: str) -> None:
    """Raises InputError, with the release to install, unless this release has the extractor's version."""
    version, *libraries = name.split()
    if version == current_version(name):
        return
    if version not in _RETIRED:
        raise InputError(f"This cc-dagster has no extractor {printable(version)}. Upgrade cc-dagster.")
    pins = " ".join(printable(library).replace("/", "==") for library in libraries)
    raise InputError(
        f"These documents were made by the extractor {version}, which this release does not have, so it "
        f"cannot give the same rows. To rebuild them, install {release_name(_RETIRED[version])} with {pins}, "
        f"and give it a destination of its own. Or extract their sources with {current_version(name)}."
    )


def current_version(name: str) -> str:
    """Raises InputError for an extractor that this release has no version of."""
    known = CURRENT | {without_version(WET): WET}
    if without_version(name) not in known:
        raise InputError(f"This cc-dagster has no extractor like {printable(name)}. Upgrade cc-dagster.")
    return known[without_version(name)]


def without_version(name: str) -> str:
    """What all versions of an extractor have in common."""
    return _RENAMED.get(_kind(name), _kind(name))


def age_order(name: str) -> tuple[bool, list[list[int]]]:
    """Sorts the names of one extractor from the earliest version to the latest."""
    versions = [word.partition("/")[2] for word in name.split()]
    numbers = [[int(number) for number in re.findall("[0-9]{1,9}", version)] for version in versions]
    return _kind(name) not in _RENAMED, numbers


def _kind(name: str) -> str:
    return name.partition("/")[0]


def _libraries(version: str, details: bool, types: Sequence[str]) -> list[str]:
    libraries = list(_LIBRARIES[_kind(version)])
    if version != WET:
        libraries.append(detector())
    if details and version != WET:
        libraries += _LIBRARIES_OF_DETAILS
    if PDF in types:
        libraries.append(_LIBRARY_OF_PDFS)
    return list(dict.fromkeys(libraries))


def _missing(version: str, details: bool = False, types: Sequence[str] = ()) -> list[str]:
    return [
        name
        for name in dict.fromkeys((*_libraries(version, details, types), *_ALWAYS_IMPORTED))
        if not _is_installed(name)
    ]


def _is_installed(library: str) -> bool:
    try:
        return bool(metadata.version(library))
    except metadata.PackageNotFoundError:
        return False
