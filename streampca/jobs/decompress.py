"""Restoring an archive as a plain array."""

from typing import Unpack

from streampca.archiving.opening import open_archive_source
from streampca.core.files import Location
from streampca.dataset.archive_labels import all_coordinates, cell_bounds
from streampca.jobs.docstrings import RUNNING, other_parameters
from streampca.jobs.options import parse_run_options
from streampca.jobs.run import Job, run_job
from streampca.passes.options import RunKeywords
from streampca.passes.planner import Cost
from streampca.readers.options import ReadOptions
from streampca.stores.arrays import OutputArray
from streampca.writers.decoded import array_name, finish_decoded
from streampca.writers.rows import write_rows
from streampca.writers.written import Written


@other_parameters(RUNNING)
def decompress(
    archive: Location, output: Location, *, overwrite: bool = False, **options: Unpack[RunKeywords]
) -> Written:
    """Store an archive's values as a plain Zarr array, in their original shape and dtype.

    Parameters
    ----------
    archive : path or URL
        A store that `compress` wrote.
    output : path or URL
        The Zarr store to write the values to.
    overwrite : bool, default False
        Replace a store that streampca wrote at `output`. Nothing else is ever replaced.
    **options
        The keywords under "Other Parameters".

    Returns
    -------
    Written
        The store's `path`, the name of its `array`, and that array's `shape` and `dtype`.

    Examples
    --------
    >>> import numpy as np
    >>> import streampca
    >>> data = np.random.default_rng(0).normal(size=(100, 5))
    >>> _ = streampca.compress(data, "archive.zarr", max_error=0.01)
    >>> streampca.decompress("archive.zarr", "restored.zarr").shape
    (100, 5)
    """
    run_options = parse_run_options(options)
    source = open_archive_source(archive)
    layout = source.layout
    name = array_name(layout)

    job = Job("decompress", source, ReadOptions(), run_options, output=output, overwrite=overwrite)
    with run_job(job) as run:
        if not run.is_published:
            array = OutputArray.of(
                run.store / name,
                n_rows=source.n_samples,
                row_shape=layout.feature_shape,
                dtype=source.dtype,
                dimensions=layout.dimension_names(),
                axis=layout.sample_axis,
            )
            with run.passes() as passes:
                write_rows(passes, "Decompressing", Cost(per_row=0), array)
            coordinates = all_coordinates(source)
            finish_decoded(array, layout, source.annotations, coordinates, cell_bounds(source, coordinates))

    return Written(
        path=run.final,
        array=name,
        shape=layout.shape(source.n_samples),
        dtype=source.dtype.name,
        model_id=None,
        absent_chunks=0,
        rows=source.n_samples,
    )
