"""The process of one weight. It is linear, so its moments are found exactly, with no sampling.

For a coordinate with the eigenvalue s, the batch's negative gradient at step t acts as

    ξ(t) + s·(Γ★(t)·w★ + Σ_q Γ(t, q)·w(q))        with normal ξ, and E[ξ(t)ξ(q)] = s·Z(t, q).

Rows of Γ and of the covariance C have the truth's entry first, and that of step q at the index q + 1.
"""

from typing import NamedTuple

import numpy as np

from itercast.compiled import kernel
from itercast.compiled.loops import add_multiple, dot
from itercast.predictions.reuse.blocks import Blocks
from itercast.problems.gaussian import StartMoments
from itercast.support.checks import Array


class _Recursion(NamedTuple):
    """The linear recursion that every group of nearly equal eigenvalues follows."""

    eigenvalues: Array
    memory: Array  # This is Γ.
    rates: Array  # Its axes are (group, step).
    momenta: Array
    explicit_decay: float  # This weight decay acts on the weight before the step, as in SGD,
    implicit_decay: float  # and this on the weight after it, as in prox-linear.


class WeightProcess:
    """The weights of one side, which are advanced one step at a time."""

    def __init__(self, start: StartMoments, blocks: Blocks, weight_decay: float, is_proximal: bool) -> None:
        steps = len(blocks.rates)
        eigenvalues = start.groups.values
        to_start = np.array([[1, 0], [start.coefficients[0, 0], 1]])
        self._start_moments = to_start @ start.covariances @ to_start.T  # These are each group's moments of (w★, w(0)).
        self._counts = start.groups.counts
        self._blocks = blocks
        self._lengths = blocks.lengths
        self._noise = np.zeros((steps, steps))  # This is Z.
        self._inner_noise = np.zeros((len(eigenvalues), steps))  # This is added to its diagonal, for each group.
        decays = (0.0, weight_decay) if is_proximal else (weight_decay, 0.0)
        rates = np.tile(blocks.rates, (len(eigenvalues), 1))
        self._recursion = _Recursion(eigenvalues, np.zeros((steps, steps + 2)), rates, blocks.momenta, *decays)
        self._is_proximal = is_proximal

    @property
    def first_moments(self) -> Array:
        """The covariance of a fresh sample's projections on the truth and on the start."""
        return np.asarray(self._start_moments.sum(axis=0))

    def advance(self, t: int, memory: Array, noise: Array) -> tuple[Array, Array]:
        """Take row t of Γ and of Z, and return row t + 1 of the covariance C and of the response R.

        Calling this again with the same t replaces that step.
        """
        recursion = self._recursion
        recursion.memory[t, : t + 3] = memory
        self._noise[t, : t + 1] = self._noise[: t + 1, t] = noise
        if self._lengths[t] > 1:
            self._compound(t, -memory[t + 1] - memory[t + 2], noise[t])

        eigenvalues = recursion.eigenvalues[:, None]
        response = np.empty((len(eigenvalues), t + 1))
        adjoint = np.zeros((len(eigenvalues), t + 3))
        _respond(recursion, response, adjoint)

        # Covariances with w(t + 1) obey the same recursion as the weight itself, forced by E[ξ·w(t + 1)].
        forcing = response @ self._noise[: t + 1, : t + 1] + response * self._inner_noise[:, : t + 1]
        forcing *= self._counts[:, None] * eigenvalues**2
        covariance = np.empty((len(eigenvalues), t + 3))
        covariance[:, :2] = (self._start_moments @ adjoint[:, :2, None])[..., 0]
        _follow(recursion, forcing, covariance)
        return covariance.sum(axis=0), (self._counts * recursion.eigenvalues) @ response

    def _compound(self, t: int, curvature: float, noise: float) -> None:
        """Make a block act on each group as its single steps would, even if the group relaxes within the block.

        The rate is set so that the group relaxes just as far. A group that has forgotten the block's first steps also
        keeps more noise than the block's mean gradient holds, and that is added as independent noise.
        """
        recursion = self._recursion
        steps = self._lengths[t]
        rate = self._blocks.rates[t]
        damping = (1 - recursion.momenta[t]) / (1 + recursion.momenta[t])
        decay = recursion.explicit_decay + recursion.implicit_decay
        relaxed = rate / steps * damping * (recursion.eigenvalues * max(curvature, 0) + decay) + 1e-9
        factor = 1 + relaxed if self._is_proximal else 1 - relaxed
        mean = (factor**steps - 1) / (factor - 1) / steps  # This is the mean of the factor's powers,
        mean_square = mean * (factor**steps + 1) / (factor + 1)  # and this is the mean of their squares.
        recursion.rates[:, t] = rate * mean
        self._inner_noise[:, t] = self._blocks.white_shares[t] * noise * (mean_square / mean**2 - 1)


@kernel
def _respond(recursion: _Recursion, response: Array, adjoint: Array) -> None:
    """Find the derivatives of the last weight in each ξ(q), by a backward pass.

    `adjoint` must be zero. Its first two columns end as the derivatives in w★ and in w(0).
    """
    eigenvalues, memory, rates, momenta, explicit_decay, implicit_decay = recursion
    last = response.shape[1] - 1
    adjoint[:, last + 2] = 1.0
    for q in range(last, -1, -1):
        for group in range(len(eigenvalues)):
            s = eigenvalues[group]
            own = adjoint[group]
            carried = 0.0 if q == last else response[group, q + 1] * momenta[q + 1] / (1 - momenta[q + 1])
            implicit = s * memory[q, q + 2] - implicit_decay
            r = (1 - momenta[q]) * (rates[group, q] * own[q + 2] + carried) / (1 - rates[group, q] * implicit)
            response[group, q] = r
            own[q + 1] += own[q + 2] + (implicit - explicit_decay) * r
            add_multiple(s * r, memory[q], own[: q + 2])


@kernel
def _follow(recursion: _Recursion, forcing: Array, weights: Array) -> None:
    """Run the recursion forwards from the truth and the start, which are the first two columns of `weights`."""
    eigenvalues, memory, rates, momenta, explicit_decay, implicit_decay = recursion
    for q in range(forcing.shape[1]):
        for group in range(len(eigenvalues)):
            s = eigenvalues[group]
            own = weights[group]
            implicit = s * memory[q, q + 2] - implicit_decay
            force = forcing[group, q] + s * dot(memory[q], own, q + 2) + (implicit - explicit_decay) * own[q + 1]
            carried = forcing[group, q - 1] if q else 0.0
            velocity = (momenta[q] * carried + (1 - momenta[q]) * force) / (1 - rates[group, q] * implicit)
            forcing[group, q] = velocity  # The next step reads it from here.
            own[q + 2] = own[q + 1] + rates[group, q] * velocity
