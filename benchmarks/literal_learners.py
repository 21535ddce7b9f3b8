"""The learners' formulas as they are stated, with a full eigendecomposition and no checks."""

import math

import numpy as np
from scipy.optimize import brentq


def ftpl(S, noise, T):
    return np.linalg.eigh(S + math.sqrt(T / len(S)) * noise * noise.T)[1][:, -1:]


def sketch(S, noise, T):
    values, vectors = np.linalg.eigh(S)
    eta = math.sqrt(8 * math.log(len(S)) / T)
    return vectors @ (np.exp(eta * (values - values[-1]) / 2)[:, None] * (vectors.T @ noise))


def ftcl(S, noise, T):
    values, vectors = np.linalg.eigh(S)
    q = 2 * math.ceil(math.log(len(S) * T) / 2)
    distance, u = math.sqrt(8 * math.log(len(S)) / T) / q * (values[-1] - values), vectors.T @ noise / math.sqrt(3)
    weights = (u * u).sum(axis=1)
    gap = brentq(
        lambda x: (weights @ (x + distance) ** -q) ** (-1 / q) - 1,
        0.99 * weights[-1] ** (1 / q),
        1.01 * weights.sum() ** (1 / q),
    )
    return vectors @ ((gap + distance)[:, None] ** (-q / 2) * u)


def mmwu(S, noise, T):
    values, vectors = np.linalg.eigh(S)
    return vectors * np.exp(math.sqrt(8 * math.log(len(S)) / T) * (values - values[-1]) / 2)


def leader(S, noise, T):
    return np.linalg.eigh(S)[1][:, -1:]


FORMULAS = {"ftpl": (ftpl, 1), "sketch": (sketch, 1), "ftcl": (ftcl, 3), "mmwu": (mmwu, 0), "leader": (leader, 0)}


def play(name, S, T, rng):
    """Each formula gives columns, and one is picked with a chance in proportion to its squared length."""
    formula, columns = FORMULAS[name]
    Z = formula(S, rng.standard_normal((len(S), columns)) if columns else None, T)
    j = 0
    if Z.shape[1] > 1:
        chances = (Z * Z).sum(axis=0).cumsum()
        j = chances.searchsorted(rng.random() * chances[-1])
    return Z[:, j] / np.linalg.norm(Z[:, j])
