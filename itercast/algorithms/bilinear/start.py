"""Where a solver starts: one component at a time, from the top singular pair of Σ r xzᵀ, or at random."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from itercast.algorithms.bilinear.data import Block, Data
from itercast.algorithms.bilinear.model import Model
from itercast.algorithms.bilinear.solver import Solution, solve
from itercast.algorithms.eigen.spectra import top_eigenpair
from itercast.support.checks import Array

_LOOSE = 0.3  # tolerance, for a solve that only leads to the next


def spectral_start(model: Model, sample: Block, rng: np.random.Generator) -> Solution:
    """A rough solution on rows in memory. Each component starts from the residuals of those before it."""
    data = Data.of(sample)
    theta = np.zeros(model.with_rank(0).size)
    for rank in range(model.rank):
        smaller = model.with_rank(rank)
        if smaller.size:
            theta = smaller.balanced(solve(smaller, data, theta, _LOOSE, most_passes=30).theta)
        theta = add_component(smaller, theta, sample, rng)
    return solve(model, data, theta, _LOOSE)


def add_component(model: Model, theta: Array, sample: Block, rng: np.random.Generator) -> Array:
    """θ with one more component."""
    rest = _inner(model, sample)._replace(y=sample.residual(*model.factors(theta)))
    return np.concatenate([theta, _sized(rest, *top_pair(rest, rng))])


def restarts(model: Model, sample: Block, rng: np.random.Generator) -> Iterator[Solution]:
    """Solutions from other starts, without end. The loss has local minima where x and z are dependent."""
    data = Data.of(sample)
    inner = _inner(model, sample)
    linear = model.with_rank(0)
    base = solve(linear, data, np.zeros(linear.size), _LOOSE).theta if linear.size else np.empty(0)
    residual = sample.residual(*linear.factors(base))
    while True:
        theta = base
        rest = inner._replace(y=residual)
        for _ in range(model.rank):
            u, v = _random_pair(rest, rng)
            theta = np.concatenate([theta, component := _sized(rest, u, v)])
            rest = rest._replace(y=rest.residual(component[None, : len(u)], component[None, len(u) :]))
        yield solve(model, data, theta, tolerance=0.01, most_passes=200)


def top_pair(rows: Block, rng: np.random.Generator) -> tuple[Array, Array]:
    """Unit vectors near the top singular pair of Σ y xzᵀ, which is formed only where that beats some Lanczos steps."""
    x, z, y = (part.astype(np.float32, copy=False) for part in (rows.x, rows.z, tamed(rows.y)))
    if min(len(x), len(z)) <= 250 or not y.any():
        u, v = top_of((x * y) @ z.T)
    else:
        square = LinearOperator((len(z),) * 2, lambda v: z @ (y * ((x @ (y * (v @ z))) @ x)), dtype=x.dtype)
        v = eigsh(square, k=1, ncv=8, tol=0.1, v0=rng.standard_normal(len(z), dtype=x.dtype))[1][:, 0]
        u, v = _unit(x @ (y * (v @ z))), _unit(v)
    few = rows.part(slice(256))
    if abs(_unit(u @ few.x) @ _unit(v @ few.z)) > 0.9:  # the sides share columns, and steps would keep u and v alike
        return _unit(u + 0.5 * _unit(rng.standard_normal(len(u)))), v
    return u, v


def top_of(matrix: Array) -> tuple[Array, Array]:
    """Its top singular vectors."""
    if matrix.shape[0] > matrix.shape[1]:
        return top_of(matrix.T)[::-1]
    u = top_eigenpair((matrix @ matrix.T).astype(float))[1]
    return u, _unit(u @ matrix)


def tamed(y: Array) -> Array:
    """One huge y would otherwise make its own row the top pair."""
    limit = 4 * np.mean(np.abs(y))
    return np.clip(y, -limit, limit) / (limit or 1)  # type: ignore[no-any-return]


def _random_pair(rows: Block, rng: np.random.Generator) -> tuple[Array, Array]:
    """One side at random, often near its constant or its first coordinate, and the other side's reply to it."""
    if rng.random() < 0.5:
        return _replied(rows.z, rows.x, rows.y, rng)[::-1]
    return _replied(rows.x, rows.z, rows.y, rng)


def _replied(x: Array, z: Array, y: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    u = _unit(rng.standard_normal(len(x)))
    if rng.random() < 0.5:
        u[0] += rng.choice([0.5, 3])
    return _unit(u), _unit(z @ (y * (u @ x)))


def _inner(model: Model, rows: Block) -> Block:
    """With the coordinates that a component has."""
    return rows._replace(x=rows.x[model.first_coordinate :], z=rows.z[model.first_coordinate :])


def _sized(rows: Block, u: Array, v: Array) -> Array:
    """The component along these unit vectors that fits best, or a small one if none does: zero is a saddle."""
    slope = rows.regress_on(u, v)[0]
    root = math.sqrt(max(abs(slope), 0.02 * math.sqrt(np.mean(rows.y**2))))
    return np.concatenate([math.copysign(root, slope) * u, root * v])


def _unit(v: Array) -> Array:
    return v.astype(float) / np.linalg.norm(v) if v.any() else np.full(len(v), len(v) ** -0.5)
