"""A stream after its warm-up.

Ordinary rows get prox-linear steps whose λ grows by one a step, which weights all rows alike. Any others get recursive
Gauss–Newton: each block is solved together with a quadratic that stands for the rows before it.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from itercast.algorithms import Batch
from itercast.algorithms.bilinear import Block, Data, Model, Prior, solve
from itercast.algorithms.bilinear.solver import MOST_DENSE, damped_preconditioner
from itercast.data.encoding import Columns
from itercast.fit.choices import Choices
from itercast.fit.coefficients import Coefficients
from itercast.fit.estimate import Estimate
from itercast.fit.outliers import far_values
from itercast.fit.probes import rows_to_probe
from itercast.fit.restoring import coefficients_of
from itercast.fit.rows import Rows, with_ones
from itercast.fit.run import Run
from itercast.fit.steps import batch_size
from itercast.fit.units import Units
from itercast.support.checks import Array

_SCORED = 2000  # the latest rows, whose residuals are kept


class Totals(NamedTuple):
    """Sums of the residuals that rows had before they were used. The columns are in the data's own units."""

    rows: int = 0
    plain: float = 0.0
    squares: float = 0.0
    by_x: Array | float = 0.0
    by_z: Array | float = 0.0

    def plus(self, rows: Batch, residual: Array) -> "Totals":
        return Totals(
            self.rows + len(residual),
            self.plain + float(residual.sum()),
            self.squares + float(residual @ residual),
            self.by_x + residual @ rows.X,
            self.by_z + residual @ rows.Z,
        )


class Snapshot(NamedTuple):
    rows: int
    coefficients: Coefficients


@dataclass(frozen=True)
class Live:
    choices: Choices
    forget: float
    columns: tuple[Columns, Columns]
    units: Units
    model: Model
    theta: Array
    m: int
    information: Array | None  # ΣJJᵀ, weighted. None for prox-linear steps
    rows: int
    weight: float  # the sum of the rows' weights
    squared_weight: float
    ordinary: bool
    first_scores: tuple[float, float]  # the warm-up's held-out loss and R²
    outliers: list[str]
    unseen: Array  # the residuals of the latest rows, before they were used
    totals: Totals
    snapshots: tuple[Snapshot, ...] = ()  # at rows that grow by half each time

    @classmethod
    def after_warm_up(cls, first: Estimate, rows: Batch, choices: Choices, forget: float) -> "Live":
        complete = not (first.units.x.unseen.size or first.units.z.unseen.size)
        by_steps = choices.lam or (choices.bare and not forget and complete and (first.ordinary or choices.m))
        information = None
        if not by_steps:
            if first.model.size > MOST_DENSE:
                raise ValueError(f"a stream of such rows or options takes at most {MOST_DENSE:,} coefficients")
            data = first.units.data(Rows(rows, choices.adds_ones, np.random.default_rng(0)))
            information = data.gram(first.model, first.theta) + np.diag(first.model.penalty * first.rows)
        live = cls(
            choices=choices,
            forget=forget,
            columns=first.columns,
            units=first.units,
            model=first.model,
            theta=first.theta,
            m=batch_size(first.rows, sum(first.units.widths), choices.m) if by_steps else 1,
            information=information,
            rows=first.rows,
            weight=first.rows,
            squared_weight=first.rows,
            ordinary=first.ordinary,
            first_scores=(first.held_out_loss, first.held_out_r2),
            outliers=[] if forget else [concern for concern in first.concerns if "outlier" in concern],
            unseen=np.empty(0),
            totals=Totals(),
        )
        if not forget:
            return live._remembered()
        assert information is not None  # the warm-up's rows must fade too, so they are taken again in order
        faint = min(10 * first.model.size / first.rows, 1 / (forget * first.rows), 1)
        weight = faint * first.rows
        again = replace(live, information=faint * information, rows=0, weight=weight, squared_weight=weight)
        return again.after(rows)

    @property
    def coefficients(self) -> Coefficients:
        return coefficients_of(self.model, self.theta, self.units, self.columns)

    def after(self, rows: Batch) -> "Live":
        """Once it has taken in these rows."""
        if not len(rows.y):
            return self
        complete = with_ones(rows) if self.choices.adds_ones else rows
        live = self._widened_for(complete)
        with np.errstate(all="ignore"):
            live, residual = live._stepped(rows) if live.information is None else live._solved(complete)
        unseen = np.append(self.unseen, residual)[-_SCORED:] if len(residual) == len(rows.y) else residual
        totals = live.totals.plus(complete.part(slice(-len(residual), None)), residual)
        return replace(live, rows=self.rows + len(rows.y), unseen=unseen, totals=totals)._remembered()

    def _stepped(self, rows: Batch) -> tuple["Live", Array]:
        """With the residuals that the last rows had. Those of all the rows would take as long as the steps."""
        count = len(rows.y)
        width = self.units.x.width
        run = Run(self.units, self.theta[:width], self.theta[width:], self.m)
        run.balance()
        x, z = self.units.x.matrix @ run.mu, self.units.z.matrix @ run.nu
        watched = rows.part(slice(-max(rows_to_probe(count, self.model.size), 500), None))
        residual = watched.y / self.units.y - (watched.X @ x) * (watched.Z @ z)
        steps = np.arange(math.ceil(count / self.m))
        lams = np.full(len(steps), self.choices.lam) if self.choices.lam else self.rows / self.m + steps
        run.advance(rows, np.arange(count), run.signal * lams)
        if run.diverged:
            raise ValueError("the fit diverged: start a new one with a larger lam")
        outliers = self.outliers or far_values(rows, self.units, run.unsearched_sides, self.rows)
        weight = self.weight + count
        return replace(self, theta=run.theta, outliers=outliers, weight=weight, squared_weight=weight), residual

    def _solved(self, rows: Batch) -> tuple["Live", Array]:
        live = self
        residuals = []
        size = math.ceil(0.1 / self.forget) if self.forget else len(rows.y)
        for first in range(0, len(rows.y), size):
            part = rows.part(slice(first, first + size))
            block = self.units.white(part, np.arange(len(part.y)))
            residuals.append(block.residual(*self.model.factors(live.theta)))
            live = live._solved_with(block)
        return live, np.concatenate(residuals)

    def _solved_with(self, block: Block) -> "Live":
        assert self.information is not None
        data = Data.of(block)
        kept = (1 - self.forget) ** len(block.y)
        weight = kept * self.weight + data.count
        added = data.gram(self.model, self.theta) + np.diag(self.model.penalty * data.count)
        information = kept * self.information + added
        # The quadratic is flat along the invariant, where a long move would still change the fit. So pin that down.
        invariant = self.model.invariant_directions(self.theta)
        pin = weight * self.model.curvature(self.theta).max() * invariant.T @ invariant
        prior = Prior(self.theta, kept * self.information + pin, kept * self.weight)
        preconditioner = damped_preconditioner(self.model, self.theta, (information + pin) / weight, damping=1e-8)
        theta = solve(self.model, data, self.theta, 0.01, preconditioner, prior, most_passes=50).theta
        squared_weight = kept**2 * self.squared_weight + data.count
        return replace(self, theta=theta, information=information, weight=weight, squared_weight=squared_weight)

    def _widened_for(self, rows: Batch) -> "Live":
        """With new coefficients, at zero, for any columns that these rows are the first to move."""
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
            self, units=units, model=model, theta=theta, information=information, ordinary=False, snapshots=()
        )

    def _remembered(self) -> "Live":
        if self.snapshots and self.rows < 1.5 * self.snapshots[-1].rows:
            return self
        return replace(self, snapshots=(*self.snapshots[-2:], Snapshot(self.rows, self.coefficients)))
