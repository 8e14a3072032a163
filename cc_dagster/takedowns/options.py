"""What a user can ask of `takedown`."""

from cc_dagster.core.options import FileNames, Options, Switch, model


@model
class TakedownRequest(Options):
    entries_from: FileNames = FileNames(
        "A file of entries, in any form that an exclusion file can have.", "FILE", flags=["--from"]
    )
    undo: Switch = Switch("Lift these entries. The next run of each job restores their pages.")
