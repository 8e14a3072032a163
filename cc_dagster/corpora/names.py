"""The names of a corpus's steps and splits, and the rules for the names that users give."""

import re

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable

EXCLUDE = "excluded"
COPIES = "copies_of_excluded"
OPTED_OUT = "opted_out"
OLDER = "older_captures"
GONE = "gone"
EMPTIED = "only_boilerplate"
WHERE = "where"
EXACT = "exact_duplicates"
NEAR = "near_duplicates"
BUILT_IN = (EXCLUDE, COPIES, OPTED_OUT, OLDER, GONE, EMPTIED, WHERE, EXACT, NEAR)

TRAIN = "train"
VALIDATION = "validation"

_NAME = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,62}[A-Za-z0-9_])?")
_NAME_RULE = "Use up to 64 letters, digits, dots, hyphens and underscores, starting with a letter or a digit."


def has_version(filter_name: str) -> bool:
    return "@" in filter_name


def check_name(name: object, of_what: str = "a corpus") -> None:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InputError(f"'{printable(name)}' cannot be the name of {of_what}. {_NAME_RULE}")
