"""Rows to solve on, a block at a time, and the sums over them that a solver needs."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from itercast.algorithms.bilinear.model import Model
from itercast.support.checks import Array

_BLOCK = 2**17  # numbers in a block that stays in cache


class Block(NamedTuple):
    """Some rows, stored as columns, so that NumPy's loops run along the long axis."""

    x: Array  # (coordinate, row)
    z: Array
    y: Array
    rows: Array  # their numbers in the table

    def part(self, rows: slice) -> "Block":
        return Block(self.x[:, rows], self.z[:, rows], self.y[rows], self.rows[rows])

    def cut(self, size: int) -> Iterator["Block"]:
        return (self.part(slice(first, first + size)) for first in range(0, len(self.y), size))

    def residual(self, U: Array, V: Array) -> Array:
        return self.y - np.einsum("kn,kn->n", U @ self.x, V @ self.z)  # type: ignore[no-any-return]

    def regress_on(self, u: Array, v: Array) -> tuple[float, float]:
        """The slope of y on ⟨x, u⟩⟨z, v⟩, and the same in standard errors."""
        output = ((u.astype(self.x.dtype) @ self.x) * (v.astype(self.z.dtype) @ self.z)).astype(float)
        slope = float(output @ self.y / (output @ output or 1))
        return slope, float(output @ self.y / (np.linalg.norm(output * (self.y - slope * output)) + 1e-300))


def rows_in_block(numbers_per_row: int) -> int:
    return max(_BLOCK // numbers_per_row, 256)


@dataclass(frozen=True)
class Data:
    """Blocks that are white as they come, or after the linear maps x ↦ Wᵀx, which may be sparse matrices.

    A pass for a gradient maps the parameters and not the rows, which is far cheaper.
    """

    blocks: Callable[[], Iterable[Block]]
    count: int
    maps: tuple[Any, Any] | None = None
    left_out: "Data | None" = None  # rows among the blocks that do not count

    @classmethod
    def of(cls, white: Block) -> "Data":
        blocks = list(white.cut(rows_in_block(len(white.x) + len(white.z))))
        return cls(lambda: blocks, len(white.y))

    def without(self, rows: Block) -> "Data":
        return replace(self, count=self.count - len(rows.y), left_out=Data.of(rows))

    def white_blocks(self, numbers_per_row: int) -> Iterator[Block]:
        """In sizes at which so many numbers for each row stay in cache. Rows that are left out are among them."""
        for block in self.blocks():
            if self.maps:
                block = block._replace(x=self.maps[0].T @ block.x, z=self.maps[1].T @ block.z)
            yield from block.cut(rows_in_block(numbers_per_row))

    def loss_and_slope(self, model: Model, theta: Array) -> tuple[float, Array]:
        """Σr², and Σ rJ, which points downhill."""
        U, V = model.factors(theta)
        if self.maps:
            U, V = (self.maps[0] @ U.T).T, (self.maps[1] @ V.T).T
        U, V = U.copy(), V.copy()  # NumPy multiplies by a strided row without BLAS
        loss = 0.0
        slope_U = np.zeros(U.shape)
        slope_V = np.zeros(V.shape)
        for block in self.blocks():
            P, Q = U @ block.x, V @ block.z
            residual = block.y - np.einsum("kn,kn->n", P, Q)
            loss += residual @ residual
            slope_U += (Q * residual) @ block.x.T
            slope_V += (P * residual) @ block.z.T
        if self.maps:
            slope_U, slope_V = slope_U @ self.maps[0], slope_V @ self.maps[1]
        slope = model.gather(slope_U, slope_V)
        if self.left_out:
            loss_there, slope_there = self.left_out.loss_and_slope(model, theta)
            return max(loss - loss_there, 0.0), slope - slope_there
        return loss, slope

    def gram(self, model: Model, theta: Array) -> Array:
        """ΣJJᵀ."""
        U, V = model.factors(theta)
        gram = np.zeros((model.size, model.size))
        for x, z, y, _ in self.white_blocks(model.size):
            J = model.jacobian(x, z, U @ x, V @ z, np.empty((model.size, len(y))))
            gram += J @ J.T
        return gram - self.left_out.gram(model, theta) if self.left_out else gram
