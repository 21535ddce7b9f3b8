"""The sampler of gradient methods draws the law of the dense engine, and takes each method's own steps."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy.stats import ks_2samp, ortho_group

from itercast import SGD, Adam, IndexModel, Problem, RandomStart, SignSGD, State, Vectors
from itercast.algorithms import GradientMethod
from itercast.algorithms.compiled_chain import compiled_chain
from itercast.simulate import simulate

START = State.from_overlap(0.6)


@dataclass(frozen=True, eq=False, repr=False)
class AdaGrad(GradientMethod):
    floor: float = 1e-3

    def init(self, theta):
        assert theta.ndim == 1
        return np.full_like(theta, self.floor)

    def update(self, gradient, state, theta, t):
        state += gradient**2
        return gradient / np.sqrt(state), state


def final_errors(problem, method, start, engine, trials=1500, steps=8):
    runs = simulate(problem, method, start, steps, trials=trials, rng=len(engine), engine=engine, keep=[steps])
    return runs.sq_error.values[:, 0]


@pytest.mark.parametrize(
    ("problem", "method", "start"),
    [
        (Problem(6, 0.3, 9), Adam(3, learning_rate=0.1, weight_decay=0.5), START),
        (Problem(8, 0.1, spectrum=1, rank=2), SGD(5, learning_rate=0.2, clip=1, average=0.5), START),
        (IndexModel(5, "square", "absolute", outliers=0.2), SignSGD(1, learning_rate=0.4), RandomStart()),
        (IndexModel(7, loss="logistic", spectrum=2, outliers=0.1), Adam(9, learning_rate=0.2), None),
        (IndexModel(8, "tanh", "huber", 1.0, units=2, iterate_units=3), SignSGD(2, 10, momentum=0.5), START),
    ],
    ids=str,
)
def test_the_law_is_the_dense_engines(problem, method, start):
    dense, reduced = (final_errors(problem, method, start, engine) for engine in ("dense", "reduced"))
    assert ks_2samp(dense, reduced).pvalue > 1e-4
    slower = final_errors(problem, method.scheduled(1.5 * method.lam), start, "reduced")
    assert ks_2samp(dense, slower).pvalue < 1e-4


def test_a_users_own_method_gets_the_sampler():
    setting = IndexModel(6, "tanh", sigma=0.2, spectrum=1), AdaGrad(4, learning_rate=0.3, floor=0.1), START
    dense, reduced = (final_errors(*setting, engine, trials=400) for engine in ("dense", "reduced"))
    assert ks_2samp(dense, reduced).pvalue > 1e-4
    assert simulate(IndexModel(300), AdaGrad(32, learning_rate=0.1), None, 2, trials=2).attrs["engine"] == "reduced"


@pytest.mark.parametrize("kind", [SGD, Adam, SignSGD])
def test_compiled_steps_are_the_methods_own(kind):
    class InPython(kind):
        vectorised = True

        def update(self, gradient, state, theta, t):
            return super().update(gradient, state, theta, t)

    settings = {"learning_rate": "cosine(0.05, warmup=3)", "weight_decay": 0.1, "clip": 2.0, "average": 0.7}
    if kind is not Adam:
        settings["momentum"] = 0.8
    methods = kind(4, **settings), InPython(4, **settings)
    assert [compiled_chain(method) is None for method in methods] == [False, True]
    compiled, in_python = (
        simulate(Problem(10, 0.1, 13, spectrum=1), method, START, 20, trials=3, rng=0, engine="reduced")
        for method in methods
    )
    np.testing.assert_allclose(compiled.sq_error, in_python.sq_error, rtol=1e-8)


@pytest.mark.parametrize("engine", ["dense", "reduced"])
def test_signs_are_taken_in_the_coordinates_of_a_covariance_matrix(engine):
    rotation = ortho_group.rvs(4, random_state=0)
    covariance = rotation @ np.diag([9, 1, 0.3, 0.1]) @ rotation.T
    truth = np.array([1.0, -2, 0.5, 3])
    start = Vectors(np.zeros(4), truth)
    errors = final_errors(IndexModel(spectrum=covariance), SignSGD(20_000, learning_rate=0.5), start, engine, 2, 1)
    gap = 0.5 * np.sign(covariance @ truth) - truth
    np.testing.assert_allclose(errors, gap @ covariance @ gap)


def test_trials_do_not_depend_on_how_they_are_shared_out():
    setting = IndexModel(30, sigma=0.1), Adam(8, learning_rate=0.01), None, 3000
    whole = simulate(*setting, trials=24, rng=3, workers=1, keep=[5, 3000])
    part = simulate(*setting, trials=16, rng=3, workers=2, keep=[3000], first_trial=8)
    np.testing.assert_array_equal(whole.sq_error[8:, 1], part.sq_error[:, 0])


def test_an_overflow_is_reported_and_an_exact_solution_is_kept():
    blown_up = simulate(Problem(20), SGD(4, learning_rate=50, average=0.5), START, 40, trials=4, engine="reduced")
    assert blown_up.diverged.all()
    assert np.isinf(blown_up.sq_error[:, -1]).all()
    solved = final_errors(IndexModel(5, spectrum=1), SGD(50, learning_rate=0.4, clip=9), None, "reduced", 4, 600)
    assert solved.max() < 1e-28
