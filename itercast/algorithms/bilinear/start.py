"""Starts for the solver: spectral ones, from the top singular vectors of Σ r xzᵀ for residuals r, and random ones."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from itercast.algorithms.bilinear.data import Block, Data
from itercast.algorithms.bilinear.model import Model
from itercast.algorithms.bilinear.solver import Solution, solve
from itercast.algorithms.eigen.spectra import top_eigenpair
from itercast.support.checks import Array

_ROUGH_TOLERANCE = 0.3  # This is enough for a solve that only gives the next one its start.


def spectral_start(model: Model, sample: Block, rng: np.random.Generator) -> Solution:
    """Return a rough solution on rows in memory. Each component starts from the residuals of those before it."""
    data = Data.of(sample)
    theta = np.zeros(model.with_rank(0).size)
    for rank in range(model.rank):
        smaller = model.with_rank(rank)
        if smaller.size:
            theta = smaller.balanced(solve(smaller, data, theta, _ROUGH_TOLERANCE, most_passes=30).theta)
        theta = add_component(smaller, theta, sample, rng)
    return solve(model, data, theta, _ROUGH_TOLERANCE)


def add_component(model: Model, theta: Array, sample: Block, rng: np.random.Generator) -> Array:
    """Append to θ a component that is the spectral estimate from its residuals."""
    rest = _component_coordinates(model, sample)._replace(y=sample.residual(*model.factors(theta)))
    return np.concatenate([theta, _scaled_component(rest, *spectral_pair(rest, rng))])


def restarts(model: Model, sample: Block, rng: np.random.Generator) -> Iterator[Solution]:
    """Yield solutions from random starts, without end. The loss has local minima where x and z are dependent."""
    data = Data.of(sample)
    inner = _component_coordinates(model, sample)
    linear = model.with_rank(0)
    base = solve(linear, data, np.zeros(linear.size), _ROUGH_TOLERANCE).theta if linear.size else np.empty(0)
    residual = sample.residual(*linear.factors(base))
    while True:
        theta = base
        rest = inner._replace(y=residual)
        for _ in range(model.rank):
            u, v = _random_pair(rest, rng)
            theta = np.concatenate([theta, component := _scaled_component(rest, u, v)])
            rest = rest._replace(y=rest.residual(component[None, : len(u)], component[None, len(u) :]))
        yield solve(model, data, theta, tolerance=0.01, most_passes=200)


def spectral_pair(rows: Block, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return unit vectors near the top singular vectors of Σ y xzᵀ. For wide rows that matrix is never formed."""
    x, z, y = (part.astype(np.float32, copy=False) for part in (rows.x, rows.z, winsorised(rows.y)))
    if min(len(x), len(z)) <= 250 or not y.any():
        u, v = top_singular_vectors((x * y) @ z.T)
    else:
        square = LinearOperator((len(z),) * 2, lambda v: z @ (y * ((x @ (y * (v @ z))) @ x)), dtype=x.dtype)
        v = eigsh(square, k=1, ncv=8, tol=0.1, v0=rng.standard_normal(len(z), dtype=x.dtype))[1][:, 0]
        u, v = _unit(x @ (y * (v @ z))), _unit(v)
    few = rows.part(slice(256))
    if abs(_unit(u @ few.x) @ _unit(v @ few.z)) > 0.9:  # The sides share columns, so steps would keep u = v.
        return _unit(u + 0.5 * _unit(rng.standard_normal(len(u)))), v
    return u, v


def top_singular_vectors(matrix: Array) -> tuple[Array, Array]:
    """Return a matrix's left and right singular vectors for its largest singular value."""
    if matrix.shape[0] > matrix.shape[1]:
        return top_singular_vectors(matrix.T)[::-1]
    u = top_eigenpair((matrix @ matrix.T).astype(float))[1]
    return u, _unit(u @ matrix)


def winsorised(y: Array) -> Array:
    """Clip and rescale y to ±1, since one huge value would make its own row the top singular pair."""
    limit = 4 * np.mean(np.abs(y))
    return np.clip(y, -limit, limit) / (limit or 1)  # type: ignore[no-any-return]


def _random_pair(rows: Block, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return unit vectors u and v, of which one is random and the other is fitted to it."""
    if rng.random() < 0.5:
        return _random_and_best_partner(rows.z, rows.x, rows.y, rng)[::-1]
    return _random_and_best_partner(rows.x, rows.z, rows.y, rng)


def _random_and_best_partner(x: Array, z: Array, y: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Draw a direction u, often near the first coordinate, and return it with the v that correlates best with y."""
    u = _unit(rng.standard_normal(len(x)))
    if rng.random() < 0.5:
        u[0] += rng.choice([0.5, 3])
    return _unit(u), _unit(z @ (y * (u @ x)))


def _component_coordinates(model: Model, rows: Block) -> Block:
    """Return the rows with only the coordinates that a component uses."""
    return rows._replace(x=rows.x[model.first_coordinate :], z=rows.z[model.first_coordinate :])


def _scaled_component(rows: Block, u: Array, v: Array) -> Array:
    """Return the component along these unit vectors that fits best. It is never zero, since zero is a saddle."""
    slope = rows.regress_on(u, v)[0]
    root = math.sqrt(max(abs(slope), 0.02 * math.sqrt(np.mean(rows.y**2))))
    return np.concatenate([math.copysign(root, slope) * u, root * v])


def _unit(v: Array) -> Array:
    """Scale a vector to length 1. A vector of zeros gives equal entries."""
    return v.astype(float) / np.linalg.norm(v) if v.any() else np.full(len(v), len(v) ** -0.5)
