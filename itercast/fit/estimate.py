"""Solve for the coefficients, and assess them."""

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
from itercast.fit.choices import Choices
from itercast.fit.findings import SLOW_STEPS, Covariance, Findings
from itercast.fit.held_out import folds_of, held_out_residuals, linear_residuals, quick_residuals, r_squared, select
from itercast.fit.outliers import absurd_values, far_values, outlier_at
from itercast.fit.probes import is_ordinary, probe, rows_to_probe
from itercast.fit.rows import Rows, by_rows
from itercast.fit.steps import fit_by_steps
from itercast.fit.units import Units, units_for
from itercast.fit.whitening import NARROW
from itercast.progress import track
from itercast.support.checks import Array, fits_in_memory, require_memory

_TOLERANCE = 0.01  # of the statistical error, that a solve may leave
_FEW = 64  # coefficients, up to which the whole sandwich costs little more than a solve
_SANDWICH_FLOPS = 5e11  # up to which rows that are not ordinary get it all the same
_RESTARTS = 30  # at most
_AGREEING = 10  # of them must find the best, to stop sooner
_RESTART_NUMBERS = 4e9  # read by all the restarts together


@dataclass(frozen=True)
class Estimate:
    """In the fit's own units."""

    columns: tuple[Columns, Columns]
    units: Units
    model: Model
    theta: Array
    rows: int
    fitted: float  # the rows that it rests on, which are fewer if it forgets
    sample: Block  # some of them
    ordinary: bool  # whether they look like independent light-tailed sides
    findings: Findings | None  # None if the rows are too few
    concerns: list[str]  # besides the findings
    held_out_loss: float
    held_out_r2: float
    linear_r2: Callable[[], float]
    covariance: Callable[[], Covariance | None]
    passes: float
    m: int | None = None  # of its prox-linear steps


def estimate(data: Batch, columns: tuple[Columns, Columns], choices: Choices) -> Estimate:
    _require_rows(data, choices)
    rng = np.random.default_rng(choices.seed)
    by_steps = choices.fixes_steps or (choices.bare and max(data.X.shape[1], data.Z.shape[1]) > NARROW)
    if by_steps:
        data = Batch(by_rows(data.X), by_rows(data.Z), data.y)
    rows = Rows(data, choices.adds_ones, rng)
    job = _Job(rows, columns, units_for(rows, columns, choices), choices, rng)
    if not by_steps:
        return job.by_solver()
    stepped = job.by_steps()
    has_second_component = stepped.findings is not None and "component" in stepped.findings.misfits
    is_final = choices.lam or not (_in_doubt(stepped) or has_second_component)
    return stepped if is_final else job.by_solver(stepped.theta)


def assess(
    model: Model, theta: Array, data: Data, sample: Block, fitted: float, ordinary: bool, rng: np.random.Generator
) -> Findings | None:
    """By the whole sandwich where that is cheap or is needed, and otherwise by probes of the sample."""
    if data.count < 2 * model.size:
        return None
    affordable = sandwich.flops(model, data.count) <= _SANDWICH_FLOPS and fits_in_memory(60.0 * model.size**2)
    if model.size <= _FEW or (affordable and not ordinary):
        return sandwich.sandwich(model, theta, data, fitted, ordinary)
    return probe(model, theta, sample, data.count, fitted, rng)


def covariance_of(
    model: Model, theta: Array, data: Data, fitted: float, ordinary: bool, findings: Findings | None
) -> Covariance | None:
    if findings is None or findings.covariance:
        return findings and findings.covariance
    require_memory(10.0 * model.size**2, f"the standard errors of {model.size:,} coefficients", "do without them")
    return sandwich.sandwich(model, theta, data, fitted, ordinary, tests=False).covariance


@dataclass(frozen=True)
class _Job:
    rows: Rows
    columns: tuple[Columns, Columns]
    units: Units
    choices: Choices
    rng: np.random.Generator

    def by_steps(self) -> Estimate:
        run, held_out, sample, settled = fit_by_steps(self.rows, self.units, self.choices, self.rng)
        far = far_values(self.rows.data, self.units, run.unsearched_sides)
        if run.losses[-1] < 1e-9:  # single precision would hide the residuals
            sample = self.units.sample(self.rows, len(held_out.y), len(held_out.y) + len(sample.y))
        result = self._assessed(Model(self.units.widths), run.theta, self.units.data(self.rows), sample, far)
        concerns = result.concerns if settled else [*result.concerns, "the descent was stopped before it had settled"]
        if self.choices.lam and sum(map(len, run.lams)) < 1.5 * self.choices.lam:  # it moves 1 − exp(−Σ 1/λ) of the way
            concerns.append(SLOW_STEPS)
        scored = self._scored(result, np.sqrt(run.losses[-1:]), held_out.y, [slice(0, len(held_out.y))])
        return replace(scored, concerns=concerns, m=run.m)

    def by_solver(self, start: Array | None = None) -> Estimate:
        far = far_values(self.rows.data, self.units)
        model = self._model()
        sample = self._sample(model)
        data = Data.of(sample) if len(sample.y) == self.rows.count else self.units.data(self.rows)
        if "auto" in (self.choices.rank, self.choices.ridge):
            model = select(model, self.choices, data, sample, self.rng)
        best = solve(model, data, model.balanced(spectral_start(model, sample, self.rng).theta), _TOLERANCE)
        if start is not None:
            best = min(best, solve(model, data, start), key=lambda each: each.loss)
        ordinary = not far and is_ordinary(model, model.balanced(best.theta), sample, self.rng)
        result = self._assessed(model, best.theta, data, sample, far, ordinary) if ordinary else None
        if result is None or _in_doubt(result) or _may_be_saddle(result):
            best = min(best, *self._restarted(model, data, sample), key=lambda each: each.loss)
            best = solve(model, data, best.theta)
            result = self._assessed(model, best.theta, data, sample, far)
        if not best.converged:
            result.concerns.append("the solver was stopped before it had converged")
        folds = folds_of(sample, data.count, most=1 if result.ordinary else 5)
        if result.ordinary and data.count >= 50 * model.size:
            residuals = quick_residuals(model, result.theta, sample.part(folds[0]), data.count)
        else:
            residuals = held_out_residuals(model, best, data, sample, folds)
        return self._scored(result, residuals, sample.y[: len(residuals)], folds)

    def _model(self) -> Model:
        choices = self.choices
        (x, z) = self.columns
        shared = self.rows.data.X is self.rows.data.Z or (not z.are_numbered and set(z.labels) <= set(x.labels))
        model = Model(
            self.units.widths,
            rank=1 if choices.rank == "auto" else choices.rank,
            offset=choices.adds_ones,
            main_effects=(choices.main_effects, choices.main_effects and not shared),
            ridge=1.0 if choices.ridge == "auto" else choices.ridge,
        )
        if model.rank > model.most_rank:
            raise ValueError(f"the columns of X and Z allow a rank of at most {model.most_rank}, got {model.rank}")
        return model

    def _sample(self, model: Model) -> Block:
        """Enough rows for a start that is near the solution, and for the probes."""
        size = model.with_rank(4).size if self.choices.rank == "auto" else model.size
        count = max(min(10 * size, 2**25 // sum(model.widths)), 4 * model.size, 4000)
        if model.size > _FEW:
            count = max(count, rows_to_probe(self.rows.count, model.size))
        return self.units.sample(self.rows, 0, self.rows.count if count > 0.7 * self.rows.count else count)

    def _on_all_rows(self, model: Model, data: Data, sample: Block, solution: Solution) -> Solution:
        if len(sample.y) == data.count:
            return solution
        return solve(model, data, model.balanced(solution.theta), _TOLERANCE)

    def _restarted(self, model: Model, data: Data, sample: Block) -> list[Solution]:
        """The best few distinct minima on the sample, carried on to all the rows."""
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

    def _assessed(
        self, model: Model, theta: Array, data: Data, sample: Block, far: list[str], ordinary: bool | None = None
    ) -> Estimate:
        """Without its held-out scores."""
        theta = model.balanced(theta)
        if ordinary is None:
            ordinary = not far and is_ordinary(model, theta, sample, self.rng)
        findings = assess(model, theta, data, sample, data.count, ordinary, self.rng)
        concerns = far
        if findings and findings.covariance:  # every row's influence is known, so a far value that fits is no concern
            concerns = absurd_values(self.rows.data) if far else []
            if findings.outlier is not None and not concerns:
                concerns = [outlier_at(self.rows.data, self.units, findings.outlier)]
        return Estimate(
            columns=self.columns,
            units=self.units,
            model=model,
            theta=theta,
            rows=data.count,
            fitted=data.count,
            sample=sample,
            ordinary=ordinary,
            findings=findings,
            concerns=list(concerns),
            held_out_loss=math.nan,
            held_out_r2=math.nan,
            linear_r2=float,
            covariance=partial(covariance_of, model, theta, data, data.count, ordinary, findings),
            passes=math.nan,
        )

    def _scored(self, result: Estimate, residuals: Array, y: Array, folds: list[slice]) -> Estimate:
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
            passes=self.rows.read / self.rows.count,
        )


def _in_doubt(result: Estimate) -> bool:
    """Return whether a result may be short of the least-squares solution, or at a local minimum."""
    findings = result.findings
    if findings is None or result.concerns or not result.ordinary:
        return True
    return findings.gap > findings.error_sum / result.fitted and not result.model.ridge


def _may_be_saddle(result: Estimate) -> bool:
    """Return whether the residuals hold a term that is stronger than the weakest fitted component.

    For independent white sides the least-squares solution takes the strongest terms, and the loss has no other minimum.
    """
    misfits = result.findings.misfits if result.findings else {}
    U, V = result.model.factors(result.theta)
    return bool(max(misfits.get("component", 0), misfits.get("main effects", 0)) > (U[-1] @ U[-1]) * (V[-1] @ V[-1]))


def _require_rows(data: Batch, choices: Choices) -> None:
    d, dt = data.X.shape[1], data.Z.shape[1]
    if len(data.y) < (least := choices.fewest_rows(d + dt)):
        advice = "" if choices.ridge or len(data.y) < 10 else '. With ridge="auto" it needs only 10'
        sizes = f"X and Z have {d:,} and {dt:,} columns"
        raise ValueError(f"{sizes}, so a fit needs at least {least:,} rows, got {len(data.y):,}{advice}")
