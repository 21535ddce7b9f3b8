"""The rows that a solver works on, a block at a time, and the sums over them that it needs."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import csr_array

from itercast.algorithms.bilinear.model import Model
from itercast.support.checks import Array

Matrix: TypeAlias = "Array | csr_array"
_BLOCK = 2**17  # This many numbers stay in the processor's cache.


class Block(NamedTuple):
    """Some rows of a table. Each is stored as a column of `x` and `z`, so that NumPy loops along the long axis."""

    x: Array
    z: Array
    y: Array
    rows: Array  # These are the rows' numbers in the table.

    def part(self, rows: slice) -> "Block":
        """Return a view of some of the rows."""
        return Block(self.x[:, rows], self.z[:, rows], self.y[rows], self.rows[rows])

    def split(self, size: int) -> Iterator["Block"]:
        """Yield views of `size` rows at a time."""
        return (self.part(slice(first, first + size)) for first in range(0, len(self.y), size))

    def residual(self, U: Array, V: Array) -> Array:
        """Return y less the output of the model whose terms have these factors."""
        return np.asarray(self.y - np.einsum("kn,kn->n", U @ self.x, V @ self.z))

    def regress_on(self, u: Array, v: Array) -> tuple[float, float]:
        """Regress y on ⟨x, u⟩⟨z, v⟩. Return the slope, and the slope divided by its standard error."""
        output = ((u.astype(self.x.dtype) @ self.x) * (v.astype(self.z.dtype) @ self.z)).astype(float)
        slope = float(output @ self.y / (output @ output or 1))
        return slope, float(output @ self.y / (np.linalg.norm(output * (self.y - slope * output)) + 1e-300))


def rows_in_block(numbers_per_row: int) -> int:
    """Return how many rows of this size stay in the processor's cache."""
    return max(_BLOCK // numbers_per_row, 256)


@dataclass(frozen=True)
class Data:
    """A table's rows, which are read afresh in each pass.

    blocks: gives the rows. They are white unless there is a `whitening`.
    whitening: a matrix W for each side, such that Wᵀx is white. A pass for a gradient maps the parameters and not the
        rows, which is far cheaper.
    adds_ones: whether each W has a last row for a constant 1, which the blocks leave out so that they need no copy.
    left_out: rows among the blocks that do not count.
    """

    blocks: Callable[[], Iterable[Block]]
    count: int
    whitening: tuple[Matrix, Matrix] | None = None
    adds_ones: bool = False
    left_out: "Data | None" = None

    @classmethod
    def of(cls, white: Block) -> "Data":
        """Wrap white rows that are in memory."""
        blocks = list(white.split(rows_in_block(len(white.x) + len(white.z))))
        return cls(lambda: blocks, len(white.y))

    def without(self, rows: Block) -> "Data":
        """Leave out some of the rows, which are given in white coordinates."""
        return replace(self, count=self.count - len(rows.y), left_out=Data.of(rows))

    def white_blocks(self, numbers_per_row: int) -> Iterator[Block]:
        """Yield all the rows, even those left out, in blocks for which so many numbers a row stay in cache."""
        for block in self.blocks():
            if self.whitening:
                x, z = (self._product(W.T, side) for W, side in zip(self.whitening, block, strict=False))
                block = block._replace(x=x, z=z)
            yield from block.split(rows_in_block(numbers_per_row))

    def loss_and_gradient(self, model: Model, theta: Array) -> tuple[float, Array]:
        """Return the sum of the squared residuals, and the gradient of half of it."""
        U, V = model.factors(theta)
        if self.whitening:
            U, V = (self.whitening[0] @ U.T).T, (self.whitening[1] @ V.T).T
        U, V = U.copy(), V.copy()  # NumPy would multiply by a strided row without BLAS.
        loss = 0.0
        gradient_U = np.zeros(U.shape)
        gradient_V = np.zeros(V.shape)
        for block in self.blocks():
            P, Q = self._product(U, block.x), self._product(V, block.z)
            error = np.einsum("kn,kn->n", P, Q) - block.y
            loss += error @ error
            for total, weights, side in (gradient_U, Q * error, block.x), (gradient_V, P * error, block.z):
                total[:, : len(side)] += weights @ side.T
                if self.adds_ones:
                    total[:, -1] += weights.sum(axis=1)
        if self.whitening:
            gradient_U, gradient_V = gradient_U @ self.whitening[0], gradient_V @ self.whitening[1]
        gradient = model.flatten(gradient_U, gradient_V)
        if self.left_out:
            loss_there, gradient_there = self.left_out.loss_and_gradient(model, theta)
            return max(loss - loss_there, 0.0), gradient - gradient_there
        return loss, gradient

    def gram(self, model: Model, theta: Array) -> Array:
        """Return ΣJJᵀ, where J is the gradient of one row's output."""
        U, V = model.factors(theta)
        gram = np.zeros((model.size, model.size))
        for x, z, y, _ in self.white_blocks(model.size):
            J = model.jacobian(x, z, U @ x, V @ z, np.empty((model.size, len(y))))
            gram += J @ J.T
        return gram - self.left_out.gram(model, theta) if self.left_out else gram

    def _product(self, matrix: Matrix, side: Array) -> Array:
        """Multiply one side of a block by a matrix, allowing for the constant 1 that the block leaves out."""
        if not self.adds_ones:
            return np.asarray(matrix @ side)
        product: Array = matrix[:, :-1] @ side
        product += matrix[:, -1:] @ np.ones((1, 1))  # The product makes a sparse column dense.
        return product
