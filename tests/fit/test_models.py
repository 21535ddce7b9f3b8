"""What the residuals show, and the options that fit it."""

import numpy as np
import pytest

from itercast.fit import StreamingFit, fit


def misspecified(what, rng, n, d, size):
    """X, Z, y and its mean, which holds something of this size beside a rank-one signal."""
    X, Z = rng.normal(size=(2, n, d))
    a, b, c, e = np.linalg.qr(rng.normal(size=(d, 4))).Q.T
    signal = (X @ a) * (Z @ b)
    extra = {
        "nothing": 0,
        "an offset": 1,
        "main effects": X @ c,
        "another component": (X @ c) * (Z @ e),
        "drifts": np.linspace(-1.73, 1.73, n) * (X @ c) * (Z @ b),
    }[what]
    clean = signal + size * extra
    return X, Z, clean + 0.1 * rng.normal(size=n), clean


def streamed(X, Z, y, **options):
    stream = StreamingFit(**options)
    for rows in np.array_split(np.arange(len(y)), 50):
        stream.update(X[rows], Z[rows], y[rows])
    return stream.result()


@pytest.mark.parametrize(("how", "d"), [(fit, 10), (fit, 50), (fit, 140), (streamed, 10)])
@pytest.mark.parametrize("what", ["an offset", "main effects", "drifts"])
def test_a_misfit_of_seven_times_the_error_is_named(what, how, d, seed):
    n = 40_000
    X, Z, y, clean = misspecified(what, np.random.default_rng(seed), n, d, size=0.1 * np.sqrt(7 * 2 * d / n))
    result = how(X, Z, y, rng=seed)
    assert [what in concern for concern in result.concerns].count(True) >= 1
    assert np.mean((result.predict(X, Z) - clean) ** 2) < 3 * result.predicted_error


@pytest.mark.parametrize("d", [10, 140])
@pytest.mark.parametrize(
    ("what", "option"),
    [("an offset", {"intercept": True}), ("main effects", {"main_effects": True}), ("another component", {"rank": 2})],
)
def test_the_option_that_a_concern_names_fits_it(what, option, d, seed):
    X, Z, y, clean = misspecified(what, np.random.default_rng(seed), 12_000, d, size=0.3)
    (concern,) = [each for each in fit(X, Z, y, rng=seed).concerns if what in each]
    assert next(iter(option)) in concern
    result = fit(X, Z, y, rng=seed, **option)
    assert result.concerns == []
    assert np.mean((result.predict(X, Z) - clean) ** 2) < 3 * result.predicted_error < 0.1 * 0.3**2


@pytest.mark.parametrize("how", [fit, streamed])
def test_well_specified_rows_seldom_get_a_concern(how, seed):
    rng = np.random.default_rng(seed)
    results = [how(*misspecified("nothing", rng, 9000, 6, 0)[:3], rng=rng) for _ in range(60)]
    assert sum(bool(each.concerns) for each in results) <= 3


def test_a_bend_an_outlier_and_no_signal_are_named(seed):
    X, Z, y, _ = misspecified("nothing", rng := np.random.default_rng(seed), 6000, 20, 0)
    assert "not linear in the fitted value" in fit(X, Z, np.tanh(y), rng=seed).summary
    assert "outlier of size 1e+04 at row 5" in fit(X, Z, y + 1e4 * (np.arange(6000) == 5), rng=seed).summary
    assert "no signal stands out" in fit(X, Z, rng.normal(size=6000), rng=seed).summary


def test_a_planted_rank_is_found(seed):
    rng, found = np.random.default_rng(seed), 0
    for rank in [1, 2, 3, 4] * 3:
        X, Z = rng.normal(size=(2, 3000, 9))
        clean = np.sum((X @ rng.normal(size=(9, rank))) * (Z @ rng.normal(size=(9, rank))), axis=1)
        result = fit(X, Z, clean + 0.3 * clean.std() * rng.normal(size=3000), rank="auto", rng=rng)
        found += result.rank == rank and result.mu.size == 9 * rank
    assert found >= 11


def test_a_ridge_fits_a_table_that_is_wider_than_it_is_long(seed):
    rng = np.random.default_rng(seed)
    causes = rng.normal(size=(2, 1200, 3))
    X, Z = causes @ rng.normal(size=(2, 3, 200)) + 0.5 * rng.normal(size=(2, 1200, 200))
    y = 4 + causes[0, :, 0] * causes[1, :, 1] + 0.1 * rng.normal(size=1200)
    with pytest.raises(ValueError, match='ridge="auto"'):
        fit(X[:150], Z[:150], y[:150])
    result = fit(X[:150], Z[:150], y[:150], intercept=True, ridge="auto", rng=seed)
    assert np.mean((result.predict(X, Z) - y)[150:] ** 2) < 0.1
    assert (result.predicted_error, result.held_out_r2 > 0.85, result.ridge > 0) == (None, True, True)


def test_the_ridge_is_the_stated_penalty(seed):
    """At the minimum of mean r² + ridge·(μ² + ν²), for columns of size 1, μν is shrunk by the ridge."""
    X, Z = np.random.default_rng(seed).choice([-1.0, 1.0], size=(2, 500, 1))
    assert fit(X, Z, X[:, 0] * Z[:, 0], ridge=0.25, rng=seed).matrix.item() == pytest.approx(0.75, abs=0.005)


@pytest.mark.parametrize("d", [10, 140])
@pytest.mark.parametrize("size", [1, 1e5])
def test_a_stream_learns_a_column_that_starts_late(d, size, seed):
    rng = np.random.default_rng(seed)
    X, Z = rng.normal(size=(30_000, d)), rng.normal(size=(30_000, 8))
    X[:6000, 0] = 0
    clean = (0.3 * X[:, 0] + X[:, 1]) * Z[:, 0]
    X[:, 0] *= size
    result = streamed(X, Z, clean + 0.3 * rng.normal(size=30_000), rng=seed)
    assert np.mean((result.predict(X, Z) - clean) ** 2) < 3 * 0.09 * (d + 8) / 30_000
    assert (result.concerns, result.notes) == ([], [])


def test_a_stream_outgrows_its_early_concerns(seed):
    X, Z, y, _ = misspecified("nothing", np.random.default_rng(seed), 40_000, 5, 0)
    y[:2000] += 0.03
    assert "an offset" in streamed(X[:2000], Z[:2000], y[:2000], rng=seed).summary
    assert streamed(X, Z, y, rng=seed).concerns == []


@pytest.mark.parametrize("batches", [1, 40])
def test_a_stream_that_forgets_follows_a_drift(batches, seed):
    X, Z, y, clean = misspecified("drifts", np.random.default_rng(seed), 20_000, 5, size=0.3)
    errors = []
    for stream in (StreamingFit(rng=seed), StreamingFit(forget=2e-3, rng=seed)):
        for rows in np.array_split(np.arange(20_000), batches):
            stream.update(X[rows], Z[rows], y[rows])
        predicted = stream.predict(X[-200:], Z[-200:])
        np.testing.assert_allclose(predicted, stream.result().predict(X[-200:], Z[-200:]))
        errors.append(np.mean((predicted - clean[-200:]) ** 2))
    assert errors[1] < 0.002 < 0.1 < errors[0]


def test_a_stream_with_every_option_comes_near_the_whole_fit(seed):
    X, Z, y, clean = misspecified("another component", np.random.default_rng(seed), 20_000, 6, size=0.5)
    X, y, clean = X + 3, y + 9 + Z[:, 0], clean + 9 + Z[:, 0]
    results = [how(X, Z, y, main_effects=True, rank="auto", rng=seed) for how in (fit, streamed)]
    whole, stream = (np.mean((each.predict(X, Z) - clean) ** 2) for each in results)
    assert [(each.rank, each.concerns) for each in results] == [(2, [])] * 2
    assert stream < 1.3 * whole
    assert results[1].predicted_error == pytest.approx(results[0].predicted_error, rel=0.2)


@pytest.mark.parametrize(("rows", "d"), [(300_000, 10), (100_000, 40)])
def test_a_main_effect_that_is_left_out_is_the_only_concern(rows, d, seed):
    rng = np.random.default_rng(seed)
    X, Z = rng.standard_normal((2, rows, d))
    y = X[:, 0] * Z[:, 0] + 0.8 * X[:, 1] + 0.1 * rng.standard_normal(rows)
    result = fit(X, Z, y, intercept=True, rng=seed)
    assert [concern[:18] for concern in result.concerns] == ["y has main effects"]
    assert result.passes < 15
    drifting = y + np.linspace(-0.5, 0.5, rows) * X[:, 2] * Z[:, 0]
    assert "drifts" in fit(X, Z, drifting, intercept=True, rng=seed).concerns[-1]
