"""The terms of the bilinear model, and its parameters as one vector θ.

Every term is a product ⟨x, u⟩⟨z, v⟩ of whitened rows. Where a side holds a constant, that is its coordinate 0, so an
offset or a main effect is a term in which u or v is fixed at that coordinate. A component is a term in which both are
free. U and V are the matrices that have a row u or v for each term.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from itercast.support.checks import Array


class Part(NamedTuple):
    """The range of entries in one vector, u or v, that are parameters."""

    term: int
    side: int  # This is 0 for u and 1 for v.
    first: int
    stop: int


@dataclass(frozen=True)
class Model:
    """Which terms the model has. θ holds the offset, the main effects and then each component's u and v."""

    widths: tuple[int, int]
    rank: int = 1
    offset: bool = False
    main_effects: tuple[bool, bool] = (False, False)  # These say whether x has them, and whether z has.
    ridge: float = 0.0  # It weighs the squares of all parameters but the offset against the mean squared residual.

    @cached_property
    def linear_terms(self) -> int:
        """The number of terms that come before the components: the offset and the main effects."""
        return self.offset + sum(self.main_effects)

    @cached_property
    def parts(self) -> list[Part]:
        """The ranges of U and V that θ fills, in its order."""
        parts = [Part(0, 0, 0, 1)] if self.offset else []
        for side in (0, 1):
            if self.main_effects[side]:
                parts.append(Part(len(parts), side, 1, self.widths[side]))
        for term in range(self.linear_terms, self.linear_terms + self.rank):
            parts += [Part(term, side, self.first_coordinate, self.widths[side]) for side in (0, 1)]
        return parts

    @property
    def first_coordinate(self) -> int:
        """The first coordinate that a component uses. Beside main effects it leaves out the constant."""
        return 1 if any(self.main_effects) else 0

    @property
    def most_rank(self) -> int:
        """The largest rank that sides of these widths allow."""
        return min(self.widths) - self.first_coordinate

    @cached_property
    def size(self) -> int:
        """The number of parameters."""
        return len(self._free)

    @cached_property
    def penalty(self) -> Array:
        """The weight of the ridge penalty on each parameter."""
        penalty = np.full(self.size, self.ridge)
        penalty[: self.offset] = 0
        return penalty

    def with_rank(self, rank: int) -> "Model":
        """Return the same model with another number of components."""
        return replace(self, rank=rank)

    def factors(self, theta: Array) -> tuple[Array, Array]:
        """Return U and V for these parameters."""
        both = self._fixed.copy()
        both.ravel()[self._free] = theta
        return both[:, : self.widths[0]], both[:, self.widths[0] :]

    def changes(self, directions: Array) -> tuple[Array, Array]:
        """Return what each row of `directions` adds to U and to V. Both have a first axis for the direction."""
        both = np.zeros((len(directions), self._fixed.size), directions.dtype)
        both[:, self._free] = directions
        both = both.reshape(len(directions), *self._fixed.shape)
        return both[..., : self.widths[0]], both[..., self.widths[0] :]

    def flatten(self, U: Array, V: Array) -> Array:
        """Return the parameters' entries from arrays shaped like U and V, which may have one more axis in front."""
        both = np.concatenate([U, V], axis=-1)
        return both.reshape(*both.shape[:-2], -1)[..., self._free]

    def curvature(self, theta: Array) -> Array:
        """Return the diagonal of the Gauss–Newton matrix, the mean of JJᵀ, for independent white x and z."""
        U, V = self.factors(theta)
        scales = (np.broadcast_to(np.vecdot(other, other)[:, None], own.shape) for own, other in ((U, V), (V, U)))
        return self.flatten(*scales) + 1e-12

    def balanced(self, theta: Array) -> Array:
        """Return parameters with the same output, but orthogonal components, strongest first, and ‖u‖ = ‖v‖."""
        U, V = self.factors(theta)
        components = slice(self.linear_terms, None)
        if self.rank == 1:
            ratio = ((np.vdot(U[-1], U[-1]) + 1e-300) / (np.vdot(V[-1], V[-1]) + 1e-300)) ** 0.25
            U[-1] /= ratio
            V[-1] *= ratio
        elif self.rank:
            left, right = np.linalg.qr(U[components].T), np.linalg.qr(V[components].T)
            P, strengths, Qt = np.linalg.svd(left.R @ right.R.T)
            U[components] = (left.Q @ P * np.sqrt(strengths)).T
            V[components] = (right.Q @ Qt.T * np.sqrt(strengths)).T
        return self.flatten(U, V)

    def spans(self, theta: Array) -> tuple[Array, Array]:
        """Return an orthonormal basis, as columns, of the components' u, and another of their v."""
        U, V = (factor[self.linear_terms :] for factor in self.factors(theta))
        if self.rank == 1:
            return U.T / (np.linalg.norm(U) + 1e-300), V.T / (np.linalg.norm(V) + 1e-300)
        return np.linalg.qr(U.T).Q, np.linalg.qr(V.T).Q

    def project_on_spans(self, spans: tuple[Array, Array], directions: Array) -> Array:
        """Return the part of each row of `directions` that keeps the components inside these spans."""
        dU, dV = self.changes(directions)
        dU[:, : self.linear_terms] = dV[:, : self.linear_terms] = 0
        return self.flatten(dU @ spans[0] @ spans[0].T, dV @ spans[1] @ spans[1].T)

    def invariant_directions(self, theta: Array) -> Array:
        """Return orthonormal rows for the directions that mix or rescale the components and leave the output alone."""
        U, V = self.factors(theta)
        directions = []
        for j, k in product(range(self.linear_terms, len(U)), repeat=2):
            dU = np.zeros(U.shape)
            dV = np.zeros(V.shape)
            dU[j] = U[k]
            dV[k] = -V[j]
            directions.append(self.flatten(dU, dV))
        return np.linalg.qr(np.transpose(directions)).Q.T

    def jacobian(self, x: Array, z: Array, P: Array, Q: Array, out: Array) -> Array:
        """Fill `out` with the output's derivatives, which have a row for each parameter and a column for each sample.

        Here x, z, P = Ux and Q = Vz also have a column for each sample.
        """
        row = 0
        for term, side, first, stop in self.parts:
            own, other = (z, P) if side else (x, Q)
            np.multiply(own[first:stop], other[term], out=out[row : row + stop - first])
            row += stop - first
        return out[:row]

    @cached_property
    def _free(self) -> Array:
        """The positions of θ's entries in the flattened [U | V]."""
        starts = [part.term * sum(self.widths) + part.side * self.widths[0] for part in self.parts]
        ranges = [start + np.arange(part.first, part.stop) for start, part in zip(starts, self.parts, strict=True)]
        return np.concatenate([np.empty(0, dtype=int), *ranges])

    @cached_property
    def _fixed(self) -> Array:
        """The matrix [U | V] at θ = 0, which holds only the linear terms' fixed constants."""
        both = np.zeros((self.linear_terms + self.rank, sum(self.widths)))
        for part in self.parts[: self.linear_terms]:
            both[part.term, 0 if part.side else self.widths[0]] = 1
        return both
