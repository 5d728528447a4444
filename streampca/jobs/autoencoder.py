"""Training an autoencoder on any input."""

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Unpack

import numpy as np

from streampca.core.errors import InputError
from streampca.core.files import Location
from streampca.jobs.docstrings import MISSING, READING, RUNNING, STANDARDIZE, other_parameters
from streampca.jobs.options import JobKeywords, parse_options
from streampca.jobs.run import Job, run_job
from streampca.models.autoencoder import Autoencoder
from streampca.models.loading import load
from streampca.passes.options import open_passes
from streampca.readers.opening import open_source
from streampca.solvers.options import FitOptions
from streampca.stores.models import write_model
from streampca.training.fitting import train_autoencoder
from streampca.training.layers import import_torch


@other_parameters(STANDARDIZE, MISSING, READING, RUNNING)
def autoencoder(
    inputs: Any,
    n_components: int,
    output: Location | None = None,
    *,
    hidden: Sequence[int] | int | str = 128,
    epochs: float | None = None,
    seed: int = 0,
    standardize: bool = False,
    missing: str = FitOptions.missing,
    overwrite: bool = False,
    **options: Unpack[JobKeywords],
) -> Autoencoder:
    """Train an autoencoder, which is a nonlinear counterpart of PCA.

    Its layers lead from the features through `hidden` to `n_components`, and back. Training needs PyTorch,
    runs on this process's CPU and saves no checkpoints. Applying the result needs no PyTorch.

    Parameters
    ----------
    inputs : path, URL, glob, array or list of them
        The data: Zarr, NetCDF, HDF5, Parquet, CSV, NumPy, AnnData or Matrix Market files, or arrays and data
        frames in Python. Several inputs are stacked along their samples.
    n_components : int
        The number of scores for each sample.
    output : path or URL, optional
        The Zarr store to write the model to. By default it is only returned.
    hidden : int, sequence of int or str, default 128
        The widths of the encoder's hidden layers, such as ``[256, 64]`` or "256,64", which the decoder
        mirrors. "none" gives a linear model.
    epochs : float, optional
        The most epochs to train for. By default training ends when the held-out error stops falling.
    seed : int, default 0
        The same seed, memory budget and machine give the same weights.
    overwrite : bool, default False
        Replace a store that streampca wrote at `output`. Nothing else is ever replaced.
    **options
        The keywords under "Other Parameters".

    Returns
    -------
    Autoencoder
        The model, which `encode`, `evaluate` and `report` take like any other.

    Examples
    --------
    >>> import numpy as np
    >>> import streampca
    >>> data = np.random.default_rng(0).normal(size=(100, 5))
    >>> model = streampca.autoencoder(data, 2, hidden=8, epochs=1)
    >>> model.transform(data).shape
    (100, 2)
    """
    fit_options = FitOptions(n_components, standardize=standardize, missing=missing)
    if not isinstance(n_components, Integral):
        raise InputError(f"k is {n_components!r}, but an autoencoder needs a count.")
    has_valid_epochs = epochs is None or epochs > 0
    if not has_valid_epochs or not isinstance(seed, Integral) or seed < 0:
        raise InputError("--epochs must be above 0, and --seed a whole number from 0 up.")
    hidden_widths = _parse_hidden(hidden)
    inner_widths = [*hidden_widths, int(n_components), *reversed(hidden_widths)]
    import_torch()  # its absence is reported before any input is opened

    read_options, run_options = parse_options(options)
    source = open_source(inputs, read_options)
    settings = (fit_options, inner_widths, epochs, seed)
    job = Job("autoencoder", source, read_options, run_options, settings, output, overwrite)
    with run_job(job) as run:
        if run.is_published:
            return load(run.final)
        # Training can't be resumed, so its passes save no checkpoints.
        with open_passes(source, replace(run.work_dirs, checkpoints=None), run_options) as passes:
            model = train_autoencoder(
                passes, fit_options, inner_widths, epochs or math.inf, int(seed), run_options.progress
            )
        if output is not None:
            write_model(model.to_record(), run.store)
    return model


def _parse_hidden(hidden: Sequence[int] | int | str) -> list[int]:
    """Return the widths that --hidden stands for."""
    text = hidden if isinstance(hidden, str) else ",".join(map(str, np.ravel(hidden).tolist()))
    if text.strip().lower() in ("", "none", "0"):
        return []

    pieces = [each.strip() for each in text.split(",")]
    if not all(each.isdecimal() and int(each) > 0 for each in pieces):
        raise InputError(f"--hidden is {hidden!r}, but must be widths such as 256,64, or none.")
    return list(map(int, pieces))
