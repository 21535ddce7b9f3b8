"""The theory of SGD and prox-linear on a `DataProblem`. The bilinear model is made linear at its solution."""

import math
from functools import cached_property

import numpy as np

from itercast.algorithms import SGD, ProxLinear
from itercast.model import Setting
from itercast.model.landscape import landscape_of
from itercast.model.losses import SQUARED
from itercast.predictions.rows import bands
from itercast.predictions.rows.covariance import ErrorMoments, follow
from itercast.predictions.rows.diagonal import DiagonalObjective
from itercast.predictions.rows.dynamics import GradientDynamics, ProximalDynamics
from itercast.predictions.theory import NEVER, Curves, Theory, theory_for
from itercast.problems import DataProblem
from itercast.problems.rows.moments import RowMoments
from itercast.support.checks import Array

TOLERANCE = 0.1  # The noise is computed again whenever it has changed by about this share.
_RESAMPLES = 12
_QUICK_RUN_SECONDS = 1e-3  # A band from runs this short takes about a second,
_SHORT_RUN_SECONDS = 4e-3  # and one from runs this short is still simulated to its end.
_MULTIPLICATIVE_SHARE = 0.3  # An error above this share of the least loss causes much of the gradient's noise.
_SLOW_WORK = 2e7  # From this value of rows × directions², the whole recursion takes a second or more.
_LONG_RUN = 500  # After this many samples for each direction, the covariances between directions matter little.
_FINE_BLOCKS = 1024

# These margins are fitted, and `python -m tools.calibrate_rows` measures them.
_GRADIENT_MARGIN = math.log(1.15)
_PROXIMAL_MARGIN = math.log(1.25)
_BILINEAR_MARGIN = math.log(2)
_NONLINEAR_E_FOLDINGS = 2.0  # After the error has fallen so far, the bilinear model is nearly linear.


@theory_for(DataProblem, SGD, ProxLinear)
class RowsTheory(Theory[DataProblem, SGD | ProxLinear]):
    """The recursion for the mean and the covariance of the error, with every mean taken over the table's rows."""

    supports = "momentum", "weight_decay", "clip"
    band_source = "simulated runs and, late in a long run, the predicted covariance"
    _error_moments: ErrorMoments | None = None

    @classmethod
    def unsupported(cls, setting: Setting) -> list[str]:
        """Add whatever makes the problem other than least squares on one y."""
        problem = setting.problem
        assert isinstance(problem, DataProblem)
        beyond = {
            f"the {problem.loss_function.name} loss": problem.loss_function != SQUARED,
            "several outputs": len(problem.targets.names) > 1,
            "validation rows": problem.has_validation,
        }
        return [*super().unsupported(setting), *(name for name, applies in beyond.items() if applies)]

    @classmethod
    def covers(cls, setting: Setting) -> bool:
        """The theory leaves clipping out, so it serves only a guard that these rows all but never set off."""
        clip = getattr(setting.method, "clip", None)
        guard = clip and landscape_of(setting.problem).guarding_clip(setting.method.m, setting.start)
        return clip is None or (guard is not None and clip >= guard)

    @property
    def gives_mean(self) -> bool:  # type: ignore[override]
        return bool(self.problem.is_linear)

    @property
    def is_proximal(self) -> bool:
        """Whether the method is prox-linear."""
        return isinstance(self.method, ProxLinear)

    @cached_property
    def moments(self) -> RowMoments:
        """The moments of the rows or, for the bilinear model, of its Jacobian's rows at the solution."""
        return self.problem.table.moments(self._imbalance())

    @cached_property
    def first_error(self) -> Array:
        """The start less the solution, in the Hessian's eigenbasis."""
        problem = self.problem
        moments = self.moments
        theta = problem.first_theta(self.setting.start)
        if problem.is_linear:
            error = theta @ moments.basis - moments.solution
        else:
            residual = problem.output(theta, problem.table.samples) - problem.table.fitted
            error = residual @ moments.rows / len(residual) / moments.h
        if problem.pilot:  # Some of the distance to a pilot's solution is that solution's own error.
            error = np.sign(error) * np.sqrt(np.maximum(error**2 - moments.sandwich, 0))
        return np.asarray(error)

    def curves(self, stop: Array = NEVER) -> Curves:
        dynamics = (ProximalDynamics if self.is_proximal else GradientDynamics)(self.moments, self.method)
        with np.errstate(all="ignore"):  # An overflow is a result here.
            recorded = self._error_moments = follow(dynamics, self.first_error, self.setting.schedule, TOLERANCE, stop)
        errors = self._at_each_step(recorded.mean)
        curves = {"train_loss": errors + self.problem.table.least_loss, "sq_error": errors}
        if not self.problem.is_linear:
            for name, value in self.problem.at_start(self.setting.start).items():
                curves[name][0] = value
        return curves

    @property
    def has_quick_band(self) -> bool:  # type: ignore[override]
        return bands.seconds_per_run(self.setting, self.steps) <= _QUICK_RUN_SECONDS

    def band(self, curves: Curves, level: float, stop: Array = NEVER) -> Curves:
        assert self._error_moments is not None
        least_loss = self.problem.table.least_loss
        edges = np.array([self._at_each_step(each) for each in bands.edges_by_formula(self._error_moments, level)])
        band = np.stack([edges + least_loss, edges], axis=1)
        steps = self._steps_to_simulate(curves["sq_error"])
        band[..., : steps + 1] = bands.simulated_edges(self.setting, self.first_error, steps, level, stop)
        names = [f"{quantity.name}_{edge}" for edge in ("low", "high") for quantity in self.problem.quantities]
        return dict(zip(names, band.reshape(len(names), -1), strict=True)) | {"sq_error_mean": curves["sq_error"]}

    def margins(self, step: Array, descent: Array) -> Array:
        if self.problem.is_linear:
            return np.full(len(descent), _PROXIMAL_MARGIN if self.is_proximal else _GRADIENT_MARGIN)
        # The Hessian changes by about the start's relative distance from the solution, and so does the rate of descent.
        first_error = float(self.problem.at_start(self.setting.start)["sq_error"])
        distance = math.sqrt(min(first_error / (np.mean(self.problem.table.fitted**2) + 1e-300), 1))
        return _BILINEAR_MARGIN + distance * np.minimum(descent, _NONLINEAR_E_FOLDINGS)

    def schedule_objective(self, quantity: str) -> DiagonalObjective:
        return DiagonalObjective(self.setting, self.moments, self.first_error, self.is_proximal)

    def quick_final_means(self) -> dict[str, float] | None:
        """For a long run on a large table, return the end of the recursion that carries only each variance."""
        moments = self.moments
        rows = moments.rows if self.is_proximal else moments.sample.rows
        is_long = self.setting.samples >= _LONG_RUN * len(moments.h)
        if not (self.problem.is_linear and is_long and rows.size * len(moments.h) >= _SLOW_WORK):
            return None
        recursion = DiagonalObjective(self.setting, moments, self.first_error, self.is_proximal, _FINE_BLOCKS)
        error = recursion.final_value(self.setting.schedule[recursion.times])
        return {"train_loss": error + self.problem.table.least_loss, "sq_error": error}

    def caveats(self) -> list[str]:
        margin = self.margins(np.array([self.steps]), np.array([_NONLINEAR_E_FOLDINGS]))[0]
        low, high = math.exp(-margin), math.exp(margin)
        notes = [f"Expect the squared error of real runs to average {low:.2f} to {high:.2f} times the predicted one."]
        if not self.problem.is_linear:
            notes.append("The bilinear model is made linear at its solution, so the first steps can be further off.")
            if self.problem.at_start(self.setting.start)["sq_error"] > self.problem.noise**2:
                notes.append("This start is worse than a model of zeros, too far for that: the runs may even diverge.")
        share = self._share_of_limit()
        if self.is_proximal and share > 5.001:
            notes.append(f"The learning rate reaches {share:.2g} times SGD's limit, and that was measured up to 5.")
        elif not self.is_proximal and share > 0.5001:
            outcome = "the runs' second moment grows without bound" if share >= 1 else "rare runs can carry the mean"
            notes.append(
                f"The learning rate reaches {share:.2g} of the limit, and that was measured up to half: {outcome}."
            )
        return notes

    def plan_notes(self) -> list[str]:
        notes = self.caveats()[: 1 if self.problem.is_linear else 2]
        if not self.is_proximal:
            rate = 1 / self.setting.schedule.min()
            limit = self.method.largest_rate(self.problem)
            notes.append(
                f"The largest safe learning rate is {limit:.3g}, and the plan's largest is {rate:.3g}. Both are for "
                "the loss ½·MSE. plan.optimizer and plan.scheduler convert them, and any weight decay, for MSELoss."
            )
        return [*notes, self._pilot_note()] if self.problem.pilot else notes

    @property
    def rounding_floor(self) -> float:
        return float(1e-24 * self.problem.noise**2)

    def _steps_to_simulate(self, errors: Array) -> int:
        """Return how many steps of the band need runs. A long run needs them only until its error is nearly normal."""
        if bands.seconds_per_run(self.setting, self.steps) <= _SHORT_RUN_SECONDS:
            return self.steps
        feeds_noise = errors > max(_MULTIPLICATIVE_SHARE * self.problem.table.least_loss, self.rounding_floor)
        return int(np.flatnonzero(feeds_noise).max(initial=0))

    def _at_each_step(self, values: Array) -> Array:
        """Join values at the blocks' ends by straight lines on a log scale. Past an overflow they are infinite."""
        assert self._error_moments is not None
        with np.errstate(all="ignore"):
            logs = np.log(np.fmin(np.maximum(values, 1e-300), 1e300))
            curve = np.exp(np.interp(np.arange(self.steps + 1), self._error_moments.step, logs, right=np.inf))
        return np.where(curve < 1e250, curve, np.inf)

    def _imbalance(self) -> float:
        """Return the start's ‖μ‖² − ‖ν‖², which the steps of the bilinear model nearly conserve."""
        if self.problem.is_linear or self.setting.start is None:
            return 0.0
        mu, nu = self.setting.start.iterate
        return float(np.vdot(mu, mu) - np.vdot(nu, nu))

    def _share_of_limit(self) -> float:
        """Return the largest learning rate of the run, as a share of SGD's stability limit."""
        momentum = self.method.momentum if isinstance(self.method, SGD) else 0.0
        return float(self.moments.critical_lam(self.method.m, momentum) / self.setting.schedule.min(initial=np.inf))

    def _pilot_note(self) -> str:
        """Say how much the plan's outcome depends on which rows the pilot happened to hold, by the bootstrap."""
        training = self.problem.table.training
        y = training.y
        rng = np.random.default_rng(0)
        errors = []
        shares = []
        for rows in rng.integers(len(y), size=(_RESAMPLES, len(y))):
            (X, *Z), targets, weights = training.taken(rows)
            again = DataProblem(X, targets, Z[0] if Z else None, loss=SQUARED, weights=weights, pilot=True)
            theory = RowsTheory(self.setting._replace(problem=again))
            objective = theory.schedule_objective("sq_error")
            errors.append(objective.final_value(self.setting.schedule[objective.times]))
            shares.append(theory._share_of_limit())
        objective = self.schedule_objective("sq_error")
        low, high = np.quantile(errors, [0, 1]) / objective.final_value(self.setting.schedule[objective.times])
        note = (
            f"The {len(y):,} rows are a pilot. Over {_RESAMPLES} resamples of them, the plan ends at {low:.2f} to "
            f"{high:.2f} times its promise"
        )
        if not self.is_proximal:
            note += f", and uses up to {max(shares):.2f} of the safe limit. Longer rows to come would lower that limit"
        few = f" That is under 10 rows for each of the {len(self.moments.h)} directions, too few to rely on."
        return f"{note}.{few if len(y) < 10 * len(self.moments.h) else ''}"
