"""Conjugate gradients, on vectors of lanes."""

from typing import Any, NamedTuple

from itercast.compiled.jit import inline
from itercast.compiled.lanes import Lanes, Rows, any_lane, spread, total

TOLERANCE = 1e-5  # on the relative residual of a sampler's solve
TINY = 1e-300  # added to a divisor that is zero only when the dividend is


class System(NamedTuple):
    """Kv = r, for a positive definite K that is known only by its products."""

    residual: Rows  # r at first
    inverse: Rows  # of a diagonal that is like K's
    solution: Rows
    direction: Rows
    product: Rows
    across: bool  # whether the lanes hold parts of one system, and not eight systems


@inline
def conjugate_gradients(multiply: Any, context: Any, system: System, share: Lanes, most: int) -> tuple[int, Lanes]:
    """Solve until rᵀD⁻¹r has fallen to this share of its first value. Returns the iterations, or −1, and that value.

    `multiply(k, system, context)` puts K·direction in `product` at iteration k, and returns whether it could.
    """
    r, inverse, v, p, Kp, across = system
    rho = spread(0.0)
    for i in range(len(r)):
        v[i] = spread(0.0)
        p[i] = inverse[i] * r[i]
        rho += p[i] * r[i]
    first = rho = total(rho) if across else rho
    for k in range(most + 1):
        if not any_lane(rho > share * first):
            return k, first
        if k == most or not multiply(k, system, context):
            break
        curvature = spread(0.0)
        for i in range(len(r)):
            curvature += p[i] * Kp[i]
        length = rho / ((total(curvature) if across else curvature) + TINY)
        before = rho
        rho = spread(0.0)
        for i in range(len(r)):
            v[i] += length * p[i]
            r[i] -= length * Kp[i]
            rho += inverse[i] * r[i] * r[i]
        rho = total(rho) if across else rho
        momentum = rho / (before + TINY)
        for i in range(len(r)):
            p[i] = inverse[i] * r[i] + momentum * p[i]
    return -1, first


@inline
def iteration_limit(m: float) -> int:
    return 1000 + 100 * int(m)


@inline
def is_resolved(system: System, first: Lanes) -> bool:
    """False if v is so long that the rounding in Kv, which the recurrence cannot see, exceeds the tolerance."""
    size = spread(0.0)
    for i in range(len(system.solution)):
        size += system.solution[i] ** 2 / system.inverse[i]
    return not any_lane(1e-30 * (total(size) if system.across else size) > TOLERANCE**2 * first)
