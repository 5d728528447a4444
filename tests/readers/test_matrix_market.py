"""Matrix Market files, against SciPy, and Cell Ranger's folders."""

import gzip
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.io import mmread, mmwrite
from scipy.sparse import coo_array
from support import assert_promise, read, real_file, upload

import streampca
from streampca import InputError

pytestmark = pytest.mark.usefixtures("small_parts")

COUNTS = np.random.default_rng(0).poisson(0.7, (30, 12))
SQUARE = COUNTS[:12] / 4
GENES = [f"gene{at}" for at in range(12)]
CELLS = [f"CELL-{at}" for at in range(30)]


@pytest.fixture(autouse=True)
def _short_runs(tune):
    tune(matrix_market_lines=17, box_bytes=256)


@pytest.mark.parametrize(
    ("matrix", "options"),
    [
        (coo_array(COUNTS), {"comment": "made for\na test"}),
        (coo_array(COUNTS / 3), {}),
        (coo_array(COUNTS), {"field": "pattern"}),
        (coo_array(SQUARE + SQUARE.T), {"symmetry": "symmetric"}),
        (coo_array(SQUARE - SQUARE.T), {"symmetry": "skew-symmetric"}),
        (COUNTS / 3, {}),
    ],
)
@pytest.mark.parametrize("sample_axis", [0, 1])
def test_what_scipy_reads(matrix, options, sample_axis, tmp_path):
    path = tmp_path / "data.mtx"
    mmwrite(path, matrix, **options)
    expected = np.moveaxis(coo_array(mmread(path)).toarray(), sample_axis, 0)
    model = streampca.fit(path, 3, sample_axis=sample_axis)
    assert_promise(model, expected)
    assert streampca.evaluate(model, path).n_samples == len(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("coordinate real general\n3 2 3\n1 1 1\n2 2 5\n", "declares 3 entries, but has only 2"),
        ("coordinate real general\n3 2 1\n1 1 1\n2 2 5\n", "more than the 1 entries"),
        ("coordinate real general\n3 2 2\n0 1 1\n2 2 5\n", "count from 1"),
        ("coordinate real general\n3 2 2\n1 1 1\n2 2 x\n", "can't be read"),
        ("coordinate complex general\n3 2 1\n1 1 1 2\n", "coordinate real general"),
    ],
)
def test_damaged_files(text, message, tmp_path):
    (tmp_path / "data.mtx").write_text(f"%%MatrixMarket matrix {text}")
    with pytest.raises(InputError, match=message):
        streampca.fit(tmp_path / "data.mtx", 1)


def write_folder(folder, prefix="", genes="features", is_gzipped=True):
    folder.mkdir()
    mmwrite(folder / f"{prefix}matrix.mtx", coo_array(COUNTS.T))
    (folder / f"{prefix}barcodes.tsv").write_text("\n".join(CELLS))
    (folder / f"{prefix}{genes}.tsv").write_text("".join(f"ENSG{name}\t{name}\tGene\n" for name in GENES))
    for path in list(folder.iterdir()) if is_gzipped else ():
        Path(f"{path}.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    return folder


@pytest.mark.parametrize(
    ("options", "name"),
    [({}, ""), ({"genes": "genes", "is_gzipped": False}, ""), ({"prefix": "GSM1_"}, "GSM1_matrix.mtx.gz")],
)
def test_cell_ranger_gives_cells_by_genes(options, name, tmp_path):
    source = write_folder(tmp_path / "counts", **options) / name
    model = streampca.fit(source, 3)
    assert_promise(model, COUNTS)
    assert list(model.feature_names) == GENES
    for _ in range(2):
        streampca.encode(model, source, tmp_path / "codes", append=True)
    assert list(read(tmp_path / "codes", "sample")) == CELLS
    assert_allclose(read(tmp_path / "codes", "scores"), model.transform(COUNTS), atol=1e-12)


def test_cell_ranger_on_s3(tmp_path, bucket):
    assert_promise(streampca.fit(upload(write_folder(tmp_path / "counts"), bucket), 3), COUNTS)


def test_names_must_fit_the_matrix(tmp_path):
    folder = write_folder(tmp_path / "counts", is_gzipped=False)
    (folder / "barcodes.tsv").write_text("\n".join(CELLS[1:]))
    with pytest.raises(InputError, match=r"29 names, but .* 30 columns.*--format mtx"):
        streampca.fit(folder, 3)
    assert_promise(streampca.fit(folder / "matrix.mtx", 3, format="mtx"), COUNTS.T)


def test_a_real_folder(monkeypatch):
    monkeypatch.undo()
    folder = real_file("cellranger/filtered_feature_bc_matrix")
    model = streampca.fit(folder, 3)
    assert (model.n_samples, model.n_features) == (1107, 507)
    assert_allclose(model.explained_variance, [38.5840309, 8.32735082, 3.19589333], rtol=1e-6)
