"""The preconditioned conjugate gradient method, on vectors of lanes."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from itercast.compiled.jit import expanded, inline
from itercast.compiled.lanes import Lanes, Rows, any_lane, broadcast, total

Operator = TypeVar("Operator")

# This is the relative residual at which a sampler's solve stops. It shortens a step by about its square.
TOLERANCE = 1e-3
_LONGEST_SOLUTION = 1e10  # If v is longer than this, beside D⁻¹r, rounding spoils the fifth digit of Kv.
TINY = 1e-300  # This is added to a divisor that is zero only when the dividend is.


class System(NamedTuple):
    """The vectors that solve Kv = r, for a positive definite K that is known only by its products."""

    residual: Rows  # This holds r at first.
    preconditioner: Rows  # This is the inverse of a diagonal matrix D that approximates K.
    solution: Rows
    direction: Rows
    product: Rows
    spans_lanes: bool  # This says that the lanes hold parts of one system, and not eight systems.


@expanded
def conjugate_gradients(
    multiply: Callable[[int, System, Operator], bool], K: Operator, system: System, share: Lanes, most: int
) -> tuple[int, Lanes]:
    """Iterate until rᵀD⁻¹r has fallen to this share of its first value, or for at most `most` iterations.

    `multiply(k, system, K)` puts K·direction in `product` at iteration k, and returns whether it could.
    Returns the number of iterations, which is −1 after a failure, and the first value of rᵀD⁻¹r.
    """
    r, inverse, v, p, Kp, spans_lanes = system
    rho = broadcast(0.0)
    for i in range(len(r)):
        v[i] = broadcast(0.0)
        p[i] = inverse[i] * r[i]
        rho += p[i] * r[i]
    first = rho = total(rho) if spans_lanes else rho
    for k in range(most + 1):
        if not any_lane(rho > share * first):
            return k, first
        if k == most or not multiply(k, system, K):
            break
        curvature = broadcast(0.0)
        for i in range(len(r)):
            curvature += p[i] * Kp[i]
        length = rho / ((total(curvature) if spans_lanes else curvature) + TINY)
        before = rho
        rho = broadcast(0.0)
        for i in range(len(r)):
            v[i] += length * p[i]
            r[i] -= length * Kp[i]
            rho += inverse[i] * r[i] * r[i]
        rho = total(rho) if spans_lanes else rho
        momentum = rho / (before + TINY)
        for i in range(len(r)):
            p[i] = inverse[i] * r[i] + momentum * p[i]
    return -1, first


@inline
def iteration_limit(m: float) -> int:
    """Return the number of iterations after which a solve of m equations is given up."""
    return 1000 + 100 * int(m)


@inline
def is_resolved(system: System, first: Lanes) -> bool:
    """Return whether the rounding in Kv, which grows with v and which the iteration cannot see, is negligible."""
    size = broadcast(0.0)
    for i in range(len(system.solution)):
        size += system.solution[i] ** 2 / system.preconditioner[i]
    return not any_lane((total(size) if system.spans_lanes else size) > _LONGEST_SOLUTION**2 * first)
