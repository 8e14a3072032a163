"""Running a command's work, and turning its end into words and an exit status."""

import contextlib
import json
import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

import click

import cc_dagster
from cc_dagster.cli.display import Display, say
from cc_dagster.cli.options import keywords_for, settings_from
from cc_dagster.cli.summaries import add_up_previews, preview, summarize
from cc_dagster.core.errors import BlockedError, CommonCrawlError, IncompleteError, InputError
from cc_dagster.core.options import Options
from cc_dagster.core.reports.search import SearchResult
from cc_dagster.core.wording import plural
from cc_dagster.crawls.days import NoFileOfDays, is_all_news
from cc_dagster.crawls.ranges import names_several
from cc_dagster.crawls.series import NEWS, NoListYet

Flags = Mapping[str, Any]

_EXIT_STATUS = {"blocked": 3, "origin": 1, "storage": 1, "input": 2}  # the first that applies wins


class Result(Protocol):
    def as_dict(self) -> dict[str, Any]: ...


def library_keywords(options: Flags, display: Display, *models: type[Options]) -> dict[str, Any]:
    """The keywords of the library's function: the flags of these models, the settings and the event hook."""
    return keywords_for(options, *models) | {"settings": settings_from(options), "on_event": display}


def print_json(values: Mapping[str, Any]) -> None:
    """Prints one object on one line. An iterator among its values becomes a list, and is never held whole."""
    sys.stdout.write("{")
    for number, (name, value) in enumerate(values.items()):
        sys.stdout.write(f"{', ' if number else ''}{json.dumps(name)}: ")
        if isinstance(value, Iterator):
            sys.stdout.write("[")
            sys.stdout.writelines(f"{', ' if at else ''}{json.dumps(item)}" for at, item in enumerate(value))
            sys.stdout.write("]")
        else:
            sys.stdout.write(json.dumps(value))
    click.echo("}")


def _as_json(result: Result) -> dict[str, Any]:
    return result.as_dict(lazy=True) if isinstance(result, SearchResult) else result.as_dict()


def ask(otherwise: str) -> None:
    """Return if the user agrees to go ahead. `otherwise` starts the sentence that ends the command."""
    click.echo("Go ahead? [y/N] ", nl=False, err=True)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not answer:
        click.echo(err=True)
        raise InputError(f"{otherwise}, as there was nobody to ask. Add --yes to go ahead.")
    if answer.strip().lower() not in ("y", "yes"):
        click.echo(f"{otherwise}.", err=True)
        sys.exit(1)


def interrupt_on_signals(
    *names: str, handler: Callable[[int, Any], object] = signal.default_int_handler
) -> None:
    """Also undoes a shell's habit of making background commands ignore Ctrl-C."""
    for name in ("SIGINT", "SIGTERM", *names):
        with contextlib.suppress(AttributeError, ValueError):  # not on this system, or not the main thread
            signal.signal(getattr(signal, name), handler)


def _interrupt_once(*_: object) -> None:
    """Further signals would cut short the saving, which takes a few seconds at most."""
    interrupt_on_signals(handler=lambda *_: None)
    raise KeyboardInterrupt


@contextlib.contextmanager
def reporting(options: Flags) -> Iterator[Display]:
    """Gives the event hook. An error leaves as one message and its exit status, never a traceback."""
    try:
        with _displaying(options, {}) as display:
            yield display
    except CommonCrawlError as error:
        _show_error(error, options, {})
        sys.exit(_EXIT_STATUS[error.kind])


@contextlib.contextmanager
def _displaying(options: Flags, label: Mapping[str, str]) -> Iterator[Display]:
    display = Display(frequent=options.get("progress", False))
    try:
        interrupt_on_signals(handler=_interrupt_once)
        with contextlib.closing(display):
            yield display
    except KeyboardInterrupt:
        try:
            if options.get("as_json"):
                print_json({**label, **display.counts_so_far(), "error": "interrupted"})
            say("Interrupted. Run the same command again to continue.")
        finally:
            os._exit(130)  # all is saved; do not wait for a thread that is stuck on the network


def _show_error(error: CommonCrawlError, options: Flags, label: Mapping[str, str]) -> None:
    report = error.report if isinstance(error, IncompleteError) else None
    if options.get("as_json"):
        print_json({**label, **({} if report is None else _as_json(report)), "error": str(error)})
    elif report:
        click.echo(summarize(report))
    say(f"Error: {error}")


def show(result: Result, options: Flags, label: Mapping[str, str] | None = None) -> None:
    if options["as_json"]:
        print_json({**(label or {}), **result.as_dict()})
    else:
        click.echo(preview(result) if options.get("dry_run") else summarize(result))


def run_for_each_crawl(text: str, options: Flags, run: Callable[[str, Display], Result]) -> None:
    """Call `run(crawl, on_event)` for each crawl that the user's text names, and show the results."""
    with reporting(options) as display:
        crawls = (
            [text]
            if is_all_news(text)
            else cc_dagster.list_crawls(text, settings=settings_from(options), on_event=display)
        )
        if names_several(text):
            say(f"Taking {plural(len(crawls), 'crawl')}, one at a time: {', '.join(crawls)}.")
        elif text.strip().lower() == "latest":
            say(f"The latest crawl is {crawls[0]}.")
        only_result = None if names_several(text) else run(crawls[0], display)
    if only_result is None:
        _run_several(crawls, options, run)
    else:
        show(only_result, options)


def _run_several(crawls: list[str], options: Flags, run: Callable[[str, Display], Result]) -> None:
    results: list[Result] = []
    errors: dict[str, CommonCrawlError] = {}
    for crawl in crawls:
        label = {"crawl": crawl}
        if not options["as_json"]:
            click.echo(f"== {crawl}")
        try:
            # Each further crawl would wait out the same block for all of --max-blocked again.
            if any(error.kind == "blocked" for error in errors.values()):
                raise BlockedError("Not tried, because the origin's firewall is still blocking us.")
            with _displaying(options, label) as display:
                results.append(run(crawl, display))
            show(results[-1], options, label)
        except NoFileOfDays:
            say(f"Skipped {crawl}, which has no file of those days.")
        except CommonCrawlError as error:
            if isinstance(error, NoListYet) and crawl == NEWS.crawls(())[-1] and results:
                say(f"Skipped {crawl}, which has no list yet.")
                continue
            errors[crawl] = error
            _show_error(error, options, label)
    if not (results or errors):
        with reporting(options):
            raise InputError("None of these months has a file of those days. Change --days, or the months.")
    if options.get("dry_run") and results and not options["as_json"]:
        click.echo(add_up_previews(results))
    if errors:
        say(f"{len(errors)} of {plural(len(crawls), 'crawl')} failed: {', '.join(errors)}.")
        kinds = {error.kind for error in errors.values()}
        sys.exit(next(status for kind, status in _EXIT_STATUS.items() if kind in kinds))
