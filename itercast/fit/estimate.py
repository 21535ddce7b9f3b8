"""Solve for the coefficients, by the solver or by prox-linear steps, and assess them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from itercast.algorithms import Batch
from itercast.algorithms.bilinear import Block, Data, Model, Solution, restarts, solve, spectral_start
from itercast.data.encoding import Columns
from itercast.fit import sandwich
from itercast.fit.diagnostics import SLOW_STEPS, Covariance, Diagnostics
from itercast.fit.held_out import (
    choose_rank_and_ridge,
    folds_of,
    held_out_residuals,
    linear_residuals,
    quick_residuals,
    r_squared,
)
from itercast.fit.options import FitOptions
from itercast.fit.outliers import dominating_values, far_values, outlier_at
from itercast.fit.probes import looks_isotropic, probe, rows_to_probe
from itercast.fit.rows import Rows, in_row_order
from itercast.fit.steps import fit_by_steps
from itercast.fit.units import Units, units_for
from itercast.fit.whitening import MOST_NARROW_COLUMNS
from itercast.progress import track
from itercast.support.checks import Array, fits_in_memory, require_memory

_TOLERANCE = 0.01  # A solve may leave this share of the statistical error.
_FEW_COEFFICIENTS = 64  # Up to this many, the sandwich formula costs little more than a solve.
_SANDWICH_FLOPS = 5e11  # Up to this cost it is used for any rows that are not isotropic.
_RESTARTS = 30  # At most this many random starts are tried.
_AGREEING = 10  # They stop sooner once this many have found the best minimum,
_RESTART_NUMBERS = 4e9  # or once they have read this many numbers in all.


@dataclass(frozen=True)
class Estimate:
    """A fitted model and its assessment, in the working units. `describe` turns it into the user's `Fit`.

    rows: the number of rows that were given.
    effective_rows: the number that the fit rests on, which is smaller if a stream forgets.
    sample: some of the rows, whitened.
    is_isotropic: whether the sides look independent and light-tailed, so that quick formulas hold.
    diagnostics: the assessment, or None if the rows are too few for one.
    concerns: those that are not among the diagnostics, such as outliers.
    linear_r2, covariance: functions, since these can be costly and are often not needed.
    passes: how many times the rows were read.
    m: the batch size, if prox-linear steps made the fit.
    """

    columns: tuple[Columns, Columns]
    units: Units
    model: Model
    theta: Array
    rows: int
    effective_rows: float
    sample: Block
    is_isotropic: bool
    diagnostics: Diagnostics | None
    concerns: list[str]
    held_out_loss: float
    held_out_r2: float
    linear_r2: Callable[[], float]
    covariance: Callable[[], Covariance | None]
    passes: float
    m: int | None = None


def estimate(data: Batch, columns: tuple[Columns, Columns], options: FitOptions) -> Estimate:
    """Fit the model to encoded rows. Wide rows get prox-linear steps, and the solver takes over if they leave doubt."""
    _require_rows(data, options)
    rng = np.random.default_rng(options.seed)
    by_steps = options.fixes_steps or (
        options.is_plain_product and max(data.X.shape[1], data.Z.shape[1]) > MOST_NARROW_COLUMNS
    )
    if by_steps:
        data = Batch(in_row_order(data.X), in_row_order(data.Z), data.y)
    rows = Rows(data, options.adds_ones, rng)
    fitter = _Fitter(rows, columns, units_for(rows, columns, options), options, rng)
    if not by_steps:
        return fitter.by_solver()
    stepped = fitter.by_steps()
    has_second_component = stepped.diagnostics is not None and "component" in stepped.diagnostics.misfits
    is_final = options.lam or not (_in_doubt(stepped) or has_second_component)
    return stepped if is_final else fitter.by_solver(stepped.theta)


def assess(
    model: Model,
    theta: Array,
    data: Data,
    sample: Block,
    effective_rows: float,
    is_isotropic: bool,
    rng: np.random.Generator,
) -> Diagnostics | None:
    """Assess a fit: from every row where that is cheap or is needed, and otherwise from random probes of the sample."""
    if data.count < 2 * model.size:
        return None
    affordable = sandwich.flops(model, data.count) <= _SANDWICH_FLOPS and fits_in_memory(60.0 * model.size**2)
    if model.size <= _FEW_COEFFICIENTS or (affordable and not is_isotropic):
        return sandwich.sandwich(model, theta, data, effective_rows, is_isotropic)
    return probe(model, theta, sample, data.count, effective_rows, rng)


def covariance_of(
    model: Model, theta: Array, data: Data, effective_rows: float, is_isotropic: bool, diagnostics: Diagnostics | None
) -> Covariance | None:
    """Return the covariance of θ, which is computed now if the assessment did not need it."""
    if diagnostics is None or diagnostics.covariance:
        return diagnostics and diagnostics.covariance
    require_memory(10.0 * model.size**2, f"the standard errors of {model.size:,} coefficients", "do without them")
    return sandwich.sandwich(model, theta, data, effective_rows, is_isotropic, tests=False).covariance


@dataclass(frozen=True)
class _Fitter:
    """The two ways to fit one table, and the stages that they share."""

    rows: Rows
    columns: tuple[Columns, Columns]
    units: Units
    options: FitOptions
    rng: np.random.Generator

    def by_steps(self) -> Estimate:
        """Fit the plain product by prox-linear steps, and assess the result."""
        run, held_out, sample, settled = fit_by_steps(self.rows, self.units, self.options, self.rng)
        far = far_values(self.rows.data, self.units, run.unsearched_sides)
        if run.losses[-1] < 1e-9:  # Single precision would hide such small residuals.
            sample = self.units.sample(self.rows, len(held_out.y), len(held_out.y) + len(sample.y))
        result = self._with_diagnostics(Model(self.units.widths), run.theta, self.units.data(self.rows), sample, far)
        concerns = result.concerns if settled else [*result.concerns, "the descent was stopped before it had settled"]
        # The steps cover 1 − exp(−Σ 1/λ) of the way to the solution.
        if self.options.lam and sum(map(len, run.lams)) < 1.5 * self.options.lam:
            concerns.append(SLOW_STEPS)
        scored = self._with_held_out_scores(result, np.sqrt(run.losses[-1:]), held_out.y, [slice(0, len(held_out.y))])
        return replace(scored, concerns=concerns, m=run.m)

    def by_solver(self, start: Array | None = None) -> Estimate:
        """Fit by the solver from a spectral start and from any given one. If in doubt, try random starts too."""
        far = far_values(self.rows.data, self.units)
        model = self._model()
        sample = self._sample(model)
        data = Data.of(sample) if len(sample.y) == self.rows.count else self.units.data(self.rows)
        if "auto" in (self.options.rank, self.options.ridge):
            model = choose_rank_and_ridge(model, self.options, data, sample, self.rng)
        best = solve(model, data, model.balanced(spectral_start(model, sample, self.rng).theta), _TOLERANCE)
        if start is not None:
            best = min(best, solve(model, data, start), key=lambda each: each.loss)
        is_isotropic = not far and looks_isotropic(model, model.balanced(best.theta), sample, self.rng)
        result = self._with_diagnostics(model, best.theta, data, sample, far, is_isotropic) if is_isotropic else None
        if result is None or _in_doubt(result) or _may_be_saddle(result):
            best = min(best, *self._best_of_restarts(model, data, sample), key=lambda each: each.loss)
            best = solve(model, data, best.theta)
            result = self._with_diagnostics(model, best.theta, data, sample, far)
        if not best.converged:
            result.concerns.append("the solver was stopped before it had converged")
        folds = folds_of(sample, data.count, most=1 if result.is_isotropic else 5)
        if result.is_isotropic and data.count >= 50 * model.size:
            residuals = quick_residuals(model, result.theta, sample.part(folds[0]), data.count)
        else:
            residuals = held_out_residuals(model, best, data, sample, folds)
        return self._with_held_out_scores(result, residuals, sample.y[: len(residuals)], folds)

    def _model(self) -> Model:
        """Return the model that the options ask for. If all of Z is in X, only X gets main effects."""
        options = self.options
        (x, z) = self.columns
        shared = self.rows.data.X is self.rows.data.Z or (not z.are_numbered and set(z.labels) <= set(x.labels))
        model = Model(
            self.units.widths,
            rank=1 if options.rank == "auto" else options.rank,
            offset=options.adds_ones,
            main_effects=(options.main_effects, options.main_effects and not shared),
            ridge=1.0 if options.ridge == "auto" else options.ridge,
        )
        if model.rank > model.most_rank:
            raise ValueError(f"the columns of X and Z allow a rank of at most {model.most_rank}, got {model.rank}")
        return model

    def _sample(self, model: Model) -> Block:
        """Return enough whitened rows for a start that is near the solution, and for the probes."""
        size = model.with_rank(4).size if self.options.rank == "auto" else model.size
        count = max(min(10 * size, 2**25 // sum(model.widths)), 4 * model.size, 4000)
        if model.size > _FEW_COEFFICIENTS:
            count = max(count, rows_to_probe(self.rows.count, model.size))
        return self.units.sample(self.rows, 0, self.rows.count if count > 0.7 * self.rows.count else count)

    def _on_all_rows(self, model: Model, data: Data, sample: Block, solution: Solution) -> Solution:
        """Carry a solution for the sample on to one for the whole table."""
        if len(sample.y) == data.count:
            return solution
        return solve(model, data, model.balanced(solution.theta), _TOLERANCE)

    def _best_of_restarts(self, model: Model, data: Data, sample: Block) -> list[Solution]:
        """Find the best few distinct minima from random starts on the sample, and refine them on all the rows."""
        found: list[Solution] = []
        for solution in track(islice(restarts(model, sample, self.rng), _RESTARTS), _RESTARTS, "Fitting"):
            found = sorted([*found, solution], key=lambda each: each.loss)
            agreeing = sum(each.loss <= 1.002 * found[0].loss + sandwich.NOISELESS for each in found)
            read = sum(each.passes for each in found) * (sample.x.size + sample.z.size)
            if agreeing >= _AGREEING or read > _RESTART_NUMBERS:
                break
        distinct = {round(math.log(each.loss + sandwich.NOISELESS) / 0.002): each for each in reversed(found)}
        near = [each for _, each in sorted(distinct.items()) if each.loss <= 1.1 * found[0].loss + sandwich.NOISELESS]
        return [self._on_all_rows(model, data, sample, each) for each in near[:4]]

    def _with_diagnostics(
        self, model: Model, theta: Array, data: Data, sample: Block, far: list[str], is_isotropic: bool | None = None
    ) -> Estimate:
        """Return the estimate at θ with its diagnostics and outliers, but without its held-out scores."""
        theta = model.balanced(theta)
        if is_isotropic is None:
            is_isotropic = not far and looks_isotropic(model, theta, sample, self.rng)
        diagnostics = assess(model, theta, data, sample, data.count, is_isotropic, self.rng)
        concerns = far
        # Every row's influence is known, so a far value that fits well is no concern.
        if diagnostics and diagnostics.covariance:
            concerns = dominating_values(self.rows.data) if far else []
            if diagnostics.outlier is not None and not concerns:
                concerns = [outlier_at(self.rows.data, self.units, diagnostics.outlier)]
        return Estimate(
            columns=self.columns,
            units=self.units,
            model=model,
            theta=theta,
            rows=data.count,
            effective_rows=data.count,
            sample=sample,
            is_isotropic=is_isotropic,
            diagnostics=diagnostics,
            concerns=list(concerns),
            held_out_loss=math.nan,
            held_out_r2=math.nan,
            linear_r2=float,
            covariance=partial(covariance_of, model, theta, data, data.count, is_isotropic, diagnostics),
            passes=math.nan,
        )

    def _with_held_out_scores(self, result: Estimate, residuals: Array, y: Array, folds: list[slice]) -> Estimate:
        """Add the scores from these held-out residuals, and the means to compute those of a linear regression."""

        def linear_r2() -> float:
            width = sum(self.units.widths)
            count = min(self.rows.count, max(min(200 * width, 2**26 // width), folds[-1].stop, 4000))
            whole = len(result.sample.y) == self.rows.count
            rows = result.sample if whole else self.units.sample(self.rows, 0, count)
            return r_squared(linear_residuals(rows, folds, result.model.ridge), y)

        return replace(
            result,
            held_out_loss=float(np.mean(residuals**2)),
            held_out_r2=r_squared(residuals, y),
            linear_r2=linear_r2,
            passes=self.rows.rows_read / self.rows.count,
        )


def _in_doubt(result: Estimate) -> bool:
    """Return whether a result may be short of the least-squares solution, or at a local minimum."""
    diagnostics = result.diagnostics
    if diagnostics is None or result.concerns or not result.is_isotropic:
        return True
    return diagnostics.suboptimality > diagnostics.error_times_rows / result.effective_rows and not result.model.ridge


def _may_be_saddle(result: Estimate) -> bool:
    """Return whether the residuals hold a term that is stronger than the weakest fitted component.

    For independent white sides the least-squares solution takes the strongest terms, and the loss has no other minimum.
    """
    misfits = result.diagnostics.misfits if result.diagnostics else {}
    U, V = result.model.factors(result.theta)
    return bool(max(misfits.get("component", 0), misfits.get("main effects", 0)) > (U[-1] @ U[-1]) * (V[-1] @ V[-1]))


def _require_rows(data: Batch, options: FitOptions) -> None:
    """Refuse a table with too few rows for the model."""
    d, dt = data.X.shape[1], data.Z.shape[1]
    if len(data.y) < (least := options.fewest_rows(d + dt)):
        advice = "" if options.ridge or len(data.y) < 10 else '. With ridge="auto" it needs only 10'
        sizes = f"X and Z have {d:,} and {dt:,} columns"
        raise ValueError(f"{sizes}, so a fit needs at least {least:,} rows, got {len(data.y):,}{advice}")
