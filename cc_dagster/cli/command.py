"""How every command presents its flags."""

import click

_OTHER_TOOLS_FLAGS = {"--limit-rate": "--max-bandwidth", "--bwlimit": "--max-bandwidth"}


class TuningOption(click.Option):
    """A flag that few users need. --help lists these last, under a heading of their own."""


class Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        flags = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
        for title, tuning in (("Options", False), ("Tuning", True)):
            group = [flag for flag in flags if isinstance(flag, TuningOption) == tuning]
            rows = list(filter(None, (flag.get_help_record(ctx) for flag in group)))
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            # click would offer --rate, which counts requests, and a bandwidth there risks a block.
            if error.option_name in _OTHER_TOOLS_FLAGS:
                ours = _OTHER_TOOLS_FLAGS[error.option_name]
                raise click.UsageError(f"No such option {error.option_name}. Use {ours}.", ctx) from None
            raise
