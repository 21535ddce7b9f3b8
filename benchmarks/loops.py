"""The iteration as a careful user would write it."""

from functools import partial

import numpy as np
from scipy.linalg.lapack import dposv


def numpy_run(d, m, lam, steps, sigma=0.1, seed=0):
    """The smaller system, by Cholesky, with NumPy's fastest generator and the truth on an axis. Returns the errors."""
    rng, errors = np.random.Generator(np.random.SFC64(seed)), np.empty(steps)
    mu, nu = np.zeros((2, d))
    mu[:2] = nu[:2] = 0.9, np.sqrt(0.19)
    for t, step in enumerate(np.broadcast_to(lam, steps)):
        X, Z = rng.standard_normal((2, m, d))
        _step(mu, nu, X, Z, X[:, 0] * Z[:, 0] + sigma * rng.standard_normal(m), step)
        errors[t] = (mu @ mu) * (nu @ nu) - 2 * mu[0] * nu[0] + 1
    return errors


def numpy_stream(X, Z, y, m):
    """One pass, with no start to find, no whitening, no tuning and no checks."""
    mu, nu = np.full((2, X.shape[1]), X.shape[1] ** -0.5)
    for first in range(0, len(y), m):
        _step(mu, nu, X[first : first + m], Z[first : first + m], y[first : first + m], (len(mu) + first) / m)
    return mu, nu


def _step(mu, nu, X, Z, y, lam):
    (m, d), G, Gt = X.shape, X @ mu, Z @ nu
    r, A = y - G * Gt, np.concatenate([Gt[:, None] * X, G[:, None] * Z], axis=1)
    K = A @ A.T if m < 2 * d else A.T @ A
    K.flat[:: len(K) + 1] += lam * m
    delta = dposv(K.T, r, overwrite_a=True)[1] @ A if m < 2 * d else dposv(K.T, r @ A, overwrite_a=True)[1]
    mu += delta[:d]
    nu += delta[d:]


def jax_runs(d, m, lam, steps, trials, sigma=0.1):
    """The m×m form under jit and vmap, in single precision. Returns a compiled function of no arguments."""
    import jax
    import jax.numpy as jnp

    def step(state, key):
        mu, nu = state
        data = jax.random.normal(key, (m, 2 * d + 1))
        X, Z = data[:, :d], data[:, d:-1]
        G, Gt = X @ mu, Z @ nu
        K = jnp.outer(Gt, Gt) * (X @ X.T) + jnp.outer(G, G) * (Z @ Z.T) + lam * m * jnp.eye(m)
        v = jax.scipy.linalg.solve(K, X[:, 0] * Z[:, 0] + sigma * data[:, -1] - G * Gt, assume_a="pos")
        mu, nu = mu + (Gt * v) @ X, nu + (G * v) @ Z
        return (mu, nu), (mu @ mu) * (nu @ nu) - 2 * mu[0] * nu[0] + 1

    start = jnp.zeros(d).at[:2].set(jnp.array([0.9, 0.19**0.5]))
    run = jax.jit(jax.vmap(lambda key: jax.lax.scan(step, (start, start), jax.random.split(key, steps))[1]))
    call = partial(run, jax.random.split(jax.random.key(0), trials))
    call()
    return lambda: call().block_until_ready()
