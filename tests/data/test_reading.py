import re

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from itercast.data import read_rows, read_samples

CLEAN = "id,x1,x2,xylophone,z1,y\na,1.5,-2,p,1200.25,0.5\nb,3e-2,4,q,6,7\nc,8,9,r,10,11\n"
VALUES = [[1.5, -2, 1200.25, 0.5], [0.03, 4, 6, 7], [8, 9, 10, 11]]


def read(tmp_path, text, **options):
    (tmp_path / "data.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return np.column_stack(read_samples(tmp_path / "data.csv", **options)[:3])


@given(
    separator=st.sampled_from([",", ";", "\t", "|", ", "]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    above=st.sampled_from(["", "\ufeff", "Results, 2026\n\n", '"Two\nlines"\n', "Trial 3\nExported,12\n,,,,,\n"]),
    flags=st.sets(st.sampled_from(["comma", "quotes", "upper", "gaps", "trailing", "grouped", "minus"])),
)
def test_a_table_as_people_save_it_reads_like_the_clean_one(tmp_path, separator, newline, above, flags):
    text = CLEAN.replace("1200", "1'200") if "grouped" in flags else CLEAN
    text = text.replace("-2,p", "−2,p") if "minus" in flags else text
    rows = [line.split(",") for line in (text.upper() if "upper" in flags else text).splitlines()]
    rows = [[cell.replace(".", ",") for cell in row] for row in rows] if "comma" in flags else rows
    quote = "quotes" in flags or ("comma" in flags and "," in separator)
    lines = [
        separator.join(f'"{cell}"' if quote else cell for cell in row) + separator * ("trailing" in flags)
        for row in rows
    ]
    gap = f"\n\n{separator * 5}\n" if "gaps" in flags else "\n"
    np.testing.assert_array_equal(
        read(tmp_path, (above.replace(",", separator) + gap.join(lines)).replace("\n", newline)), VALUES
    )


@given(
    separator=st.sampled_from(",;\t "),
    title=st.lists(st.sampled_from(["", "a", '"a"', '"a,"', ' "a, b,"', '""']), max_size=4),
)
@example(separator=",", title=["", '"a,"'])
def test_quotes_in_a_title_never_cost_a_row(tmp_path, separator, title):
    text = ",".join(title) + '\n"x","z","y","w","v"\n1,2,3,4,5\n4,5,6,7,8\n7,8,9,1,2\n'
    assert read(tmp_path, text.replace(",", separator))[:, 2].tolist() == [3, 6, 9]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace(",4,", ",,"), "line 3, column 'x2' is empty"),
        ("Title\n" + CLEAN.replace(",10,", ",n/a,"), "line 5, column 'z1' holds 'n/a'"),
        (CLEAN.replace("1.5,-2,p,1200.25", "?,?,p,?"), "line 2, column 'x1' holds '?'"),
        (CLEAN.replace(",11", ""), "line 4, column 'y' is empty"),
        (CLEAN.replace(",7", ",7,1"), "line 3 has more cells"),
        (CLEAN.replace("x2", "X1"), "'x1' appears twice"),
        (CLEAN.replace("z1", "w1"), "no column for Z is named or starts with 'z'"),
        (CLEAN + "Total,9.53,11,,1216.25,18.5\n", "line 5 is a row of 'Total'"),
        ("x1;z1;y\n1,234;2;3\n", "'1,234' on line 2 may mark decimals or thousands"),
        ("1,2,3\n4,5,7\n"[::-1], "the header has '7', '5', '4'"),
        (CLEAN.encode("utf-16"), "give its encoding"),
        (CLEAN.replace(",p,", ',",').replace(",r,", ',",'), "on line 2 is not closed"),
        ("", "no rows"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read(tmp_path, text)


def test_a_long_column_that_turns_to_grouped_digits_late_keeps_its_early_numbers(tmp_path):
    values = read(tmp_path, "x1;z1;y\n" + "1,234;0,5;3\n" * 400_000 + "1.000,5;2;3\n")
    assert values[[0, -1], 0].tolist() == [1.234, 1000.5]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_table_large_enough_to_be_read_in_parts_keeps_every_row_and_its_line_numbers(tmp_path, newline):
    rows = [f"{i}.000000001,-{i}.000000002,{i}" for i in range(400_000)]
    rows[300_000] += newline
    text = newline.join(["Title", "", "x1,z1,y", "", *rows])
    np.testing.assert_array_equal(read(tmp_path, text)[:, 2], np.arange(400_000))
    for cell in ("n/a", "True"):
        with pytest.raises(ValueError, match=f"line 400006, column 'z1' holds '{cell}'"):
            read(tmp_path, f"{text}{newline}1,{cell},2")
    with pytest.raises(ValueError, match="line 400006"):
        read(tmp_path, f"{text}{newline}1,2,3,4")


def test_a_long_row_is_refused_where_it_opens_a_part(tmp_path):
    rows = [",".join(["1.5"] * (1000 + (i == 1024))) for i in range(1030)]
    (file := tmp_path / "rows.csv").write_text("\n".join(rows))
    with pytest.raises(ValueError, match="line 1025"):
        read_rows(file)


def test_a_wide_table_is_found_below_many_empty_rows(tmp_path):
    values = np.random.default_rng(0).normal(size=(20, 5001)).round(3)
    lines = [",".join(map(str, row)) for row in [[f"{'xz'[i // 2500]}{i}" for i in range(5000)] + ["y"], *values]]
    np.testing.assert_array_equal(read(tmp_path, "\n".join(["Title", *["," * 5000] * 12, *lines])), values)


def test_options_settle_what_is_ambiguous(tmp_path):
    assert read(tmp_path, "x1;z1;y\n1,234;2;3\n", decimal=",")[0, 0] == 1.234
    assert read(tmp_path, "x1;z1;y\n1,234;2;3\n", decimal=".")[0, 0] == 1234
    np.testing.assert_array_equal(
        read(tmp_path, CLEAN.encode("utf-16"), encoding="utf-16", x="x2,x1"), np.array(VALUES)[:, [1, 0, 2, 3]]
    )


@pytest.mark.parametrize(
    "text",
    ["5 2.5\n3 4\n", "a,b\n5,2.5\n3,4\n", ",a,b,note\n0,5,2.5,x\n1,3,4,y\n", "Title\n5;2,5\n3;4", "# a b\n5 2.5\n3 4"],
)
def test_rows_need_no_header_and_skip_an_index_and_words(tmp_path, text):
    (tmp_path / "rows.txt").write_text(text)
    np.testing.assert_array_equal(read_rows(tmp_path / "rows.txt")[0], [[5, 2.5], [3, 4]])


@pytest.mark.parametrize(
    "text",
    [
        '"x1" "z1" "y"\n"1" 1.5 -2 3\n"7" 4 5 6.5\n',
        "x1\tz1\ty\nfirst\t1.5\t-2\t3\nsecond\t4\t5\t6.5\n",
        "name, date, x1, z1, y\nsite 0, 2024-01-01, 1.5, -2, 3\nsite 1, 2024-01-02, 4, 5, 6.5\n",
        "x1,z1,y\nm,m,m kg\n1.5,-2,3\n4,5,6.5\n",
        "Title\nx1;z1;y\n[m];1/s;%\n\n1,5;-2;3\n4;5;6,5\n",
        "x1 z1 y\n1.5D+00 -2.0d0 0.3D+01\n4.0D+00 5.0D+00 65.0D-01\n",
    ],
)
def test_row_names_spaces_units_and_fortran_numbers_change_nothing(tmp_path, text):
    np.testing.assert_allclose(read(tmp_path, text), [[1.5, -2, 3], [4, 5, 6.5]], rtol=1e-15)
    np.testing.assert_allclose(read_rows(tmp_path / "data.csv")[0], [[1.5, -2, 3], [4, 5, 6.5]], rtol=1e-15)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x1,z1,y\n1,2,3,4\n2,5,6,7\n", "more cells than the header"),
        ("x1,z1,y\nNA,NA,NA\n4,5,6\n", "line 2, column 'x1' holds 'NA'"),
        ("x1,z1,y\n$1,$1,$1\n4,5,6\n7,8,9\n", "line 2, column 'x1' holds '$1'"),
        ("x1,z1,y\n5%,2,3\n7%,5,6\n", "line 2, column 'x1' holds '5%'"),
    ],
)
def test_data_is_never_taken_for_row_names_or_units_nor_left_out(tmp_path, text, message):
    (tmp_path / "data.csv").write_text(text)
    with pytest.raises(ValueError, match=re.escape(message)):
        read_rows(tmp_path / "data.csv")


def test_true_and_false_are_one_and_zero(tmp_path):
    expected = [[1, 0, 3, 4], [0, 1, 5, 6]]
    np.testing.assert_array_equal(read(tmp_path, "x1,x2,z1,y\nTrue,FALSE,3,4\n\nFalse,TRUE,5,6\n"), expected)
    np.testing.assert_array_equal(read_rows(tmp_path / "data.csv")[0], expected)


def test_a_header_from_numpy_keeps_its_first_column(tmp_path):
    np.testing.assert_array_equal(read(tmp_path, "# x1,x2,z1,y\n1.5,2,3,4\n"), [[1.5, 2, 3, 4]])


def test_rows_are_never_silently_taken_for_names_or_titles_nor_the_reverse(tmp_path):
    (file := tmp_path / "rows.csv").write_text("name,2019,2020,2021\na,5,2,7\nb,1,1,0\n")
    with pytest.raises(ValueError, match=r"line 1 is unlike.*--header"):
        read_rows(file)
    assert [len(read_rows(file, header=header)[0]) for header in (True, False)] == [2, 3]
    file.write_text("1.5,NA,NA\n2.5,3,1\n4,5,2\n")
    with pytest.raises(ValueError, match="line 1, column '2' holds 'NA'"):
        read_rows(file)


def test_arrays_are_found_in_any_case_mapped_and_never_unpickled(tmp_path):
    arrays = {"X": np.eye(3), "z": np.ones((3, 2)), "Y": np.arange(3)}
    np.savez_compressed(tmp_path / "data.npz", **arrays)
    for name, array in arrays.items():
        np.save(tmp_path / name, array)
    for path in (tmp_path / "data.npz", tmp_path):
        np.testing.assert_equal(read_samples(path)[:3], tuple(arrays.values()))
    assert isinstance(read_samples(tmp_path).X, np.memmap)
    np.savez(tmp_path / "data.npz", **arrays | {"X": np.array([{}])})
    np.save(tmp_path / "X", np.array([{}]))
    for path in (tmp_path / "data.npz", tmp_path):
        with pytest.raises(ValueError, match=r"(?i)object"):
            read_samples(path)
