"""Training an autoencoder on any input."""

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Unpack

import numpy as np

from streampca.core.errors import InputError
from streampca.core.files import Location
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
    """Train features → `hidden` → `n_components` and back. Without hidden layers it is linear."""
    fit_options = FitOptions(n_components, standardize=standardize, missing=missing)
    if not isinstance(n_components, Integral):
        raise InputError(f"k is {n_components!r}, but an autoencoder needs a count.")
    if not (epochs is None or epochs > 0) or not isinstance(seed, Integral) or seed < 0:
        raise InputError("--epochs must be above 0, and --seed a whole number from 0 up.")
    inner = [*(widths := _parse_hidden(hidden)), int(n_components), *widths[::-1]]
    import_torch()
    read_options, run_options = parse_options(options)
    source = open_source(inputs, read_options)
    settings = (fit_options, inner, epochs, seed)
    with run_job(Job("autoencoder", source, read_options, run_options, settings, output, overwrite)) as run:
        if run.is_published:
            return load(run.final)
        # Training can't be resumed, so its passes save no checkpoints.
        with open_passes(source, replace(run.work_dirs, checkpoints=None), run_options) as passes:
            model = train_autoencoder(
                passes, fit_options, inner, epochs or math.inf, int(seed), run_options.progress
            )
        if output is not None:
            write_model(model.to_record(), run.store)
    return model


def _parse_hidden(hidden: Any) -> list[int]:
    text = hidden if isinstance(hidden, str) else ",".join(map(str, np.ravel(hidden).tolist()))
    pieces = [] if text.strip().lower() in ("", "none", "0") else [each.strip() for each in text.split(",")]
    if not all(each.isdecimal() and int(each) for each in pieces):
        raise InputError(f"--hidden is {hidden!r}, but must be widths such as 256,64, or none.")
    return list(map(int, pieces))
