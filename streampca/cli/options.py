"""Options that commands share. One that isn't given is left out, so the Python function's default holds."""

from collections.abc import Callable
from typing import Any

import click

Function = Callable[..., Any]
Decorator = Callable[[Function], Function]


def _together(*decorators: Decorator) -> Decorator:
    """Return one decorator that adds these options, which --help then shows in this order."""

    def decorate(function: Function) -> Function:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def _count_or_share(context: click.Context, parameter: click.Parameter, text: str) -> int | float:
    """Return a whole number as a count, and a decimal number or a percentage as a share."""
    try:
        if text.endswith("%"):
            return float(text[:-1]) / 100
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    except ValueError:
        raise click.BadParameter(
            f"{text!r} is neither a count such as 32 nor a share such as 0.95."
        ) from None


def _number_or_name(context: click.Context, parameter: click.Parameter, text: str | None) -> int | str | None:
    """Return an axis as its number if it is one, and otherwise as its name."""
    return int(text) if text and text.removeprefix("-").isdecimal() else text


def _choice(*choices: str) -> click.Choice[str]:
    return click.Choice(choices, case_sensitive=False)


reading = _together(
    click.option(
        "--var", metavar="NAME", help="The array, variable or list column, where a file has several."
    ),
    click.option(
        "--sample-axis",
        metavar="AXIS",
        callback=_number_or_name,
        help="The number or name of the axis of samples. Default: the model's, or 0 in a fit.",
    ),
    click.option(
        "--columns",
        metavar="NAMES",
        multiple=True,
        help="A table's features: names or patterns, with commas.",
    ),
    click.option("--exclude", metavar="NAMES", multiple=True, help="Columns that are no features."),
    click.option("--id-column", metavar="NAME", help="The column or array that labels the rows."),
    click.option(
        "--header/--no-header", default=None, help="Whether a CSV file's first row of numbers is names."
    ),
    click.option(
        "--decimal", type=click.Choice([".", ","]), help="A CSV file's decimal mark, where it is in doubt."
    ),
    click.option("--format", metavar="NAME", help="Such as csv or parquet. Default: what the content shows."),
    click.option(
        "--delimiter", metavar="CHARACTER", help="Between a CSV file's cells; also tab or whitespace."
    ),
    click.option("--skip-rows", type=int, metavar="N", help="Lines to ignore at the top of each CSV file."),
    click.option("--na", metavar="TEXT", multiple=True, help="A cell of a CSV file that means missing."),
    click.option("--fill-value", metavar="V", multiple=True, help="A stored number that means missing."),
)

inputs = _together(click.argument("inputs", metavar="INPUT...", nargs=-1, required=True), reading)

tolerance = click.option(
    "--tolerance", type=float, help="The largest relative error of a variance. Default: 1e-6."
)

missing = click.option(
    "--missing", type=_choice("error", "mean", "drop-rows"), help="What to do with NaN. Default: error."
)

sample_weights = click.option(
    "--sample-weights",
    metavar="FILE|NAME",
    help="How often each row counts: an array, or a column or variable.",
)

standardize = click.option(
    "--standardize", is_flag=True, help="Divide each feature by its standard deviation."
)

solving = _together(
    click.option(
        "--solver", type=_choice("auto", "covariance", "qr", "gram", "krylov"), help="Default: auto."
    ),
    click.option("--max-passes", type=int, metavar="N", help="Where krylov gives up. Default: 200."),
)

modelling = _together(
    click.option(
        "-k",
        "--n-components",
        metavar="K",
        required=True,
        callback=_count_or_share,
        help="A count such as 32, or a share of the variance such as 0.95 or 95%.",
    ),
    tolerance,
    click.option("--center/--no-center", default=None, help="Subtract the mean. Default: yes."),
    standardize,
    click.option("--weights", metavar="coslat|FILE", help="Each feature's weight, such as its area."),
    click.option("--whiten", is_flag=True, help="Scale each score to variance 1."),
    click.option("--ddof", type=int, metavar="0|1", help="Variances divide by n - ddof. Default: 1."),
)

fitting = _together(modelling, missing, sample_weights, solving)

intake = _together(
    click.option(
        "--sync", is_flag=True, help="Mirror the inputs: also remove rows that changed or are gone."
    ),
    click.option(
        "--key", metavar="NAMES", help="The labels that tell rows apart, or none. Default: ids, times."
    ),
    click.option("--accept", metavar="INPUT", multiple=True, help="Take this input's rows as new and good."),
    click.option("--max-shrink", metavar="SHARE", help="Of the rows that --sync may lose. Default: 50%."),
)


def _running_option(name: str, **settings: Any) -> Decorator:
    """Return an option that an environment variable can set too, as STREAMPCA_MEMORY does --memory."""
    variable = "STREAMPCA_" + name.removeprefix("--").replace("-", "_").upper()
    return click.option(name, envvar=variable, show_envvar=True, **settings)


running = _together(
    _running_option(
        "--memory", metavar="SIZE", help="Peak memory, such as 512MB. Default: up to half the limit."
    ),
    _running_option("--workers", type=int, metavar="N", help="Threads to use. Default: one for each core."),
    _running_option("--scheduler", metavar="ADDRESS", help="A Dask scheduler's address or file."),
    _running_option("--scratch", metavar="DIR", help="Where to stage data that can't be streamed."),
    _running_option(
        "--checkpoint-seconds",
        type=float,
        metavar="S",
        help="The work between checkpoints; inf for none. Default: 2.",
    ),
)

overwrite = click.option("--overwrite", is_flag=True, help="Replace an output that streampca wrote.")


def output(kind: str) -> Decorator:
    """Return --output and --overwrite. `kind` stands for the store in --help."""
    return _together(
        click.option("-o", "--output", metavar=kind, required=True, help="The Zarr store to write."),
        overwrite,
    )
