import json
import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

from benchmarks.least_squares import converged, planted
from itercast.fit import StreamingFit, fit


def error(result, truth):
    return np.sum((np.outer(result.mu, result.nu) - truth) ** 2)


@pytest.mark.parametrize(
    ("d", "d_tilde", "noise", "scale", "correlated"),
    [
        (30, 30, 0.01, 1e3, False),
        (10, 40, 1, 1e-3, False),
        (25, 15, 0.1, 1, True),
        (30, 20, 1, 1e3, True),
        (130, 130, 0.3, 1, False),
    ],
)
def test_defaults_come_close_to_least_squares(d, d_tilde, noise, scale, correlated, seed):
    rng, errors = np.random.default_rng(seed), []
    for _ in range(3 if d > 100 else 15):
        X, Z, y, truth = planted(rng, 100 * max(d, d_tilde), d, d_tilde, noise, scale, correlated)
        result = fit(X, Z, y, rng=rng)
        actual = np.mean((result.predict(X, Z) - np.einsum("ij,ij->i", X @ truth, Z)) ** 2)
        errors.append(
            (
                error(result, truth) / np.sum((converged(X, Z, y, result.nu) - truth) ** 2),
                result.predicted_error / actual,
            )
        )
        assert result.sigma == pytest.approx(noise * scale, rel=0.1)
        assert result.settings["whitened"] == [d <= 128] * 2
        assert result.concerns == []
    excess, predicted = np.median(errors, axis=0)
    assert excess < 1.5
    assert 0.7 < predicted < 1.7


def test_noiseless_rows_sorted_by_y_are_fitted_to_rounding_and_left_unchanged(seed):
    X, Z, y, truth = planted(np.random.default_rng(seed), 1000, 10, 12, 0)
    data = [part[np.argsort(y)] for part in (X, Z, y)]
    assert error(fit(*data, rng=seed), truth) < 1e-24
    np.testing.assert_array_equal(data[0], X[np.argsort(y)])


def test_one_nearly_collinear_pair_among_many_columns_is_whitened(seed):
    X, Z, _, truth = planted(np.random.default_rng(seed), 15_000, 150, 150, 0)
    X[:, 1] = X[:, 0] + 0.05 * X[:, 1]
    result = fit(X, Z, np.einsum("ij,ij->i", X @ truth, Z), rng=seed)
    assert result.settings["whitened"] == [True, False]
    assert error(result, truth) < 1e-18


def test_constant_zero_and_collinear_columns(seed):
    X, Z, _, truth = planted(np.random.default_rng(seed), 2000, 6, 5, 0)
    X[:, 0], X[:, 1], X[:, 5] = 1, 0, X[:, 3] - 2 * X[:, 4]
    y = np.einsum("ij,ij->i", X @ truth, Z)
    frame = pd.DataFrame(X, columns=list("abcdef"))
    result = fit(frame, Z, y, rng=seed)
    np.testing.assert_allclose(result.predict(frame.iloc[:, ::-1], Z), y, atol=1e-9)
    np.testing.assert_allclose(result.predict(X, Z), y, atol=1e-9)
    assert result.notes[0].startswith("The columns b, d, e, f of X are zero or collinear")


def test_what_the_user_fixes_is_used(seed):
    X, Z, y, truth = planted(np.random.default_rng(seed), 5000, 30, 30, 0.2, 50)
    free, fixed = fit(X, Z, y, rng=seed), fit(X, Z, y, m=10, lam=20, sigma=10, rng=seed)
    assert (fixed.settings["m"], fixed.sigma, fixed.concerns) == (10, pytest.approx(10), [])
    assert 0.6 < fixed.predicted_error / error(fixed, truth) < 1.6
    assert fixed.predicted_error > 5 * free.predicted_error
    assert "not the 30 that was given" in fit(X, Z, y, sigma=30, rng=seed).summary


@pytest.mark.parametrize("d", [3, 140])
@pytest.mark.parametrize("row", [0, 1, 31_234, 59_999])
@pytest.mark.slow
def test_one_far_value_among_many_rows_is_named(row, d, seed):
    X, Z, y, _ = planted(np.random.default_rng(seed), 60_000, d, 2, 1)
    X[row, 1] = 9999
    assert f"X has an outlier of 1e+04 at row {row}, column 1" in fit(X, Z, y, rng=seed).summary


@pytest.mark.parametrize("d", [3, 140])
def test_a_far_value_late_in_a_stream_is_named_and_not_forgotten(d, seed):
    X, Z, y, _ = planted(np.random.default_rng(seed), 30_000, d, 2, 1)
    X[9000, 1], stream = 500, StreamingFit(rng=seed)
    for rows in np.split(np.arange(30_000), 30):
        stream.update(X[rows], Z[rows], y[rows])
    assert "X has an outlier of 500 at row 9000, column 1" in stream.result().summary


def test_a_run_that_hardly_moves_says_so(seed):
    result = fit(*planted(np.random.default_rng(seed), 6000, 5, 3, 1)[:3], lam=1e5, rng=seed)
    assert "lam is too large" in result.summary


def test_a_signal_planted_on_the_digits_is_found(seed):
    rng, pixels = np.random.default_rng(seed), load_digits().data
    X, Z = pixels, rng.permutation(pixels)
    signal = (X @ rng.normal(size=64)) * (Z @ rng.normal(size=64))
    result = fit(X, Z, signal + 0.1 * signal.std() * rng.normal(size=len(X)), rng=seed)
    actual = np.mean((result.predict(X, Z) - signal) ** 2)
    assert actual < 0.003 * signal.var()
    assert (result.predicted_error, result.concerns) == (pytest.approx(actual, rel=0.6), [])


def with_nan(data, which, place):
    data[which][place] = np.nan
    return data


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: with_nan(data, 1, (29_000, 2)), "Z holds nan at row 29000, column 2"),
        (lambda data: with_nan(data, 2, 7), "y holds nan at row 7"),
        (lambda data: (data[0][1:], *data[1:]), "got 29,999, 30,000 and 30,000"),
        (lambda data: [part[:20] for part in data], "needs at least 30 rows, got 20"),
        (lambda data: (*data[:2], 0 * data[2]), "y is all zeros"),
        (lambda data: (0 * data[0], *data[1:]), "X is all zeros"),
        (lambda data: (*data[:2], 1e160 * data[2]), "y holds values of size"),
        (lambda data: (data[0] * [1, 1e-170, 1], *data[1:]), "column 1 of X (counting from 0) holds values whose"),
        (lambda data: (data[0], data[1] * [1, 1, 1e200, 1], data[2]), "column 2 of Z"),
        (lambda data: (pd.DataFrame(data[0]).assign(note="n/a"), *data[1:]), "'note' of X holds 'n/a' at row 0"),
    ],
)
def test_bad_data_is_named(spoil, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        fit(*spoil(list(planted(np.random.default_rng(0), 30_000, 3, 4, 0.1)[:3])), rng=0)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.slow
def test_memory_does_not_grow_with_memory_mapped_rows(tmp_path, order):
    def peak(rows):
        for name, array in zip("XZy", planted(np.random.default_rng(0), rows, 40, 40, 0.1), strict=False):
            np.save(tmp_path / f"{name}{rows}", np.asarray(array, order=order))
        tracemalloc.start()
        fit(*(np.load(tmp_path / f"{name}{rows}.npy", mmap_mode="r") for name in "XZy"), rng=0)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(3000)  # loads the kernels
    assert peak(400_000) < 1.1 * peak(140_000)


def test_a_stream_does_as_well_and_survives_a_bad_batch(seed):
    X, Z, y, truth = planted(np.random.default_rng(seed), 30_000, 40, 30, 0.2, 7, correlated=True)
    stream = StreamingFit(rng=seed)
    for rows in np.array_split(np.arange(30_000), 811):
        stream.update(X[rows], Z[rows], y[rows])
    with pytest.raises(ValueError, match=r"y holds -?inf"):
        stream.update(X[:500], Z[:500], y[:500] * np.inf)
    with pytest.raises(ValueError, match="times the size of the first rows"):
        stream.update(X[:500] * 1e200, Z[:500], y[:500])
    result = stream.result()
    actual = np.mean((result.predict(X, Z) - np.einsum("ij,ij->i", X @ truth, Z)) ** 2)
    assert (result.sigma, result.predicted_error) == (
        pytest.approx(1.4, rel=0.1),
        pytest.approx(1.4**2 * 69 / 30_000, rel=0.3),
    )
    assert 0.4 < actual / result.predicted_error < 2
    stream.update(X[:3000], Z[:3000], -y[:3000])
    assert "the latest rows do not fit" in stream.result().summary


def test_a_stream_takes_no_notice_of_how_it_is_cut_or_when_it_is_asked(seed):
    X, Z, y, _ = planted(np.random.default_rng(seed), 12_000, 5, 4, 0.2)

    def fitted(size, asking):
        stream = StreamingFit(rng=seed)
        for rows in np.split(np.arange(12_000), range(2000, 12_000, size)):
            stream.update(X[rows], Z[rows], y[rows])
            if asking:
                assert stream.result().rows == rows[-1] + 1
        return stream.result().mu

    np.testing.assert_array_equal(fitted(10_000, False), fitted(137, True))


def test_a_stream_refuses_a_huge_value_at_once_and_goes_on(seed):
    X, Z, y, _ = planted(np.random.default_rng(seed), 12_000, 20, 20, 1)
    stream = StreamingFit(lam=8, rng=seed)
    with pytest.raises(ValueError, match=r"X\[0, 0\] is .*, over 1e\+150"):
        stream.update(X[:9] * 1e200, Z[:9], y[:9])
    for rows in np.split(np.arange(12_000), 12):
        stream.update(X[rows], Z[rows], y[rows])
    assert stream.result().sigma == pytest.approx(1, rel=0.2)
    assert "the latest rows" not in stream.result().summary


def test_a_stream_finds_sigma_where_the_error_is_larger_than_the_noise(seed):
    X, Z, y, _ = planted(np.random.default_rng(seed), 12_000, 20, 20, 1)
    stream = StreamingFit(lam=1, rng=seed)
    for rows in np.split(np.arange(12_000), 12):
        stream.update(X[rows], Z[rows], y[rows])
    assert stream.result().sigma == pytest.approx(1, rel=0.5)


def test_steps_on_large_batches_of_few_columns_lose_nothing(seed):
    X, Z, y, truth = planted(np.random.default_rng(seed), 60_000, 10, 12, 0.3, correlated=True)
    result = fit(X, Z, y, m=200, rng=seed)
    best = converged(X, Z, y, result.nu)
    assert (result.settings["m"], result.concerns) == (200, [])
    assert error(result, best) < 0.5 * np.sum((best - truth) ** 2)


@pytest.mark.parametrize("convert", [np.asfortranarray, np.float32])
def test_wide_rows_in_any_layout_give_the_same_fit(convert, seed):
    X, Z, y = (
        part.astype(np.float32).astype(float) for part in planted(np.random.default_rng(seed), 9000, 140, 130, 0.1)[:3]
    )
    first, second = fit(X, Z, y, rng=seed), fit(convert(X), convert(Z), y, rng=seed)
    np.testing.assert_allclose(first.mu, second.mu, atol=1e-6)
    Z[7, 3] = np.inf
    with pytest.raises(ValueError, match="Z holds inf at row 7, column 3"):
        first.predict(X, Z)


def test_the_command_fits_a_table_and_keeps_its_text_as_text(itercast, tmp_path):
    X, Z, y, truth = planted(np.random.default_rng(0), 600, 3, 2, 0.01)
    pd.DataFrame(np.column_stack([y, X, Z]), columns=["Yield", "=a", "<b>", "c", "Z_1", "Z_2"]).to_csv(
        "data.csv", sep=";", decimal=","
    )
    words = "fit", "data.csv", "--x", "=a,<b>,c", "--y", "yield"
    result = json.loads(itercast(*words, "--json", "--save", "out.csv", "--out", "report").stdout)
    np.testing.assert_allclose(np.outer(result["mu"], result["nu"]), truth, atol=0.01)
    assert pd.read_csv("out.csv")["column"][0] == "'=a"
    assert "<td>&lt;b&gt;</td>" in (tmp_path / "report/index.html").read_text()
    assert "would destroy the data" in itercast(*words, "--save", "data.csv").stderr


def test_a_column_of_times_is_not_taken_for_a_misfit(seed):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.linspace(0, 3, 20_000), rng.normal(size=20_000)])
    signal = X.sum(axis=1) * (X[:, 0] + 1)
    stream = StreamingFit(intercept=True, rng=0)
    for rows in np.split(np.arange(20_000), 50):
        stream.update(X[rows], X[rows], signal[rows] + 0.1 * rng.normal(size=400))
    assert stream.result().predicted_error < 1e-3
    assert "far from the first ones" in stream.result().concerns[0]
