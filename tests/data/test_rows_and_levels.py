"""Every data row of a file is used, or the refusal names it, and levels neither merge nor split."""

import gzip
import re
import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from itercast.data import read_curves, read_rows, read_samples
from itercast.data.encoding import Columns
from itercast.data.reading import read_for_model, read_regression
from itercast.fit import fit, read_fit


@pytest.fixture
def write(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return tmp_path / "table.csv"

    return write


@pytest.fixture
def houses(itercast):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"area": rng.normal(100, 30, 200), "zone": rng.choice(["NA", "EU", "AS"], 200)})
    table["side"] = rng.choice(["u", "v"], 200)
    table["y"] = (table.area + 20 * (table.zone == "EU")) * np.where(table.side == "u", 1, 2)
    table.to_csv("all.csv", index=False)
    return table


@pytest.mark.parametrize("first", [",EU,u", "NA,XX,w", "fehlt,EU,u", "-,XX,w", "$80,EU,u", "?,,", ",,u"])
@pytest.mark.parametrize("rest", ["", "80,EU,v\n90,AS,u\n"])
def test_apply_never_takes_a_first_row_with_gaps_for_units(itercast, houses, write, first, rest):
    itercast("fit", "all.csv", "--x", "area,zone", "--z", "side", "--save", "fit.csv")
    done = itercast("apply", "fit.csv", write(f"area,zone,side\n{first}\n{rest}"))
    assert (done.returncode, done.stdout) == (2, "")
    assert "line 2" in done.stderr


@pytest.mark.parametrize("first", ["$1,$2,$3", "1%,2%,3%", "NA,n/a,?", "err,err,err", ",,1", "1.5", "3,abc,2"])
@pytest.mark.parametrize("header", ["", "a,b,c\n", ",b,c\n", "Title\n\na,b,c\n"])
def test_a_first_row_of_amounts_or_gaps_is_no_header_and_no_title(write, first, header):
    with pytest.raises(ValueError, match=f"line {header.count(chr(10)) + 1}\\b"):
        read_rows(write(f"{header}{first}\n4,2.5,6\n7,8,1\n"))


@pytest.mark.parametrize("units", ["m2,,EUR", "[m²],-,[€]", "furlongs,,guineas", "sq ft,text,$", ",,kg", "mm,,mm"])
def test_a_true_row_of_units_is_passed_over(write, units):
    X, y, _ = read_regression(write(f"area,zone,y\n{units}\n80,EU,1\n90,AS,2\n"))
    assert (X.area.tolist(), X.zone.tolist(), y.tolist()) == ([80, 90], ["EU", "AS"], [1, 2])


@pytest.mark.parametrize(
    "names",
    [
        [400.5, 402.5, 404.5, 406.5],
        [0, 1],
        [0.1, 0.2, 0.3],
        [1043, 877, 2210],
        [1, 2, 4, 8],
        [400, 402, "y"],
        ["2024-01-01", "2024-02-01"],
    ],
)
def test_a_header_of_numbers_is_refused_until_the_user_decides(write, names):
    values = np.random.default_rng(0).normal(size=(300, len(names)))
    file = write(pd.DataFrame(values, columns=names).to_csv(index=False))
    with pytest.raises(ValueError, match=r"line 1 .*--header"):
        read_rows(file)
    np.testing.assert_array_equal(read_rows(file, header=True)[0], values)


@pytest.mark.parametrize("width", [1, 2, 3, 4, 30])
@pytest.mark.parametrize("law", ["standard_normal", "standard_exponential", "random"])
def test_rows_without_a_header_are_all_read(write, width, law):
    for seed in range(5):
        values = getattr(np.random.default_rng(seed), law)((3 + 9 * seed, width))
        file = write(pd.DataFrame(values).to_csv(index=False, header=False))
        np.testing.assert_array_equal(read_rows(file)[0], values)
    assert len(read_rows(write("1,2,3\n4,5,6\n"))[0]) == 2


@pytest.mark.parametrize("rows_above", [0, 20_000])
def test_bytes_that_do_not_decode_are_refused(write, rows_above):
    file = write("x,z,y\n" + "Hof,1,2\n" * rows_above + "Höfe,1,2\nHüfe,3,4\n", "cp1252")
    with pytest.raises(ValueError, match="--encoding"):
        read_samples(file)
    assert read_samples(file, encoding="cp1252").X["x"].tolist()[-2:] == ["Höfe", "Hüfe"]


def test_composed_and_decomposed_accents_are_alike(write):
    apart = unicodedata.normalize("NFD", "café")
    X = read_samples(write(f"{apart},z,y\ncafé,1,2\n{apart},3,4\nthé,5,6\n"), x="café").X
    assert X["café"].cat.categories.tolist() == ["café", "thé"]
    columns = Columns.of("X", pd.DataFrame({apart: ["café", apart, "thé"]}))
    np.testing.assert_array_equal(columns.encode(X), [[1, 0], [1, 0], [0, 1]])
    np.testing.assert_array_equal(Columns("X", ["café"] * 2, [apart, "thé"]).encode(X), [[1, 0], [1, 0], [0, 1]])


def test_a_code_is_one_level_throughout_a_long_file(write):
    file = write("g,z,y\n" + "01,1,2\n02,1,2\n" * 150_000 + "A1,1,2\n")
    assert read_samples(file, x="g", categories="g").X["g"].cat.categories.tolist() == ["01", "02", "A1"]


def test_a_code_is_found_whether_or_not_its_new_column_looks_like_numbers(write):
    columns = Columns.of("X", read_regression(write("g,y\n1.0,1\n1.10,2\nA,3\n"), categories="g")[0])
    (X,) = read_for_model(write("g\n1.10\n1.0\n"), [columns])
    np.testing.assert_array_equal(columns.encode(X), [[0, 1, 0], [1, 0, 0]])


@pytest.mark.parametrize("last", ["1", "1'000"])
def test_leading_zeros_cost_a_number_no_digits(write, last):
    assert read_rows(write(f"a\n0.000000000000000012345\n{last}\n"))[0][0, 0] == 1.2345e-17


def test_a_comma_that_first_appears_late_is_not_guessed(write):
    top = "a;b\n" + "5;2\n" * 100
    assert read_rows(write(top + "1,500;2\n2,5;2\n"))[0][-2:, 0].tolist() == [1.5, 2.5]
    with pytest.raises(ValueError, match="'1,500' on line 102 may mark"):
        read_rows(write(top + "1,500;2\n"))


def test_a_gap_in_a_table_of_one_column_is_not_an_empty_row(write):
    assert len(read_rows(write("a\n1\n\n2\n"))[0]) == 2
    with pytest.raises(ValueError, match="line 3, column 'a' is empty"):
        read_rows(write(pd.DataFrame({"a": [1, None, 2]}).to_csv(index=False)))


def test_a_very_wide_table_may_have_a_column_of_ids(write):
    table = pd.DataFrame(np.ones((3, 1200)), ["a", "b", "c"]).add_prefix("x").rename_axis("id")
    assert read_rows(write(table.to_csv()))[0].shape == (3, 1200)


def test_a_level_named_average_is_not_a_row_of_totals(write):
    assert len(read_regression(write("quality,y\naverage,1\ngood,2\naverage,3\n"))[1]) == 3


def test_a_gzipped_table_reads_like_the_plain_one(tmp_path):
    (file := tmp_path / "rows.csv.gz").write_bytes(gzip.compress(b"Title\na,b\n1,2\n3,4\n"))
    assert read_rows(file)[0].tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    "text", ["zone,side\nEU,v\nNA,u\n", "New rows\n\nside;zone;town\nv;EU;Rome 2\nu;NA;New York\n"]
)
def test_a_table_of_nothing_but_categories_can_be_applied(itercast, houses, write, text):
    itercast("fit", "all.csv", "--x", "zone", "--z", "side", "--save", "fit.csv")
    expected = read_fit("fit.csv").predict([["EU"], ["NA"]], [["v"], ["u"]])
    assert [*map(float, itercast("apply", "fit.csv", write(text)).stdout.split()[1:])] == pytest.approx(expected)
    assert "'XX', a level that the fit lacks, at line" in " ".join(
        itercast("apply", "fit.csv", write(text.replace("NA", "XX"))).stderr.split()
    )


def test_one_column_of_levels_with_spaces_is_one_column(write):
    columns = Columns("X", ["town"] * 2, ["New York", "San Jose"])
    assert read_for_model(write("town\nNew York\nSan Jose\n"), [columns])[0].town.tolist() == columns.levels


def test_a_model_without_names_never_takes_a_first_row_for_the_header(write):
    columns = Columns.of("X", np.ones((1, 2)))
    with pytest.raises(ValueError, match="first line looks like data"):
        read_for_model(write("1.5,2\n3,4\n"), [columns])
    assert read_for_model(write("1,0\n3,4\n"), [columns])[0].to_numpy().tolist() == [[4, 3]]


def test_text_for_y_gets_advice_that_works(itercast, houses, write):
    for more in [], ["--categories", "zone"]:
        message = itercast("fit", "all.csv", "--x", "area", "--z", "side", "--y", "zone", *more).stderr
        assert "another --y" in " ".join(message.split())
    assert read_regression("all.csv", y="zone")[1].tolist() == houses.zone.tolist()
    file = write("x,y\n" + "1,2\n3,4\n" * 10 + "5,4o\n")
    with pytest.raises(ValueError, match=r"line 22, column 'y' holds '4o'.*--categories"):
        read_regression(file)
    assert {*read_regression(file, categories="y")[1]} == {*read_regression(file, labels=True)[1]} == {"2", "4", "4o"}


def test_several_outputs_must_be_asked_for(write):
    file = write("x,y_true,y_old\n1,2,3\n4,5,6\n")
    with pytest.raises(ValueError, match="picks"):
        read_regression(file)
    assert read_regression(file, y="y_true,y_old")[1].shape == read_regression(file, y="y*")[1].shape == (2, 2)


def test_numbered_columns_are_matched_by_their_numbers(tmp_path):
    X, Z = map(pd.DataFrame, np.random.default_rng(0).normal(size=(2, 200, 4)))
    result = fit(X, Z, X[0] * Z[0], rng=0)
    result.save(tmp_path / "fit.csv")
    for model in result, read_fit(tmp_path / "fit.csv"):
        np.testing.assert_allclose(model.predict(X[[3, 2, 1, 0]], Z), X[0] * Z[0], atol=1e-9)


GAPS = "", "NA", "n/a", "?", "-", "missing", "#N/A", "$5", "oops"
LEVELS = "01", "02", "1", "A1", "1.10", "1.1", "NA", "café", unicodedata.normalize("NFD", "café"), "New York", "m"


@settings(max_examples=50, phases=[Phase.explicit, Phase.generate])
@given(
    rows=st.sampled_from([1, 2, 3, 7, 61, 400]),
    seed=st.integers(0, 1000),
    levels=st.lists(st.sampled_from(LEVELS), min_size=1, max_size=4),
    spelling=st.sampled_from(["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y", "%d/%m/%y %H:%M"]),
    order=st.permutations(["step", "size", "code", "day", "y"]),
    separator=st.sampled_from(",;\t"),
    title=st.sampled_from(["", "Results of 2024\n\n"]),
    gap=st.none() | st.tuples(st.sampled_from([0, 0.5, 1]), st.sampled_from(GAPS), st.integers(1, 7)),
)
@example(140_000, 0, ["01", "02", "A1"], "%d.%m.%Y", ["step", "size", "code", "day", "y"], ",", "", None)
def test_a_reader_gives_the_frame_that_was_written_or_names_the_fault(
    tmp_path, rows, seed, levels, spelling, order, separator, title, gap
):
    rng = np.random.default_rng(seed)
    days = pd.date_range("2023-12-20", periods=50)
    chosen = rng.integers(len(days), size=rows)
    frame = pd.DataFrame({"step": np.arange(rows) * 1.0, "size": rng.normal(size=rows), "y": rng.normal(size=rows)})
    frame["code"] = [
        *rng.choice(levels[:-1] or levels, rows - 1),
        levels[-1],
    ]  # A level may come late.
    frame["day"] = days[chosen]
    written = frame.assign(day=days.strftime(spelling)[chosen])[order].astype(object)
    spoiled = []
    if gap:
        row = round(gap[0] * (rows - 1))
        spoiled = [name for bit, name in enumerate(["size", "y", "day"]) if gap[2] >> bit & 1]
        written.loc[row, spoiled] = gap[1]
    file = tmp_path / "table.csv"
    file.write_text(title + written.to_csv(index=False, sep=separator, lineterminator="\n"), encoding="utf-8")
    frame["code"] = frame["code"].str.normalize("NFC")
    model = Columns("X", ["size", "day", "code"], [None, None, "any"], times=["day"])
    readers = [
        lambda: read_samples(file, x="size,day,code", z="step", categories="code").X,
        lambda: read_regression(file, categories="code")[0],
        lambda: read_for_model(file, [model], y="y")[0],
        lambda: pd.DataFrame(read_rows(file, columns="size,y")[0], columns=["size", "y"]),
        lambda: read_curves(file).to_dataframe().filter(["y"]).dropna().reindex(frame.index),
    ]
    for reader in readers:
        try:
            found = reader()
        except ValueError as error:
            is_ambiguous = "cannot be told apart" in str(error) and rows < 61
            names_the_gap = gap and re.search(rf"line {row + 2 + title.count(chr(10))}\b", str(error))
            names_the_column = rows == 1 and any(repr(name) in str(error) for name in spoiled)
            names_the_column |= reader is readers[-1] and "'code'" in str(error)  # Curves cannot mark a category.
            assert is_ambiguous or names_the_gap or names_the_column, error  # noqa: PT017
            continue
        assert len(found) == rows
        for name in found:
            if name not in spoiled:
                assert found[name].tolist() == frame[name].tolist()
            else:  # A curve may have gaps, and a table's only cell in a column may be a level.
                assert found[name].isna().sum() == 1 or found[name].tolist() == [gap[1]]
