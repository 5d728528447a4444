"""Restoring an archive as a plain array."""

from typing import Unpack

from streampca.archiving.opening import open_archive_source
from streampca.core.files import Location
from streampca.dataset.archive_labels import all_coordinates, cell_bounds
from streampca.jobs.options import parse_run_options
from streampca.jobs.run import Job, run_job
from streampca.passes.options import RunKeywords
from streampca.passes.planner import Cost
from streampca.readers.options import ReadOptions
from streampca.stores.arrays import OutputArray
from streampca.writers.decoded import array_name, finish_decoded
from streampca.writers.rows import write_rows
from streampca.writers.written import Written


def decompress(
    archive: Location, output: Location, *, overwrite: bool = False, **options: Unpack[RunKeywords]
) -> Written:
    """Store an archive's values as a plain array, in their original dtype."""
    run_options = parse_run_options(options)
    source = open_archive_source(archive)
    layout, name = source.layout, array_name(source.layout)
    with run_job(Job("decompress", source, ReadOptions(), run_options, (), output, overwrite)) as run:
        if not run.is_published:
            arrangement = (layout.feature_shape, source.dtype, layout.dimension_names(), layout.sample_axis)
            target = OutputArray.of(run.store / name, source.n_samples, *arrangement)
            with run.passes() as passes:
                write_rows(passes, "Decompressing", Cost(per_row=0), target)
            coordinates = all_coordinates(source)
            finish_decoded(target, layout, source.annotations, coordinates, cell_bounds(source, coordinates))
    return Written(
        run.final, name, layout.shape(source.n_samples), source.dtype.name, None, 0, source.n_samples
    )
