"""Merging summaries into a model."""

from collections.abc import Iterator
from typing import Any

from streampca.core.files import AnyPath, Location
from streampca.jobs.docstrings import FITTING, RUNNING, other_parameters
from streampca.jobs.options import parse_run_options, split_fit_keywords
from streampca.jobs.run import Job, run_job
from streampca.models.loading import load_outline, load_summary
from streampca.models.pca import Model
from streampca.models.summary import Summary, combine
from streampca.readers.listing import list_inputs
from streampca.readers.options import ReadOptions
from streampca.readers.stamps import Watch
from streampca.solvers.options import DEFAULT_TOLERANCE, FitOptions
from streampca.solvers.summarizing import check_width, solve_summary, weigh
from streampca.steps.feature_weights import paths_of
from streampca.stores.models import write_model


@other_parameters(FITTING, RUNNING)
def merge(
    parts: Any,
    n_components: int | float | None = None,
    output: Location | None = None,
    *,
    weights: Any = None,
    overwrite: bool = False,
    **options: Any,
) -> Model:
    """Fit a model on the rows behind some summaries, without reading those rows again.

    Parameters
    ----------
    parts : Summary, path, URL, glob or list of them
        What `summarize` returned or wrote, in any order. Parts that are missing, repeated or incompatible
        are an InputError.
    n_components : int or float, optional
        The number of components, or a share of the variance such as 0.95, which keeps the fewest that reach
        it. The default is all of them.
    output : path or URL, optional
        The Zarr store to write the model to. By default it is only returned.
    overwrite : bool, default False
        Replace a store that streampca wrote at `output`. Nothing else is ever replaced.
    **options
        The keywords under "Other Parameters". Here `missing` defaults to that of the summaries and must
        equal it, `tolerance` can't be below theirs, and `solver` is "auto" or "qr". A merge runs in this
        process, so of the options for running only `memory` and `workers` have an effect.

    Returns
    -------
    Model
        The model of all the rows, as accurate as one from `fit`.

    Examples
    --------
    >>> import numpy as np
    >>> import streampca
    >>> data = np.random.default_rng(0).normal(size=(100, 5))
    >>> parts = [streampca.summarize(data[:60]), streampca.summarize(data[60:])]
    >>> streampca.merge(parts, 2).n_samples
    100
    """
    fit_keywords, run_keywords = split_fit_keywords(options)
    run_options = parse_run_options(run_keywords)
    items = list_inputs(parts)
    paths = [item.absolute() for item in items if isinstance(item, AnyPath)] + paths_of(weights)
    watch = Watch.of_paths(paths)

    # Check that the parts go together before any of their matrices is loaded.
    names = [f"summary {at}" if isinstance(item, Summary) else str(item) for at, item in enumerate(items)]
    outlines = [item if isinstance(item, Summary) else load_outline(item) for item in items]
    combined = combine(list(zip(names, outlines, strict=True)))
    combined.check_complete()

    defaults: dict[str, Any] = {
        "missing": combined.missing,
        "tolerance": max(DEFAULT_TOLERANCE, combined.tolerance),
    }
    fit_options = FitOptions(n_components, **(defaults | fit_keywords))
    fit_options = weigh(fit_options, weights, combined)
    resources = run_options.local_resources()
    check_width(combined.layout.n_features, resources)

    job = Job("merge", None, ReadOptions(), run_options, output=output, overwrite=overwrite, protected=paths)
    with run_job(job, watch) as run:
        summary = combined.with_rows_of(_load_in_order(items, outlines))
        model = solve_summary(summary, fit_options, resources)
        if output is not None:
            write_model(model.to_record(), run.store)
    return model


def _load_in_order(items: list[Any], outlines: list[Summary]) -> Iterator[Summary]:
    """Yield the summaries in the order of their rows, so that the order of the arguments changes no bit."""

    def first_rows(position: int) -> list[tuple[str, int, int]]:
        return [(each.label, each.start, each.head) for each in outlines[position].segments[:1]]

    for position in sorted(range(len(items)), key=first_rows):
        item = items[position]
        yield item if isinstance(item, Summary) else load_summary(item)
