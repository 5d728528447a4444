"""The command's own rules for a mistaken command line, on top of click's."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

import click

from streampca.cli import machine
from streampca.core.errors import redact

WANTS_JSON = "streampca.wants_json"  # a key of the context's `meta`


class Command(click.Command):
    """A command that refuses an option given twice, of which click would keep only the last value."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _, _, occurrences = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(occurrences).items():
            if count == 1 or not isinstance(option, click.Option) or option.multiple:
                continue
            if not option.is_flag or option.secondary_opts:
                names = " / ".join([*option.opts, *option.secondary_opts])
                raise click.UsageError(f"{names} is given {count} times, but takes one value.", ctx)
        return super().parse_args(ctx, args)


class Group(click.Group):
    """A group whose usage errors show no credentials, and are also printed as JSON after --json."""

    command_class = Command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # A line that can't be parsed has no options, so its words must tell.
        ctx.meta[WANTS_JSON] = "--json" in takewhile(lambda word: word != "--", args)
        with _reporting_usage_errors(ctx):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _reporting_usage_errors(ctx):  # a subcommand's line is parsed in here
            return super().invoke(ctx)


@contextmanager
def _reporting_usage_errors(context: click.Context) -> Iterator[None]:
    """Print a usage error as JSON if that was asked for, and leave the text and the exit to click."""
    try:
        yield
    except click.UsageError as error:
        error.message = redact(error.message)  # type: ignore[misc]
        if context.meta[WANTS_JSON]:
            click.echo(machine.failure(error, error.format_message(), error.exit_code, seconds=0))
        raise
