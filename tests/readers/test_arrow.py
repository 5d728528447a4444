"""Arrow tables, streams and IPC files are read by the rules of Parquet."""

import pickle

import dask.dataframe as dd
import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from numpy.testing import assert_allclose

import streampca
from streampca import InputError
from streampca.readers.opening import open_source
from streampca.readers.options import ReadOptions

DATA = np.random.default_rng(0).normal(size=(90, 3))
COUNTS = [None if row == 80 else row % 7 for row in range(90)]
COLUMNS = pa.table({"doc": np.arange(90), "note": ["x"] * 90, "a": DATA[:, 0], "b": DATA[:, 1], "n": COUNTS})
LISTS = pa.table({"doc": [f"d{row}" for row in range(90)], "v": [None] * 30 + DATA[30:].tolist()})
FILES = ["file", "file zstd", "stream", "stream lz4"]
OBJECTS = ["table", "reader", "batches", "duckdb", "polars", "capsule"]


class Foreign:
    """A table of some library that offers nothing but the stream interface."""

    def __init__(self, table):
        self.reader = table.to_reader(25)

    def __arrow_c_stream__(self, requested_schema=None):
        return self.reader.__arrow_c_stream__(requested_schema)


def given_as(form, table, folder):
    if form in FILES:
        kind, _, compression = form.partition(" ")
        new = pa.ipc.new_file if kind == "file" else pa.ipc.new_stream
        options = pa.ipc.IpcWriteOptions(compression=compression or None)
        if not (folder / form).exists():
            with new(str(folder / form), table.schema, options=options) as writer:
                writer.write_table(table, 25)
        return folder / form
    return {
        "table": lambda: table,
        "reader": lambda: table.to_reader(25),
        "batches": lambda: iter(table.to_batches(25)),
        "duckdb": lambda: duckdb.from_arrow(table),
        "polars": lambda: pytest.importorskip("polars").from_arrow(table),
        "capsule": lambda: Foreign(table),
    }[form]()


@pytest.mark.parametrize("table", [COLUMNS, LISTS], ids=["columns", "lists"])
@pytest.mark.parametrize("form", FILES + OBJECTS)
def test_the_results_are_those_of_parquet(form, table, tmp_path):
    options = {"id_column": "doc", "missing": "drop-rows"}
    pq.write_table(table, tmp_path / "parquet")
    expected = streampca.fit(tmp_path / "parquet", 2, **options)
    streampca.encode(expected, tmp_path / "parquet", tmp_path / "expected")
    codes = zarr.open_group(tmp_path / "expected", mode="r")

    model = streampca.fit(given_as(form, table, tmp_path), 2, **options)
    assert (model.n_samples, model.feature_names) == (expected.n_samples, expected.feature_names)
    assert_allclose(model.components, expected.components, atol=1e-12)
    streampca.encode(expected, given_as(form, table, tmp_path), tmp_path / "codes")
    found = zarr.open_group(tmp_path / "codes", mode="r")
    assert_allclose(found["scores"][:], codes["scores"][:], atol=1e-12)
    assert found["doc"][:].tolist() == codes["doc"][:].tolist()
    if form in OBJECTS:
        assert_allclose(expected.transform(given_as(form, table, tmp_path)), codes["scores"][:], atol=1e-12)


@pytest.mark.parametrize("form", [*FILES, "table", "reader"])
def test_any_rows_can_be_read_on_a_worker(form, tmp_path):
    table = pa.table({"a": DATA[:, 0], "b": DATA[:, 1], "c": DATA[:, 2]})
    (array,) = open_source(given_as(form, table, tmp_path), ReadOptions()).arrays
    for start, stop in [(0, 90), (25, 50), (30, 77), (89, 90)]:
        span = array.span((slice(start, stop), slice(0, 3)), 0)
        span = span if form == "reader" else pickle.loads(pickle.dumps(span))
        with span.array.open() as read:
            assert_allclose(read(span.region)[0], DATA[start:stop])
    assert array.decoded_rows == (25 if " " in form else 0)


@pytest.mark.parametrize("form", ["file zstd", "reader", "polars"])
def test_summaries_updates_and_the_estimator(form, tmp_path):
    table = pa.table({"note": ["x"] * 90, "v": DATA.tolist()})
    assert streampca.summarize(given_as(form, table, tmp_path)).n_samples == 90
    for _ in range(2):
        streampca.update(tmp_path / "state", given_as(form, table, tmp_path), 2)
    assert streampca.load(tmp_path / "state").n_samples == 90
    scores = streampca.PCA(2).fit(given_as(form, table, tmp_path)).transform(given_as(form, table, tmp_path))
    assert_allclose(scores, streampca.PCA(2).fit_transform(DATA), atol=1e-10)


def test_a_model_transforms_a_dask_frame_and_batches_whose_schemas_differ():
    table = pa.table({"a": DATA[:, 0], "b": DATA[:, 1], "c": DATA[:, 2]})
    model = streampca.fit(table, 2)
    frame = dd.from_pandas(table.to_pandas()[["c", "a", "b"]], npartitions=3)
    batches = iter([table[:40], table[40:60].select(["c", "a", "b"]), table[60:].to_pandas()])
    for data in (frame, batches):
        assert_allclose(model.transform(data), model.transform(DATA), atol=1e-12)


@pytest.mark.parametrize("form", ["reader", "batches", "capsule"])
def test_a_stream_that_was_read_is_refused(form, tmp_path):
    stream = given_as(form, LISTS, tmp_path)
    streampca.fit(stream, 2)
    with pytest.raises(InputError, match="has been read already"):
        streampca.fit(stream, 2)
    if form != "batches":
        with pytest.raises(InputError, match="has been read already"):
            streampca.fit([LISTS, stream], 2)


@pytest.mark.parametrize("form", ["file", "stream"])
def test_a_file_that_is_cut_short_is_refused(form, tmp_path):
    path = given_as(form, LISTS, tmp_path)
    assert streampca.fit(path, 2, format="arrow").n_samples == 60
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(InputError, match="damaged or incomplete"):
        streampca.fit(path, 2)
