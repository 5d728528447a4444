"""Damaged or absurd metadata get a quick refusal that names the file."""

import h5py
import numpy as np
import pytest
import zarr
from numpy.lib import format as npy_format
from scipy import sparse
from support import FILES, correlated

import streampca
from streampca import InputError

pytestmark = pytest.mark.quick_cases(8)

DATA = correlated(40, 4)


def jobs(source, folder):
    model = streampca.fit(DATA, 2)
    return [
        lambda: streampca.fit(source, 2),
        lambda: streampca.plan(source, 2),
        lambda: streampca.summarize(source),
        lambda: streampca.encode(model, source, folder / "out"),
        lambda: streampca.update(folder / "state", source, 2),
        lambda: streampca.compress(source, folder / "out", max_error=1),
    ]


@pytest.mark.parametrize("shape", [(10**18, 4), (4, 10**18), (10**9, 10**9), (10**13, 4)])
@pytest.mark.parametrize("form", ["zarr", "hdf5", "npy", "sparse"])
def test_an_absurd_shape(form, shape, tmp_path):
    path = tmp_path / "absurd"
    if form == "zarr":
        zarr.create_array(path, shape=shape, chunks=(4, 4), dtype="u1")
    elif form == "hdf5":
        with h5py.File(path, "w") as file:
            file.create_dataset("x", shape, "u1", chunks=(4, 4), maxshape=(None, shape[1]))
    elif form == "npy":
        with path.open("wb") as file:
            npy_format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": shape})
    else:
        sparse.save_npz(path := tmp_path / "absurd.npz", sparse.coo_array(([1.0], ([0], [0])), shape=shape))
    for job in jobs(path, tmp_path):
        with pytest.raises(InputError, match=r"absurd|this job needs"):
            job()


@pytest.mark.parametrize(
    "form", ["npy", "npz", "hdf5 gzip", "netcdf 3", "netcdf 3 with long counts", "parquet", "tsv, gzipped"]
)
@pytest.mark.parametrize("length", [4, 9, 40, 100])
def test_a_truncated_header(form, length, tmp_path):
    path = FILES[form](tmp_path, DATA)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match=path.name):
        streampca.fit(path, 2)


@pytest.mark.slow
def test_any_damaged_byte_of_a_netcdf_3_header(tmp_path):
    data = (path := FILES["netcdf 3"](tmp_path, DATA)).read_bytes()
    for at in range(4, 200):
        path.write_bytes(data[:at] + b"\x7f" + data[at + 1 :])
        try:
            assert streampca.plan(path, 1).n_samples <= len(data)
        except InputError as error:
            assert path.name in str(error)  # noqa: PT017


def test_a_long_line_of_text(tmp_path):
    (tmp_path / "long.csv").write_text(",".join(map(str, np.arange(10**6))))
    with pytest.raises(InputError, match="over 2 MiB"):
        streampca.fit(tmp_path / "long.csv")
