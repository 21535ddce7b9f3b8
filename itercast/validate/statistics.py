"""Estimates with standard errors, and the confidence intervals that they give."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias, TypedDict

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from itercast.support.checks import Array

Index: TypeAlias = int | slice | Array | tuple[int | slice | Array, ...]


class ErrorBars(TypedDict):
    """The fields of a `Series` that draw values with their intervals."""

    y: Array
    low: Array
    high: Array


@dataclass(frozen=True)
class Estimates:
    """Estimated values, their standard errors, and the degrees of freedom of those errors, as arrays of one shape.

    Arithmetic carries the errors along to first order.
    """

    value: Array
    error: Array
    dof: Array

    @classmethod
    def stack(cls, parts: Sequence[Self]) -> Self:
        """Join estimates of one shape along a new first axis."""
        return cls(*(np.array([getattr(part, name) for part in parts]) for name in ("value", "error", "dof")))

    def __getitem__(self, index: Index) -> "Estimates":
        return Estimates(self.value[index], self.error[index], self.dof[index])

    def __truediv__(self, divisor: ArrayLike) -> "Estimates":
        return Estimates(self.value / divisor, self.error / np.abs(divisor), self.dof)

    def __mul__(self, factor: Array | float) -> "Estimates":
        return Estimates(self.value * factor, self.error * np.abs(factor), self.dof)

    def __add__(self, constant: Array | float) -> "Estimates":
        return Estimates(self.value + constant, self.error, self.dof)

    def __sub__(self, other: "Estimates | ArrayLike") -> "Estimates":
        """Subtract a constant, or an independent estimate."""
        if isinstance(other, Estimates):
            return Estimates.stack([self, other]).weighted_sum(np.array([1.0, -1.0]))
        return Estimates(self.value - other, self.error, self.dof)

    def flat(self) -> "Estimates":
        """Return the same estimates along a single axis."""
        return Estimates(self.value.ravel(), self.error.ravel(), self.dof.ravel())

    def log(self) -> "Estimates":
        """Return the estimates of the natural logarithm."""
        return Estimates(np.log(self.value), self.error / np.abs(self.value), self.dof)

    def exp(self) -> "Estimates":
        """Return the estimates of the exponential."""
        return Estimates(np.exp(self.value), np.exp(self.value) * self.error, self.dof)

    def sqrt(self) -> "Estimates":
        """Return the estimates of the square root."""
        root = np.sqrt(self.value)
        return Estimates(root, self.error / (2 * root), self.dof)

    def weighted_sum(self, weights: Array) -> "Estimates":
        """Sum independent estimates along the first axis. The degrees of freedom are Welch and Satterthwaite's."""
        weights = weights.reshape(-1, *[1] * (self.value.ndim - 1))
        variances = (weights * self.error) ** 2
        total = variances.sum(axis=0)
        shares = variances / np.where(total > 0, total, 1)
        dof = 1 / np.maximum((shares**2 / self.dof).sum(axis=0), 1e-9)
        return Estimates((weights * self.value).sum(axis=0), np.sqrt(total), dof)

    def half_width(self, tail: float) -> Array:
        """Return the half-width of the Student's t interval that misses on a given side with probability `tail`."""
        quantile: Array = -stdtrit(self.dof, tail)
        return quantile * self.error

    def error_bars(self) -> ErrorBars:
        """Return the values with their 95% intervals, for drawing."""
        half_width = self.half_width(0.025)
        return {"y": self.value, "low": self.value - half_width, "high": self.value + half_width}


def where(mask: ArrayLike, a: Estimates, b: Estimates) -> Estimates:
    """Take the estimates from `a` where the mask is true, and from `b` elsewhere."""
    return Estimates(np.where(mask, a.value, b.value), np.where(mask, a.error, b.error), np.where(mask, a.dof, b.dof))


class RunningMoments:
    """The first four moments of trials that arrive in batches, in memory that does not grow with their number."""

    @np.errstate(all="ignore")  # Runs may have overflowed.
    def __init__(self, samples: Array) -> None:
        # Powers are summed about the first batch's median and in units of its range, so that they do not cancel.
        self.centre = np.median(samples, axis=0)
        self.unit = np.maximum(np.abs(samples - self.centre).max(axis=0), 1e-16 * np.abs(self.centre))
        self.unit = np.where(self.unit > 0, self.unit, 1.0)
        low, high = np.quantile(samples, [0.05, 0.95], axis=0)
        self.central_range = high - low  # Outliers cannot move this measure of the scatter.
        self.count = 0
        self.sums = np.zeros((4, *samples.shape[1:]))
        self.add(samples)

    @np.errstate(all="ignore")
    def add(self, samples: Array) -> None:
        """Take in more trials, which lie along the first axis."""
        x = (samples - self.centre) / self.unit
        square = x * x
        self.sums += [x.sum(axis=0), square.sum(axis=0), (square * x).sum(axis=0), (square * square).sum(axis=0)]
        self.count += len(samples)

    @np.errstate(all="ignore")
    def mean(self) -> Estimates:
        """Estimate the mean of the trials so far.

        The degrees of freedom come from the kurtosis. They fall to 2 when one trial carries most of the variance, so
        that heavy tails give wide intervals.
        """
        n = self.count
        m1, m2, m3, m4 = self.sums / n
        variance = np.maximum(m2 - m1**2, 0)
        kurtosis = (m4 - 4 * m1 * m3 + 6 * m1**2 * m2 - 3 * m1**4) / np.where(variance > 0, variance, 1) ** 2
        dof = np.clip(np.nan_to_num(2 * n / np.maximum(kurtosis - 1, 2), nan=2), 2, max(n - 1, 2))
        return Estimates(self.centre + self.unit * m1, self.unit * np.sqrt(variance / (n - 1)), dof)


def mean_of(samples: Array) -> Estimates:
    """Estimate means from independent trials.

    samples: an array whose first axis holds the trials.

    Returns estimates over the other axes, with their `value` and standard `error`.

    >>> mean_of(np.array([[1.0], [3.0]])).value
    array([2.])
    """
    return RunningMoments(samples.astype(float, copy=False)).mean()


def lognormal_relative_error(samples: Array) -> Array:
    """Return the relative error of the mean of positive samples if their long upper tail is that of a lognormal law.

    Such a mean is carried by trials that are too rare to have occurred, so the samples' own variance understates its
    error. The result is 0 where the tail is short.
    """
    median, one_sigma, two_sigma = np.quantile(samples, [0.5, 0.84, 0.977], axis=0)
    log_deviation = np.maximum(np.log(two_sigma / one_sigma), np.log(two_sigma / median) / 2)
    return np.where(log_deviation > 1, np.sqrt(np.expm1(np.minimum(log_deviation, 20) ** 2) / len(samples)), 0)


def deviation_of(samples: Array) -> Estimates:
    """Estimate standard deviations from independent trials.

    samples: as for `mean_of`.

    Returns estimates over the other axes.

    >>> deviation_of(np.array([[1.0], [3.0], [5.0]])).value
    array([2.])
    """
    return (mean_of((samples - samples.mean(axis=0)) ** 2) / (1 - 1 / len(samples))).sqrt()


def exponents_of(y: Estimates, *factors: ArrayLike) -> tuple[Estimates, Array]:
    """Fit the power law y = C·x₁^a₁·x₂^a₂… to independent estimates, and return its exponents and fitted values.

    The fit is on the log scale, with every design point counting the same. The intervals carry the estimates' own
    errors, so they describe the best power law through the true values, whether or not those lie on one.
    """
    design = np.column_stack([np.ones(len(y.value)), *(np.log(x) for x in factors)])
    logs = y.log()
    solver = np.linalg.pinv(design)
    fitted = np.exp(design @ solver @ logs.value)
    return Estimates.stack([logs.weighted_sum(weights) for weights in solver[1:]]), fitted
