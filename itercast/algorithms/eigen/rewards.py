"""The three forms of a reward, and the check that one is symmetric with eigenvalues in [0, bound]."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from scipy.linalg.blas import dnrm2

from itercast.algorithms.eigen.krylov import Krylov
from itercast.algorithms.eigen.spectra import eigh
from itercast.compiled import inner, kernel
from itercast.compiled.loops import cholesky
from itercast.data.arrays import real_array
from itercast.support.checks import Array

SLACK = 1e-6  # This tolerance, relative to the bound, admits rewards that were made in single precision.
EXACT_UP_TO = 256  # Beyond this d, a few Lanczos steps check the range, and they can miss a slight excess.
_PROBES = 8
_FINE, _NOT_FINITE, _ASYMMETRIC, _NEGATIVE, _TOO_LARGE = range(5)


@dataclass(frozen=True)
class Factor:
    """The reward A = FFᵀ, for F of shape (d, k), or (d,) for rank one."""

    F: Any


Reward: TypeAlias = Any  # This is an array, a SciPy sparse matrix or a Factor.


def times(reward: Reward, X: Array) -> Array:
    """Return XA for the reward A."""
    if isinstance(reward, Factor):
        F = np.asarray(reward.F).reshape(X.shape[1], -1)
        return X.dot(F).dot(F.T)  # type: ignore[no-any-return]
    return np.asarray(X @ reward)


def frobenius_norm(reward: Reward) -> float:
    """Return a checked reward's Frobenius norm. That is its top eigenvalue at rank one, and more otherwise."""
    if isinstance(reward, Factor):
        F = reward.F
        if F.shape[1] == 1:
            return float(np.vdot(F, F))
        reward = F.T @ F if F.shape[1] < len(F) else F @ F.T
    values = reward.ravel() if isinstance(reward, np.ndarray) else reward.data
    return float(dnrm2(values)) if values.size else 0.0


def checked(reward: Reward, d: int, bound: float) -> Reward:
    """Return the reward as a C array of doubles, a CSR array or a Factor with two axes, or raise ValueError."""
    if isinstance(reward, Factor):
        F = reward.F
        if not (type(F) is np.ndarray and F.dtype == float and F.ndim == 2 and F.size):
            F = real_array("the factor", F, 1 if np.ndim(F) == 1 else 2).astype(float, copy=False)
            reward = Factor(F.reshape(len(F), -1))
        if len(F) != d:
            raise ValueError(f"the factor must have d = {d} rows, got shape {F.shape}")
        fault = _factor_fault(reward.F, bound)
    elif np.shape(reward) != (d, d):
        raise ValueError(f"the reward must be {d}×{d}, got shape {np.shape(reward)}. For A = FFᵀ, pass Factor(F)")
    elif isinstance(reward, np.ndarray) or not sparse.issparse(reward):
        reward = np.ascontiguousarray(real_array("the reward", reward, 2), float)
        if d <= EXACT_UP_TO:
            fault = _dense_fault(reward, bound, np.empty((d, d)))
        else:
            fault = _dense_fault(reward, bound, np.empty((0, 0))) or _probed_range_fault(reward, bound)
    else:
        real_array("the reward", np.ones(1, reward.dtype), 1)
        reward = sparse.csr_array(reward, dtype=float)
        fault = _sparse_fault(reward, bound)
    if fault:
        reasons = (
            "holds NaN or infinity",
            "is not symmetric",
            "has a negative eigenvalue",
            f"has an eigenvalue above the bound of {bound:g}: scale it, or raise the learner's bound",
        )
        raise ValueError(f"the reward {reasons[fault - 1]}")
    return reward


def _factor_fault(F: Array, bound: float) -> int:
    """Return the code of what is wrong with the reward FFᵀ, or `_FINE`."""
    trace = np.vdot(F, F)
    if not math.isfinite(trace):
        return _NOT_FINITE
    if trace <= bound * (1 + SLACK):
        return _FINE
    if min(F.shape) > EXACT_UP_TO:
        return _probed_range_fault(Factor(F), bound)
    return _range_fault(0.0, eigh(F.T @ F if F.shape[1] < len(F) else F @ F.T)[0][-1], bound)


def _sparse_fault(A: sparse.csr_array, bound: float) -> int:
    """Return the code of what is wrong with a sparse reward, or `_FINE`."""
    if A.shape[0] <= EXACT_UP_TO:
        return _dense_fault(A.toarray(), bound, np.empty(A.shape))
    if not np.isfinite(A.data).all():
        return _NOT_FINITE
    slack = SLACK * _tolerance_scale(np.abs(A.data).max(initial=0), bound)
    if np.abs((A - A.T).data).max(initial=0) > slack:
        return _ASYMMETRIC
    diagonal = A.diagonal()
    sums = abs(A).sum(axis=1)
    if sums.max() <= bound + slack and (2 * diagonal - sums).min() >= -slack:  # Gershgorin's discs settle it.
        return _FINE
    return _range_fault(diagonal.min(), diagonal.max(), bound) or _probed_range_fault(A, bound)


def _probed_range_fault(reward: Reward, bound: float) -> int:
    """Check the reward's range by a few Lanczos steps. Ritz values lie inside the spectrum, so a valid one passes."""
    d = len(reward.F) if isinstance(reward, Factor) else reward.shape[0]
    start = np.random.default_rng(0).standard_normal((1, d))
    krylov = Krylov(lambda X: np.ascontiguousarray(times(reward, X)), start, _PROBES)
    while not (krylov.exhausted or krylov.full):
        krylov.grow()
    values = krylov.ritz()[0]
    return _range_fault(values[0], values[-1], bound)


@inner
def _tolerance_scale(largest: float, bound: float) -> float:
    """Return the size that the tolerance is relative to: the bound, or without one the largest value."""
    return bound if bound < math.inf else largest


@inner
def _range_fault(least: float, most: float, bound: float) -> int:
    """Return the code of what is wrong with eigenvalues from `least` to `most`, or `_FINE`."""
    return (
        _TOO_LARGE
        if most > bound * (1 + SLACK)
        else _NEGATIVE
        if least < -SLACK * _tolerance_scale(most, bound)
        else _FINE
    )


@kernel
def _dense_fault(A: Array, bound: float, work: Array) -> int:
    """Return the code of what is wrong with a dense reward, or `_FINE`.

    The range is checked exactly if `work` is d×d, and otherwise on the diagonal alone.
    """
    least = math.inf
    most = 0.0
    asymmetry = 0.0
    for corner in range(0, len(A), 16):  # Strips keep the reads down the columns in the cache.
        for j in range(min(corner + 16, len(A))):
            for i in range(max(corner, j), min(corner + 16, len(A))):
                difference = abs(A[i, j] - A[j, i])
                if not difference < math.inf:
                    return _NOT_FINITE
                asymmetry = max(asymmetry, difference)
    for i in range(len(A)):
        least, most = min(least, A[i, i]), max(most, A[i, i])
    slack = SLACK * _tolerance_scale(most, bound) + 1e-300
    if asymmetry > slack:
        return _ASYMMETRIC
    if len(work) and not _is_positive_definite(A, 1.0, slack, work):
        return _NEGATIVE
    if len(work) and bound < math.inf and not _is_positive_definite(A, -1.0, bound + slack, work):
        return _TOO_LARGE
    return _range_fault(least, most, bound)


@inner
def _is_positive_definite(A: Array, sign: float, shift: float, L: Array) -> bool:
    """Return whether sign·A + shift·I is positive definite, by attempting its Cholesky factorisation in L."""
    for i in range(len(A)):
        for j in range(i + 1):
            L[i, j] = sign * A[i, j]
        L[i, i] += shift
    return cholesky(L, len(A), 0.0, 0.0)
