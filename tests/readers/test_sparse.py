"""The contract that every form of sparse matrix passes, and AnnData's names."""

import anndata
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from support import assert_promise, command, flip_bit, read

import streampca
from streampca import InputError

pytestmark = [
    pytest.mark.quick_cases(10),
    pytest.mark.usefixtures("small_parts"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]


def counts(n_samples=90, n_features=70, seed=0):
    """With empty rows and columns, a full column and a full row."""
    random = np.random.default_rng(seed)
    data = random.poisson(random.gamma(0.3, 1, (n_samples, 3)) @ random.gamma(0.3, 1, (3, n_features)))
    data[:, 5] = 1000 + random.integers(0, 3, n_samples)
    data[7] += 1
    data[:, 9] = data[20:25, 6:] = 0
    return data.astype("f4")


def annotate(matrix, first_cell=0):
    cells = pd.DataFrame(index=[f"cell {first_cell + row} é" for row in range(matrix.shape[0])])
    return anndata.AnnData(matrix, cells, pd.DataFrame(index=[f"G{at}" for at in range(matrix.shape[1])]))


def _npz(form, compressed=False):
    def write(folder, data):
        sparse.save_npz(folder / "data.npz", sparse.csr_array(data).asformat(form), compressed)
        return folder / "data.npz"

    return write


def _h5ad(convert, **options):
    def write(folder, data):
        annotate(convert(data)).write_h5ad(folder / "data.h5ad", **options)
        return folder / "data.h5ad"

    return write


def _zarr(convert, zarr_format):
    def write(folder, data):
        group = zarr.open_group(folder / "data.zarr", mode="w", zarr_format=zarr_format)
        annotated = annotate(convert(data))
        anndata.io.write_elem(group, "X", annotated.X, dataset_kwargs={"chunks": (50,)})
        for table in ("obs", "var"):
            anndata.io.write_elem(group, table, getattr(annotated, table))
        return folder / "data.zarr"

    return write


def _shuffled_coo(folder, data):
    """Each entry is stored as two halves, in any order."""
    rows, columns = (np.tile(each, 2) for each in np.nonzero(data))
    order = np.random.default_rng(0).permutation(len(rows))
    return sparse.coo_array(
        ((data[rows, columns] / 2)[order], (rows[order], columns[order])), shape=data.shape
    )


def _repeated_csr(folder, data):
    matrix = sparse.csr_array(data / 2)
    members = (np.repeat(matrix.data, 2), np.repeat(matrix.indices, 2).astype("i8"), 2 * matrix.indptr)
    return sparse.csr_array(members, shape=data.shape)


FORMS = {
    "csr": lambda folder, data: sparse.csr_matrix(data),
    "csr with repeated entries": _repeated_csr,
    "csc": lambda folder, data: sparse.csc_array(data),
    "coo": _shuffled_coo,
    "lil": lambda folder, data: sparse.lil_array(data),
    "npz csr": _npz("csr"),
    "npz csr compressed": _npz("csr", compressed=True),
    "npz csc compressed": _npz("csc", compressed=True),
    "npz coo": _npz("coo"),
    "dask": lambda folder, data: da.from_array(data, chunks=(31, 40)).map_blocks(sparse.csr_matrix),
    "h5ad csr": _h5ad(sparse.csr_matrix),
    "h5ad csc gzip": _h5ad(sparse.csc_matrix, compression="gzip"),
    "h5ad backed": lambda folder, data: anndata.read_h5ad(_h5ad(sparse.csr_matrix)(folder, data), backed="r"),
    "zarr 2 csr": _zarr(sparse.csr_matrix, 2),
    "zarr 3 csc": _zarr(sparse.csc_matrix, 3),
    "AnnData": lambda folder, data: annotate(sparse.csr_matrix(data)),
    "sparse and dense": lambda folder, data: [sparse.csc_array(data[:40]), data[40:]],
}


@pytest.fixture(autouse=True)
def treat_as_large(tune):
    tune(small_sparse_bytes=0, small_member_bytes=1000, regrouped_entries=300, granules=40)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("route", ["covariance", "gram", "krylov"])
def test_every_form_fits_encodes_and_evaluates(form, route, tmp_path):
    data = counts()
    source = FORMS[form](tmp_path, data)
    before = set(tmp_path.iterdir())
    model = streampca.fit(source, 4, solver=route, standardize=True, workers=2, scratch=tmp_path)
    assert set(tmp_path.iterdir()) == before
    assert_promise(model, data, standardize=True)
    streampca.encode(model, source, tmp_path / "codes.zarr", workers=2)
    expected = (data - model.mean) / model.scale @ model.components.T
    assert_allclose(read(tmp_path / "codes.zarr", "scores"), expected, atol=1e-5)
    assert streampca.evaluate(model, source).max_error == pytest.approx(
        streampca.evaluate(model, data).max_error
    )


@pytest.mark.parametrize("form", ["csr", "coo", "npz csc compressed", "dask", "h5ad csr"])
@pytest.mark.parametrize("route", ["covariance", "gram"])
def test_samples_in_columns(form, route, tmp_path):
    data = counts()
    assert_promise(streampca.fit(FORMS[form](tmp_path, data.T), 4, solver=route, sample_axis=1), data)


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "dask", "AnnData", "h5ad backed"])
def test_transform(form, tmp_path):
    data = counts()
    model = streampca.fit(data, 4, whiten=True)
    assert_allclose(
        np.asarray(model.transform(FORMS[form](tmp_path, data))), model.transform(data), atol=1e-5
    )


def test_a_matrix_without_entries(solver):
    assert_array_equal(streampca.fit(sparse.csr_array((30, 40)), 2, solver=solver).explained_variance, 0)


@pytest.mark.slow
def test_a_matrix_too_large_to_be_dense(tmp_path, monkeypatch):
    monkeypatch.undo()
    block, size = counts(), 300_000
    rows, columns = np.nonzero(block)
    matrix = sparse.csr_array((block[rows, columns], (rows * 3001, columns * 4001)), shape=(size, size))
    model = streampca.fit(matrix, 2, standardize=True)
    padded = np.pad(block, ((0, size - len(block)), (0, 0))).astype("f8")
    expected = np.linalg.eigvalsh(np.corrcoef(padded[:, block.any(axis=0)].T))[::-1][:2]
    assert_allclose(model.explained_variance, expected, rtol=1e-6)
    streampca.encode(model, matrix, tmp_path / "codes.zarr")
    assert_allclose(
        read(tmp_path / "codes.zarr", "scores").var(axis=0, dtype="f8", ddof=1), expected, rtol=1e-5
    )


@pytest.mark.parametrize("form", ["h5ad csr", "zarr 2 csr", "zarr 3 csc", "AnnData"])
def test_names_travel_to_every_store(form, tmp_path, tune):
    tune(chunk_labels=32)
    source, expected = FORMS[form](tmp_path, counts()), annotate(counts())
    model, codes, restored = (tmp_path / f"{name}.zarr" for name in ("model", "codes", "restored"))
    for _ in range(2):
        streampca.fit(source, 3, model, overwrite=True)
        streampca.encode(model, source, codes, overwrite=True)
        streampca.decode(codes, restored, overwrite=True)
    assert streampca.load(model).feature_names == tuple(expected.var_names)
    for store, dimension in [
        (model, "feature"),
        (codes, "sample"),
        (restored, "feature"),
        (restored, "sample"),
    ]:
        names = expected.obs_names if dimension == "sample" else expected.var_names
        assert list(xr.open_zarr(store, consolidated=False).indexes[dimension]) == list(names)
    flip_bit(codes / "sample" / "c" / "1")
    with pytest.raises(InputError, match="sample: chunk c/1"):
        streampca.decode(codes, restored, overwrite=True)


@pytest.mark.parametrize("convert", [sparse.csr_matrix, sparse.csc_matrix, np.asarray])
def test_genes_are_matched_by_name(convert, tmp_path):
    data, order = counts(), np.random.default_rng(0).permutation(70)
    first, second = annotate(convert(data[:50])), annotate(convert(data[50:]), 50)[:, order].copy()
    second.write_h5ad(tmp_path / "second.h5ad")
    model = streampca.fit([first, tmp_path / "second.h5ad"], 3)
    assert_promise(model, data)
    subset = streampca.fit(first[:, 10:].copy(), 3)
    for each, columns in ((model, np.s_[:]), (subset, np.s_[10:])):
        streampca.encode(each, tmp_path / "second.h5ad", tmp_path / "codes.zarr", overwrite=True)
        for scores in (read(tmp_path / "codes.zarr", "scores"), each.transform(second)):
            assert_allclose(scores, each.transform(data[50:, columns]), atol=1e-4)
    with pytest.raises(InputError, match=r"lacks 10 of the features of the model, such as 'G0'"):
        model.transform(first[:, 10:].copy())
    for inputs in ([first, first[:, 1:].copy()], [first[:, 1:].copy(), first]):
        with pytest.raises(InputError, match=r"lacks 1 of the features .* 'G0'"):
            streampca.fit(inputs, 3)


def _categorical(data, folder):
    data.var.index = pd.CategoricalIndex(data.var.index)
    data.write_h5ad(folder / "other.h5ad")
    return folder / "other.h5ad"


def _decoded(data, folder):
    streampca.encode(streampca.fit(data), data, folder / "all.zarr")
    return streampca.decode(folder / "all.zarr", folder / "restored.zarr").path


def _opened(data, folder, suffix):
    (data.write_h5ad if suffix == "h5ad" else data.write_zarr)(folder / f"other.{suffix}")
    return (h5py.File if suffix == "h5ad" else zarr.open_group)(folder / f"other.{suffix}", mode="r")


@pytest.mark.parametrize(
    "carry",
    [
        _categorical,
        _decoded,
        lambda data, folder: _opened(data, folder, "h5ad"),
        lambda data, folder: _opened(data, folder, "zarr"),
        lambda data, folder: xr.DataArray(data.to_df()),
    ],
    ids=["categorical", "decoded", "h5py", "zarr", "xarray"],
)
def test_names_count_in_whatever_carries_them(carry, tmp_path):
    data = annotate(counts().astype("f8"))
    model = streampca.fit(data, 3)
    streampca.encode(model, carry(data[:, ::-1].copy(), tmp_path), tmp_path / "codes.zarr")
    assert_allclose(read(tmp_path / "codes.zarr", "scores"), model.transform(data), atol=1e-8)


def test_default_numbers_are_matched_with_each_other_but_not_with_names():
    numbered = anndata.AnnData(counts())
    model = streampca.fit([numbered, numbered[:, ::-1].copy()], 3)
    assert_promise(model, np.tile(counts(), (2, 1)))
    assert_allclose(model.transform(annotate(counts())), model.transform(counts()))


def test_a_model_of_a_layer_is_applied_to_that_layer(tmp_path):
    data = annotate(np.log1p(counts()))
    data.layers["counts"] = sparse.csr_matrix(counts())
    data.write_h5ad(tmp_path / "cells.h5ad")
    model = streampca.fit(tmp_path / "cells.h5ad", 3, var="counts")
    streampca.encode(model, tmp_path / "cells.h5ad", tmp_path / "codes.zarr")
    for scores in (read(tmp_path / "codes.zarr", "scores"), model.transform(data)):
        assert_allclose(scores, model.transform(counts()), atol=1e-4)
    assert streampca.decode(tmp_path / "codes.zarr", tmp_path / "restored.zarr").array == "counts"
    with pytest.raises(InputError, match=r"no matrix named 'layers/counts'.*: X"):
        model.transform(annotate(counts()))


def test_repeated_small_integers_do_not_overflow(solver):
    members = (np.full(40, 200, "u1"), np.random.default_rng(0).integers(0, 3, 40), 4 * np.arange(11))
    matrix = sparse.csr_array(members, shape=(10, 3))
    assert_promise(
        streampca.fit(matrix, 2, solver=solver), sparse.csr_array((members[0] * 1.0, *members[1:])).toarray()
    )


def test_the_plan_follows_the_density_of_dask_blocks():
    def lazy(density):
        block = sparse.random_array((1000, 30_000), density=density, random_state=0, format="csr")
        return da.map_blocks(lambda: block, chunks=((1000,) * 50, (30_000,)), meta=block)

    sparser, denser = (streampca.plan(lazy(density), 2, workers=1).memory for density in (1e-4, 1e-2))
    assert sparser < 5 * 10**8 < denser


def test_repeated_gene_names_need_the_same_order():
    data = annotate(counts())
    data.var_names = ["twin", "twin", *data.var_names[2:]]
    model = streampca.fit([data, data], 2)
    with pytest.raises(InputError, match="'twin' is repeated"):
        model.transform(data[:, ::-1].copy())


def test_the_command_takes_x_or_a_layer_and_names_a_bad_gene(tmp_path):
    data = annotate(sparse.csr_matrix(np.log1p(counts())))
    data.layers["counts"] = sparse.csr_matrix(counts())
    data.layers["broken"] = np.where(np.eye(90, 70, 3), np.nan, counts())
    data.write_h5ad(tmp_path / "cells.h5ad")
    fit = ("fit", tmp_path / "cells.h5ad", "-k", 3, "-o", tmp_path / "model.zarr", "--overwrite")
    for options, expected in (((), np.log1p(counts())), (("--var", "counts"), counts())):
        command(*fit, *options)
        assert_promise(streampca.load(tmp_path / "model.zarr"), expected)
    assert "row 0, feature 'G3' is missing" in command(*fit, "--var", "layers/broken", status=2).stderr
    assert "layers/counts (90, 70)" in command(*fit, "--var", "count", status=2).stderr


@pytest.mark.parametrize("form", ["h5ad csr", "h5ad csc gzip"])
@pytest.mark.parametrize(
    ("member", "value"), [("indices", 10**6), ("indices", -1), ("indptr", 10**6), ("indptr", 0)]
)
def test_damaged_positions_are_refused(form, member, value, tmp_path):
    path = FORMS[form](tmp_path, counts())
    with h5py.File(path, "r+") as file:
        file["X"][member][30] = value
    with pytest.raises(InputError, match=r"data\.h5ad \(X\) is a damaged sparse matrix"):
        streampca.fit(path, 2)


def test_other_stored_forms_name_the_remedy(tmp_path):
    with pytest.raises(InputError, match=r"sparse bsr .* tocsr"):
        streampca.fit(_npz("bsr")(tmp_path, counts()), 2)
