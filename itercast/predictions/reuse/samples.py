"""The process of one sample. It is not linear, so its means are taken over fixed draws."""

import math
from typing import NamedTuple

import numpy as np

from itercast.compiled.lanes import WIDTH, aligned
from itercast.predictions.reuse import cohorts as loops
from itercast.predictions.reuse.visits import SOBOL_COLUMNS, Visits, uniform_points
from itercast.problems.gaussian import GaussianProblem
from itercast.support.checks import Array

_DIFFERENCE = 1e-5  # This is the half-width of the finite difference that gives a link's second derivative.


class Rows(NamedTuple):
    """One step's row of the two kernels that act on the weights, for each side."""

    memory: Array  # This is Γ.
    noise: Array  # This is Z.


class Batch(NamedTuple):
    """The cohorts that one step visits, and what is known of them before the step.

    Arrays are over (cohort, side, member). Those that are the same for both sides have 1 on that axis.
    """

    step: int
    cohorts: Array
    slots: Array
    counts: Array  # The step visits each cohort so many times.
    labels: Array
    u: Array
    output: Array
    slopes: Array  # This is the gradient φ of the output in u.
    curvature: Array | float  # This is the output's second derivative in u, or with two sides its mixed derivative.


def gradient_jumps(problem: GaussianProblem) -> bool:
    """Return whether a sample's gradient is discontinuous, so that derivatives along a path miss part of Γ."""
    return problem.has_kinks or problem.compiled.loss.softness == 0


class SampleProcess:
    """Draws of one sample's history, which are advanced one step at a time."""

    def __init__(
        self,
        problem: GaussianProblem,
        visits: Visits,
        samples: Array,
        truth_variances: Array,
        is_proximal: bool,
        rng: np.random.Generator,
    ) -> None:
        """Draw the random numbers of the whole run, whose steps have so many `samples`."""
        self._problem = problem
        self._loss = problem.loss_function
        self._loss_shape = problem.compiled.loss
        self._visits = visits
        self._samples = samples
        self._uses_stein = gradient_jumps(problem)
        steps, cohorts = visits.counts.shape
        sides = len(truth_variances)
        row = sides, loops.ROW // sides

        is_visit = np.vstack([visits.counts > 0, np.zeros(cohorts, bool)])
        self._has_slot = is_visit | np.roll(is_visit, 1, axis=0) if is_proximal else is_visit
        slots = int(self._has_slot.sum(axis=0).max())
        slot_steps = np.argsort(~self._has_slot.T, axis=1, kind="stable")[:, :slots].copy()
        factor = np.zeros((1 if is_visit[:-1].all() else cohorts, sides, slots + 2, slots + 2))
        factor[:, :, 0, 0] = np.sqrt(truth_variances)
        self._gradients = _aligned(cohorts, slots, *row)
        self._gradients[:] = 0
        self._normals, noise, uniform = _draws((cohorts, slots + 2, *row), rng)
        slot_is_visit = np.take_along_axis(is_visit.T, slot_steps, axis=1).copy()
        histories = map(loops.in_registers, (self._normals, self._gradients))
        self._cohorts = loops.Cohorts(slot_steps, slot_is_visit, factor, *histories)

        signal, truth_slopes = self._linearised(np.sqrt(truth_variances)[:, None] * self._normals[:, 0])
        self._labels, self._scores = _labels(problem, signal, noise, uniform)
        self._truth_slopes = _aligned(cohorts, *row)
        self._truth_slopes[:] = truth_slopes
        self._jacobians = _aligned(0 if self._uses_stein else cohorts, slots, 1 + sides * (1 + is_proximal), *row)
        self._adjoints = loops.in_registers(_aligned(1, slots, *row))
        self._effect = np.zeros((sides, steps, steps + 1))  # This is R(t, q)/m(q), over (side, q, t).
        self._slots_passed = np.zeros(cohorts, np.int64)
        self._arrived = np.arange(0)  # These cohorts have the projections below.
        self._u = _aligned(0, *row)
        # With these weights each step's noise has the right size, though the number of its visits was rounded.
        self._draws_visited = visits.counts.sum(axis=1) * row[1]
        self._noise_weights = 1 / np.sqrt(samples * self._draws_visited)

    def arrive(self, t: int, covariance: Array, response: Array, everyone: bool) -> None:
        """Find u at step t from that step's row of C and of R, for `everyone` or only where it is needed later."""
        self._arrived = np.flatnonzero(self._has_slot[t] | everyone)
        slots = self._slots_passed[self._arrived]
        self._u = self._projections(self._arrived, slots, covariance, self._set_effect(t, response))
        self._slots_passed += self._has_slot[t]

    def train_loss(self, covariance: Array) -> float:
        """Return the mean loss over the data set, once everyone has arrived at the step with this row of C."""
        share = self._visits.share_used
        return share * self._mean_loss(self._u) + ((1 - share) * self._fresh_loss(covariance) if share < 1 else 0)

    def batch(self, t: int) -> Batch:
        """Return the draws that step t visits, once they have arrived there."""
        cohorts = np.flatnonzero(self._visits.counts[t])
        u = self._u[np.searchsorted(self._arrived, cohorts)]
        counts = self._visits.counts[t, cohorts, None, None].astype(float)
        slots = self._slots_passed[cohorts] - 1
        return Batch(t, cohorts, slots, counts, self._labels[cohorts], u, *self._linearised(u), self._curvature(u))

    def gradient_step(self, batch: Batch) -> Rows:
        """Record the batch's gradients, and return the kernels that they give."""
        residual, stiffness = self._residual(batch.output, batch.labels)
        return self._record(batch, residual, stiffness, [batch.slopes])

    def proximal_step(self, batch: Batch, covariance: Array, response: Array) -> Rows:
        """Do the same for a prox-linear step, given a guess at the next row of C and of R."""
        t = batch.step
        effect = self._set_effect(t + 1, response)
        own_move = batch.counts * np.abs(effect[:, t, None]) * batch.slopes  # This is for each unit of the residual.
        self._gradients[batch.cohorts, batch.slots] = 0
        others_move = self._projections(batch.cohorts, batch.slots + 1, covariance, effect) - batch.u
        leverage = np.sum(own_move * batch.slopes, axis=1, keepdims=True)
        linearised = batch.output + np.sum(batch.slopes * others_move, axis=1, keepdims=True)
        residual, stiffness = self._residual(linearised, batch.labels, leverage)
        output_by_u = batch.curvature * (others_move + 2 * residual * own_move)[:, ::-1]
        return self._record(batch, residual, stiffness, [output_by_u, batch.slopes])

    def _record(self, batch: Batch, residual: Array, stiffness: Array, output_slopes: list[Array]) -> Rows:
        """Store the batch's gradients p = count·residual·φ, and average them into rows of Γ and Z.

        The residual falls by `stiffness` for each unit of the output that it was computed from. `output_slopes` holds
        that output's derivatives in u(t) and, for prox-linear, in u(t + 1).
        """
        t, which, slots = batch.step, batch.cohorts, batch.slots
        gradients = batch.counts * residual * batch.slopes
        self._gradients[which, slots] = gradients
        sides = gradients.shape[1]
        noise = np.zeros((sides, t + 1))
        loops.sum_products(self._cohorts, which, slots, noise)

        by_label = batch.counts * stiffness * batch.slopes
        memory = np.zeros((sides, t + 3))
        if self._uses_stein:
            by_next = -np.sum(by_label * batch.slopes, axis=(1, 2)) if len(output_slopes) > 1 else np.zeros(0)
            loops.sum_derivatives_by_stein(self._cohorts, which, slots, by_next, np.zeros(t + 2), memory[0])
        else:
            same_then_other = [-by_label, -by_label[:, ::-1]][:sides]
            kinds = [by_label, *(each * slope for slope in output_slopes for each in same_then_other)]
            kinds[sides] += batch.counts * residual * batch.curvature
            for kind, values in enumerate(kinds):
                self._jacobians[which, slots, kind] = values
            history = loops.in_registers(self._jacobians), loops.in_registers(self._truth_slopes), self._effect
            loops.sum_derivatives(self._cohorts, which, slots, *history, self._adjoints, memory)
            if self._scores is not None:
                memory[0, 0] = np.sum(gradients * self._scores[which] * self._truth_slopes[which])
        return Rows(memory / self._draws_visited[t], noise * self._noise_weights[t] * self._noise_weights[: t + 1])

    def _projections(self, cohorts: Array, slots: Array, covariance: Array, effect: Array) -> Array:
        u = _aligned(len(cohorts), *self._u.shape[1:])
        loops.project(
            self._cohorts, cohorts, slots, covariance, effect, np.arange(covariance.shape[1]), loops.in_registers(u)
        )
        return u

    def _set_effect(self, t: int, response: Array) -> Array:
        """Store how far a unit of each earlier gradient moves the same sample's projection at step t, and return it."""
        effect: Array = response / self._samples[:t]
        self._effect[:, :t, t] = effect
        return effect

    def _residual(self, output: Array, y: Array, leverage: Array | None = None) -> tuple[Array, Array]:
        """Return the residual v = −ℓ′(output + leverage·v, y), and the derivative of −v in the output."""
        if leverage is None:
            return -self._loss.gradient(output, y), self._loss.hessian(output, y)
        softness, cap, is_logistic = self._loss_shape
        if is_logistic:
            residual, stiffness = self._residual(self._loss.prox(output, y, leverage), y)
            return residual, stiffness / (1 + leverage * stiffness)
        stiffness = 1 / (softness + leverage + 1e-100)
        residual = (y - output) * stiffness
        if cap == math.inf:
            return residual, stiffness
        return residual.clip(-cap, cap), stiffness * (np.abs(residual) < cap)

    def _linearised(self, u: Array) -> tuple[Array, Array]:
        """Return the model's output and its gradient in u."""
        output, slopes = self._problem.outputs_of([u[:, side, None] for side in range(u.shape[1])])
        return output[:, None], np.concatenate(slopes, axis=1)

    def _curvature(self, u: Array) -> Array | float:
        if u.shape[1] == 2:
            return 1.0
        if self._uses_stein or self._problem.degree == 1:
            return 0.0
        change: Array = self._linearised(u + _DIFFERENCE)[1] - self._linearised(u - _DIFFERENCE)[1]
        return change / (2 * _DIFFERENCE)

    def _mean_loss(self, u: Array) -> float:
        output, _ = self._linearised(u)
        return float(self._loss.reported_scale * self._loss.value(output, self._labels).mean())

    def _fresh_loss(self, covariance: Array) -> float:
        """Return the mean loss of samples that have not been used, and so have had no effect on the weights."""
        along = covariance[:, :1] / self._cohorts.factor[0, :, 0, :1]
        across = np.sqrt(np.maximum(covariance[:, -1:] - along**2, 0))
        return self._mean_loss(along * self._normals[:, 0] + across * self._normals[:, 1])


def _draws(shape: tuple[int, int, int, int], rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """Return the normal numbers behind u★ and h, those of the labels' noise, and two uniform numbers for each label.

    The first have this shape, which is (cohort, 1 + slot, side, member). The normal numbers are whitened, so that their
    joint covariance over the draws is exactly the identity.
    """
    from scipy.special import ndtri  # It is slow to import.

    cohorts, length, sides, members = shape
    count = cohorts * members
    columns = 1 + sides * length
    points = uniform_points(count, SOBOL_COLUMNS, rng).T[: 2 + columns]
    normal = np.vstack([ndtri(points[2:]), rng.standard_normal((columns + 2 - len(points), count))])
    normal = np.linalg.inv(np.linalg.cholesky(normal @ normal.T / count)) @ normal
    normals = _aligned(*shape)
    normals[:] = np.moveaxis(normal[1:].reshape(length, sides, cohorts, members), 2, 0)
    return normals, normal[0].reshape(cohorts, 1, members).copy(), points[:2].reshape(2, cohorts, 1, members)


def _labels(problem: GaussianProblem, signal: Array, noise: Array, uniform: Array) -> tuple[Array, Array | None]:
    """Return y. For a class label, which jumps with the signal, also return the derivative of its log-likelihood."""
    model = problem.compiled
    toss, pick = uniform
    is_outlier = pick < model.outliers
    if not model.loss.logistic:
        return signal + np.where(is_outlier, model.outlier_scale, model.sigma) * noise, None
    chance = np.where(is_outlier, 0.5, (1 + np.tanh((signal + model.sigma * noise) / 2)) / 2)
    is_positive = toss < chance
    return np.where(is_positive, 1.0, -1.0), np.where(is_outlier, 0.0, is_positive - chance)


def _aligned(*shape: int) -> Array:
    """Return an empty array that begins on a cache line, as the compiled loops need."""
    return aligned(math.prod(shape) // WIDTH).reshape(shape)
