"""A date or a time is one number, however it is spelt."""

import io

import numpy as np
import pandas as pd
import pytest

from itercast.data import read_rows
from itercast.data.encoding import Columns
from itercast.data.reading import read_regression
from itercast.fit import fit, read_fit

TIMES = pd.Series(pd.date_range("2023-11-28 09:05:07", periods=40, freq="53h"))
DATES = (
    "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y", "%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y", "%d/%m/%y",
    "%d-%m-%Y", "%d-%b-%y", "%d%b%Y", "%d %B %Y", "%b %d, %Y", "%A, %B %d, %Y", "%Y年%m月%d日",
)  # fmt: skip
WITH_CLOCKS = (
    "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.000Z", "%Y%m%dT%H%M%S", "%m/%d/%Y %I:%M:%S %p", "%d.%m.%Y, %H:%M:%S",
    "%a, %d %b %Y %H:%M:%S GMT", "%a %b %d %H:%M:%S %Y", "%Y-%m-%d %H:%M:%S UTC",
)  # fmt: skip


def days(times):
    return (times - pd.Timestamp(0)) / pd.Timedelta(days=1)


def encoded(cells):
    frame = pd.DataFrame({"when": cells})
    return Columns.of("X", frame).encode(frame)


@pytest.mark.parametrize("spelling", [*DATES, *WITH_CLOCKS])
@pytest.mark.parametrize("separator", ",;")
def test_every_usual_spelling_gives_the_same_number(tmp_path, spelling, separator):
    expected = days(TIMES.dt.normalize() if spelling in DATES else TIMES)
    table = pd.DataFrame({"when": TIMES.dt.strftime(spelling), "y": np.arange(40) / 8})
    table.to_csv(file := tmp_path / "table.csv", index=False, sep=separator, decimal=",."[separator == ","])
    for found in encoded(table.when), encoded(read_regression(file)[0].when), read_rows(file, columns="when")[0]:
        np.testing.assert_allclose(found, expected.to_frame(), rtol=1e-14)
    assert read_rows(file)[1] == ["y"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (TIMES, days(TIMES)),
        (TIMES.astype(object), days(TIMES)),
        (TIMES.dt.tz_localize("UTC").dt.tz_convert("Etc/GMT+5"), days(TIMES)),
        (TIMES.dt.date, days(TIMES) // 1),
        (TIMES.dt.to_period("D"), days(TIMES) // 1),
        (TIMES.dt.time, days(TIMES) % 1),
        (TIMES - TIMES[0], np.arange(40) * 53 / 24),
        ((TIMES - TIMES[0]).astype(str), np.arange(40) * 53 / 24),
        (["12:00 AM", "6:00 pm", "06:00"], [0, 0.75, 0.25]),
        (["2 Jan 1970 05:30 +05:30", "1970-01-01T18:00-0600", "January 3rd, 1970"], [1, 1, 2]),
        (["1970-01", "1970-02", "Mar 1970"], [0, 31, 59]),
        (["1/1/1970", "2/2/1970"], [0, 32]),
    ],
)
def test_types_offsets_and_times_of_day_are_in_days(cells, expected):
    np.testing.assert_allclose(encoded(cells)[:, 0], expected, atol=1e-9)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/01/2024", "01/02/2024"], "cannot be told apart: '01/02/2024' at row 1"),
        (["24/01/15", "24/02/28"], "cannot be told apart"),
        (["13/01/2024", "14/01/2024", "01/15/2024"], "'01/15/2024' at row 2"),
        (["2024-01-31", "2024-02-31", "2024-03-31"], "'2024-02-31' at row 1"),
        (["2024-01-31", "10:30"], "'10:30' at row 1"),
        (["2024-01-31", None], "empty at row 1"),
    ],
)
def test_a_doubtful_date_is_refused_by_its_row(cells, message):
    with pytest.raises(ValueError, match=message):
        encoded(cells)


def test_names_of_months_and_versions_stay_categories():
    assert encoded(["May", "June"]).shape == encoded(["v1.2.10", "v1.3.11"]).shape == (2, 2)


@pytest.mark.parametrize("name", ["fit.csv", "fit.npz"])
def test_a_saved_fit_takes_its_dates_in_any_spelling_but_not_as_other_numbers(itercast, name):
    table = pd.DataFrame({"when": TIMES.dt.normalize(), "z": np.random.default_rng(0).normal(size=40)})
    y = (days(table.when) - 19_700) * table.z
    fit(table[["when"]], table[["z"]], y, intercept=True, rng=0).save(name)
    table.assign(when=table.when.dt.strftime("%d.%m.%Y")).to_csv("new.csv")
    np.testing.assert_allclose(
        pd.read_csv(io.StringIO(itercast("apply", name, "new.csv").stdout)).predicted, y, atol=1e-6
    )
    table.assign(when=table.when.dt.strftime("%Y%m%d")).to_csv("new.csv")
    assert "line 2" in " ".join(itercast("apply", name, "new.csv").stderr.split())
    with pytest.raises(ValueError, match="not a number"):
        read_fit(name).predict(table, table.assign(z=table.when))
