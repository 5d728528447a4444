"""A model, and how it does on some data, as one HTML page."""

from dataclasses import dataclass, replace
from typing import Any, Unpack

from streampca.core import files
from streampca.core.errors import InputError, writing
from streampca.core.files import AnyPath, Location
from streampca.jobs.options import JobKeywords, parse_options
from streampca.jobs.run import Job, run_job
from streampca.models.inputs import open_source_for
from streampca.models.loading import ModelLike, open_model
from streampca.readers.defaults import with_defaults_from
from streampca.reporting.contents import compose
from streampca.reporting.glance import take_glance
from streampca.reporting.page import START
from streampca.steps.sample_weights import column_name, open_vector
from streampca.stores.publishing import check_page


@dataclass(frozen=True)
class Reported:
    path: AnyPath
    figures: int
    n_samples: int | None  # of the inputs
    model_id: str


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
    """`labels` colour the scores: an array, its file, or the name of a column or variable of the inputs."""
    read_options, run_options = parse_options(options)
    opened = [open_model(each) for each in (model, compare) if each is not None]
    models, paths = [each for each, _ in opened], [path for _, own in opened for path in own]
    if inputs is None and (labels is not None or compare is not None):
        raise InputError("--labels and --compare need an input to apply the model to.")
    source = colours = glance = None
    if inputs is not None:
        read_options = with_defaults_from(models[0], read_options)
        name = column_name(labels)
        source = open_source_for(
            models[0], inputs, replace(read_options, id_column=name or read_options.id_column)
        )
        for other in models[1:]:
            other.check_input(source.arrays[0], source.layout, read_options.var)
            if len({models[0].feature_names, other.feature_names} - {None}) > 1:
                raise InputError("The two models have other features, or have them in another order.")
        if name:
            colours = source.layout.name_all(source.sample_coordinates).get(name)
        elif labels is not None:
            colours, own_paths = open_vector(labels, "--labels", source.n_samples)
            paths += own_paths
    final = check_page(output, overwrite, paths + (source.paths if source else []), START.encode())
    if source:
        with run_job(Job("report", source, read_options, run_options)) as run, run.passes() as passes:
            if not (glance := take_glance(passes, models)) or not len(glance.points.rows):
                raise InputError(f"{source.label} has no complete row to show.")
    page = compose(models, source, glance, colours)
    with writing(str(final)):
        files.make_folder(final.parent, parents=True)
        files.commit(final, page.to_bytes())
    return Reported(final, page.figures, source.n_samples if source else None, models[0].id)
