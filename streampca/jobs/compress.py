"""Compressing data within a bound on the error."""

from dataclasses import dataclass, replace
from typing import Any, Unpack

from streampca.archiving.choosing import encoding_cost, sample_and_choose
from streampca.archiving.fidelity import check_inputs
from streampca.compression.bounds import Bound
from streampca.core.errors import InputError
from streampca.core.files import AnyPath, Location
from streampca.dataset.archive_labels import all_coordinates, cell_bounds
from streampca.jobs.info import describe_archive
from streampca.jobs.options import JobKeywords, parse_options
from streampca.jobs.run import Job, run_job
from streampca.readers.opening import open_source
from streampca.writers.archive import ZarrShards, finish_archive
from streampca.writers.rows import write_rows


@dataclass(frozen=True)
class Compressed:
    """Errors are in the data's units, as measured on every decoded value."""

    path: AnyPath
    shape: list[int]
    dtype: str
    n_samples: int
    n_components: int
    bound: float
    bound_kind: str  # "max_error" or "rmse"
    max_error: float
    rmse: float
    bytes: int  # of all the archive's files
    ratio: float  # of the values' size, in the dtype that the inputs store, to that


def compress(
    inputs: Any,
    output: Location,
    *,
    max_error: float | str | None = None,
    rmse: float | str | None = None,
    overwrite: bool = False,
    **options: Unpack[JobKeywords],
) -> Compressed:
    """Store `inputs` so that each value, or the root-mean-square error, is within a bound.

    The bound is in the data's units, or a share of their range such as "0.1%".
    """
    bound = Bound.parse(max_error, rmse)
    read_options, run_options = parse_options(options)
    read_options = replace(read_options, keeps_bounds=True)
    source = open_source(inputs, read_options)
    if source.dtype.itemsize > 8:
        raise InputError(f"{source.label} has dtype {source.dtype}, but archives hold up to 64 bits.")
    check_inputs(source)
    coordinates = all_coordinates(source)
    cells = cell_bounds(source, coordinates)
    with run_job(Job("compress", source, read_options, run_options, (bound,), output, overwrite)) as run:
        if not run.is_published:
            with run.passes() as passes:
                encoder = sample_and_choose(passes, bound)
                shards = ZarrShards.for_source(run.store, source, encoder)
                cost = encoding_cost(source, encoder.recipe.row_components, shards.inner_rows)
                errors = write_rows(passes, "Compressing", cost, shards).leftovers.findings
            finish_archive(shards, source, coordinates, cells, errors)
    return Compressed(run.final, **describe_archive(run.final))
