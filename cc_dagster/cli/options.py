"""The flags of the commands, made from the options of their requests, and the arguments that they share."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import click

from cc_dagster.cli.command import TuningOption
from cc_dagster.core.options import ONE_OR_MORE_TEXTS, Option, Options, options_of
from cc_dagster.core.settings import SPECS, Settings
from cc_dagster.crawls.selection import Selection
from cc_dagster.crawls.series import SUBSETS

F = TypeVar("F", bound=Callable[..., Any])

_SHORT_FLAGS = {"threads": ["-t"], "retries": ["-r"]}


def _all_of(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def complete_crawl(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    from cc_dagster.origin.catalog import CachedCatalog  # `--help` does not need it

    crawls = ["latest", *CachedCatalog(SPECS["catalog_url"].from_environment()).read().crawls]
    return [crawl for crawl in crawls if crawl.upper().startswith(start.upper())]


def complete_subset(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    return [subset for subset in SUBSETS if subset.startswith(start)]


_COMPLETIONS = {"CRAWL": complete_crawl, "CRAWLS": complete_crawl, "SUBSET": complete_subset}


def flags_of(*models: type[Options]) -> Callable[[F], F]:
    """A flag for each option of these models. `keywords_for` reads them."""
    return _all_of(*(_flag(option) for model in models for option in _flagged(model)))


def keywords_for(given: Mapping[str, Any], *models: type[Options]) -> dict[str, Any]:
    """The flags that were given, as keywords for the models or for the function that is made from them."""
    keywords = {}
    for option in (option for model in models for option in options_of(model).values()):
        if option.written_as is Selection:
            keywords[option.name] = keywords_for(given, Selection) or None
        elif given.get(option.name) is not None:
            keywords[option.name] = given[option.name]
    return keywords


def _flagged(model: type[Options]) -> Iterator[Option[Any, Any]]:
    for option in options_of(model).values():
        if option.written_as is Selection:
            yield from _flagged(Selection)
        elif option.written_as:
            yield option


def _flag(option: Option[Any, Any]) -> Callable[[F], F]:
    if option.written_as is bool:
        return click.option(*option.flags, option.name, is_flag=True, default=None, help=option.help)
    default = ",".join(option.default) if isinstance(option.default, tuple) else option.default
    repeats = option.written_as == ONE_OR_MORE_TEXTS
    kind = option.written_as if option.written_as in (int, float) else str
    return click.option(
        *option.flags,
        option.name,
        multiple=True,
        callback=(lambda context, flag, values: values or None) if repeats else _at_most_once,
        type=click.Path(readable=False) if option.names_files else kind,
        metavar=option.metavar,
        shell_complete=_COMPLETIONS.get(option.metavar or ""),
        help=option.help + " Repeatable." * repeats + (f" [default: {default}]" if default else ""),
    )


def _at_most_once(context: click.Context, parameter: click.Parameter, values: tuple[Any, ...]) -> Any:
    """Refuse two values for a flag that takes one. click would silently keep the last."""
    if len(set(values)) > 1:
        advice = " Join several conditions with AND." if parameter.metavar == "SQL" else ""
        raise click.BadParameter(f"give it once.{advice}")
    return values[0] if values else None


def setting_options(*names: str) -> Callable[[F], F]:
    """The flags of the settings named, or else of all that a download uses."""
    return _all_of(
        *(
            click.option(
                *_SHORT_FLAGS.get(spec.name, []),
                spec.flag,
                type=spec.kind,
                help=spec.description,
                cls=click.Option if spec.common else TuningOption,
            )
            for spec in SPECS.values()
            if spec.name in names or (not names and spec.name != "workers")
        )
    )


def settings_from(options: Mapping[str, Any]) -> Settings:
    return Settings(**{name: options[name] for name in SPECS if options.get(name) is not None})


def json_option(command: F) -> F:
    flag = click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
    return flag(command)


def long_run_options(command: F) -> F:
    """The flags of every command that can run for long: how it reports, and how it downloads."""
    words = "Without a terminal, print progress every 2 s, not 60."
    progress = click.option("-p", "--progress", is_flag=True, help=words)
    return json_option(progress(setting_options()(command)))


def destination_argument(command: F) -> F:
    return click.argument("destination", metavar="DEST", type=click.Path(readable=False))(command)


def crawl_arguments(command: F) -> F:
    crawl = click.argument("crawl", shell_complete=complete_crawl)
    return crawl(click.argument("subset", shell_complete=complete_subset)(destination_argument(command)))
