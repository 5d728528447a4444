"""Parquet, CSV and data frames: which columns count, and files as people save them."""

import gzip
import json
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_promise, command, correlated, read, write_csv, write_parquet

import streampca
from streampca import InputError

pytestmark = [pytest.mark.quick_cases(12), pytest.mark.usefixtures("small_parts")]

DATA = correlated(60, 3).round(4)
FRAME = pd.DataFrame(DATA, columns=["a", "b", "c"])
CLEAN = FRAME.to_csv(index=False)
HEADER, BODY = CLEAN.split("\n", 1)
LINES = CLEAN.splitlines()
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def saved(folder, text, name="data.csv"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


def with_cell(row, text, lines=LINES):
    first, _, last = lines[row].split(",")
    return "\n".join([*lines[:row], f"{first},{text},{last}", *lines[row + 1 :]])


NAMED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n\n" + CLEAN.replace("\n", "\n\n", 7) + "\n\n",
    "blank rows and CRLF": CLEAN.replace("\n", "\r\n\r\n"),
    "rows of spaces": CLEAN.replace("\n", "\n  \n", 4),
    "rows of empty cells": CLEAN.replace("\n", "\n,,\n", 4) + ",,\n",
    "title": "Results of 2026\n\n" + CLEAN,
    "title with commas": "Rain, wind, sun, and more, by site\n" + CLEAN.replace(",", ";"),
    "title as a spreadsheet pads it": "Results,,\nYear,2026,\n,,\n" + CLEAN,
    "title, mark and CRLF": ('\ufeff"A\ntitle"\n\n' + GERMAN).replace("\n", "\r\n"),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "row of units": f"{HEADER}\nm,s,kg\n{BODY}",
    "decimal commas": GERMAN,
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "all quoted": FRAME.to_csv(index=False, quoting=1),
    "delimiter at each end": CLEAN.replace("\n", ",\n"),
    "delimiter after the data only": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "delimiter after the header only": f"{HEADER},\n{BODY}",
    "pandas index, twice": FRAME.reset_index(names="Unnamed: 0").to_csv(),
    "two pandas indexes": FRAME.set_index([np.arange(60), np.arange(60) % 2]).to_csv(),
    "pandas index": FRAME.to_csv(),
    "R row names": FRAME.to_csv(index_label=False),
    "text with quotes and line ends": FRAME.assign(note=["x"] * 59 + ['a "b",\nc']).to_csv(index=False),
    "dates": FRAME.assign(day="01.02.2026", time="2026-01-02 03:04").to_csv(index=False),
    "NumPy's header": "# " + CLEAN.replace(",", " "),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 9).replace("\n", "\r", 3),
    "another line end after the header": CLEAN.replace("\n", "\r\n", 1),
    "Unicode minus": CLEAN.replace("-", "\u2212"),
    "Unicode minus in exponents, gzipped": gzip.compress(
        FRAME.to_csv(index=False, float_format="%.6e", sep=";").replace("-", "\u2212").encode()
    ),
    "aligned": FRAME.to_string(index=False, float_format="%.4f"),
    "aligned, with an index and CRLF": FRAME.to_string(float_format="%.4f").replace("\n", " \r\n"),
    "aligned, with quoted names": FRAME.assign(n='"a  b"').to_string(index=False, float_format="%.4f"),
    "tabs, and numbers in the text": FRAME.assign(room="Room 101").to_csv(index=False, sep="\t"),
    "title with quotes": 'Export of "Run B", "Run C" (raw)\n' + FRAME.assign(n="x,y").to_csv(index=False),
    "title with inches": 'Disks, 3.5" and 5\n' + FRAME.assign(n="x,y").to_csv(index=False),
    "gzipped": gzip.compress(("Title\n" + GERMAN).encode()),
}
UNNAMED = {
    "no header": BODY,
    "no header, with a mark": "\ufeff" + BODY,
    "no header, decimal commas": GERMAN.split("\n", 1)[1],
    "no header, spaces": BODY.replace(",", " "),
    "no header, but a title": "Results of 2026\n" + BODY,
    "no header, but names of rows": FRAME.set_axis([f"r{at}" for at in range(60)]).to_csv(header=False),
}


@pytest.mark.parametrize("form", NAMED | UNNAMED)
def test_csv_as_people_save_it(form, tmp_path):
    model = streampca.fit(path := saved(tmp_path, (NAMED | UNNAMED)[form]))
    assert_promise(model, DATA)
    assert model.feature_names == (("a", "b", "c") if form in NAMED else None)
    streampca.encode(model, path, tmp_path / "codes")
    scores = read(tmp_path / "codes", "scores")
    assert_allclose(
        scores[~np.isnan(scores[:, 0])] if form.startswith("rows of") else scores, model.transform(DATA)
    )


@pytest.mark.parametrize("columns", [[0, 1, 2], [2019, 2020, 2021]])
@pytest.mark.parametrize("index", [True, False])
def test_a_header_of_numbers(columns, index, tmp_path):
    assert_promise(streampca.fit(saved(tmp_path, FRAME.set_axis(columns, axis=1).to_csv(index=index))), DATA)


def test_what_is_ambiguous_takes_an_option(tmp_path):
    counts = np.random.default_rng(0).integers(1000, 9999, (30, 3))
    path = saved(tmp_path, pd.DataFrame(counts).to_csv(index=False))
    with pytest.raises(InputError, match="--header or --no-header"):
        streampca.fit(path)
    assert [streampca.fit(path, header=each).n_samples for each in (True, False)] == [30, 31]
    path = saved(tmp_path, "a;b;c\n" + "".join("{:,};{:,};{:,}\n".format(*row) for row in counts))
    with pytest.raises(InputError, match="decimals or thousands"):
        streampca.fit(path)
    assert_promise(streampca.fit(path, decimal="."), counts)
    assert_promise(streampca.fit(path, decimal=","), counts / 1000)


@pytest.mark.parametrize(
    ("text", "decimal", "expected"),
    [
        ("w\n1,5\n2,25\n4,75\n", ",", [1.5, 2.25, 4.75]),
        ("a;n\n1.200;x\n950;y\n2.400,5;z\n", ",", [1200, 950, 2400.5]),
        ('a\n"1,200.5"\n950\n2.5\n', ".", [1200.5, 950, 2.5]),
        (pd.Series([1.5, 2.5, 4.5]).to_csv(), None, [1.5, 2.5, 4.5]),
    ],
)
def test_one_column(text, decimal, expected, tmp_path):
    assert_promise(streampca.fit(saved(tmp_path, text), decimal=decimal), np.array(expected)[:, None])


@pytest.mark.parametrize("row", [1, 30, 60])
@pytest.mark.parametrize("cell", ["oops", "12%", '"1,5"', "-"])
def test_a_stray_cell_is_named(row, cell, tmp_path):
    with pytest.raises(
        InputError, match=f"line {row + 1}, column 'b' holds '{cell.strip(chr(34))}'.*--exclude"
    ):
        streampca.fit(path := saved(tmp_path, with_cell(row, cell)))
    assert_promise(streampca.fit(path, exclude="b"), DATA[:, [0, 2]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_cell(40_000, "oops", LINES + LINES[1:] * 700), "line 40001, column 'b' holds 'oops'"),
        (with_cell(0, "oops", LINES[1:]), "line 1, column '1' holds 'oops'"),
        (with_cell(5, "NA"), "row 4, feature 'b' is missing"),
        (with_cell(2, "1,5"), "line 3 has more cells"),
        (CLEAN + "1.5,2", "line 62 has 2 cells"),
        (f"{HEADER}\n1.5,2\n{BODY}", "line 2 has 2 cells"),
        (FRAME.assign(b=[f"${each}" for each in range(60)]).to_csv(index=False), r"column 'b' holds '\$0'"),
        (GERMAN + "1.234,5;1;2\n", "holds '1.234,5'"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (("é" + CLEAN).encode("latin-1"), "not UTF-8"),
        ("name,town\nx,y\nz,w\n", "no column of numbers"),
        (HEADER + "\n", "0 values"),
        (pd.concat([FRAME, FRAME.sum().to_frame("Total").T]).to_csv(), "row named Total"),
        ("w\n1,5\n2,25\n4,75\n", "one column with decimal commas"),
        ("a;b\n1.200;3\n950;5\n2.400;4\n", "decimals or thousands"),
        ("    a     b\n 1.50 20.00\n12.50\n 4.50 40.00\n 2.50 30.00\n", "line 3 has 1 cells"),
        ("a,a\n1,2\n3,5\n", "several columns named 'a'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_csv_that_cannot_be_read_rightly(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        streampca.fit(saved(tmp_path, text))


def test_names_of_files_and_columns_stay_text(tmp_path):
    saved(tmp_path, "a\n1\n2\n", "it's 1.csv")
    names = ["x'); DROP", 'y"z', "a,b"]
    model = streampca.fit(saved(tmp_path, FRAME.set_axis(names, axis=1).to_csv(index=False), "it's [1].csv"))
    assert_promise(model, DATA)
    assert list(model.feature_names) == names


def stored_as(form, frame, folder, name="data"):
    if form == "parquet":
        frame.to_parquet(folder / name, row_group_size=25)
    elif form == "csv":
        frame.to_csv(folder / name, index=False)
    return frame if form == "frame" else folder / name


@pytest.mark.parametrize("form", ["parquet", "csv", "frame"])
def test_choosing_columns_and_storing_ids(form, tmp_path):
    ids = np.arange(60) + 2**60
    source = stored_as(form, FRAME.assign(key=ids, town="x", flag=DATA[:, 0] > DATA[0, 0]), tmp_path)
    for options, names in [
        ({"exclude": "key"}, ("a", "b", "c", "flag")),
        ({"columns": "c,A"}, ("c", "a")),
        ({"columns": ["[ab]", "flag"], "exclude": "b"}, ("a", "flag")),
        ({"id_column": "key", "exclude": ["flag"]}, ("a", "b", "c")),
    ]:
        model = streampca.fit(source, 2, **options)
        assert model.feature_names == names
    assert_promise(model, DATA)
    streampca.encode(model, source, tmp_path / "codes")
    scores = xr.open_zarr(tmp_path / "codes", consolidated=False)["scores"]
    assert_array_equal(scores["key"], ids.astype(str) if form == "csv" else ids)
    for options, message in [({"columns": "town"}, "holds no numbers"), ({"exclude": "z"}, "no column 'z'")]:
        with pytest.raises(InputError, match=message):
            streampca.fit(source, **options)


@pytest.mark.parametrize("form", ["parquet", "csv", "frame"])
def test_features_are_matched_by_name(form, tmp_path):
    first = stored_as(form, FRAME[:25], tmp_path, "first")
    second = stored_as(form, FRAME[25:][["c", "a", "b"]].rename(columns=str.upper), tmp_path, "second")
    assert_promise(model := streampca.fit([first, second]), DATA)
    streampca.encode(
        model, stored_as(form, FRAME[["b", "c", "a"]].assign(more=1), tmp_path), tmp_path / "codes"
    )
    assert_allclose(read(tmp_path / "codes", "scores"), model.transform(DATA))
    assert_allclose(model.transform(FRAME[["b", "c", "a"]].assign(note="x")), model.transform(DATA))
    with pytest.raises(InputError, match="lacks 1 of the features of the model, such as 'b'"):
        streampca.evaluate(model, stored_as(form, FRAME.rename(columns={"b": "z"}), tmp_path))


def test_the_command_says_which_columns_it_used(tmp_path):
    FRAME.assign(town="x", user_id=1).iloc[::-1].sample(frac=1, random_state=0).to_parquet(
        path := tmp_path / "t"
    )
    done = command("fit", path, "-k", 2, "-o", tmp_path / "model", "--json")
    assert "Using 4 columns: 'a', 'b', 'c', 'user_id'; leaving out 'town'. If 'user_id'" in done.stderr
    assert json.loads(done.stdout)["feature_names"] == ["a", "b", "c", "user_id"]
    command("fit", path, "-k", 2, "-o", tmp_path / "other", "--columns", "a,b", "--columns", "c")
    assert_promise(streampca.load(tmp_path / "other"), DATA)


@pytest.mark.parametrize("form", ["parquet", "frame"])
def test_nulls_decimals_and_an_index(form, tmp_path):
    counts = pd.array([None, *range(59)], "Int16")
    frame = FRAME.assign(
        n=counts, price=[Decimal(at**2) / 4 for at in range(60)], kind=pd.Categorical([1, 2] * 30)
    )
    source = stored_as(
        form, frame.drop(columns="kind" if form == "parquet" else []).set_axis(np.arange(60) ** 2), tmp_path
    )
    model = streampca.fit(source, missing="drop-rows")
    assert_promise(model, frame.drop(columns="kind")[1:].to_numpy("f8"))
    streampca.encode(model, source, tmp_path / "codes")
    (index,) = xr.open_zarr(tmp_path / "codes", consolidated=False)["scores"].coords.values()
    assert_array_equal(index, np.arange(60) ** 2)


@pytest.mark.parametrize("dtype", ["f2", "f4", "i1"])
@pytest.mark.parametrize("lists", ["list", "large", "fixed", "frame"])
def test_lists_with_null_rows(dtype, lists, tmp_path):
    data = (DATA * 9).astype(dtype)
    rows, kind = (
        [None if at in (0, 33) else row for at, row in enumerate(data)],
        pa.from_numpy_dtype(data.dtype),
    )
    kinds = {"large": pa.large_list(kind), "fixed": pa.list_(kind, 3)}
    table = pa.table({"id": range(60), "v": pa.array(rows, kinds.get(lists, pa.list_(kind)))})
    try:
        pq.write_table(table, source := tmp_path / "data.parquet", row_group_size=40)
    except pa.ArrowNotImplementedError:
        pytest.skip("this pyarrow can't write null lists of a fixed size")
    source = table.to_pandas() if lists == "frame" else source
    assert_promise(model := streampca.fit(source), np.delete(data, [0, 33], axis=0))
    streampca.encode(model, source, tmp_path / "codes", id_column="id")
    assert_array_equal(np.flatnonzero(np.isnan(read(tmp_path / "codes", "scores")[:, 0])), [0, 33])


def test_lists_must_be_of_one_length_and_one_column(tmp_path):
    pq.write_table(pa.table({"v": [[1.0, 2], [3, 4], [5]], "w": [[1, 2]] * 3}), path := tmp_path / "t")
    with pytest.raises(InputError, match=r"several list columns.*--var: 'v', 'w'"):
        streampca.fit(path)
    with pytest.raises(InputError, match="row 2 has 1 values, but the first has 2"):
        streampca.fit(path, var="v")


def test_a_folder_of_files(tmp_path):
    (folder := tmp_path / "table" / "day=1").mkdir(parents=True)
    for name, rows in (
        ("p2", DATA[:20]),
        ("p10", DATA[20:]),
        ("p3", DATA[:0]),
        ("_tmp", DATA),
        (".p4", DATA),
    ):
        write_parquet(folder, rows, f"{name}.parquet")
    (folder / "_SUCCESS").touch()
    assert_promise(model := streampca.fit(folder.parent), DATA)
    streampca.encode(model, tmp_path / "table" / "day=*", tmp_path / "codes")
    assert_allclose(read(tmp_path / "codes", "scores"), model.transform(DATA))
    (folder.parent / "_delta_log").mkdir()
    (folder.parent / "_delta_log" / "0.json").touch()
    with pytest.raises(InputError, match="Delta table"):
        streampca.fit(folder.parent)


def test_ids_are_appended(tmp_path):
    frame, model = FRAME.assign(key=[f"k{at}" for at in range(60)]), streampca.fit(FRAME, 2)
    for rows in (25, 60):
        path = stored_as("csv", frame[:rows], tmp_path)
        streampca.encode(model, path, tmp_path / "codes", append=True, id_column="key")
    assert list(xr.open_zarr(tmp_path / "codes", consolidated=False)["scores"]["key"].values) == list(
        frame.key
    )


@pytest.mark.parametrize(
    ("write", "module", "extra"), [(write_parquet, "pyarrow", "parquet"), (write_csv, "duckdb", "csv")]
)
def test_a_missing_extra_is_named(write, module, extra, tmp_path):
    code = f"import sys; sys.modules['{module}'] = None; from streampca.cli import main; main()"
    arguments = [sys.executable, "-c", code, "plan", write(tmp_path, DATA), "-k", "2"]
    assert f"streampca's {extra} extra" in subprocess.run(arguments, capture_output=True, text=True).stderr


def test_ids_keep_all_their_digits_whatever_their_dtypes(tmp_path):
    ids = [np.arange(20), np.arange(20, dtype="u8") + 2**63, np.arange(40, 60)]
    frames = [FRAME[:20].assign(doc=ids[0]), FRAME[20:40].assign(DOC=ids[1]), FRAME[40:].rename_axis("doc")]
    paths = [stored_as("parquet", frame, tmp_path, f"{at}.parquet") for at, frame in enumerate(frames)]
    streampca.encode(model := streampca.fit(paths, 2, id_column="doc"), paths, tmp_path / "codes")
    assert list(read(tmp_path / "codes", "doc")) == [str(each) for run in ids for each in run]
    streampca.encode(model, paths[0], tmp_path / "appended", append=True)
    with pytest.raises(InputError, match=f"label {2**63} doesn't fit"):
        streampca.encode(model, paths[:2], tmp_path / "appended", append=True)
    assert streampca.verify(tmp_path / "appended").rows == 20


def test_files_of_lists_must_be_one_column_and_count_once(tmp_path):
    def write(name, rows, column="v"):
        pq.write_table(pa.table({column: pa.array(list(rows), pa.list_(pa.float64()))}), tmp_path / name)
        return tmp_path / name

    first, second, other = write("a", DATA[:35]), write("b", DATA[35:]), write("other", DATA + 1, "w")
    streampca.update(state := tmp_path / "state", [first, write("nulls", [None, []]), second], 2)
    assert_promise(streampca.load(state), DATA)
    with pytest.raises(InputError, match="different columns"):
        streampca.fit([first, other])
    with pytest.raises(InputError, match="no list column 'v'"):
        streampca.update(state, other, 2)
    assert streampca.update(state, write("compacted", DATA), 2).rows == 0


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["name,a,b", "x,1,2", "y,3,5", "z,1_2,4", "w,0,1"], "column 'a' holds '1_2'"),
        (
            ["name,a,b", "x,1,2", *["y,3,5"] * 9, '",7,4', "z,2,2", '",0,1'],
            "column 'name' has cells that are a lone",
        ),
        (["a,b,name", "1,2,x", *["3,5,y"] * 9, '7,4,"', '0,1,"'], "column 'name' has cells that are a lone"),
    ],
)
def test_cells_that_duckdb_would_misread_are_refused(lines, message, delimiter, tmp_path):
    (tmp_path / "data.csv").write_text("\n".join(lines).replace(",", delimiter))
    with pytest.raises(streampca.InputError, match=message):
        streampca.fit(tmp_path / "data.csv", 1)


def test_labels_may_hold_joined_digits_and_quoted_delimiters(tmp_path):
    (tmp_path / "data.csv").write_text('name,a,b\n1_2,1,2\n3_4,3,5\n",",7,4\n"\n",0,1\n')
    model = streampca.fit(tmp_path / "data.csv", 1)
    assert (model.n_samples, model.mean.tolist()) == (4, [2.75, 3])


def test_appended_ids_are_never_blank_or_respelled(tmp_path):
    def write(number, name, ids):
        pq.write_table(
            pa.table({name: ids, "v": list(correlated(3, 4, number))}), path := tmp_path / str(number)
        )
        return path

    first = write(0, "id", ["a", "b", "c"])
    model = streampca.fit(first, 2, id_column="id")
    streampca.encode(model, first, codes := tmp_path / "texts")
    with pytest.raises(InputError, match=r"labels its rows with 'id', but .* has no such column"):
        streampca.encode(model, write(1, "doc", ["d", "e", "f"]), codes, append=True)
    whole, floats = write(2, "id", [1, 2, 3]), write(3, "id", [4.0, 5.0, 6.0])
    streampca.encode(model, [whole, floats], tmp_path / "mixed")
    assert list(read(tmp_path / "mixed", "id")) == list("123456")
