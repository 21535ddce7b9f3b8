"""The state of a streaming fit after its warm-up, and how each block of rows changes it.

Isotropic rows get prox-linear steps whose λ grows by one each step, which weights all rows alike. Any others get
recursive Gauss–Newton: each block is solved together with a quadratic that stands for the rows before it.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from itercast.algorithms import Batch
from itercast.algorithms.bilinear import Block, Data, Model, Prior, solve
from itercast.algorithms.bilinear.solver import MOST_DENSE, damped_preconditioner
from itercast.data.encoding import Columns
from itercast.fit.coefficients import Coefficients
from itercast.fit.estimate import Estimate
from itercast.fit.options import FitOptions
from itercast.fit.original_units import coefficients_of
from itercast.fit.outliers import far_values
from itercast.fit.probes import rows_to_probe
from itercast.fit.rows import Rows, with_ones
from itercast.fit.run import ProxLinearRun
from itercast.fit.steps import batch_size
from itercast.fit.units import Units
from itercast.support.checks import Array

_KEPT_RESIDUALS = 2000  # The residuals of this many of the latest rows are kept.


class ResidualSums(NamedTuple):
    """Sums of the residuals r that rows had before they were used: Σr, Σr², Σrx and Σrz, in the columns' own units."""

    rows: int = 0
    plain: float = 0.0
    squares: float = 0.0
    by_x: Array | float = 0.0
    by_z: Array | float = 0.0

    def plus(self, rows: Batch, residual: Array) -> "ResidualSums":
        """Return the sums with these rows added."""
        return ResidualSums(
            self.rows + len(residual),
            self.plain + float(residual.sum()),
            self.squares + float(residual @ residual),
            self.by_x + residual @ rows.X,
            self.by_z + residual @ rows.Z,
        )


class Snapshot(NamedTuple):
    """The coefficients after so many rows, which a test for drift compares with later ones."""

    rows: int
    coefficients: Coefficients


@dataclass(frozen=True)
class StreamState:
    """All that a stream remembers of its rows. It is never changed: `after` returns the next state.

    information: the weighted sum of JJᵀ over the rows so far, or None if prox-linear steps are taken.
    weight, squared_weight: the sums of the rows' weights and of their squares. Forgetting shrinks the weights.
    warm_up_scores: the held-out loss and R² of the warm-up.
    recent_residuals: those that the latest rows had before they were used.
    snapshots: the last few, each taken once the stream had grown by half.
    """

    options: FitOptions
    forget: float
    columns: tuple[Columns, Columns]
    units: Units
    model: Model
    theta: Array
    m: int
    information: Array | None
    rows: int
    weight: float
    squared_weight: float
    is_isotropic: bool
    warm_up_scores: tuple[float, float]
    outliers: list[str]
    recent_residuals: Array
    residual_sums: ResidualSums
    snapshots: tuple[Snapshot, ...] = ()

    @classmethod
    def after_warm_up(cls, first: Estimate, rows: Batch, options: FitOptions, forget: float) -> "StreamState":
        """Return the state that follows a fit to the first rows."""
        complete = not (first.units.x.null_directions.size or first.units.z.null_directions.size)
        by_steps = options.lam or (
            options.is_plain_product and not forget and complete and (first.is_isotropic or options.m)
        )
        information = None
        if not by_steps:
            if first.model.size > MOST_DENSE:
                raise ValueError(f"a stream of such rows or options takes at most {MOST_DENSE:,} coefficients")
            data = first.units.data(Rows(rows, options.adds_ones, np.random.default_rng(0)))
            information = data.gram(first.model, first.theta) + np.diag(first.model.penalty * first.rows)
        state = cls(
            options=options,
            forget=forget,
            columns=first.columns,
            units=first.units,
            model=first.model,
            theta=first.theta,
            m=batch_size(first.rows, sum(first.units.widths), options.m) if by_steps else 1,
            information=information,
            rows=first.rows,
            weight=first.rows,
            squared_weight=first.rows,
            is_isotropic=first.is_isotropic,
            warm_up_scores=(first.held_out_loss, first.held_out_r2),
            outliers=[] if forget else [concern for concern in first.concerns if "outlier" in concern],
            recent_residuals=np.empty(0),
            residual_sums=ResidualSums(),
        )
        if not forget:
            return state._with_snapshot()
        assert information is not None  # The warm-up's rows must fade too, so they are taken again in order.
        faint = min(10 * first.model.size / first.rows, 1 / (forget * first.rows), 1)
        weight = faint * first.rows
        again = replace(state, information=faint * information, rows=0, weight=weight, squared_weight=weight)
        return again.after(rows)

    @property
    def coefficients(self) -> Coefficients:
        """The current coefficients, in the data's own units."""
        return coefficients_of(self.model, self.theta, self.units, self.columns)

    def after(self, rows: Batch) -> "StreamState":
        """Return the state once these rows have been taken in."""
        if not len(rows.y):
            return self
        complete = with_ones(rows) if self.options.adds_ones else rows
        state = self._widened_for(complete)
        with np.errstate(all="ignore"):
            state, residual = state._after_steps(rows) if state.information is None else state._after_solving(complete)
        recent = (
            np.append(self.recent_residuals, residual)[-_KEPT_RESIDUALS:] if len(residual) == len(rows.y) else residual
        )
        residual_sums = state.residual_sums.plus(complete.part(slice(-len(residual), None)), residual)
        return replace(
            state, rows=self.rows + len(rows.y), recent_residuals=recent, residual_sums=residual_sums
        )._with_snapshot()

    def _after_steps(self, rows: Batch) -> tuple["StreamState", Array]:
        """Take prox-linear steps. Also return the residuals of the last rows, since all would double the cost."""
        count = len(rows.y)
        width = self.units.x.width
        run = ProxLinearRun(self.units, self.theta[:width], self.theta[width:], self.m)
        run.balance()
        x, z = self.units.x.matrix @ run.mu, self.units.z.matrix @ run.nu
        watched = rows.part(slice(-max(rows_to_probe(count, self.model.size), 500), None))
        residual = watched.y / self.units.y - (watched.X @ x) * (watched.Z @ z)
        steps = np.arange(math.ceil(count / self.m))
        lams = np.full(len(steps), self.options.lam) if self.options.lam else self.rows / self.m + steps
        run.advance(rows, np.arange(count), run.signal * lams)
        if run.diverged:
            raise ValueError("the fit diverged: start a new one with a larger lam")
        outliers = self.outliers or far_values(rows, self.units, run.unsearched_sides, self.rows)
        weight = self.weight + count
        return replace(self, theta=run.theta, outliers=outliers, weight=weight, squared_weight=weight), residual

    def _after_solving(self, rows: Batch) -> tuple["StreamState", Array]:
        """Take in rows by Gauss–Newton, in blocks over which little is forgotten. Also return their residuals."""
        state = self
        residuals = []
        size = math.ceil(0.1 / self.forget) if self.forget else len(rows.y)
        for first in range(0, len(rows.y), size):
            part = rows.part(slice(first, first + size))
            block = self.units.whiten(part, np.arange(len(part.y)))
            residuals.append(block.residual(*self.model.factors(state.theta)))
            state = state._after_block(block)
        return state, np.concatenate(residuals)

    def _after_block(self, block: Block) -> "StreamState":
        """Solve one block together with the quadratic that stands for all earlier rows."""
        assert self.information is not None
        data = Data.of(block)
        kept = (1 - self.forget) ** len(block.y)
        weight = kept * self.weight + data.count
        added = data.gram(self.model, self.theta) + np.diag(self.model.penalty * data.count)
        information = kept * self.information + added
        # The quadratic is flat where the factors are only rescaled, yet a long move there would change the fit.
        invariant = self.model.invariant_directions(self.theta)
        pin = weight * self.model.curvature(self.theta).max() * invariant.T @ invariant
        prior = Prior(self.theta, kept * self.information + pin, kept * self.weight)
        preconditioner = damped_preconditioner(self.model, self.theta, (information + pin) / weight, damping=1e-8)
        theta = solve(self.model, data, self.theta, 0.01, preconditioner, prior, most_passes=50).theta
        squared_weight = kept**2 * self.squared_weight + data.count
        return replace(self, theta=theta, information=information, weight=weight, squared_weight=squared_weight)

    def _widened_for(self, rows: Batch) -> "StreamState":
        """Return the state with new coefficients, at zero, for any columns that first vary in these rows."""
        units = replace(self.units, x=self.units.x.widened_for(rows.X), z=self.units.z.widened_for(rows.Z))
        if units.widths == self.units.widths:
            return self
        model = replace(self.model, widths=units.widths)
        marks = (each[0] for each in self.model.changes(np.ones((1, self.model.size))))
        padded = (
            np.pad(each, ((0, 0), (0, width - each.shape[1]))) for each, width in zip(marks, units.widths, strict=True)
        )
        old = np.flatnonzero(model.flatten(*padded))
        theta = np.zeros(model.size)
        information = None
        theta[old] = self.theta
        if self.information is not None:
            information = np.zeros((model.size, model.size))
            information[np.ix_(old, old)] = self.information
        return replace(
            self, units=units, model=model, theta=theta, information=information, is_isotropic=False, snapshots=()
        )

    def _with_snapshot(self) -> "StreamState":
        """Add a snapshot if the stream has grown by half since the last one."""
        if self.snapshots and self.rows < 1.5 * self.snapshots[-1].rows:
            return self
        return replace(self, snapshots=(*self.snapshots[-2:], Snapshot(self.rows, self.coefficients)))
