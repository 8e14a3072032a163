"""Options and arguments that several commands share."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click

from cc_dagster.cli.command import TuningOption
from cc_dagster.cli.display import Display
from cc_dagster.core.errors import InputError
from cc_dagster.core.settings import SPECS, Settings
from cc_dagster.core.wording import printable
from cc_dagster.crawls.ids import TABLE_PARTS
from cc_dagster.crawls.selection import Selection
from cc_dagster.crawls.series import SUBSETS
from cc_dagster.origin.catalog import CachedCatalog

F = TypeVar("F", bound=Callable[..., Any])

_SHORT_FLAGS = {"threads": ["-t"], "retries": ["-r"]}


def _all_of(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def complete_crawl(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    crawls = ["latest", *CachedCatalog(SPECS["catalog_url"].from_environment()).read().crawls]
    return [crawl for crawl in crawls if crawl.upper().startswith(start.upper())]


def complete_subset(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    return [subset for subset in SUBSETS if subset.startswith(start)]


def setting_options(*names: str) -> Callable[[F], F]:
    """Those named, or else all that a download uses."""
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


def json_option(command: F) -> F:
    return click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")(
        command
    )


def destination_argument(command: F) -> F:
    return click.argument("destination", metavar="DEST", type=click.Path(readable=False))(command)


def crawl_arguments(command: F) -> F:
    crawl = click.argument("crawl", shell_complete=complete_crawl)
    return crawl(click.argument("subset", shell_complete=complete_subset)(destination_argument(command)))


def document_options(command: F) -> F:
    decorate: Callable[[F], F] = _all_of(
        click.option(
            "--min-length", type=int, default=0, metavar="N", help="Drop documents of under N characters."
        ),
        click.option("--extractor", metavar="NAME", help="For HTML: main, markdown or fast. [default: main]"),
        click.option("--details", is_flag=True, help="Add columns such as title, author and published."),
    )
    return decorate(command)


def run_options(command: F) -> F:
    decorate: Callable[[F], F] = _all_of(
        click.option("--segment", metavar="ID", help="Only this segment."),
        click.option(
            "--part", metavar="PART", help=f"Only this part of the table: {', '.join(TABLE_PARTS)}."
        ),
        click.option("--days", metavar="DAYS", help="Only news of these days: FIRST..LAST, or last:N."),
        click.option("--sample", type=int, metavar="N", help="N files, spread over the list and repeatable."),
        click.option("--seed", type=int, metavar="S", help="Another seed gives another sample. [default: 0]"),
        click.option("--limit", type=int, metavar="N", help="Only the first N files."),
        click.option(
            "--shard", metavar="I/N", help="Every N-th file from the I-th (from 0), at 1/N of the rate."
        ),
        click.option(
            "--allow-missing", is_flag=True, help="Finish without files that the origin lacks or damages."
        ),
        click.option("--dry-run", is_flag=True, help="Say what would be fetched, and about how large it is."),
        json_option,
        click.option(
            "-p", "--progress", is_flag=True, help="Without a terminal, print progress every 2 s, not 60."
        ),
        setting_options(),
    )
    return decorate(command)


def settings_from(options: Mapping[str, Any]) -> Settings:
    return Settings(**{name: options[name] for name in SPECS if options.get(name) is not None})


def parse_shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
    if not found or int(found[1]) >= int(found[2]):
        raise InputError(f"--shard must be I/N with I from 0 to N-1, such as 0/4, not '{printable(text)}'.")
    return int(found[1]), int(found[2])


def selection_from(options: Mapping[str, Any]) -> Selection | None:
    names = ("segment", "part", "days", "sample", "seed", "limit", "shard")
    given = {name: options[name] for name in names if options[name] is not None}
    if "seed" in given and "sample" not in given:
        raise InputError("--seed chooses among samples. Add --sample N, or drop --seed.")
    if "shard" in given:
        given["shard"] = parse_shard(given["shard"])
    return Selection(**given) if given else None


def run_arguments(options: Mapping[str, Any], display: Display) -> dict[str, Any]:
    return {
        "selection": selection_from(options),
        "settings": settings_from(options),
        "allow_missing": options["allow_missing"],
        "dry_run": options["dry_run"],
        "on_event": display,
    }
