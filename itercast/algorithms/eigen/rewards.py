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

SLACK = 1e-6  # relative to the bound: enough for rewards made in single precision
EXACT_UP_TO = 256  # beyond this d, the range is checked by a few Lanczos steps, which can miss a slight excess
_PROBES = 8
_FINE, _NOT_FINITE, _ASYMMETRIC, _NEGATIVE, _TOO_LARGE = range(5)


@dataclass(frozen=True)
class Factor:
    """The reward A = FFᵀ, for F of shape (d, k), or (d,) for rank one."""

    F: Any


Reward: TypeAlias = Any  # an array, a SciPy sparse matrix or a Factor


def times(reward: Reward, X: Array) -> Array:
    """XA."""
    if isinstance(reward, Factor):
        F = np.asarray(reward.F).reshape(X.shape[1], -1)
        return X.dot(F).dot(F.T)  # type: ignore[no-any-return]
    return np.asarray(X @ reward)


def frobenius_norm(reward: Reward) -> float:
    """Of a reward in its standard form. It is the top eigenvalue at rank one, and above it otherwise."""
    if isinstance(reward, Factor):
        F = reward.F
        if F.shape[1] == 1:
            return float(np.vdot(F, F))
        reward = F.T @ F if F.shape[1] < len(F) else F @ F.T
    values = reward.ravel() if isinstance(reward, np.ndarray) else reward.data
    return float(dnrm2(values)) if values.size else 0.0


def checked(reward: Reward, d: int, bound: float) -> Reward:
    """The reward in its standard form: a C array of doubles, a CSR array, or a Factor with two axes."""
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
            fault = _dense_fault(reward, bound, np.empty((0, 0))) or _probe(reward, bound)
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
    trace = np.vdot(F, F)
    if not math.isfinite(trace):
        return _NOT_FINITE
    if trace <= bound * (1 + SLACK):
        return _FINE
    if min(F.shape) > EXACT_UP_TO:
        return _probe(Factor(F), bound)
    return _range_fault(0.0, eigh(F.T @ F if F.shape[1] < len(F) else F @ F.T)[0][-1], bound)


def _sparse_fault(A: Any, bound: float) -> int:
    if A.shape[0] <= EXACT_UP_TO:
        return _dense_fault(A.toarray(), bound, np.empty(A.shape))
    if not np.isfinite(A.data).all():
        return _NOT_FINITE
    slack = SLACK * _size(np.abs(A.data).max(initial=0), bound)
    if np.abs((A - A.T).data).max(initial=0) > slack:
        return _ASYMMETRIC
    diagonal = A.diagonal()
    sums = abs(A).sum(axis=1)
    if sums.max() <= bound + slack and (2 * diagonal - sums).min() >= -slack:  # Gershgorin's discs settle it
        return _FINE
    return _range_fault(diagonal.min(), diagonal.max(), bound) or _probe(A, bound)


def _probe(reward: Reward, bound: float) -> int:
    """Ritz values lie inside the spectrum, so a valid reward always passes."""
    d = len(reward.F) if isinstance(reward, Factor) else reward.shape[0]
    start = np.random.default_rng(0).standard_normal((1, d))
    krylov = Krylov(lambda X: np.ascontiguousarray(times(reward, X)), start, _PROBES)
    while not (krylov.exhausted or krylov.full):
        krylov.grow()
    values = krylov.ritz()[0]
    return _range_fault(values[0], values[-1], bound)


@inner
def _size(largest: float, bound: float) -> float:
    return bound if bound < math.inf else largest


@inner
def _range_fault(least: float, most: float, bound: float) -> int:
    return _TOO_LARGE if most > bound * (1 + SLACK) else _NEGATIVE if least < -SLACK * _size(most, bound) else _FINE


@kernel
def _dense_fault(A: Array, bound: float, work: Array) -> int:
    """The range is checked exactly if `work` is d×d, and otherwise on the diagonal alone."""
    least = math.inf
    most = 0.0
    skew = 0.0
    for corner in range(0, len(A), 16):  # a strip at a time, so that reading down the columns stays in cache
        for j in range(min(corner + 16, len(A))):
            for i in range(max(corner, j), min(corner + 16, len(A))):
                difference = abs(A[i, j] - A[j, i])
                if not difference < math.inf:
                    return _NOT_FINITE
                skew = max(skew, difference)
    for i in range(len(A)):
        least, most = min(least, A[i, i]), max(most, A[i, i])
    slack = SLACK * _size(most, bound) + 1e-300
    if skew > slack:
        return _ASYMMETRIC
    if len(work) and not _positive(A, 1.0, slack, work):
        return _NEGATIVE
    if len(work) and bound < math.inf and not _positive(A, -1.0, bound + slack, work):
        return _TOO_LARGE
    return _range_fault(least, most, bound)


@inner
def _positive(A: Array, sign: float, shift: float, L: Array) -> bool:
    """Whether Cholesky's method gets through ±A + shift·I."""
    for i in range(len(A)):
        for j in range(i + 1):
            L[i, j] = sign * A[i, j]
        L[i, i] += shift
    return cholesky(L, len(A), 0.0, 0.0)
