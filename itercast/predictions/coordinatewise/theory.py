"""The theory of methods that clip, average or scale each coordinate, for one unit or rank one. It is not a theorem."""

import math
from functools import cached_property

import numpy as np

from itercast.algorithms import SGD, Adam, SignSGD
from itercast.model import Setting
from itercast.model.losses import CompiledLoss
from itercast.predictions.coordinatewise import recursion
from itercast.predictions.coordinatewise.entries import Entries, entries_of
from itercast.predictions.coordinatewise.records import ADAM, GRADIENT, SIGN, Optimiser
from itercast.predictions.coordinatewise.recursion import COARSE, FINE, Resolution
from itercast.predictions.projections.quadrature import Quadrature, Rule
from itercast.predictions.schedule_objective import ScheduleObjective
from itercast.predictions.theory import NEVER, Curves, Theory, theory_for
from itercast.problems import IndexModel, Problem, RandomStart
from itercast.problems.designs import Design
from itercast.problems.gaussian import GaussianProblem
from itercast.support.checks import Array, require_memory


@theory_for(Problem, SGD, SignSGD, Adam)
@theory_for(IndexModel, SGD, SignSGD, Adam)
class CoordinatewiseTheory(Theory[GaussianProblem, SGD | SignSGD | Adam]):
    """The means and variances of each coordinate of the iterate, under Adam, signSGD or clipped or averaged SGD."""

    supports = "clip", "average"

    @classmethod
    def covers(cls, setting: Setting) -> bool:
        return not _is_plain_sgd(setting)

    @classmethod
    def unsupported(cls, setting: Setting) -> list[str]:
        if _is_plain_sgd(setting):  # Other theories serve it, or say why they cannot.
            return []
        problem = setting.problem
        assert isinstance(problem, GaussianProblem)
        acts_on_coordinates = not isinstance(setting.method, SGD)
        # The theory takes signSGD's velocity as normal. Small batches give it heavy tails, and a long one oscillates.
        signed_momentum = setting.method.momentum if isinstance(setting.method, SignSGD) else 0.0
        samples_in_velocity = setting.method.m * (1 + signed_momentum) / (1 - signed_momentum)
        has_long_velocity = samples_in_velocity > min(spectrum.d for spectrum in problem.spectra) / 2
        obstacles = {
            "momentum and a batch of fewer than 8": signed_momentum > 0 and setting.method.m < 8,
            "a momentum that averages over more than d/2 samples": signed_momentum > 0 and has_long_velocity,
            "several units or a rank above one": problem.widths != (1, 1),
            "features that are not normal": problem.design != Design(),
            "a loss of your own": not isinstance(problem.loss_function, CompiledLoss),
            "a covariance matrix that is not diagonal": (
                acts_on_coordinates and not all(spectrum.is_diagonal for spectrum in problem.spectra)
            ),
            "a random start beside a saddle point": isinstance(setting.start, RandomStart) and problem.has_saddle,
        }
        return [*super().unsupported(setting), *(name for name, is_present in obstacles.items() if is_present)]

    def curves(self, stop: Array = NEVER) -> Curves:
        require_memory(40.0 * self.steps, f"the theory of {self.steps:,} steps", "ask for fewer")
        return self._quantities(self.overlaps(self.method.learning_rates(self.steps), FINE, stop))

    def overlaps(self, rates: Array, resolution: Resolution, stop: Array = NEVER) -> Array:
        """Return α, β and the variance of α for these learning rates, as `recursion.follow` does."""
        rule = self._rule(resolution)
        return recursion.follow(self.problem.compiled, self._optimiser, self._entries, rates, rule, resolution, stop)

    def schedule_objective(self, quantity: str) -> ScheduleObjective:
        return _FinalValue(self, quantity)

    def margins(self, step: Array, descent: Array) -> Array:
        """Return the margins. They are fitted, and `python -m tools.calibrate_adaptive` tests them afresh."""
        d = min(spectrum.d for spectrum in self.problem.spectra)
        has_heavy_tails = (self.problem.degree or 0) >= 2
        # Steps of a fixed length reach the truth in a finite time, so the curve is sensitive to that time.
        steepness = step * np.diff(descent, prepend=0) / np.maximum(np.diff(step, prepend=0), 1)
        timing = (0.012 if has_heavy_tails else 0.004) * np.maximum.accumulate(steepness)
        margins = [self._usual_margin(descent), 0.42 * descent**2 / d, timing]
        if isinstance(self.method, Adam):  # In a quick descent, its second moment rests on few gradients.
            speed = np.maximum.accumulate(descent / np.maximum(step, 1))
            margins += [np.minimum(0.02 + 0.2 * np.sqrt(speed), 0.1), 8 * has_heavy_tails * descent / d]
        return np.asarray(np.max(margins, axis=0))

    def caveats(self) -> list[str]:
        margin = float(self._usual_margin(np.array([3.0]))[0])
        notes = [f"This theory is measured, not proven. Expect the runs' mean within about {margin:.0%} of it."]
        if self._share_of_limit > 1 / 2:
            what = "turns unstable" if isinstance(self.method, SGD) and not self.method.clip else "stops learning"
            notes.append(
                f"The learning rate exceeds half of {self.largest_useful_rate:.3g}, near which "
                f"{self.method.title} {what}. Runs can stray far from the curve there."
            )
        if self.method.m > self.problem.dimension and not isinstance(self.method, SGD):
            notes.append("With a batch larger than d, runs can fall faster than the curve does.")
        return notes

    @property
    def rounding_floor(self) -> float:
        return 100 * super().rounding_floor

    @cached_property
    def largest_useful_rate(self) -> float:
        """The constant learning rate above which the method no longer learns.

        SGD turns unstable there. Adam and signSGD stay stable, since their steps are bounded. For them it is the
        rate at which the error that they settle at is, by a linear estimate, as large as the truth itself.
        """
        method = self.method
        if isinstance(method, SGD):
            return method.largest_rate(self.problem)
        roots = sum(each.counts @ np.sqrt(each.eigenvalues) / each.truth_norm for each in self._entries)
        traces = sum(each.counts @ each.eigenvalues / each.truth_norm**2 for each in self._entries)
        inertia = (1 + method.momentum) / (1 - method.momentum) if isinstance(method, SignSGD) else 1.0
        return float(2 * min(math.sqrt(method.m) / roots, 1 / math.sqrt(traces)) / math.sqrt(inertia))

    def final_value(self, rates: Array, quantity: str) -> float:
        """Return this quantity after the last of these learning rates, at the resolution that a search needs."""
        return float(self._quantities(self.overlaps(rates, COARSE)[..., -1:])[quantity][0])

    def search_seconds(self) -> float:
        """Return a rough cost of `final_value`, by formula."""
        coordinates = sum(len(entries.counts) for entries in self._entries)
        step = 1e-9 * (400 + 5 * coordinates + 4 * self._rule(COARSE).normals[:, 0].size + 600 * bool(self.method.clip))
        laws = len(self._entries) * math.log1p(self.steps * COARSE.interval) / COARSE.interval
        return 1e-4 + 5e-5 * laws + self.steps * step

    def _usual_margin(self, descent: Array) -> Array:
        """Return the margin for a descent that is neither very deep nor very quick."""
        method = self.method
        d = min(spectrum.d for spectrum in self.problem.spectra)
        effective_size = self.problem.effective_size
        small_batch = 0.08 * max(1 / method.m - 1 / 8, 0)
        large_batch = 0.0 if isinstance(method, SGD) else 0.05 * np.clip(method.m / d - 1, 0, 2)
        large_rate = 0.1 * np.clip(self._share_of_limit - 1 / 4, 0, 1)
        correlated_signs = 0.05 + 0.08 / method.m if isinstance(method, SignSGD) and method.momentum else 0.0
        concentration = max(1 / effective_size - 1 / d, 0)
        strong_directions = math.sqrt(concentration) * (0.25 + 0.05 * descent) + 3 * concentration**2
        margin = max(0.05, 10 / d) + small_batch + large_batch + large_rate + correlated_signs + strong_directions
        return np.asarray(np.minimum(margin, 0.15) if effective_size >= 20 and d >= 200 else margin)

    @cached_property
    def _share_of_limit(self) -> float:
        return float(self.method.learning_rates(self.steps).max(initial=0) / self.largest_useful_rate)

    def _quantities(self, overlaps: Array) -> Curves:
        """Return the problem's quantities. The variance of α adds to the squared error, but it is no part of β."""
        alpha, beta, alpha_variance = overlaps.swapaxes(0, 1)
        triangles = np.zeros((*alpha.shape, 2, 2))
        triangles[..., 0, 0] = [[entries.truth_norm] for entries in self._entries]
        triangles[..., 0, 1] = alpha
        triangles[..., 1, 1] = beta
        with np.errstate(all="ignore"):  # An overflow is a result here.
            curves = dict(self.problem.quantities_at(list(triangles)))
            across = np.sqrt((beta**2 - alpha_variance).clip(0))
        curves |= dict(zip(("beta", "beta_tilde"), across, strict=False))
        return curves | {"sq_error": np.fmin(curves["sq_error"], np.inf)}

    def _rule(self, resolution: Resolution) -> Rule:
        return Quadrature(self.problem, False, self._entries[0].truth_norm).rule(0 if resolution is COARSE else 1)

    @cached_property
    def _entries(self) -> list[Entries]:
        sides = [entries_of(each, self.setting.start, side) for side, each in enumerate(self.problem.spectra)]
        if not all(entries.truth_norm > 0 for entries in sides):
            raise ValueError(f"the theory of {self.method.title} needs a truth whose projection is not zero")
        return sides

    @cached_property
    def _optimiser(self) -> Optimiser:
        method = self.method
        shared = Optimiser(GRADIENT, method.m, method.weight_decay, method.clip or 0.0, method.average or 0.0)
        if isinstance(method, Adam):
            return shared._replace(kind=ADAM, momentum=method.betas[0], beta2=method.betas[1], eps=method.eps)
        if isinstance(method, SignSGD):
            return shared._replace(kind=SIGN, momentum=method.momentum)
        return shared._replace(momentum=method.momentum)


class _FinalValue(ScheduleObjective):
    """The last value of one quantity, from the recursion at its coarse resolution."""

    def __init__(self, theory: CoordinatewiseTheory, quantity: str) -> None:
        super().__init__(theory.setting)
        self._theory = theory
        self._quantity = quantity

    def final_value(self, lam: Array) -> float:
        return self._theory.final_value(1 / np.broadcast_to(lam, self.setting.steps), self._quantity)

    def seconds(self) -> float:
        return self._theory.search_seconds()


def _is_plain_sgd(setting: Setting) -> bool:
    method = setting.method
    return isinstance(method, SGD) and method.clip is None and method.average is None
