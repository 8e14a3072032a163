"""`download-paths`, in the grammars of cc-downloader 0.6 and 1.0."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

import cc_dagster
from cc_dagster.cli.command import Command
from cc_dagster.cli.display import Display
from cc_dagster.cli.options import (
    complete_crawl,
    complete_subset,
    json_option,
    setting_options,
    settings_from,
)
from cc_dagster.cli.running import reporting, run_for_each_crawl, show
from cc_dagster.crawls.ids import TABLE_PARTS
from cc_dagster.crawls.ranges import names_several


@dataclass(frozen=True)
class _Saved:
    path: Path

    def __str__(self) -> str:
        return f"Saved {self.path}"

    def as_dict(self) -> dict[str, Any]:
        return {"path": str(self.path.absolute())}


class _WithSpacedValues(Command):
    """Reads `--subset a b` as `--subset a --subset b`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        expanded: list[str] = []
        for word in args:
            continues = expanded[-2:-1] == ["--subset"] and word in TABLE_PARTS
            expanded += ["--subset", word] if continues else [word]
        return super().parse_args(ctx, expanded)


def _complete(context: click.Context, parameter: click.Parameter, start: str) -> list[Any]:
    words = [word for word in context.params.get("words") or () if word != "crawl"]
    if len(words) > 1 or "contrib" in words:
        return [CompletionItem(start, type="dir")]
    if words:
        return complete_subset(context, parameter, start)
    return [word for word in ("crawl", "contrib") if word.startswith(start)] + complete_crawl(
        context, parameter, start
    )


@click.command("download-paths", cls=_WithSpacedValues, short_help="Save a crawl's list of files.")
@click.argument(
    "words", nargs=-1, metavar="[crawl] CRAWL DATA_TYPE DEST | contrib URL DEST", shell_complete=_complete
)
@click.option(
    "--subset", multiple=True, metavar="PART...", help=f"Of cc-index-table: {' '.join(TABLE_PARTS)}."
)
@json_option
@setting_options()
def download_paths(words: tuple[str, ...], subset: tuple[str, ...], **options: Any) -> None:
    """Save a list of files in the folder DEST, as DATA_TYPE.paths.gz, for `download`.

    With several crawls, each list goes into a folder of DEST that is named after its crawl.

    \b
    Examples:
      cc-dagster download-paths crawl CC-MAIN-2024-22 wet .
      cc-dagster download-paths crawl CC-MAIN-2024-22 cc-index-table . --subset warc robotstxt
      cc-dagster download-paths contrib https://data.commoncrawl.org/contrib/NAME/NAME.paths.gz .
    """
    match words:
        case ("contrib", url, destination):
            with reporting(options) as display:
                path = cc_dagster.download_contrib_paths(
                    url, destination, settings=settings_from(options), on_event=display
                )
            show(_Saved(path), options)
        case ("crawl", crawls, kind, destination) | (crawls, kind, destination) if crawls != "crawl":
            parts = [part for text in subset for part in text.replace(",", " ").split()]

            def save(crawl: str, display: Display) -> _Saved:
                folder = os.path.join(destination, crawl) if names_several(crawls) else destination
                return _Saved(
                    cc_dagster.download_paths(
                        crawl, kind, folder, parts=parts, settings=settings_from(options), on_event=display
                    )
                )

            run_for_each_crawl(crawls, options, save)
        case _:
            raise click.UsageError(
                "Give `crawl CRAWL DATA_TYPE DEST` or `contrib URL DEST`. "
                f"--subset takes {', '.join(TABLE_PARTS)}."
            )
