"""Any chunk layout gives the same result, streamed or staged."""

import shutil
from collections import namedtuple

import dask.array as da
import hdf5plugin  # noqa: F401  (before netCDF4, or h5py can't write with Blosc)
import netCDF4
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_promise, read, write_hdf5, write_zarr
from zarr.codecs import TransposeCodec

import streampca
from streampca.core.regions import boxes, grow
from streampca.core.tuning import tuned
from streampca.readers.storage import raw

pytestmark = pytest.mark.quick_cases(3)

STAGING = {"prefers_staging": True, "box_bytes": 500}


@settings(max_examples=60)
@given(
    sides=st.lists(
        st.tuples(st.integers(3, 12), st.integers(2, 14), st.integers(2, 14)), min_size=2, max_size=3
    ),
    axis=st.integers(0, 1),
    route=st.sampled_from(["covariance", "gram"]),
    second=st.sampled_from(["hdf5", "dask"]),
    staged=st.booleans(),
)
def test_any_two_grids(small_parts, tmp_path_factory, sides, axis, route, second, staged):
    shape, *grids = zip(*sides, strict=True)
    folder, halves = tmp_path_factory.mktemp("grids"), np.random.default_rng(0).random((2, *shape))
    sources = [write_zarr(folder, halves[0], chunks=grids[0])]
    if second == "hdf5":
        sources.append(write_hdf5(folder, halves[1], chunks=tuple(map(min, grids[1], shape))))
    else:
        sources.append(da.from_array(halves[1], chunks=[(1, size - 2, 1) for size in shape]))
    with tuned(**(STAGING if staged else {})):
        plan = streampca.plan(sources, 2, solver=route, sample_axis=axis)
        model = streampca.fit(sources, 2, solver=route, sample_axis=axis, scratch=folder)
        streampca.encode(model, sources, folder / "codes.zarr")
    data = np.concatenate(halves, axis)
    assert_promise(model, np.moveaxis(data, axis, 0))
    assert (plan.passes, plan.scratch) == (model.passes, staged * data.nbytes)
    assert_allclose(read(folder / "codes.zarr", "scores"), model.transform(data), atol=1e-12)
    assert not list(folder.glob("*streampca*"))


@given(
    st.lists(st.tuples(st.integers(1, 9), st.integers(1, 12)), min_size=1, max_size=3), st.integers(1, 900)
)
def test_grown_boxes_cover_each_cell_once_and_cut_no_unit(sides, cells):
    shape, unit = zip(*sides, strict=True)
    box, covered = grow(unit, shape, cells), np.zeros(shape, int)
    for region in boxes(shape, box):
        covered[region] += 1
        assert all(span.start % step == 0 for span, step in zip(region, unit, strict=True))
    assert_array_equal(covered, 1)
    assert np.prod(box) <= max(cells, np.prod(np.minimum(unit, shape)))


@pytest.mark.parametrize("route", ["covariance", "gram"])
@pytest.mark.parametrize("form", ["hdf5", "zarr 2", "zarr 3 transposed", "zarr 3 sharded"])
def test_large_uncompressed_chunks_are_read_in_pieces(small_parts, form, route, tmp_path, monkeypatch, tune):
    tune(large_chunk_bytes=100)
    monkeypatch.setattr("streampca.readers.zarr.chunks.ChunkFiles.decode", None)
    data, chunks = np.random.default_rng(0).random((90, 6, 7)), (50, 4, 7)
    data[50:, 4:] = 0
    options = {
        "zarr 2": {"zarr_format": 2},
        "zarr 3 transposed": {"filters": [TransposeCodec(order=(1, 2, 0))]},
        "zarr 3 sharded": {"shards": (100, 4, 7)},
    }
    if form == "hdf5":
        source = write_hdf5(tmp_path, data, chunks=chunks)
    else:
        source = write_zarr(tmp_path, data, chunks=chunks, compressors=None, **options[form])
    assert_promise(model := streampca.fit(source, 3, solver=route), data)
    assert model.absent_chunks == (form != "hdf5")


def test_only_a_compressed_chunk_is_too_large(tmp_path):
    shape = (10**7, 50)
    for name, compressors in (("plain", None), ("packed", "auto")):
        zarr.create_array(tmp_path / name, shape=shape, chunks=shape, dtype="f4", compressors=compressors)
    assert streampca.plan(tmp_path / "plain", 2, memory="200MB").scratch == 0
    with pytest.raises(streampca.BudgetError, match="compressed chunks of 2000MB"):
        streampca.plan(tmp_path / "packed", 2, memory="200MB")


def test_too_little_scratch_space_is_refused_before_any_is_used(tmp_path, monkeypatch):
    zarr.create_array(tmp_path / "columns", shape=(10**6, 500), chunks=(10**6, 1), dtype="f4")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: namedtuple("Usage", "free")(10**9))
    with pytest.raises(streampca.WriteError, match=r"2000MB of scratch space, .* 1000MB free.*--scratch"):
        streampca.fit(tmp_path / "columns", 2, memory="200MB", scratch=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["columns"]


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov", "krylov over columns"], indirect=True)
@pytest.mark.parametrize(
    ("dtype", "attributes"),
    [
        ("f4", {}),
        ("f4", {"scale_factor": np.float32(0.5), "add_offset": np.float32(3)}),
        ("f4", {"scale_factor": 0.5}),
        ("i2", {"scale_factor": np.float32(0.01)}),
    ],
)
def test_staged_values_are_unpacked_and_masked_once(small_parts, tmp_path, tune, solver, dtype, attributes):
    tune(**STAGING, unpacked_cells=7)
    values = np.ma.array(np.random.default_rng(0).standard_normal((40, 5, 6)))
    values[:, 1, 2:5] = np.ma.masked
    path = tmp_path / "sea.nc"
    with netCDF4.Dataset(path, "w") as file:
        for name, size in zip("tyx", values.shape, strict=True):
            file.createDimension(name, size)
        variable = file.createVariable("sst", dtype, tuple("tyx"), fill_value=-9999, chunksizes=(1, 5, 6))
        variable.setncatts(attributes)
        variable[:] = values
        expected = np.ma.compress_cols(variable[:].reshape(40, -1))
    assert streampca.plan(path, 3, solver=solver).scratch
    model = streampca.fit(path, 3, solver=solver)
    assert_array_equal(np.isnan(model.mean).ravel(), values.mask[0].ravel())
    variances = np.linalg.eigvalsh(np.cov(expected, rowvar=False))[::-1]
    assert_allclose(model.explained_variance, variances[:3], rtol=1e-6)

    with netCDF4.Dataset(path, "a") as file:
        file["sst"][39, 1, 3] = 1
    with pytest.raises(streampca.InputError, match="first of 39 gaps"):
        streampca.fit(path, 3, solver=solver)


def read_region(values, region):
    """Return a region as `read_box` gives it, and the number of reads that took."""
    stored = np.frombuffer(b"head" + values.tobytes(), np.uint8)
    reads = []

    def read_runs(runs, starts):
        reads.extend(starts)
        for run, start in zip(runs, starts, strict=True):
            run[:] = stored[start : start + len(run)]

    return raw.read_box(read_runs, 4, values.shape, values.dtype, region), len(reads)


@given(
    sides=st.lists(
        st.tuples(st.integers(0, 3), st.integers(1, 5), st.integers(0, 3)), min_size=1, max_size=4
    ),
    page=st.sampled_from([0, 40, 400]),
)
def test_any_region_of_a_plain_array(sides, page):
    shape = tuple(map(sum, sides))
    region = tuple(slice(before, before + length) for before, length, _ in sides)
    values = np.random.default_rng(0).random(shape, "f4")
    with tuned(page_bytes=page, stretch_bytes=500):
        assert_array_equal(read_region(values, region)[0], values[region])


def test_close_runs_share_a_read():
    values = np.random.default_rng(0).random((1000, 64), "f4")
    column, reads = read_region(values, np.s_[0:1000, 5:6])
    assert_array_equal(column, values[:, 5:6])
    assert reads == 1
