"""Keep the sum S of the past rewards, in whichever forms make products with it cheapest."""

import numpy as np
from scipy.linalg.blas import dsymv, dsyrk
from scipy.sparse import csr_array

from itercast.algorithms.eigen.krylov import top_by_lanczos
from itercast.algorithms.eigen.rewards import Factor, Reward
from itercast.algorithms.eigen.spectra import top_eigenpair
from itercast.algorithms.eigen.three_products import three_products
from itercast.support.checks import Array, require_memory

DENSE_UP_TO = 3000  # Above this d, sparse and low-rank rewards never make a d×d array.
_SMALL = 128  # Up to this d, they always do.
_PENDING = 32  # This many rows of factors are gathered before they join the dense part.


class History:
    """The sum of the rewards so far, as S = dense + sparse + RᵀR. Only the dense part's lower triangle is valid."""

    def __init__(self, d: int) -> None:
        self.d = d
        self.empty = True
        self._dense: Array | None = None
        self._sparse: csr_array | None = None
        self._rows = np.empty((0, d))
        self._rank = 0

    @property
    def may_be_dense(self) -> bool:
        """Whether S is small enough to be stored as a d×d array, or is stored so already."""
        return self.d <= DENSE_UP_TO or self._dense is not None

    @property
    def solves_directly(self) -> bool:
        """Whether `top` uses a dense eigendecomposition, and so ignores its guess."""
        return self.d <= _SMALL and not self.empty

    @property
    def entries(self) -> float:
        """Roughly how many numbers a product with S reads."""
        sparse = 0 if self._sparse is None else 4 * self._sparse.nnz
        return (0 if self._dense is None else self.d**2 / 2) + sparse + 2 * self._rank * self.d

    def add(self, reward: Reward) -> None:
        """Add a checked reward to S. The parts are merged into the dense one once that makes products cheaper."""
        if isinstance(reward, np.ndarray):
            self._dense_part()[...] += reward
        elif not isinstance(reward, Factor):
            self._sparse = reward.copy() if self._sparse is None else self._sparse + reward
        elif self.d <= _SMALL:
            self._add_gram(reward.F.T)
        else:
            self._append(reward.F.T)
        self.empty = False
        has_other_parts = self._rank > _PENDING or self._sparse is not None
        if has_other_parts and self.may_be_dense and (self._dense is not None or self.entries > self.d**2 / 2):
            self.dense()

    def dense(self) -> Array:
        """Merge all the parts of S into the dense one, and return that. Only its lower triangle is valid."""
        S = self._dense_part()
        if self._sparse is not None:
            nonzeros = self._sparse.tocoo()
            self._sparse = None
            np.add.at(S, (nonzeros.row, nonzeros.col), nonzeros.data)
        if self._rank:
            self._add_gram(self._rows[: self._rank])
            self._rows = np.empty((0, self.d))
            self._rank = 0
        return S

    def times(self, X: Array) -> Array:
        """Return XS. It takes a row of X at a time, since BLAS's matrix products are slow on so few rows."""
        at_once = self._dense is not None and len(X) == 3 and self.d > _SMALL
        out = three_products(self._dense_part(), X) if at_once else np.zeros_like(X)
        R = self._rows[: self._rank]
        for x, image in zip(X, out, strict=True):
            if self._dense is not None and not at_once:
                dsymv(1.0, self._dense.T, x, y=image, overwrite_y=True)
            if self._sparse is not None:
                image += self._sparse @ x
            if self._rank:
                image += (R @ x) @ R
        return out

    def top(self, guess: Array) -> tuple[float, Array]:
        """Return the top eigenvalue and eigenvector of S. The unit vector `guess` must not be orthogonal to that."""
        if self.solves_directly:
            return top_eigenpair(self.dense())
        return top_by_lanczos(self.times, guess)

    def _dense_part(self) -> Array:
        """Return the dense part, which is allocated on first use."""
        if self._dense is None:
            what = f"a dense {self.d:,}×{self.d:,} sum of rewards"
            require_memory(4.0 * self.d**2, what, "give them as sparse matrices or factors")
            self._dense = np.zeros((self.d, self.d))
        return self._dense

    def _add_gram(self, rows: Array) -> None:
        """Add rowsᵀ·rows to the dense part."""
        dsyrk(1.0, rows.T, beta=1.0, c=self._dense_part().T, overwrite_c=True)

    def _append(self, rows: Array) -> None:
        """Append rows to the low-rank factor R, whose storage grows by half whenever it is full."""
        rank = self._rank + len(rows)
        if rank > len(self._rows):
            require_memory(2.5 * rank * self.d, f"{rank:,} factors of length {self.d:,}", "Oja's rule keeps none")
            old = self._rows
            self._rows = np.empty((max(3 * rank // 2, 2 * _PENDING), self.d))
            self._rows[: self._rank] = old[: self._rank]
        self._rows[self._rank : rank] = rows
        self._rank = rank
