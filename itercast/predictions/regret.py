"""What theory says about the eigenvector learners, for rewards with eigenvalues in [0, 1]."""

import math

import numpy as np

from itercast.support.checks import Array


def mmwu_bound(d: int, T: int, rounds: Array | None = None) -> Array:
    """Return the bound ln(d)/η + ηt/8 on the regret of matrix multiplicative weights after t of T rounds.

    It holds on every stream. After the last round, which is the default, it comes to √(T ln d / 2).
    """
    played = np.asarray(T) if rounds is None else rounds
    eta = _best_learning_rate(d, T)
    bound: Array = math.log(d) / eta + eta * played / 8
    return bound


def mmwu_on_alternating(d: int, T: int) -> float:
    """Return the regret of matrix multiplicative weights on the alternating stream, where two directions lead."""
    return float(mmwu_bound(d, T)) - math.log(2) / _best_learning_rate(d, T)


def oja_overlap(time: Array, start: float, theta: float, tau: float) -> Array:
    """Return ⟨w, v⟩² of Oja's rule after time·d rounds with x ~ N(0, I + θvvᵀ) and η = τ/d, in the limit d → ∞.

    It solves the logistic equation o′ = ao − bo².
    """
    a, b = tau * (2 * theta - tau), tau * theta * (2 + tau)
    growth = -np.expm1(-a * time) / a if a else time
    overlap: Array = start / (b * start * growth + np.exp(-a * time))
    return overlap


def _best_learning_rate(d: int, T: int) -> float:
    """Return the η that minimises the regret bound at the last round."""
    return math.sqrt(8 * math.log(d) / T)
