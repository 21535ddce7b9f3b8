import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.validation import check_is_fitted

from itercast.fit import BilinearRegressor, fit


@parametrize_with_checks([BilinearRegressor()])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.fixture
def table(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(6000, 4)), columns=list("abcd"))
    return table, table.eval("(a + 1) * c + b * d") + 0.1 * rng.normal(size=6000)


def test_it_gives_the_numbers_of_fit_by_names_or_by_positions(table):
    X, y = table
    X = X.assign(kind=np.where(X["a"] > 0, "up", "down"))
    left, right = X[["a", "b", "kind"]], X[["d", "c"]]
    expected = fit(left, right, y, intercept=True, rank=2, rng=0).predict(left, right)
    for x, z in ((["a", "b", "kind"], ["d", "c"]), ([0, 1, -1], [3, 2])):
        model = BilinearRegressor(x, z, rank=2).fit(X, y)
        np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).predict(X), expected)
    with pytest.raises(ValueError, match="x asks for the column 'e'"):
        BilinearRegressor(["e"]).fit(X, y)


def test_a_grid_search_over_a_pipeline_finds_the_rank(table):
    pipeline = make_pipeline(StandardScaler(), BilinearRegressor([0, 1], [2, 3]))
    search = GridSearchCV(pipeline, {"bilinearregressor__rank": [1, 2]}, cv=2).fit(*table)
    assert (search.best_params_, search.best_score_ > 0.99) == ({"bilinearregressor__rank": 2}, True)


def test_partial_fit_goes_on_from_fit(table):
    X, y = table
    model = BilinearRegressor(["a", "b"], ["c", "d"], rank=2).fit(X[:2500], y[:2500])
    before = model.result_.predicted_error
    model.partial_fit(X[2500:], y[2500:])
    assert model.score(X, y) > 0.99
    assert (model.result_.rows, model.result_.predicted_error) == (6000, pytest.approx(before * 2500 / 6000, rel=0.3))


@pytest.fixture
def rows():
    X = np.random.default_rng(0).normal(size=(200, 3))
    return X, X[:, 0] * X[:, 1]


@pytest.mark.parametrize("options", [{"x": ["absent"]}, {"rank": 9}])
def test_a_failed_fit_leaves_it_unfitted(rows, options):
    for model in BilinearRegressor(), BilinearRegressor().fit(*rows):
        with pytest.raises(ValueError, match=r"absent|rank"):
            model.set_params(**options).fit(*rows)
        with pytest.raises(NotFittedError):
            check_is_fitted(model)


def test_it_can_be_inspected_after_one_row(rows):
    model = BilinearRegressor().partial_fit(rows[0][:1], rows[1][:1])
    assert "predict" in dir(model)
    assert not hasattr(model, "result_")


def test_new_parameters_wait_for_the_next_fit(rows):
    model = BilinearRegressor(x=[0], z=[1]).fit(*rows)
    np.testing.assert_allclose(model.set_params(x=[2], z=None).predict(rows[0]), rows[1], atol=1e-9)
