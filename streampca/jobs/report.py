"""A model, and how it does on some data, as one HTML page."""

from dataclasses import dataclass, replace
from typing import Any, Unpack

from streampca.core import files
from streampca.core.errors import InputError, writing
from streampca.core.files import AnyPath, Location
from streampca.dataset.source import Source
from streampca.jobs.docstrings import READING, RUNNING, other_parameters
from streampca.jobs.options import JobKeywords, parse_options
from streampca.jobs.run import Job, run_job
from streampca.models.base import BaseModel
from streampca.models.inputs import open_source_for
from streampca.models.loading import ModelLike, open_model
from streampca.passes.options import RunOptions
from streampca.readers.defaults import with_defaults_from
from streampca.readers.options import ReadOptions
from streampca.reporting.contents import compose
from streampca.reporting.glance import Glance, take_glance
from streampca.reporting.page import START
from streampca.steps.sample_weights import column_name, open_vector
from streampca.stores.publishing import check_page


@dataclass(frozen=True)
class Reported:
    """The page that `report` wrote.

    Attributes
    ----------
    path : path
        Where the page is.
    figures : int
        The number of its figures.
    n_samples : int or None
        The number of samples in the inputs, or None without inputs.
    model_id : str
        The model's id.
    """

    path: AnyPath
    figures: int
    n_samples: int | None
    model_id: str


@other_parameters(READING, RUNNING)
def report(
    model: ModelLike,
    inputs: Any = None,
    output: Location = "report.html",
    *,
    labels: Any = None,
    compare: ModelLike | None = None,
    overwrite: bool = False,
    **options: Unpack[JobKeywords],
) -> Reported:
    """Write one HTML page that shows a model, and how it does on some data.

    The page shows the variances, the mean and the components. With inputs, which are read once, it also
    shows the errors, the first two scores and some reconstructions. It needs no network and runs no script.

    Parameters
    ----------
    model : Model, Autoencoder or path
        The model, or a store that holds one: its own, codes or a state.
    inputs : path, URL, glob, array or list of them, optional
        The data to apply the model to, in any form that `fit` takes.
    output : path or URL, default "report.html"
        The file to write.
    labels : array, path or str, optional
        A label for each sample, by which the scores are coloured: an array, its file, or the name of a
        column or variable of the inputs.
    compare : Model, Autoencoder or path, optional
        A second model, to show beside the first on the same inputs.
    overwrite : bool, default False
        Replace a report at `output`. No other file is ever replaced.
    **options
        The keywords under "Other Parameters".

    Returns
    -------
    Reported
        The page's `path`, its number of `figures`, the inputs' `n_samples` and the `model_id`.

    Examples
    --------
    >>> import numpy as np
    >>> import streampca
    >>> data = np.random.default_rng(0).normal(size=(100, 5))
    >>> model = streampca.fit(data, 2)
    >>> streampca.report(model, data, "report.html").path.name
    'report.html'
    """
    read_options, run_options = parse_options(options)
    models: list[BaseModel] = []
    protected: list[AnyPath] = []  # what the page may not replace
    for given in (model, compare):
        if given is not None:
            opened, model_paths = open_model(given)
            models.append(opened)
            protected += model_paths
    if inputs is None and (labels is not None or compare is not None):
        raise InputError("--labels and --compare need an input to apply the model to.")

    source = None
    colours = None
    if inputs is not None:
        read_options = with_defaults_from(models[0], read_options)
        label_column = column_name(labels)
        source = _open_for_all(models, inputs, read_options, label_column)
        if label_column:
            colours = source.layout.name_all(source.sample_coordinates).get(label_column)
        elif labels is not None:
            colours, label_paths = open_vector(labels, "--labels", source.n_samples)
            protected += label_paths
        protected += source.paths
    final = check_page(output, overwrite, protected, START.encode())

    glance = _measure(models, source, read_options, run_options) if source else None
    page = compose(models, source, glance, colours)
    with writing(str(final)):
        files.make_folder(final.parent, parents=True)
        files.commit(final, page.to_bytes())
    return Reported(final, page.figures, source.n_samples if source else None, models[0].id)


def _open_for_all(
    models: list[BaseModel], inputs: Any, read_options: ReadOptions, label_column: str | None
) -> Source:
    """Open `inputs` for the first model, and check that the others take the same features."""
    first, *others = models
    with_labels = replace(read_options, id_column=label_column or read_options.id_column)
    source = open_source_for(first, inputs, with_labels)
    for other in others:
        other.check_input(source.arrays[0], source.layout, read_options.var)
        distinct_names = {first.feature_names, other.feature_names} - {None}
        if len(distinct_names) > 1:
            raise InputError("The two models have other features, or have them in another order.")
    return source


def _measure(
    models: list[BaseModel], source: Source, read_options: ReadOptions, run_options: RunOptions
) -> Glance:
    """Apply the models to `source` in one pass, and return what the page shows of that."""
    job = Job("report", source, read_options, run_options)
    with run_job(job) as run, run.passes() as passes:
        glance = take_glance(passes, models)
        if not glance or not len(glance.points.rows):
            raise InputError(f"{source.label} has no complete row to show.")
    return glance
