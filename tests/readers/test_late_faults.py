"""Faults that lie beyond a table's first rows, or behind a harmless look-alike."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import streampca
from streampca import InputError


@pytest.mark.parametrize("gap", [None, 0])
@pytest.mark.parametrize("form", ["parquet", "csv", "arrow"])
def test_long_integers_after_missing_ones_are_refused(form, gap, tmp_path):
    rng = np.random.default_rng(0)

    def fit(spread):
        moments = [gap] * 2999 + (17 * 10**17 + rng.integers(spread, size=1001)).tolist()
        table = pa.table({"a": rng.normal(size=4000), "moment": moments})
        if form == "parquet":
            pq.write_table(table, tmp_path / "table", row_group_size=500)
        elif form == "csv":
            pyarrow.csv.write_csv(table, tmp_path / "table")
        inputs = table if form == "arrow" else tmp_path / "table"
        return streampca.fit(inputs, 1, missing="drop-rows", fill_value=gap)

    with pytest.raises(InputError, match=r"column 'moment' is near 1\.7e\+18"):
        fit(spread=2000)
    assert fit(spread=10**13).n_samples == 1001


def test_ditto_marks_after_a_cell_of_several_lines_are_refused(tmp_path):
    rows = ["name,a,b", '"\n",0,1', "x,1,2", '",3,5', '",7,4', "y,2,2"]
    (tmp_path / "table.csv").write_text("\n".join(rows) + "\n")
    with pytest.raises(InputError, match="ditto marks"):
        streampca.fit(tmp_path / "table.csv", 1)
