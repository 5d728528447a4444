"""The streampca command. It imports a job only to run it."""

from typing import Any

import click

import streampca
from streampca.cli import options, text
from streampca.cli.console import job


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(streampca.__version__, prog_name="streampca")
def main() -> None:
    """PCA on data larger than memory.

    An INPUT is a Zarr store, an HDF5, AnnData, .npy or .npz file, or a glob. Several are stacked.
    """


@main.command()
@click.option("-o", "--output", metavar="DIR", help="Keep the stores in this folder.")
@options.overwrite
@job(text.demo)
def demo(**arguments: Any) -> Any:
    """Fit, encode and decode scikit-learn's digits."""
    return streampca.demo(**arguments)


@main.command()
@options.inputs
@options.fitting
@options.running
@job(text.plan)
def plan(**arguments: Any) -> Any:
    """Show how a fit would run, without reading the data."""
    return streampca.plan(**arguments)


@main.command()
@options.inputs
@options.fitting
@options.output("MODEL")
@options.running
@job(text.fitted)
def fit(**arguments: Any) -> Any:
    """Find the principal components, and store them as a model."""
    from streampca.jobs.info import describe_model

    return {"path": arguments["output"], **describe_model(streampca.fit(**arguments))}


@main.command()
@click.argument("model")
@options.inputs
@options.output("CODES")
@options.running
@job(text.written)
def encode(**arguments: Any) -> Any:
    """Store the scores of the inputs."""
    return streampca.encode(**arguments)


@main.command()
@click.argument("codes")
@options.output("OUTPUT")
@options.running
@job(text.written)
def decode(**arguments: Any) -> Any:
    """Store the data that the scores stand for."""
    return streampca.decode(**arguments)


@main.command()
@click.argument("model")
@options.inputs
@options.running
@job(text.evaluation)
def evaluate(**arguments: Any) -> Any:
    """Measure a model's reconstruction error on the inputs."""
    return streampca.evaluate(**arguments)


@main.command()
@click.argument("store")
@job(text.info)
def info(store: str, progress: Any) -> Any:
    """Describe a model, codes or decoded data."""
    return streampca.info(store)
