"""The subcommands. Each imports its job only to run it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

import streampca
from streampca.cli import options, text
from streampca.cli.console import job
from streampca.cli.parsing import Group
from streampca.cli.text import Facts
from streampca.core.errors import InputError

if TYPE_CHECKING:
    from streampca.passes.graph import Progress


@click.group(cls=Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(streampca.__version__, prog_name="streampca")
def main() -> None:
    """PCA on data larger than memory.

    An INPUT is Zarr, HDF5, NetCDF, AnnData, .npy, .npz, Matrix Market, Parquet or CSV, at a path, a URL
    or a glob. Several are stacked.
    """


@main.command()
@click.option("-o", "--output", metavar="DIR", help="Keep the stores in this folder.")
@options.overwrite
@job(text.demo)
def demo(**arguments: Any) -> object:
    """Fit, encode and decode scikit-learn's digits."""
    return streampca.demo(**arguments)


@main.command()
@options.inputs
@options.fitting
@options.running
@job(text.plan)
def plan(**arguments: Any) -> object:
    """Show how a fit would run, without reading the data."""
    return streampca.plan(**arguments)


@main.command()
@options.inputs
@options.fitting
@options.output("MODEL")
@options.running
@job(text.fitted)
def fit(**arguments: Any) -> Facts:
    """Find the principal components, and store them as a model."""
    from streampca.jobs.info import describe_model

    model = streampca.fit(**arguments)
    return {"path": arguments["output"], **describe_model(model)}


@main.command()
@click.argument("model")
@options.inputs
@options.output("CODES")
@click.option("--append", is_flag=True, help="Add the rows that CODES doesn't hold yet.")
@click.option("--keep-model", is_flag=True, help="If CODES exists, go on with its model, not MODEL.")
@options.intake
@options.running
@job(text.written)
def encode(**arguments: Any) -> object:
    """Store the scores of the inputs."""
    return streampca.encode(**arguments)


@main.command()
@click.argument("codes")
@options.output("OUTPUT")
@options.running
@job(text.written)
def decode(**arguments: Any) -> object:
    """Store the data that the scores stand for."""
    return streampca.decode(**arguments)


@main.command()
@click.argument("model")
@options.inputs
@options.running
@job(text.evaluation)
def evaluate(**arguments: Any) -> object:
    """Measure a model's reconstruction error on the inputs."""
    return streampca.evaluate(**arguments)


@main.command()
@options.inputs
@click.option("--shard", metavar="I/N", help="Read only share I of N. I counts from 0.")
@options.missing
@options.sample_weights
@options.tolerance
@options.output("PART")
@options.running
@job(text.summarized)
def summarize(**arguments: Any) -> Facts:
    """Store a small summary of the inputs, to merge later."""
    from streampca.jobs.info import describe_summary

    summary = streampca.summarize(**arguments)
    return {"path": arguments["output"], **describe_summary(summary)}


@main.command()
@click.argument("parts", metavar="PART...", nargs=-1, required=True)
@options.modelling
@options.output("MODEL")
@options.running
@job(text.fitted)
def merge(**arguments: Any) -> Facts:
    """Fit a model on the rows behind the summaries."""
    from streampca.jobs.info import describe_model

    model = streampca.merge(**arguments)
    return {"path": arguments["output"], **describe_model(model)}


@main.command()
@click.argument("state")
@options.inputs
@options.modelling
@options.missing
@options.sample_weights
@click.option("--align", is_flag=True, help="Rotate the components onto the previous version's.")
@options.intake
@click.option("--max-drift", metavar="LIMIT", help="Degrees, or a share of missed variance such as 25%.")
@click.option("--max-shift", type=float, metavar="N", help="Standard deviations that a new mean may lie off.")
@click.option(
    "--max-scale", type=float, metavar="N", help="Times that a new spread may be larger or smaller."
)
@click.option("--dry-run", is_flag=True, help="Show what would be taken in, and publish nothing.")
@options.running
@job(text.updated)
def update(**arguments: Any) -> object:
    """Fold unseen rows into STATE, as a new version of its model."""
    return streampca.update(**arguments)


@main.command()
@click.argument("state")
@click.option("--to", type=int, metavar="N", required=True, help="The version to publish again.")
@job(text.rolled_back)
def rollback(state: str, to: int, progress: Progress | None) -> object:
    """Make an earlier version of STATE its newest."""
    return streampca.rollback(state, to)


@main.command()
@click.argument("state")
@click.option("--keep", type=int, metavar="N", required=True, help="How many of the newest versions stay.")
@job(text.pruned)
def prune(state: str, keep: int, progress: Progress | None) -> object:
    """Remove a state's older versions."""
    return streampca.prune(state, keep)


@main.command()
@options.inputs
@click.option(
    "--max-error", metavar="E", help="For every value: in the data's units, or of their range, as 0.1%."
)
@click.option("--rmse", metavar="E", help="Or a bound on the root-mean-square error.")
@options.output("ARCHIVE")
@options.running
@job(text.compressed)
def compress(**arguments: Any) -> object:
    """Store the inputs in little space, within a bound on the error."""
    return streampca.compress(**arguments)


@main.command()
@click.argument("archive")
@options.output("OUTPUT")
@options.running
@job(text.written)
def decompress(**arguments: Any) -> object:
    """Store an archive's values as a plain array."""
    return streampca.decompress(**arguments)


@main.command()
@click.argument("model")
@click.argument("inputs", metavar="[INPUT...]", nargs=-1)
@options.reading
@click.option(
    "--labels", metavar="FILE|NAME", help="What colours the scores: an array, or a column or variable."
)
@click.option("--compare", metavar="MODEL", help="Another model, to show beside the first.")
@click.option("-o", "--output", metavar="PAGE", required=True, help="The HTML file to write.")
@options.overwrite
@options.running
@job(text.reported)
def report(inputs: tuple[str, ...], **arguments: Any) -> object:
    """Draw a model, and how it does on the inputs, as one HTML page."""
    return streampca.report(inputs=inputs or None, **arguments)


@main.command()
@options.inputs
@click.option("-k", "--n-components", metavar="K", type=int, required=True, help="The width of the code.")
@click.option(
    "--hidden", metavar="WIDTHS", help="Such as 256,64, or none for a linear network. Default: 128."
)
@click.option("--epochs", type=float, help="The most. Default: until the held-out error stops falling.")
@click.option("--seed", type=int, help="Default: 0.")
@options.standardize
@options.missing
@options.output("MODEL")
@options.running
@job(text.trained)
def autoencoder(**arguments: Any) -> Facts:
    """Train a nonlinear autoencoder, which then serves as a model."""
    from streampca.jobs.info import describe_model

    model = streampca.autoencoder(**arguments)
    return {"path": arguments["output"], **describe_model(model)}


@main.command()
@click.argument("store")
@click.argument("inputs", metavar="[--against INPUT...]", nargs=-1)
@click.option("--against", is_flag=True, help="Compare an archive with these inputs.")
@options.reading
@options.running
@job(text.verified)
def verify(inputs: tuple[str, ...], against: bool, **arguments: Any) -> object:
    """Check that a store is complete and that its checksums hold."""
    if against != bool(inputs):
        raise InputError("Pass one store, and to compare it with inputs, --against INPUT...")
    return streampca.verify(against=inputs or None, **arguments)


@main.command()
@click.argument("store")
@job(text.info)
def info(store: str, progress: Progress | None) -> object:
    """Describe a store that streampca wrote."""
    return streampca.info(store)
