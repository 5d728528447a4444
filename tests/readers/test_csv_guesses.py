"""Where a table allows two readings, it is refused with the option that settles it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import assert_promise, command, correlated, read

import streampca
from streampca import InputError
from streampca.readers.csv.first_row import check_first_row, is_header

DATA = correlated(40, 3).round(4)
FRAME = pd.DataFrame(DATA, columns=["a", "b", "c"])
CLEAN = FRAME.to_csv(index=False)
RANDOM = np.random.default_rng(0)
YEARS = [1990, 2000, 2005, 2010, 2020]
WAVELENGTHS = [443.5, 490.1, 560.2, 665.0, 842.3, 1610.4]


@pytest.fixture
def saved(tmp_path):
    def save(text, name="data.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return save


def lines(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def by_country(values):
    frame = pd.DataFrame(values, [f"c{at}" for at in range(len(values))], YEARS)
    return frame.to_csv(index_label="country")


def test_years_above_fractions_are_a_header(saved):
    values = RANDOM.normal(70, 9, (30, 5)).round(2)
    model = streampca.fit(saved(by_country(values)))
    assert_promise(model, values)
    assert model.feature_names == tuple(map(str, YEARS))


@pytest.mark.parametrize(
    ("labels", "values"),
    [
        (YEARS, np.sort(RANDOM.integers(0, 10**6, (30, 5)))),
        (YEARS, RANDOM.integers(0, 90, (3, 5))),
        (WAVELENGTHS, RANDOM.random((30, 6)).round(3)),
        (WAVELENGTHS, RANDOM.normal(900, 500, (30, 6)).round(1)),
        (WAVELENGTHS[2::-1], RANDOM.integers(0, 4000, (30, 3))),
        ([17, 4, 23], RANDOM.normal(15, 9, (30, 3)).round(2)),
        ([7031, 2218], RANDOM.integers(0, 90, (30, 2))),
    ],
)
def test_a_first_row_unlike_the_others_takes_an_option(labels, values, saved):
    path = saved(lines([labels, *values]))
    with pytest.raises(InputError, match=f"starts with the numbers {labels[0]}.*--header or --no-header"):
        streampca.fit(path, 1)
    assert_promise(streampca.fit(path, 1, header=True), values)
    assert streampca.fit(path, 1, header=False).n_samples == len(values) + 1


@pytest.mark.parametrize("first", [np.linspace(4000, 400, 12).round(1), [f"band {at}" for at in range(12)]])
def test_two_rows_of_labels(first, saved):
    spectra = RANDOM.random((30, 12)).round(3)
    path = saved(lines([first, np.linspace(2500, 25000, 12).round(1), *spectra]))
    with pytest.raises(InputError, match="--header"):
        streampca.fit(path)
    with pytest.raises(InputError, match=r"under its header.*--skip-rows"):
        streampca.fit(path, header=True)
    assert_promise(streampca.fit(path, skip_rows=1, header=True), spectra)
    assert_promise(streampca.fit(path, skip_rows=2), spectra)
    assert streampca.fit(path, skip_rows=0, header=True).n_samples == 31


def test_years_under_a_header_of_text(saved):
    counts = np.random.default_rng(2).integers(0, 10**5, (30, 5))
    with pytest.raises(InputError, match="1990, 2000, 2005, 2010 under its header"):
        streampca.fit(saved("land,pop,pop2,pop3,pop4,pop5\n" + by_country(counts)))


def test_a_file_of_weights_may_start_with_any_number(saved):
    weights = [100, *np.linspace(0.11, 0.89, 39)]
    model = streampca.fit(DATA, sample_weights=saved("\n".join(map(str, weights))))
    assert_allclose(model.mean, np.average(DATA, axis=0, weights=weights))


def test_ordinary_rows_are_seldom_doubted():
    random = np.random.default_rng(1)
    makers = [
        lambda shape: random.normal(5, 2, shape).round(3),
        lambda shape: random.lognormal(0, 1, shape).round(3),
        lambda shape: random.poisson(3, shape),
        lambda shape: random.normal(size=shape).cumsum(axis=0).round(3),
        lambda shape: np.sort(random.random(shape)).round(3),
    ]
    doubted = 0
    for number in range(500):
        values = makers[number % 5]((random.integers(2, 100), random.integers(2, 12)))
        rows = values.astype(str).tolist()
        assert not is_header(rows, has_corner=False)
        try:
            check_first_row("data", rows)
        except InputError:
            doubted += 1
    assert doubted <= 5


def test_a_title_with_quotes_loses_no_file(saved):
    table = FRAME.assign(note="x, y")
    first = saved(table[:15].to_csv(index=False), "first.csv")
    second = saved('Export of "Run B", "Run C" (raw)\n' + table[15:].to_csv(index=False))
    assert_promise(streampca.fit([first, second]), DATA)
    saved('"Export of run B\n' + FRAME[15:20].to_csv(index=False) + 'end"\n' + FRAME[20:].to_csv(index=False))
    with pytest.raises(InputError, match=r"line 1 opens a quote.*--skip-rows 1"):
        streampca.fit([first, second])


def test_a_title_as_wide_as_the_table_is_not_its_header(saved):
    text = 'Export of "Run B", "Run C" (raw)\n' + FRAME[["a", "b"]].to_csv(index=False, quoting=1)
    assert streampca.fit(saved(text)).feature_names == ("a", "b")


def test_many_rows_of_words_are_not_skipped_as_units(saved):
    with pytest.raises(InputError, match="line 2, column 'a' holds '-'"):
        streampca.fit(saved(CLEAN.replace("\n", "\n-,-,-" * 4 + "\n", 1)))


@pytest.mark.parametrize(
    "text", ["[[1,2],\n[3,4],\n[5,7]]", "<r>1,2,3</r>\n<r>4,5,7</r>\n", "1 1:0.5 2:7\n0 1:2 2:-1e-3\n"]
)
def test_other_kinds_of_text_are_not_tables(text, saved):
    with pytest.raises(InputError, match="unknown format"):
        streampca.fit([saved(CLEAN, "first.csv"), saved(text)])


def test_errors_count_the_lines_of_the_file_as_it_is(saved):
    text = 'A "title"\n\n' + CLEAN + "1,oops,3\r\n"
    with pytest.raises(InputError, match="line 44, column 'b' holds 'oops'"):
        streampca.fit(saved(text))


def test_a_long_file_that_is_rewritten(saved):
    body = CLEAN.split("\n", 1)[1]
    path = saved(CLEAN + body * 11_000 + body.replace("-", "\u2212").replace("\n", "\r\n"))
    assert path.stat().st_size > 2**23
    assert_promise(streampca.fit(path), np.tile(DATA, (11_002, 1)))


@pytest.mark.parametrize("form", ["csv", "parquet", "frame"])
@pytest.mark.parametrize(("name", "start"), [("rownames", 1), ("No", 1), ("t", 500)])
def test_a_first_column_that_counts(name, start, form, tmp_path):
    frame = FRAME.copy()
    frame.insert(0, name, range(start, start + 40))
    frame["town"] = "x"
    source = frame if form == "frame" else tmp_path / "table"
    if form != "frame":
        getattr(frame, f"to_{form}")(source, index=False)
    with pytest.raises(InputError, match=f"column '{name}' rises by 1.*--id-column"):
        streampca.fit(source)
    assert_promise(streampca.fit(source, id_column=name), DATA)
    model = streampca.fit(source, columns="*")
    assert model.feature_names == (name, "a", "b", "c")
    assert streampca.evaluate(model, source).n_samples == 40


@pytest.mark.parametrize(
    "names", [["PAR1", "PAR2", "PAR3"], ["<OPEN>", "<CLOSE>", "<VOL>"], ["{x}", "y", "z"]]
)
def test_a_header_that_starts_like_another_format(names, saved):
    assert_promise(streampca.fit(saved(FRAME.set_axis(names, axis=1).to_csv(index=False))), DATA)


@pytest.mark.parametrize(
    "ratings", [["good", "average"] * 20, ["good"] * 39 + ["average"], ["x"] * 39 + ["Total"]]
)
def test_a_last_row_that_is_only_named_like_a_summary(ratings, saved):
    assert_promise(streampca.fit(saved(FRAME.set_axis(ratings).to_csv(index_label="rating"))), DATA)


@pytest.mark.parametrize(
    ("name", "row"),
    [("All sites", DATA.sum(axis=0)), ("Average", DATA.mean(axis=0).round(2)), ("Total", 40 * DATA[0])],
)
def test_a_last_row_that_is_a_summary(name, row, saved):
    with pytest.raises(InputError, match="sums up the rows above"):
        streampca.fit(saved(FRAME.to_csv() + lines([[name, *row]]) + "\n"))


def test_a_row_that_may_be_commented_out(saved):
    path = saved(FRAME.rename(index={7: "#7"}).to_csv(index_label="key"))
    with pytest.raises(InputError, match=r"comments or samples.*--id-column key"):
        streampca.fit(path, exclude="key")
    assert_promise(streampca.fit(path, id_column="key"), DATA)


@pytest.mark.parametrize("delimiter", [",", ", ", "   "])
def test_words_for_missing_values(delimiter, saved):
    rows = [["?", "?", 1.5], [2.5, "n.d.", -99], *DATA]
    path = saved(("a,b,c\n" + lines(rows)).replace(",", delimiter))
    with pytest.raises(InputError, match="--na"):
        streampca.fit(path, missing="drop-rows")
    assert_promise(streampca.fit(path, missing="drop-rows", na=["?", "n.d."]), DATA)


def test_ids_that_look_missing_are_kept(saved, tmp_path):
    ids = ["NA", "None", "null", "N/A", "NaN", "", "?", "a\u22121", *map("k{}".format, range(32))]
    path = saved(FRAME.assign(key=ids).to_csv(index=False) + "\n")
    streampca.encode(streampca.fit(DATA), path, tmp_path / "codes", id_column="key", na="?")
    assert list(read(tmp_path / "codes", "key")) == ids


@pytest.mark.parametrize(("name", "other"), [("a\\b[1].csv", "a/b[1].csv"), ("a\\*.csv", "a/x.csv")])
def test_a_name_with_a_backslash(name, other, saved):
    saved((FRAME * 2).to_csv(index=False), other)
    assert_promise(streampca.fit(saved(CLEAN, name)), DATA)


def test_the_command_takes_the_options(saved, tmp_path):
    text = b"\x01\xe9 1,2,3\n4:5:6\n" + (CLEAN + "?,1,2\n3,-9999.0,4\n").replace(",", ":").encode()
    arguments = ["fit", saved(text), "-k", 3, "-o", tmp_path / "model", "--missing", "drop-rows"]
    assert "--format" in command(*arguments, status=2).stderr
    options = ["--format", "csv", "--delimiter", ":", "--skip-rows", 2, "--na", "?", "--fill-value", -9999]
    command(*arguments, *options)
    assert_promise(streampca.load(tmp_path / "model"), DATA)


@pytest.mark.parametrize(("delimiter", "written"), [("tab", "\t"), ("whitespace", " \t "), (" ", " ")])
def test_named_delimiters(delimiter, written, saved):
    model = streampca.fit(saved(CLEAN.replace(",", written)), delimiter=delimiter)
    assert_allclose(model.mean, DATA.mean(axis=0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "excel"}, "must be one of"),
        ({"format": "parquet"}, "can't be read"),
        ({"delimiter": ";;"}, "one ASCII character"),
        ({"skip_rows": -1}, "0 or more"),
        ({"skip_rows": 99}, "has only 41 lines"),
        ({"fill_value": "?"}, "use --na"),
    ],
)
def test_bad_options(options, message, saved):
    with pytest.raises(InputError, match=message):
        streampca.fit(saved(CLEAN), **options)


def test_options_that_apply_to_no_input(tmp_path):
    FRAME.to_parquet(tmp_path / "table")
    with pytest.raises(InputError, match="for CSV files, but no input is one"):
        streampca.fit(tmp_path / "table", na="-999")
    with pytest.raises(InputError, match="for files"):
        streampca.fit(DATA, format="npy")
