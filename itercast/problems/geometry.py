"""The geometry of a step in rank-one sensing, for kernels. The functions take numbers or lanes alike."""

from typing import NamedTuple, TypeAlias

import numpy as np

from itercast.algorithms.transforms import Numbers
from itercast.compiled import inline
from itercast.model import Setting
from itercast.problems.designs import Design
from itercast.problems.sensing import Problem
from itercast.problems.starts import State, sq_error

Point: TypeAlias = tuple[Numbers, Numbers, Numbers, Numbers]  # These are α, β, α̃ and β̃.

_FAINTEST_NOISE = 1e-60  # Rounding hides any smaller σ, and its square would underflow in a solve.

inline(sq_error)


class Sizes(NamedTuple):
    """The dimensions, the batch size and the noise level of rank-one sensing, as kernels take them."""

    d: float
    d_tilde: float
    m: float
    sigma: float


def has_four_dimensional_state(setting: Setting) -> bool:
    """Return whether the setting's fast path applies, in which α, β, α̃ and β̃ describe the iterate completely."""
    problem, method, start, _ = setting
    is_plain = not getattr(method, "momentum", 0) and not getattr(method, "weight_decay", 0)
    is_white = isinstance(problem, Problem) and problem.is_rank_one and problem.is_flat and problem.design == Design()
    return is_plain and is_white and isinstance(start, State)


def sizes_of(setting: Setting) -> Sizes:
    """Return the sizes of a rank-one setting."""
    problem = setting.problem
    assert isinstance(problem, Problem)
    sigma = problem.sigma if problem.sigma > _FAINTEST_NOISE else 0.0
    return Sizes(float(problem.d), float(problem.d_tilde), float(setting.method.m), sigma)


@inline
def polar(alpha: Numbers, beta: Numbers) -> tuple[Numbers, Numbers, Numbers]:
    """Return a vector's norm L, and the cosine c and the sine s of its angle to the truth."""
    L = np.sqrt(alpha**2 + beta**2)
    return L, alpha / L, beta / L


@inline
def moved(alpha: Numbers, beta: Numbers, du: Numbers, dw: Numbers, eta2: Numbers) -> tuple[Numbers, Numbers]:
    """Return α and β after a move of δu along the iterate, δw towards the truth, and η into all other directions."""
    _, c, s = polar(alpha, beta)
    return alpha + c * du + s * dw, np.sqrt((beta + s * du - c * dw) ** 2 + eta2)
