"""The paths in YAML, which count from the project or the config file and not from the shell's folder."""

import filecmp
import os
import warnings
from pathlib import Path
from typing import Any

from cc_dagster.core.errors import InputError
from cc_dagster.core.options import options_of
from cc_dagster.core.wording import printable
from cc_dagster.corpora.options import CorpusOptions
from cc_dagster.documents.options import DocumentOptions, PagesRequest
from cc_dagster.queries.options import QueryOptions

_PATH_KEYS = {
    name
    for model in (DocumentOptions, QueryOptions, PagesRequest, CorpusOptions)
    for name, option in options_of(model).items()
    if option.names_files
}


def is_relative(text: str) -> bool:
    return bool(text.strip()) and ":/" not in text and not os.path.isabs(os.path.expanduser(text))


def folder_for(text: str, project: Path) -> Path:
    """The folder from which a relative path counts: the project's, unless it is only in the shell's."""
    ours = os.path.normpath(project / text)
    shells = os.path.abspath(text)
    if not os.path.exists(shells):
        return project
    if not os.path.exists(ours):
        warnings.warn(
            f"{printable(ours)} does not exist, so '{printable(text)}' is taken to mean {printable(shells)}, "
            "in the shell's folder. Write that full path, or move it.",
            stacklevel=1,
        )
        return Path.cwd()
    if os.path.samefile(ours, shells) or filecmp.cmp(ours, shells, shallow=False):
        return project
    raise InputError(
        f"'{printable(text)}' could mean {printable(ours)} or {printable(shells)}, which both exist and "
        f"differ. Write the full path of the one that you mean, or start from {printable(project)}."
    )


def with_full_paths(arguments: dict[str, Any], project: Path) -> dict[str, Any]:
    """The keys of the component or of one definition, with full paths. It leaves wrong values alone."""

    def full(given: Any) -> Any:
        if isinstance(given, list):
            return [full(each) for each in given]
        if isinstance(given, str) and is_relative(given):
            return os.path.normpath(folder_for(given, project) / given)
        return given

    changed = {name: full(arguments[name]) for name in _PATH_KEYS if name in arguments}
    module, _, function = str(arguments.get("rows", "")).rpartition(":")
    file = module if module.endswith(".py") else f"{module}.py"
    if module and (project / file).is_file():
        changed["rows"] = f"{project / file}:{function}"
    for name in {"queries", "tables", "corpora"} & arguments.keys():
        changed[name] = {key: with_full_paths(each or {}, project) for key, each in arguments[name].items()}
    return arguments | changed
