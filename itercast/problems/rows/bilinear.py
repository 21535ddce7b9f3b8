"""Solve the bilinear model on a table, which gives its problem a start and a solution to measure errors from."""

import math
from itertools import islice
from typing import NamedTuple

import numpy as np

from itercast.algorithms.bilinear import Block, Data, Model, restarts, solve
from itercast.algorithms.bilinear.start import add_component
from itercast.problems.rows.moments import decompose
from itercast.support.checks import Array, UnconvergedError

_RESTARTS = 8


class Pairs(NamedTuple):
    """The least-squares solution and the spectral start. Each is (μ, ν) as one vector, with ‖μ‖ = ‖ν‖."""

    solution: Array
    spectral: Array


def solved(X: Array, Z: Array, y: Array) -> Pairs:
    """Solve the bilinear least-squares problem on whitened rows, from the spectral start and from random ones."""
    size = math.sqrt(np.mean(y**2))
    if not size:
        raise ValueError("y is all zeros, so there is nothing to fit")
    maps = [basis / np.sqrt(h) for h, basis, _ in (decompose(X, y), decompose(Z, y))]
    white = Block(maps[0].T @ X.T, maps[1].T @ Z.T, y / size, np.arange(len(y)))
    model = Model((len(white.x), len(white.z)))
    rng = np.random.default_rng(0)
    spectral = add_component(model.with_rank(0), np.empty(0), white, rng)
    found = [solve(model, Data.of(white), spectral), *islice(restarts(model, white, rng), _RESTARTS)]
    rough = min(found, key=lambda each: each.loss * (1 if each is found[0] else 1.002))
    best = solve(model, Data.of(white), model.balanced(rough.theta), tolerance=1e-8)
    if not best.converged and not solve(model, Data.of(white), best.theta).converged:
        raise UnconvergedError("the least-squares solution of the bilinear model was not found")

    def restored(theta: Array) -> Array:
        return rescaled(maps[0] @ theta[: len(white.x)] * size, maps[1] @ theta[len(white.x) :], imbalance=0.0)

    return Pairs(restored(best.theta), restored(spectral))


def rescaled(mu: Array, nu: Array, imbalance: float) -> Array:
    """Return (ρμ, ν/ρ), with ρ chosen so that ‖μ‖² − ‖ν‖² is `imbalance`. Gradient steps nearly conserve that."""
    product = float(np.linalg.norm(mu) * np.linalg.norm(nu))
    larger = (abs(imbalance) + math.hypot(imbalance, 2 * product)) / 2
    rho = math.sqrt((larger if imbalance >= 0 else product**2 / larger) / (mu @ mu))
    return np.concatenate([rho * mu, nu / rho])
