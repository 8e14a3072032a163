"""The flags of a query, for every command that takes one."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Any, TypeVar

import click

import cc_dagster

if TYPE_CHECKING:
    from cc_dagster.queries.query import Query

F = TypeVar("F", bound=Callable[..., Any])

_REPEATABLE = [
    ("--domain", "domains", "NAME", "This domain, with its subdomains."),
    ("--domains-from", "domains_from", "FILE", "The domains in a list or table."),
    ("--url", "urls", "URL", "This page. example.org/blog/* is a prefix, and *.example.org a domain."),
    ("--urls-from", "urls_from", "FILE", "The URLs in a list or table."),
    ("--url-prefix", "url_prefixes", "URL", "URLs that start like this."),
    ("--tld", "tlds", "ENDING", "Hosts with this ending, such as is."),
    ("--languages", "languages", "CODES", "Only these, such as isl,fao or is,fo."),
    ("--mime", "mime", "TYPES", "Only these types, such as application/pdf."),
    ("--status", "status", "CODES", "Only these statuses, or any. [default: 200]"),
    ("--exclude", "exclude", "FILE", "Leave out these domains and URLs."),
]


def query_options(command: F) -> F:
    options = [
        click.option(
            flag,
            name,
            multiple=True,
            type=click.Path(readable=False) if metavar == "FILE" else str,
            metavar=metavar,
            help=words,
        )
        for flag, name, metavar, words in _REPEATABLE
    ]
    options += [
        click.option(
            "--any-language", is_flag=True, help="Match any of a page's languages, not only the first."
        ),
        click.option("--per-domain", type=int, metavar="N", help="At most N pages for each domain."),
        click.option("--limit", type=int, metavar="N", help="At most N pages for each crawl."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def query_from(options: Mapping[str, Any]) -> "Query":
    return cc_dagster.Query(**{item.name: options[item.name] for item in fields(cc_dagster.Query)})
