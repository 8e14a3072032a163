"""What a user can ask of `scan`. `--help` imports this, so it imports nothing slow."""

import re

from cc_dagster.core.errors import InputError
from cc_dagster.core.options import Switch, Text, model
from cc_dagster.core.wording import printable
from cc_dagster.documents.options import RecordFilters, SourceOptions
from cc_dagster.mirror.options import FetchRequest


def check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,63}", name):
        raise InputError(
            f"'{printable(name)}' cannot be the name of a table. Use up to 64 letters, digits, - and _."
        )
    return name


@model
class TableOptions(SourceOptions, RecordFilters):
    """All of `scan` but its selection, which an asset has apart."""

    grep: Text = Text(
        "A regular expression. `matches` gives a row for each match. Any other kind reads only the records "
        "that match.",
        "PATTERN",
    )
    where: Text = Text("Keep only the rows that meet this SQL condition.", "SQL")
    name: Text = Text(
        "The table's name. By default it is that of the kind or the function.", "NAME", check=check_name
    )
    replace: Switch = Switch("Delete the table's rows of all crawls, and start it afresh.")
    keep_finished: Switch = Switch("Keep the rows of finished sources although the function has been edited.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.replace and self.keep_finished:
            raise InputError("--replace and --keep-finished exclude each other. Choose one.")


@model
class ScanRequest(FetchRequest, TableOptions):
    def __post_init__(self) -> None:
        super().__post_init__()
        if self.replace and self.selection and self.selection.shard:
            raise InputError(
                "With --replace, each shard would delete the rows of the others. Run `cc-dagster remove DEST "
                "--table NAME` once, and then the shards without --replace."
            )
