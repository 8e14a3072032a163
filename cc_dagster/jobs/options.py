"""What a user can ask of any job's run, in the command and the library."""

from cc_dagster.core.options import Options, Switch, model


@model
class RunOptions(Options):
    dry_run: Switch = Switch("Only say what would be done, and about how large that is.")
