import numpy as np
import pytest

from itercast import SGD, AltMin, Minibatch, Problem, ProxLinear
from itercast.algorithms import Batch, sensing


def step(kind, mu, nu, batches, lam):
    problem, method = Problem(mu.shape[-1], 0, nu.shape[-1]), kind.of(batches[0].y.shape[-1]).scheduled(lam)
    carried = method.step(method.begin(np.concatenate([mu, nu], axis=-1)), Minibatch(problem, iter(batches)), 0)
    return np.split(method.iterate(carried), [problem.d], axis=-1)


def problem(rng, m, d, dt, trials=()):
    batch = Batch(rng.normal(size=(*trials, m, d)), rng.normal(size=(*trials, m, dt)), rng.normal(size=(*trials, m)))
    return rng.normal(size=(*trials, d)), rng.normal(size=(*trials, dt)), batch


@pytest.mark.parametrize(
    ("m", "d", "dt"),
    [(1, 3, 3), (5, 8, 4), (11, 8, 4), (12, 8, 4), (40, 5, 5), (33, 70, 9), (70, 70, 9), (260, 150, 140)],
)
@pytest.mark.parametrize("lam", [1e-3, 1, 100])
def test_prox_linear_is_the_published_formula(m, d, dt, lam, seed):
    mus, nus, batch = problem(np.random.default_rng(seed), m, d, dt, trials=(3,))
    stepped = np.concatenate(step(ProxLinear, mus, nus, [batch], lam), axis=1)
    for mu, nu, X, Z, y, result in zip(mus, nus, *batch, stepped, strict=True):
        G, Gt = X @ mu, Z @ nu
        A = np.hstack([np.diag(Gt) @ X, np.diag(G) @ Z])
        published = np.linalg.inv(A.T @ A + lam * m * np.eye(d + dt)) @ (A.T @ (y + G * Gt) + lam * m * np.r_[mu, nu])
        np.testing.assert_allclose(result, published, atol=1e-8)


@pytest.mark.parametrize("m", [3, 7, 30, 3000])
def test_steps_on_picked_and_scaled_rows_are_steps_on_their_copies(m, seed):
    rng = np.random.default_rng(seed)
    mu, nu, (X, Z, y) = problem(rng, 3 * m - 1, 11, 9)  # the last batch is short
    rows, scales, lams = rng.permutation(len(y)), [rng.uniform(0.5, 2, d) for d in (11, 9)], np.array([5.0, 20, 9])
    stepped = sensing.steps(np.r_[mu, nu], (X, rows, scales[0]), (Z, rows, scales[1]), y, lams, m)
    for t, lam in enumerate(lams):
        batch = Batch(X[rows] * scales[0], Z[rows] * scales[1], y).part(slice(t * m, (t + 1) * m))
        mu, nu = step(ProxLinear, mu, nu, [batch], lam * m / len(batch.y))
    np.testing.assert_allclose(stepped.theta, np.r_[mu, nu], atol=1e-10)


def test_shapes_that_do_not_fit_are_refused():
    mu, nu, batch = problem(np.random.default_rng(0), 4, 6, 5)
    for args in ((np.r_[mu, mu], nu, batch), (mu, nu, batch._replace(X=batch.X[:2])), (mu[None], nu[None], batch)):
        with pytest.raises(ValueError, match="do not fit"):
            sensing.step(np.concatenate(args[:2], axis=-1), *args[2], 1)


def test_a_vanishing_lam_gives_the_shortest_gauss_newton_step(seed):
    mu, nu, (X, Z, y) = mu_nu_batch = problem(np.random.default_rng(seed), 40, 5, 5)
    A = np.hstack([(Z @ nu)[:, None] * X, (X @ mu)[:, None] * Z])
    expected = np.r_[mu, nu] + np.linalg.pinv(A, rcond=1e-10) @ (y - (X @ mu) * (Z @ nu))
    np.testing.assert_allclose(np.concatenate(step(ProxLinear, mu, nu, mu_nu_batch[2:], 1e-15)), expected, atol=1e-9)


def test_sgd_is_prox_linear_at_large_lam(seed):
    mu, nu, batch = problem(np.random.default_rng(seed), 6, 4, 5)
    moves = [np.concatenate(step(method, mu, nu, [batch], 1e7)) - np.r_[mu, nu] for method in (SGD, ProxLinear)]
    np.testing.assert_allclose(*moves, atol=1e-4 * np.abs(moves[0]).max())


def test_alt_min_solves_two_least_squares_problems(seed):
    rng = np.random.default_rng(seed)
    (mu, nu, first), second = problem(rng, 20, 4, 5), problem(rng, 20, 4, 5)[2]
    new_mu, new_nu = step(AltMin, mu, nu, [first, second], 0)
    np.testing.assert_allclose(new_mu, np.linalg.lstsq((first.Z @ nu)[:, None] * first.X, first.y)[0])
    np.testing.assert_allclose(new_nu, np.linalg.lstsq((second.X @ new_mu)[:, None] * second.Z, second.y)[0])
