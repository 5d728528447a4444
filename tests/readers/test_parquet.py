"""streampca reads from Parquet what pyarrow reads."""

import re
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_promise, command, correlated, peak, read

import streampca
from streampca import InputError
from streampca.readers.opening import open_path
from streampca.readers.options import ReadOptions

pytestmark = pytest.mark.quick_cases(12)

DATA = correlated(40, 5)
NUMBERS = ["bool", "int8", "uint8", "int16", "uint32", "int64", "float16", "float32", "float64"]
LISTS = [pa.list_, pa.large_list, pa.list_view, pa.large_list_view, lambda kind: pa.list_(kind, 4)]
SPARK_VECTOR = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)


def random_column(random, size, kind):
    values = random.integers(0, 2 if kind == "bool" else 100, size)
    is_null = random.random(size) < random.choice([0, 0.2])
    if kind == "decimal":
        return pa.array([Decimal(int(each)) / 4 for each in values], pa.decimal128(9, 2), mask=is_null)
    return pa.array((values / 8 if "float" in kind else values).astype(kind), mask=is_null)


def random_table(random, size):
    if random.random() < 0.5:
        kinds = random.choice([*NUMBERS, "decimal"], random.integers(1, 5))
        return pa.table({f"c.{at}": random_column(random, size, kind) for at, kind in enumerate(kinds)})
    values = random_column(random, 4 * size, random.choice(NUMBERS))
    rows = [None if at and random.random() < 0.1 else values[4 * at : 4 * at + 4] for at in range(size)]
    kind = LISTS[random.integers(len(LISTS))](values.type)
    half = np.float16 if values.type == pa.float16() else lambda value: value
    rows = [row and [None if each is None else half(each) for each in row.to_pylist()] for row in rows]
    return pa.table({"c": pa.array(rows, kind)})


@pytest.mark.usefixtures("small_parts")
@pytest.mark.parametrize("seed", range(150))
def test_random_files(seed, tmp_path):
    random = np.random.default_rng(seed)
    size = int(random.integers(2, 90))
    table = random_table(random, size).append_column("key", pa.array([f"k{at}" for at in range(size)]))
    options = {
        "row_group_size": [1, 7, 40, None],
        "compression": ["none", "snappy", "gzip", "zstd", "lz4", "brotli"],
        "use_dictionary": [True, False],
        "write_statistics": [True, False],
        "data_page_version": ["1.0", "2.0"],
        "data_page_size": [64, None],
        "store_schema": [True, False],
        "use_compliant_nested_type": [True, False],
        "write_page_checksum": [True, False],
        "write_page_index": [True, False],
    }
    chosen = {name: values[random.integers(len(values))] for name, values in options.items()}
    try:
        pq.write_table(table, tmp_path / "table", **chosen)
        columns = pq.read_table(tmp_path / "table").drop_columns("key").to_pydict()
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
        pytest.skip(f"this pyarrow can't read or write the file: {error}")
    rows = (
        [row or [None] * 4 for row in columns["c"]] if "c" in columns else zip(*columns.values(), strict=True)
    )
    expected = np.array([[np.nan if each is None else float(each) for each in row] for row in rows])
    array = open_path(tmp_path / "table", ReadOptions(id_column="key"))
    start = int(random.integers(size))
    assert_array_equal(array.read_run(0, 0, size), expected)
    assert_array_equal(array.read_run(0, start, size), expected[start:])
    assert list(array.coordinates[-1].read(start)) == table["key"].to_pylist()[start:]


def test_half_floats_with_nulls_beside_flags(tmp_path):
    halves = DATA[:, 0].astype("f2")
    flags = DATA[:, 1] > DATA[0, 1]
    table = pa.table({"half": pa.array(halves, mask=np.arange(40) == 3), "flag": flags})
    pq.write_table(table, tmp_path / "table")
    expected = np.delete(np.column_stack([halves, flags]), 3, axis=0)
    assert_promise(streampca.fit(tmp_path / "table", missing="drop-rows"), expected)


def spark_vectors(data, sparse_rows):
    def vector(number, row):
        if number not in sparse_rows:
            return {"type": 1, "size": None, "indices": None, "values": row}
        return {"type": 0, "size": len(row), "indices": np.flatnonzero(row), "values": row[row != 0]}

    return [vector(number, row) for number, row in enumerate(data)]


def write_spark(path, vectors):
    columns = {"id": range(len(vectors)), "label": np.arange(len(vectors)) % 2.0}
    pq.write_table(
        pa.table({**columns, "features": pa.array(vectors, SPARK_VECTOR)}), path, row_group_size=15
    )
    return path


@pytest.mark.usefixtures("small_parts")
@pytest.mark.parametrize("as_frame", [False, True])
@pytest.mark.parametrize("sparse_rows", [(), range(40), range(0, 40, 3)], ids=["dense", "sparse", "mixed"])
def test_spark_vectors(sparse_rows, as_frame, tmp_path):
    data = np.where(DATA.mean(axis=0) < DATA, DATA, 0)
    data[0] = 0
    vectors = spark_vectors(data, sparse_rows)
    path = write_spark(tmp_path / "table", [*vectors[:20], None, *vectors[20:]])
    source = pd.read_parquet(path) if as_frame else path
    model = streampca.fit(source, id_column="id")
    assert_promise(model, data)
    streampca.encode(model, source, tmp_path / "codes")
    assert_allclose(read(tmp_path / "codes", "scores"), np.insert(model.transform(data), 20, np.nan, axis=0))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"size": 6}, "row 30 has 6 values"),
        ({"indices": [0, 1, 2, 3, -1]}, "row 30 is a damaged vector"),
        ({"indices": [0]}, "row 30 is a damaged vector"),
    ],
)
def test_damaged_spark_vectors(change, message, tmp_path):
    vectors = spark_vectors(DATA, range(40))
    vectors[30] |= change
    with pytest.raises(InputError, match=message):
        streampca.fit(write_spark(tmp_path / "table", vectors))


def test_a_file_of_null_lists_keeps_its_rows(tmp_path):
    for name, rows in (("0", [None, []]), ("1", list(DATA))):
        pq.write_table(pa.table({"v": pa.array(rows, pa.list_(pa.float64()))}), tmp_path / f"{name}.parquet")
    model = streampca.fit(tmp_path / "*.parquet")
    assert_promise(model, DATA)
    streampca.encode(model, tmp_path / "*.parquet", tmp_path / "codes")
    scores = read(tmp_path / "codes", "scores")
    assert np.isnan(scores[:2]).all()
    assert_allclose(scores[2:], model.transform(DATA))
    assert (
        streampca.compress([tmp_path / "0.parquet", DATA], tmp_path / "archive", max_error=0).n_samples == 42
    )


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is in kilobytes on Linux only")
@pytest.mark.parametrize(("n_files", "n_groups"), [(1, 1000), (2, 250)])
def test_many_row_groups_stay_within_the_budget_that_a_refusal_quotes(n_files, n_groups, tmp_path):
    data = correlated(20 * n_groups, 200)
    table = pa.table({f"column_{at}": data[:, at] for at in range(200)})
    for number in range(n_files):
        pq.write_table(table, tmp_path / f"{number}.parquet", row_group_size=20)
    arguments = ["fit", tmp_path / "*.parquet", "-k", 3, "-o", tmp_path / "model"]
    arguments += ["--solver", "covariance", "--memory"]
    refusal = command(*arguments, "100MB", status=2).stderr
    megabytes = int(re.search(r"--memory (\d+)MB", refusal)[1])
    assert peak(*arguments, f"{megabytes}MB") < megabytes * 10**6
    assert_promise(streampca.load(tmp_path / "model"), np.tile(data, (n_files, 1)))
