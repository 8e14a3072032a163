"""The libraries that decide a corpus's rows, and what to say when a rebuild has others."""

from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata

from cc_dagster.core.errors import InputError
from cc_dagster.core.version import __version__, release_name
from cc_dagster.core.wording import printable
from cc_dagster.corpora.inputs import Inputs
from cc_dagster.corpora.output.lock import Lock
from cc_dagster.corpora.steps.step import Step

_OWN = "cc-dagster"
_NOT_RUN_BY_A_REBUILD = "protego"  # lock files of format 2 name it


def deciding_libraries(steps: Sequence[Step], inputs: Inputs) -> dict[str, str]:
    """The libraries' versions by name. Those of the extractors are the ones that made the documents."""
    names = [_OWN, "rensa", "duckdb", *(name for step in steps for name in step.libraries)]
    installed = {name: _installed(name) for name in names}
    return {name: version for name, version in installed.items() if version} | _of_extractors(inputs)


def rules_of(steps: Sequence[Step]) -> dict[str, str]:
    """The algorithms that decide the rows, by their steps."""
    return {step.name: step.rules for step in steps if step.is_on and step.rules}


def require_same_rules(lock: Lock, steps: Sequence[Step]) -> None:
    """Raises InputError if a step works otherwise than it did for the lock file, or is gone."""
    changed = [name for name, rules in rules_of(steps).items() if rules != lock.rules.get(name)]
    changed += sorted(lock.rules.keys() - {step.name for step in steps})
    if changed:
        advice = _what_to_install(lock.written_by) or "Use the very copy of cc-dagster that built it."
        raise InputError(
            f"This machine cannot give the lock file's rows, as it has other rules for "
            f"{printable(', '.join(changed))}. Nothing was downloaded. {advice}"
        )


def other_version(lock: Lock, version: str, rebuilt: Inputs) -> InputError:
    libraries = _of_extractors(lock.inputs) | dict(lock.written_by)
    advice = (
        _what_to_install(libraries) or "Every library that the lock file names has the same version here."
    )
    causes = " ".join(_other_causes(lock, rebuilt))
    return InputError(
        f"The rebuilt corpus has the version {version}, and the lock file {printable(lock.version)}, so it "
        f"was not written. {advice} {causes} The documents are kept."
    )


def _other_causes(lock: Lock, rebuilt: Inputs) -> Iterator[str]:
    digests = {file.row_digest for file in rebuilt.files}
    if any(file.row_digest and file.row_digest not in digests for file in lock.inputs.files):
        yield (
            "The documents that were extracted here differ from the lock file's. A rerun may use them again, "
            "so rebuild into an empty destination."
        )
    if lock.filters:
        yield "Supply the very filters that it was built with, and the libraries and models that they use."
    if lock.where and "duckdb" not in lock.written_by:
        yield "The lock file does not name the version of DuckDB that applied its condition."


def _what_to_install(libraries: Mapping[str, str]) -> str | None:
    differing = {
        name: version
        for name, version in libraries.items()
        if name != _NOT_RUN_BY_A_REBUILD and _installed(name) != version
    }
    if not differing:
        return None
    found = ", and ".join(
        f"{name} {version} where this machine has {_installed(name) or 'none'}"
        for name, version in differing.items()
    )
    pins = " ".join(f"{name}=={version}" for name, version in differing.items() if name != _OWN)
    steps = [f"Install {release_name(differing[_OWN])}."] if _OWN in differing else []
    steps += [f"Run `pip install {pins}`."] if pins else []
    return printable(f"It was built with {found}. {' '.join(steps)} Then rebuild.", 2000)


def _of_extractors(inputs: Inputs) -> dict[str, str]:
    words = (word for recipe in inputs.recipes.values() for word in recipe.extractor.split()[1:])
    return {name: version for name, _, version in (word.partition("/") for word in words)}


def _installed(name: str) -> str | None:
    try:
        return __version__ if name == _OWN else metadata.version(name)
    except (metadata.PackageNotFoundError, ValueError):
        return None
