"""Over the accepted range, the higher functions answer with numbers or refuse with a ValueError of their own."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from itercast import SGD, AltMin, ProxLinear
from itercast.fit import fit
from itercast.reports.drawing import render
from itercast.tune import tune
from itercast.validate import compare
from tests.strategies import lams, powers, problems, sizes, states


@given(
    problems(),
    states(),
    sizes(1, 2),
    st.sampled_from(["free", "simple", "constant"]),
    st.sampled_from([ProxLinear, SGD]),
)
def test_tune(problem, start, steps, schedule, method):
    try:
        plan = tune(problem, start, m=3, steps=steps, schedule=schedule, method=method)
    except ValueError as error:
        assert "no plan" in str(error)  # noqa: PT017
    else:
        assert np.isfinite(plan.sq_error)
        assert plan.method.in_proven_range(problem, steps)


@settings(max_examples=25)
@given(problems(digits=2), sizes(1, digits=2), lams, states(), st.sampled_from([ProxLinear, SGD, AltMin]))
def test_compare(problem, m, lam, start, method):
    verdict = compare(problem, method.of(m if method.has_lam else m + problem.d_max, lam), start, 3, trials=32, rng=0)
    assert "nan" not in verdict.summary
    assert render(verdict.panels[0], "svg")


@given(sizes(1, 1.5), sizes(1, 1.5), st.integers(0, 500), powers(-60, 60), powers(-60, 60), st.just(0) | powers(-9, 3))
def test_fit(d, d_tilde, spare, x_scale, y_scale, noise):
    rng, rows = np.random.default_rng(0), max(3 * (d + d_tilde), 30) + spare
    X, Z = rng.normal(size=(rows, d)), rng.normal(size=(rows, d_tilde))
    result = fit(x_scale * X, Z, y_scale * (X[:, 0] * Z[:, 0] + noise * rng.normal(size=rows)), rng=0)
    assert np.isfinite([*result.mu, *result.nu, result.sigma]).all()
    assert result.concerns or np.isfinite(result.predicted_error)
