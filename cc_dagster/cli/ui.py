"""The `ui` command."""

import contextlib

import click

from cc_dagster.cli.running import interrupt_on_signals, reporting


@click.command(short_help="Open Dagster's UI, with every crawl as a partition.")
@click.option("--demo", is_flag=True, help="Use generated data from a local stand-in. Needs no network.")
@click.option("--port", type=click.IntRange(1, 65535), help="[default: 3000, or a free one if that is taken]")
def ui(demo: bool, port: int | None) -> None:
    """Run Dagster's UI and daemon until Ctrl-C. History lasts, in DAGSTER_HOME or your data folder.

    Files go to CC_DAGSTER_DESTINATION (default ~/common-crawl). CC_DAGSTER_SAMPLE sets the files per
    crawl (default 10; `all` for whole crawls). The other CC_DAGSTER_* settings apply too.

    \b
    Examples:
      cc-dagster ui --demo
      CC_DAGSTER_DESTINATION=/data/cc CC_DAGSTER_SAMPLE=1000 cc-dagster ui
    """
    with reporting({}), contextlib.suppress(KeyboardInterrupt):
        interrupt_on_signals("SIGHUP", "SIGBREAK")
        from cc_dagster.launcher.demo import run_demo
        from cc_dagster.launcher.ui import run_ui

        (run_demo if demo else run_ui)(port, click.echo)
    click.echo("Stopped.")
