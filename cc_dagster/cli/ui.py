"""The `ui` command."""

import contextlib
from typing import Any

import click

import cc_dagster
from cc_dagster.cli.options import flags_of, keywords_for
from cc_dagster.cli.running import interrupt_on_signals, reporting
from cc_dagster.core.errors import InputError
from cc_dagster.queries.options import QueryOptions


@click.command(short_help="Open Dagster's UI, with every crawl as a partition.")
@click.option("--demo", is_flag=True, help="Use generated data from a local stand-in. Needs no network.")
@click.option("--port", type=click.IntRange(1, 65535), help="[default: 3000, or a free one if that is taken]")
@click.option(
    "--config", type=click.Path(readable=False), metavar="FILE", help="The component's attributes, as YAML."
)
@flags_of(QueryOptions)
def ui(demo: bool, port: int | None, config: str | None, **flags: Any) -> None:
    """Run Dagster's UI and daemon until Ctrl-C. History lasts, in DAGSTER_HOME or your data folder.

    With the flags of a query, the UI also has its pages, their documents and a corpus of them. With
    --config, it has the queries, corpora and automation of that file.

    Files go to CC_DAGSTER_DESTINATION (default ~/common-crawl). CC_DAGSTER_SAMPLE sets the files per
    crawl (default 10; `all` for whole crawls). The other CC_DAGSTER_* settings apply too.

    \b
    Examples:
      cc-dagster ui --demo
      cc-dagster ui --domain example.org
      cc-dagster ui --config pipeline.yaml
      CC_DAGSTER_DESTINATION=/data/cc CC_DAGSTER_SAMPLE=1000 cc-dagster ui
    """
    with reporting({}), contextlib.suppress(KeyboardInterrupt):
        interrupt_on_signals("SIGHUP", "SIGBREAK")
        query = keywords_for(flags, QueryOptions)
        if demo + bool(query) + (config is not None) > 1:
            raise InputError(
                "Give only one of --demo, --config and the flags of a query. A config file has `queries`."
            )
        if demo:
            from cc_dagster.launcher.demo import run_demo

            run_demo(port, click.echo)
        else:
            from cc_dagster.launcher.ui import run_ui

            run_ui(port, click.echo, cc_dagster.Query(**query) if query else None, config)
    click.echo("Stopped.")
