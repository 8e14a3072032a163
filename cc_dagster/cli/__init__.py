"""The `cc-dagster` command. Heavy imports happen inside the commands, so that --help is quick."""

import gc

import click

from cc_dagster.cli.corpus import corpus
from cc_dagster.cli.download_paths import download_paths
from cc_dagster.cli.downloads import download, fetch
from cc_dagster.cli.extract import extract
from cc_dagster.cli.inspection import crawls, status, verify
from cc_dagster.cli.pages import pages
from cc_dagster.cli.remove import remove
from cc_dagster.cli.scan import scan
from cc_dagster.cli.search import get, search
from cc_dagster.cli.takedown import takedown
from cc_dagster.cli.ui import ui
from cc_dagster.core.version import __version__


@click.group(
    commands=[
        ui,
        fetch,
        download,
        download_paths,
        search,
        get,
        pages,
        extract,
        scan,
        corpus,
        crawls,
        status,
        verify,
        remove,
        takedown,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, "-V", "--version", message="cc-dagster %(version)s")
def main() -> None:
    """Get files, pages, documents, tables and corpora from Common Crawl. Run again to resume or repair.

    \b
    Examples:
      cc-dagster ui --demo
      cc-dagster fetch latest wet ./data --sample 10
      cc-dagster extract latest wet ./data --languages isl
      cc-dagster scan latest wat ./data links --sample 10
      cc-dagster get https://example.org/about
      cc-dagster pages last:3 ./data --domain example.org --extract
      cc-dagster corpus ./data my-corpus

    \b
    Exit status: 0 complete, 1 incomplete, 2 bad input, 3 gave up while blocked, 130 interrupted.
    Completion:  eval "$(_CC_DAGSTER_COMPLETE=bash_source cc-dagster)"   (or zsh_source, fish_source)
    """
    gc.set_threshold(50_000)  # imports and plans make many objects, and almost no cycles


@main.command("help", hidden=True)
@click.argument("words", nargs=-1)
def help_command(words: tuple[str, ...]) -> None:
    """cc-downloader's spelling of --help."""
    main([*words[:1], "--help"], prog_name="cc-dagster")
