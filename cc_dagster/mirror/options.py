"""What a user can ask of `fetch` and `download`."""

from cc_dagster.core.options import Options, Switch, model
from cc_dagster.crawls.selection import SelectionOption


@model
class OriginOptions(Options):
    """What every job that asks the origin for data takes."""

    allow_missing: Switch = Switch("Finish without what the origin lacks or serves damaged, and name it.")


@model
class FetchRequest(OriginOptions):
    selection: SelectionOption = SelectionOption("Which of the files to take.")


@model
class DownloadRequest(FetchRequest):
    files_only: Switch = Switch(
        "Put the files straight into the destination, without folders.", flags=["-f", "--files-only"]
    )
    numbered: Switch = Switch(
        "Name WET files 0.txt.gz, 1.txt.gz and so on, for Ungoliant.", flags=["-n", "--numbered"]
    )
