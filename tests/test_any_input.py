"""Over the accepted range, the higher functions answer with numbers or refuse with a ValueError of their own."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from itercast import SGD, AltMin, ProxLinear
from itercast.fit import StreamingFit, fit
from itercast.results.drawing import render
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
        assert plan.method.in_safe_range(problem, steps)


@settings(max_examples=25)
@given(problems(digits=2), sizes(1, digits=2), lams, states(), st.sampled_from([ProxLinear, SGD, AltMin]))
def test_compare(problem, m, lam, start, method):
    verdict = compare(
        problem, method.of(m if method.has_schedule else m + problem.d_max).scheduled(lam), start, 3, trials=32, rng=0
    )
    assert "nan" not in verdict.summary
    assert render(verdict.panels[0], "svg")


@given(
    widths=st.tuples(sizes(1, 2.2), sizes(1, 2.2)),
    spare=st.integers(0, 500) | st.integers(2000, 6000),
    scales=st.tuples(powers(-70, 70), powers(-70, 70)),
    noise=st.just(0) | powers(-9, 3),
    options=st.fixed_dictionaries({}, optional={"m": sizes(1, 1.1), "lam": powers(-9, 15), "sigma": powers(-9, 9)}),
    streamed=st.booleans(),
)
def test_fit(widths, spare, scales, noise, options, streamed):
    rng, rows = np.random.default_rng(0), max(3 * sum(widths), 30) + spare
    X, Z = (rng.normal(size=(rows, d)) for d in widths)
    data = scales[0] * X, Z, scales[1] * (X[:, 0] * Z[:, 0] + noise * rng.normal(size=rows))
    try:
        result = (fit_in_batches if streamed else fit)(*data, rng=0, **options)
    except ValueError as error:
        assert "diverged" in str(error)  # noqa: PT017
        assert options["lam"] < 1
    else:
        assert np.isfinite([*result.mu, *result.nu, result.sigma]).all()
        assert result.concerns or np.isfinite(result.predicted_error)


def fit_in_batches(*data, **options):
    stream = StreamingFit(**options)
    for batch in zip(*(np.array_split(part, 7) for part in data), strict=True):
        stream.update(*batch)
    return stream.result()
