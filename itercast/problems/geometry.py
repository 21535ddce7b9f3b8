"""The geometry of a rank-one move, for kernels. It works on numbers and on lanes; a trailing t stands for a tilde."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from itercast.compiled import inline
from itercast.model import Setting
from itercast.problems.designs import Design
from itercast.problems.sensing import Problem
from itercast.problems.starts import State, sq_error

Point: TypeAlias = tuple[Any, Any, Any, Any]  # α, β, α̃, β̃

_FAINTEST_NOISE = 1e-60  # rounding hides any less, whose squares would underflow in a solve

inline(sq_error)


class Sizes(NamedTuple):
    """A problem and a batch size, as kernels take them."""

    d: float
    dt: float
    m: float
    sigma: float


def has_four_coordinates(setting: Setting) -> bool:
    """Whether α, β, α̃ and β̃ are all that there is to know of the iterate."""
    problem, method, start, _ = setting
    is_plain = not getattr(method, "momentum", 0) and not getattr(method, "weight_decay", 0)
    is_white = isinstance(problem, Problem) and problem.is_rank_one and problem.is_flat and problem.design == Design()
    return is_plain and is_white and isinstance(start, State)


def sizes_of(setting: Setting) -> Sizes:
    problem = setting.problem
    assert isinstance(problem, Problem)
    sigma = problem.sigma if problem.sigma > _FAINTEST_NOISE else 0.0
    return Sizes(float(problem.d), float(problem.d_tilde), float(setting.method.m), sigma)


@inline
def polar(alpha: Any, beta: Any) -> tuple[Any, Any, Any]:
    """The norm L, and the cosine c and sine s of the angle to the truth."""
    L = np.sqrt(alpha**2 + beta**2)
    return L, alpha / L, beta / L


@inline
def moved(alpha: Any, beta: Any, du: Any, dw: Any, eta2: Any) -> tuple[Any, Any]:
    """α and β after a move of δu along the iterate, δw towards the truth, and η into all other directions."""
    _, c, s = polar(alpha, beta)
    return alpha + c * du + s * dw, np.sqrt((beta + s * du - c * dw) ** 2 + eta2)
