"""The manual's examples run as they stand."""

import re
import shlex
from importlib.util import find_spec
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from sklearn.datasets import load_digits
from support import command, correlated, require, write_hdf5

import streampca

ROOT = Path(__file__).parents[1]


def write_sea():
    Path("sst").mkdir()
    coordinates = {
        "time": pd.date_range("2020-01-01", periods=40),
        "lat": np.arange(5.0),
        "lon": np.arange(4.0),
    }
    data = xr.DataArray(correlated(40, 20).reshape(40, 5, 4), coordinates, name="sst")
    for at in range(2):
        data[20 * at : 20 * at + 20].where(data.lat + data.lon > 1).to_netcdf(f"sst/{at}.nc")


def write_tables():
    Path("embeddings").mkdir()
    pd.DataFrame({"doc": range(50), "vector": list(correlated(50, 16))}).to_parquet("embeddings/0.parquet")
    pd.DataFrame(correlated(50, 5), columns=["id", "a", "b", "c", "note_1"]).to_csv("survey.csv", index=False)


def write_digits():
    require(find_spec("torch"), "PyTorch")
    np.savez("digits.npz", images=load_digits().images, target=load_digits().target)


def write_cells():
    Path("parts").mkdir()
    np.save("parts/part-0.npy", correlated(50, 12))
    write_hdf5(Path(), correlated(30, 12)).rename("extra.h5")
    genes = pd.DataFrame({"highly_variable": np.arange(12) % 3 > 0}, [f"gene{at}" for at in range(12)])
    anndata.AnnData(correlated(40, 12), var=genes).write_h5ad("cells.h5ad")


def write_stores():
    model = streampca.fit(rows := correlated(50, 6), 2, "model.zarr")
    streampca.encode(model, rows, "codes.zarr")
    return {"x": rows}


PAGES = {
    "README.md": lambda: zarr.create_array("data.zarr", data=correlated(500, 40)),
    "docs/grids.md": write_sea,
    "docs/archives.md": write_sea,
    "docs/tables.md": write_tables,
    "docs/inputs.md": write_cells,
    "docs/usage.md": write_stores,
    "docs/stores.md": write_stores,
    "docs/estimator.md": lambda: None,
    "docs/reports.md": write_digits,
}


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize("page", PAGES)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = given if isinstance(given := PAGES[page](), dict) else {}
    blocks = re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    for language, code in blocks:
        if language == "python":
            exec(code, names)
        else:
            for line in re.findall(r"^streampca (.*)", code, re.MULTILINE):
                command(*shlex.split(line, comments=True))


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
