"""The shortcuts for large tables give the moments that the precise methods give."""

import numpy as np
import pytest

from itercast.problems.rows import moments
from itercast.problems.rows.moments import FourthMoments, RowMoments


@pytest.mark.parametrize("weakest", [1.0, 1e-3, 1e-12])
def test_collinear_columns_are_dropped_and_weak_ones_kept(weakest, seed):
    rng = np.random.default_rng(seed)
    levels = rng.integers(20, size=8000)[:, None] == np.arange(20)
    X = np.column_stack([rng.normal(size=(8000, 19)), weakest * rng.normal(size=8000), levels, np.ones(8000)])
    y = X[:, 19] / weakest + X[:, 25]
    found = RowMoments(X, y)
    assert (moments._decomposed_by_gram(X, y) is None) == (weakest < 1e-6)
    np.testing.assert_allclose(found.h, moments._decomposed_by_qr(X, y).h, rtol=1e-6)
    assert len(found.h) == 40
    assert np.abs(found.residual).max() < (1e-2 if weakest < 1e-6 else 1e-11)


def test_an_importance_sample_has_the_fourth_moments_of_heavy_tailed_rows(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_t(3, (100_000, 6)) * np.geomspace(1, 1e-3, 6)
    whole = RowMoments(X, X.sum(axis=1) + rng.standard_t(2.5, 100_000))
    assert len(whole.sample.rows) < 20_000
    for covariance in (np.zeros((6, 6)), np.eye(6), np.diag(10 / whole.h)):
        exact = FourthMoments.noise(whole, whole.solution, covariance)
        np.testing.assert_allclose(whole.noise(whole.solution, covariance).diagonal(), exact.diagonal(), rtol=0.06)
