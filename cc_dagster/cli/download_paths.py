"""`download-paths`, in the grammars of cc-downloader 0.6 and 1.0."""

from typing import Any

import click
from click.shell_completion import CompletionItem

import cc_dagster
from cc_dagster.cli.options import (
    complete_crawl,
    complete_subset,
    json_option,
    setting_options,
    settings_from,
)
from cc_dagster.cli.outcome import print_json, reporting
from cc_dagster.crawls.ids import TABLE_PARTS


class _WithSpacedValues(click.Command):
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

    \b
    Examples:
      cc-dagster download-paths crawl CC-MAIN-2024-22 wet .
      cc-dagster download-paths crawl CC-MAIN-2024-22 cc-index-table . --subset warc robotstxt
      cc-dagster download-paths contrib https://data.commoncrawl.org/contrib/NAME/NAME.paths.gz .
    """
    with reporting(options) as display:
        shared: dict[str, Any] = {"settings": settings_from(options), "on_event": display}
        match words:
            case ("contrib", url, destination):
                path = cc_dagster.download_contrib_paths(url, destination, **shared)
            case ("crawl", crawl, kind, destination) | (crawl, kind, destination) if crawl != "crawl":
                parts = [part for text in subset for part in text.replace(",", " ").split()]
                path = cc_dagster.download_paths(crawl, kind, destination, parts=parts, **shared)
            case _:
                raise click.UsageError(
                    "Give `crawl CRAWL DATA_TYPE DEST` or `contrib URL DEST`. "
                    f"--subset takes {', '.join(TABLE_PARTS)}."
                )
    if options["as_json"]:
        print_json({"path": str(path.absolute())})
    else:
        click.echo(f"Saved {path}")
