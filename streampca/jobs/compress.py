"""Compressing data within a bound on the error."""

from dataclasses import dataclass, replace
from typing import Any, Unpack

from streampca.archiving.choosing import encoding_cost, sample_and_choose
from streampca.archiving.fidelity import check_inputs
from streampca.compression.bounds import Bound
from streampca.core.errors import InputError
from streampca.core.files import AnyPath, Location
from streampca.dataset.archive_labels import all_coordinates, cell_bounds
from streampca.jobs.docstrings import READING, RUNNING, other_parameters
from streampca.jobs.info import describe_archive
from streampca.jobs.options import JobKeywords, parse_options
from streampca.jobs.run import Job, run_job
from streampca.readers.opening import open_source
from streampca.writers.archive import ZarrShards, finish_archive
from streampca.writers.rows import write_rows


@dataclass(frozen=True)
class Compressed:
    """The archive that `compress` wrote. Errors are in the data's units, and measured on every value.

    Attributes
    ----------
    path : path
        Where the archive is.
    shape : list of int
        The shape of the data.
    dtype : str
        The dtype that the values decode to.
    n_samples : int
        The number of samples.
    n_components : int
        The number of principal components that the archive uses, which may be 0.
    bound : float
        The bound on the error.
    bound_kind : {"max_error", "rmse"}
        The error that `bound` applies to.
    max_error : float
        The largest error of any value.
    rmse : float
        The root-mean-square error.
    bytes : int
        The size of all the archive's files.
    ratio : float
        The size of the values, in the dtype that the inputs store, over `bytes`.
    """

    path: AnyPath
    shape: list[int]
    dtype: str
    n_samples: int
    n_components: int
    bound: float
    bound_kind: str
    max_error: float
    rmse: float
    bytes: int
    ratio: float


@other_parameters(READING, RUNNING)
def compress(
    inputs: Any,
    output: Location,
    *,
    max_error: float | str | None = None,
    rmse: float | str | None = None,
    overwrite: bool = False,
    **options: Unpack[JobKeywords],
) -> Compressed:
    """Store data in an archive, so that each value or the root-mean-square error is within a bound.

    Give either `max_error` or `rmse`. This takes the ``compress`` extra. `open` and `decompress` read the
    archive, and `verify` compares it with the inputs.

    Parameters
    ----------
    inputs : path, URL, glob, array or list of them
        The data: Zarr, NetCDF, HDF5, Parquet, CSV, NumPy, AnnData or Matrix Market files, or arrays and data
        frames in Python. Several inputs are stacked along their samples.
    output : path or URL
        The Zarr store to write the archive to.
    max_error : float or str, optional
        The largest error of any value, in the data's units or as a share of their range such as "0.1%".
        With 0, each value comes back bit for bit.
    rmse : float or str, optional
        The largest root-mean-square error, in the same forms.
    overwrite : bool, default False
        Replace a store that streampca wrote at `output`. Nothing else is ever replaced.
    **options
        The keywords under "Other Parameters".

    Returns
    -------
    Compressed
        The archive's `path` and compression `ratio`, the measured `max_error` and `rmse`, and more.

    Examples
    --------
    >>> import numpy as np
    >>> import streampca
    >>> data = np.random.default_rng(0).normal(size=(100, 5))
    >>> result = streampca.compress(data, "archive.zarr", max_error=0.01)
    >>> result.max_error <= 0.01
    True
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

    job = Job("compress", source, read_options, run_options, (bound,), output, overwrite)
    with run_job(job) as run:
        if not run.is_published:
            with run.passes() as passes:
                encoder = sample_and_choose(passes, bound)
                zarr_shards = ZarrShards.for_source(run.store, source, encoder)
                cost = encoding_cost(source, encoder.recipe.row_components, zarr_shards.inner_rows)
                errors = write_rows(passes, "Compressing", cost, zarr_shards).leftovers.findings
            finish_archive(zarr_shards, source, coordinates, cells, errors)
    return Compressed(run.final, **describe_archive(run.final))
