"""Losses, schedules, sampling and grids, each against its definition."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from itercast import SGD, Adam, IndexModel, Loss, Method, Problem, ProxLinear, State
from itercast.model.losses import LOSSES
from itercast.model.sampling import RowOrder, Sampling
from itercast.predictions import predict
from itercast.schedules import cosine, linear, parse_schedule, warmup_stable_decay
from itercast.simulate import simulate

START = State.from_overlap(0.9)


@pytest.mark.parametrize("name", ["squared", "huber", "absolute", "logistic"])
def test_a_losss_derivatives_and_proximal_map_follow_from_its_value(name):
    loss, rng = LOSSES[name], np.random.default_rng(0)
    output, y = 3 * rng.normal(size=50), rng.choice([-1.0, 1.0], 50)
    slope = (loss.value(output + 1e-6, y) - loss.value(output - 1e-6, y)) / 2e-6
    np.testing.assert_allclose(loss.gradient(output, y), slope, atol=1e-6)
    np.testing.assert_allclose(loss.hessian(output, y), Loss.hessian(loss, output, y), atol=1e-6)
    grid = output + np.linspace(-8, 8, 16_001)[:, None]
    best = np.take_along_axis(grid, np.argmin(loss.value(grid, y) + (grid - output) ** 2 / 1.4, axis=0)[None], 0)[0]
    np.testing.assert_allclose(loss.prox(output, y, 0.7), best, atol=2e-3)


def test_a_learning_rate_and_its_inverse_give_the_same_method():
    assert SGD(8, learning_rate=0.1) == SGD(8, lam=10)
    assert SGD(8, learning_rate=[0.5, 0]).lam_at(1) == np.inf
    with pytest.raises(ValueError, match="not both"):
        SGD(8, 10, learning_rate=0.1)


@pytest.mark.parametrize("method", [SGD, ProxLinear, Adam])
def test_a_learning_rate_of_zero_leaves_the_iterate_alone(method):
    errors = simulate(
        Problem(20, 0.1), method(8, learning_rate=[0, 0.01, 0]), START, 3, trials=2, engine="dense"
    ).sq_error
    assert (
        (errors[:, 0] == errors[:, 1]).all()
        & (errors[:, 1] != errors[:, 2]).all()
        & (errors[:, 2] == errors[:, 3]).all()
    )


@given(
    st.sampled_from([cosine, linear, warmup_stable_decay]), st.floats(1e-6, 10), st.integers(0, 20), st.integers(21, 99)
)
def test_a_schedule_reaches_its_peak_after_its_warm_up_and_reads_back_from_its_text(make, peak, warmup, steps):
    schedule = make(peak, warmup=warmup)
    rates = schedule.rates(steps)
    assert rates[warmup] == pytest.approx(peak)
    assert (np.diff(rates[: warmup + 1]) > 0).all() & (np.diff(rates[warmup:]) <= 0).all()
    assert parse_schedule(str(schedule)) == schedule


@given(st.integers(1, 30), st.integers(1, 12), st.booleans(), st.lists(st.integers(1, 9), min_size=1, max_size=5))
def test_shuffled_batches_are_those_of_a_data_loader_however_many_are_taken_at_once(rows, m, drop_last, counts):
    rows += m * drop_last
    order = RowOrder(Sampling(rows, shuffle=True, drop_last=drop_last), m, np.random.default_rng(0))
    sizes = [m] * (rows // m) + ([rows % m] if rows % m and not drop_last else [])
    taken = [order.take(count) for count in [*counts, len(sizes)]]
    numbers, found = (np.concatenate(parts) for parts in zip(*taken, strict=True))
    assert found.tolist() == (sizes * len(found))[: len(found)]
    for first in range(0, len(numbers), sum(sizes)):
        epoch = numbers[first : first + sum(sizes)]
        assert len(set(epoch)) == len(epoch)


@pytest.mark.parametrize(
    ("build", "name", "values"),
    [
        (lambda d=50: (Problem(d, 0.1), SGD(8, 40)), "d", [20, 80]),
        (lambda d=50: (Problem(d, 0.1, d_tilde=50), SGD(8, 40)), "d", [20, 80]),
        (lambda rank=2: (Problem(30, 0.1, rank=rank, iterate_rank=2), SGD(8, 90)), "rank", [2]),
        (lambda d=50: (IndexModel(d, spectrum=1), SGD(8, 40)), "d", [20, 80]),
        (
            lambda learning_rate=0.1: (Problem(20), SGD(8, learning_rate=learning_rate)),
            "learning_rate",
            [cosine(0.1), 0.02],
        ),
    ],
)
def test_each_cell_of_a_grid_is_that_setting_built_alone(build, name, values):
    for function, options in (predict, {}), (simulate, {"trials": 2, "rng": 0, "engine": "dense"}):
        grid = function(*build(), START, 5, **options, **{name: values})
        for place, value in enumerate(values):
            alone = function(*build(value), START, 5, **options)
            np.testing.assert_array_equal(grid.sq_error.isel({name: place}), alone.sq_error)


def test_a_setting_that_was_given_stays_when_another_is_varied():
    assert Problem(30, rank=2, iterate_rank=2).with_settings(rank=3) == Problem(30, rank=3, iterate_rank=2)
    assert Problem(30, rank=2).with_settings(rank=3, d=40) == Problem(40, rank=3)


@pytest.mark.parametrize("is_vectorised", [False, True])
def test_a_step_that_works_in_place_leaves_the_earlier_steps_alone(is_vectorised):
    @dataclass(frozen=True)
    class Halve(Method):
        vectorised = is_vectorised

        def step(self, theta, batch, t):
            theta /= 2
            return theta

    runs = simulate(Problem(20), Halve(1), START, 2, trials=2)
    np.testing.assert_allclose(runs.alpha[0], [0.9, 0.45, 0.225])


@pytest.mark.parametrize(("spectrum", "momentum"), [(None, 0), (1, 0), (1, 0.8)])
def test_the_largest_safe_rate_of_linear_regression_is_exact_whatever_the_noise(spectrum, momentum):
    problem = IndexModel(12, sigma=3, spectrum=spectrum)
    limit = SGD.of(4, momentum=momentum).largest_rate(problem)
    h = np.ones(12) if spectrum is None else problem.spectrum.values

    def growth(rate):
        """The largest eigenvalue of the map on each direction's E e², E e·velocity and E velocity²."""
        step = [np.array([[1 - rate * each, -rate * momentum], [each, momentum]]) for each in h]
        noise = np.kron((np.outer(h, h) + np.diag(h**2)) / 4, np.outer(np.kron([-rate, 1], [-rate, 1]), [1, 0, 0, 0]))
        drift = sum(np.kron(np.diag(unit), np.kron(A, A)) for unit, A in zip(np.eye(12), step, strict=True))
        return np.abs(np.linalg.eigvals(drift + noise)).max()

    assert growth(0.999 * limit) < 1 < growth(1.001 * limit)
    assert spectrum or limit == pytest.approx(2 * 4 / (4 + 12 + 1))
