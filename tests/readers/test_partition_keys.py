"""Hive's partition keys are labels of the rows, and features only where they are named."""

import shutil

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
import zarr
from numpy.testing import assert_allclose

import streampca
from streampca import InputError

DATA = np.random.default_rng(0).normal(size=(60, 3))
DATES = np.repeat(["2027-01-01", "2027-01-02", "2027-01-03"], 20)
YEARS = np.repeat([2020, 2023, 2027], 20)
TABLE = pa.table(
    {"id": np.tile(np.arange(20), 3), "a": DATA[:, 0], "b": DATA[:, 1], "c": DATA[:, 2]}
    | {"date": DATES, "year": YEARS}
)


def write(folder, table=TABLE, keys=("date", "year"), form="parquet"):
    ds.write_dataset(
        table, folder, format=form, partitioning=list(keys), partitioning_flavor="hive", use_threads=False
    )
    return folder


def stored(path, name):
    return zarr.open_group(path, mode="r")[name][:].tolist()


def without_keys(folder, plain):
    plain.mkdir()
    for number, file in enumerate(sorted(folder.rglob("*.parquet"))):
        shutil.copy(file, plain / f"{number}.parquet")
    return plain


@pytest.mark.parametrize(
    ("form", "pattern"), [("parquet", ""), ("parquet", "*/*/*"), ("csv", "*/*/*"), ("arrow", "*/*/*")]
)
def test_keys_are_labels_and_features_only_by_name(form, pattern, tmp_path):
    inputs = str(write(tmp_path / "table", form=form) / pattern)
    model = streampca.fit(inputs, 2, id_column="id", columns="*", exclude="date")
    assert model.feature_names == ("a", "b", "c")
    streampca.encode(model, inputs, tmp_path / "codes")
    assert stored(tmp_path / "codes", "date") == list(DATES)
    assert stored(tmp_path / "codes", "year") == list(map(str, YEARS))

    values = np.column_stack([DATA[:, 1], YEARS, DATA[:, 0]])
    model = streampca.fit(inputs, 2, columns="b,year,a", id_column="date")
    assert model.feature_names == ("b", "year", "a")
    assert_allclose(model.explained_variance, streampca.fit(values, 2).explained_variance)
    streampca.encode(model, inputs, tmp_path / "named")
    assert_allclose(stored(tmp_path / "named", "scores"), model.transform(values), atol=1e-9)
    assert stored(tmp_path / "named", "date") == list(DATES)
    with pytest.raises(InputError, match="'date' holds no numbers"):
        streampca.fit(inputs, 1, columns="a,date")


def test_any_run_of_features_can_be_read_beside_keys(tmp_path):
    from streampca.readers.opening import open_path
    from streampca.readers.options import ReadOptions

    file = min(write(tmp_path / "table").rglob("*.parquet"))
    values = np.column_stack([DATA[:, 1], YEARS, DATA[:, 0]])[:20]
    with open_path(file, ReadOptions(columns=("b,year,a",))).open() as read:
        for start, stop in [(0, 1), (1, 2), (2, 3), (1, 3), (0, 2)]:
            assert_allclose(read((slice(3, 20), slice(start, stop)))[0], values[3:, start:stop])


@pytest.mark.parametrize("writer", ["pyarrow", "duckdb"])
def test_escapes_and_nulls_mean_what_pyarrow_says(writer, tmp_path):
    table = TABLE.select(["a", "b"]).append_column("key", [["a b/c+d", None, "é=%41", "NULL"] * 15])
    if writer == "pyarrow":
        write(tmp_path / "table", table, ["key"])
    else:
        duckdb.from_arrow(table).write_parquet(str(tmp_path / "table"), partition_by=["key"])
    model = streampca.fit(tmp_path / "table", 2)
    streampca.encode(model, tmp_path / "table", tmp_path / "codes")
    rows = model.inverse_transform(np.array(stored(tmp_path / "codes", "scores")))
    expected = ds.dataset(tmp_path / "table", partitioning="hive").to_table().sort_by("a")["key"].to_pylist()
    found = np.array(stored(tmp_path / "codes", "key"))[np.argsort(rows[:, 0])]
    assert list(found) == [key or "" for key in expected]


@pytest.mark.parametrize("options", [{"id_column": "id"}, {"exclude": "id"}])
def test_keys_change_no_model(options, tmp_path):
    folder = write(tmp_path / "table")
    plain = without_keys(folder, tmp_path / "plain")
    assert streampca.fit(folder, 2, **options).id == streampca.fit(plain, 2, **options).id


def test_keys_tell_rows_apart_only_on_request(tmp_path):
    first, *others = sorted(write(tmp_path / "table").iterdir())
    streampca.update(tmp_path / "state", first, 2, id_column="id", key="date,id")
    streampca.update(tmp_path / "state", tmp_path / "table", 2, id_column="id")
    assert streampca.load(tmp_path / "state").n_samples == 60

    streampca.update(tmp_path / "by_values", first, 2, exclude="id")
    shutil.copytree(first, tmp_path / "table" / "date=copy")
    streampca.update(tmp_path / "by_values", tmp_path / "table", 2, exclude="id")
    assert streampca.load(tmp_path / "by_values").n_samples == 20 + 20 * len(others)


def test_codes_that_began_without_keys_go_on(tmp_path):
    folder = write(tmp_path / "table")
    model = streampca.fit(folder, 2, exclude="id")
    streampca.encode(model, without_keys(folder, tmp_path / "plain") / "0.parquet", tmp_path / "codes")
    streampca.encode(model, folder, tmp_path / "codes", append=True)
    assert_allclose(stored(tmp_path / "codes", "scores"), model.transform(DATA), atol=1e-12)

    streampca.encode(model, min(folder.iterdir()), tmp_path / "labelled", append=True)
    streampca.encode(model, folder, tmp_path / "labelled", append=True)
    assert stored(tmp_path / "labelled", "date") == list(DATES)


def test_a_report_is_coloured_by_a_key(tmp_path):
    folder = write(tmp_path / "table")
    streampca.report(streampca.fit(folder, 2, id_column="id"), folder, tmp_path / "page.html", labels="date")
    assert ">2027-01-02<" in (tmp_path / "page.html").read_text()
