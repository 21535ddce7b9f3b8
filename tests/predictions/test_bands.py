import numpy as np
import pytest

from itercast import SGD, AltMin, Problem, ProxLinear, State
from itercast.predictions import one_step_spread, predict
from itercast.simulate import simulate

START = State(0.9, 0.5, 1.2, 0.3)


@pytest.mark.parametrize(
    ("problem", "method", "start", "steps"),
    [
        (Problem(200), ProxLinear(50, 4), State.from_overlap(0.5), 150),
        (Problem(300, 0.3, 200), ProxLinear(10, 40), State(-1, 0, -1, 0), 100),
        (Problem(200, 0.1), ProxLinear(200, 0.6), START, 8),
        (Problem(400, 0.1), SGD(32, 60), START, 200),
        (Problem(200, 0.1), AltMin(1000), START, 2),
    ],
    ids=str,
)
def test_bands_cover_their_share_of_runs(problem, method, start, steps, seed):
    theory = predict(problem, method, start, steps, band=0.9).sel(step=steps)
    runs = simulate(problem, method, start, steps, trials=4000, keep=[steps], rng=seed)
    for name in ("sq_error", "beta", "alpha_tilde"):
        inside = (theory[f"{name}_low"] <= runs[name]) & (runs[name] <= theory[f"{name}_high"])
        assert 0.87 < inside.mean() < 0.93, name


@pytest.mark.parametrize("method", [ProxLinear(32, 10), ProxLinear(100, 1), ProxLinear(100, 0.1)], ids=str)
def test_one_step_has_the_predicted_offset_and_scatter_up_to_m_equal_d(method, seed):
    problem, trials = Problem(100, 0.1), 50_000
    mean, deviation = one_step_spread(problem, method, START)
    errors = simulate(problem, method, START, 1, trials=trials, rng=seed).sq_error.values[:, 1]
    standard_error = errors.std() / np.sqrt(trials)
    assert errors.std() == pytest.approx(deviation[4], rel=0.05)
    assert abs(errors.mean() - mean[4]) < 5 * standard_error
    assert abs(errors.mean() - predict(problem, method, START, 1).sq_error[1]) > 5 * standard_error


def test_the_exact_truth_has_a_band_of_no_width():
    theory = predict(Problem(200), ProxLinear(32, 10), State(1, 0, 1, 0), 5, band=0.9)
    assert theory.sq_error_high.max() < 1e-100


def test_a_band_that_breaks_down_is_unbounded():
    theory = predict(Problem(50, 0.1), ProxLinear(8, 3.5), State.from_overlap(0.15), 135, band=0.9)
    assert (theory.sq_error_low[-1], theory.sq_error_high[-1]) == (0, np.inf)
    assert (theory.sq_error_high > 0).all()
