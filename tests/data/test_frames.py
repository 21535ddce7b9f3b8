"""polars, Arrow and Parquet give what pandas and CSV give, and float32 stays float32."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from itercast.data import read_rows, read_samples
from itercast.data.reading import read_regression
from itercast.fit import fit
from itercast.problems.rows.preparation import PreparedColumns
from itercast.support import checks

KINDS = {"polars": pl.from_pandas, "arrow": pa.Table.from_pandas}


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"a": rng.normal(size=200), "zone": rng.choice(["NA", "EU"], 200), "flag": np.arange(200) > 50}
    )
    table["code"] = pd.Categorical(rng.choice(["01", "1"], 200))
    table["day"] = pd.date_range("2024-01-01", periods=200)
    return table


def prepared(X):
    columns = PreparedColumns.of(X, None, intercept=True)
    matrices = columns.encode(X, None)
    return columns.standardised_on(matrices).prepare(matrices)[0]


@pytest.mark.parametrize("kind", KINDS)
def test_other_frames_are_fitted_like_pandas(table, kind):
    y = (table.a + (table.zone == "EU")) * table.flag
    other = KINDS[kind](table)
    result = fit(other, other.select(["flag"]), KINDS[kind](y.to_frame("y"))["y"], intercept=True, rng=0)
    assert result.names[0] == ["a", "zone=EU", "zone=NA", "flag", "code=01", "code=1", "day", "(intercept)"]
    np.testing.assert_allclose(result.predict(other.select([*table][::-1]), table), y, atol=1e-8)
    np.testing.assert_array_equal(prepared(other), prepared(table))
    with pytest.raises(ValueError, match="empty at row 3"):
        prepared(KINDS[kind](table.assign(zone=table.zone.mask(table.index == 3))))


def test_parquet_reads_like_csv(table, tmp_path):
    table = table.assign(y=table.a**2).iloc[[5, 3, *range(10, 200)]]
    table.to_csv(tmp_path / "table.csv")
    table.to_parquet(tmp_path / "table.parquet")
    X, y, _ = read_regression(tmp_path / "table.parquet")
    np.testing.assert_array_equal(prepared(X), prepared(read_regression(tmp_path / "table.csv", categories="code")[0]))
    np.testing.assert_array_equal(y, table.y)
    table.assign(a=table.a.mask(table.index == 3)).to_parquet(tmp_path / "table.parquet")
    with pytest.raises(ValueError, match=r"row 1 \(counting from 0\), column 'a' is empty"):
        read_samples(tmp_path / "table.parquet", x="a", z="zone")
    (tmp_path / "table.parquet").write_text("a,b\n1,2\n")
    with pytest.raises(ValueError, match="cannot read"):
        read_rows(tmp_path / "table.parquet")


@pytest.mark.parametrize("dtype", [pl.List(pl.Float32), pl.Array(pl.Float32, 3)])
def test_a_column_of_embeddings_stays_float32(tmp_path, dtype):
    values = np.random.default_rng(0).normal(size=(20, 3)).astype(np.float32)
    frame = pl.DataFrame({"e": pl.Series(values.tolist(), dtype=dtype), "y": ["cat", "dog"] * 10})
    frame.write_parquet(tmp_path / "table.parquet")
    X, y, _ = read_regression(tmp_path / "table.parquet")
    assert ([*X], y.tolist()) == (["e_0", "e_1", "e_2"], frame["y"].to_list())
    for given in X, frame.select("e"), frame.select("e").to_pandas(), values, X.assign(flag=True, zone=y):
        assert prepared(given).dtype == np.float32
        np.testing.assert_allclose(prepared(given)[:, :3], prepared(values.astype(float))[:, :3], atol=1e-6)
    assert prepared(X.assign(count=2**40 + 1)).dtype == np.float64


@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame])
def test_a_table_of_8192_columns_may_fill_half_the_memory_limit(monkeypatch, wrap):
    X = wrap(np.random.default_rng(0).random((2000, 8192), np.float32))
    size = 4 * X.size
    monkeypatch.setattr(checks, "MAX_BYTES", 2 * size)
    tracemalloc.start()
    prepared(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.6 * size
    monkeypatch.setattr(checks, "MAX_BYTES", size)
    with pytest.raises(ValueError, match="over the limit"):
        prepared(X)
    with pytest.raises(ValueError, match="at most 8,192 columns"):
        prepared(np.ones((1, 8193)))
