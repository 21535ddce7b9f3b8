"""Estimates with standard errors, and the intervals that they give."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from itercast.support.checks import Array


@dataclass(frozen=True)
class Estimates:
    """Arrays of one shape: values, their standard errors, and the degrees of freedom behind those."""

    value: Array
    error: Array
    dof: Array

    @classmethod
    def stack(cls, parts: list[Self]) -> Self:
        return cls(*(np.array([getattr(part, name) for part in parts]) for name in ("value", "error", "dof")))

    def __getitem__(self, index: Any) -> "Estimates":
        return Estimates(self.value[index], self.error[index], self.dof[index])

    def __truediv__(self, scale: ArrayLike) -> "Estimates":
        return Estimates(self.value / scale, self.error / np.abs(scale), self.dof)

    def __add__(self, constant: float) -> "Estimates":
        return self - -constant

    def __sub__(self, other: "Estimates | ArrayLike") -> "Estimates":
        """Less a constant, or less an independent estimate."""
        if isinstance(other, Estimates):
            return Estimates.stack([self, other]).combine(np.array([1.0, -1.0]))
        return Estimates(self.value - other, self.error, self.dof)

    def flat(self) -> "Estimates":
        return Estimates(self.value.ravel(), self.error.ravel(), self.dof.ravel())

    def log(self) -> "Estimates":
        return Estimates(np.log(self.value), self.error / np.abs(self.value), self.dof)

    def exp(self) -> "Estimates":
        return Estimates(np.exp(self.value), np.exp(self.value) * self.error, self.dof)

    def sqrt(self) -> "Estimates":
        root = np.sqrt(self.value)
        return Estimates(root, self.error / (2 * root), self.dof)

    def combine(self, weights: Array) -> "Estimates":
        """A weighted sum of independent estimates along the first axis, with Welch and Satterthwaite's dof."""
        weights = weights.reshape(-1, *[1] * (self.value.ndim - 1))
        variances = (weights * self.error) ** 2
        total = variances.sum(axis=0)
        shares = variances / np.where(total > 0, total, 1)
        dof = 1 / np.maximum((shares**2 / self.dof).sum(axis=0), 1e-9)
        return Estimates((weights * self.value).sum(axis=0), np.sqrt(total), dof)

    def reach(self, tail: float) -> Array:
        """The half-width of an interval that misses on a given side with probability `tail`."""
        return -stdtrit(self.dof, tail) * self.error  # type: ignore[no-any-return]

    def bars(self) -> dict[str, Any]:
        """The values with 95% intervals, as the fields of a series of points."""
        return {"y": self.value, "low": self.value - self.reach(0.025), "high": self.value + self.reach(0.025)}


def where(mask: Any, a: Estimates, b: Estimates) -> Estimates:
    return Estimates(np.where(mask, a.value, b.value), np.where(mask, a.error, b.error), np.where(mask, a.dof, b.dof))


class Tally:
    """The mean of trials that arrive in batches, in memory that does not grow with their number."""

    @np.errstate(all="ignore")  # runs may have overflowed
    def __init__(self, samples: Array) -> None:
        # Power sums are taken about the first batch's median and in units of its range, so they do not cancel.
        self.centre = np.median(samples, axis=0)
        self.unit = np.maximum(np.abs(samples - self.centre).max(axis=0), 1e-16 * np.abs(self.centre))
        self.unit = np.where(self.unit > 0, self.unit, 1.0)
        self.bulk = np.diff(np.quantile(samples, [0.05, 0.95], axis=0), axis=0)[0]  # a width that outliers cannot move
        self.count = 0
        self.sums = np.zeros((4, *samples.shape[1:]))
        self.add(samples)

    @np.errstate(all="ignore")
    def add(self, samples: Array) -> None:
        x = (samples - self.centre) / self.unit
        square = x * x
        self.sums += [x.sum(axis=0), square.sum(axis=0), (square * x).sum(axis=0), (square * square).sum(axis=0)]
        self.count += len(samples)

    @np.errstate(all="ignore")
    def mean(self) -> Estimates:
        """The dof come from the kurtosis. When one trial carries the variance they fall to 2, so intervals are wide."""
        n = self.count
        m1, m2, m3, m4 = self.sums / n
        variance = np.maximum(m2 - m1**2, 0)
        kurtosis = (m4 - 4 * m1 * m3 + 6 * m1**2 * m2 - 3 * m1**4) / np.where(variance > 0, variance, 1) ** 2
        dof = np.clip(np.nan_to_num(2 * n / np.maximum(kurtosis - 1, 2), nan=2), 2, max(n - 1, 2))
        return Estimates(self.centre + self.unit * m1, self.unit * np.sqrt(variance / (n - 1)), dof)


def mean_of(samples: Array) -> Estimates:
    """Estimate means.

    samples: whose first axis holds independent trials.

    Returns estimates over the other axes, with their `value` and standard `error`.

    >>> mean_of(np.array([[1.0], [3.0]])).value
    array([2.])
    """
    return Tally(samples.astype(float, copy=False)).mean()


def unseen_tail(samples: Array) -> Array:
    """The relative error of a mean of positive samples, if their upper tail is long and goes on as a lognormal one.

    Such a mean is carried by trials too rare to have occurred, so the samples' own scatter says too little.
    """
    median, one, two = np.quantile(samples, [0.5, 0.84, 0.977], axis=0)  # so many standard deviations up
    deviation = np.maximum(np.log(two / one), np.log(two / median) / 2)
    return np.where(deviation > 1, np.sqrt(np.expm1(np.minimum(deviation, 20) ** 2) / len(samples)), 0)


def deviation_of(samples: Array) -> Estimates:
    """Estimate standard deviations.

    samples: as for `mean_of`.

    Returns estimates over the other axes.

    >>> deviation_of(np.array([[1.0], [3.0], [5.0]])).value
    array([2.])
    """
    return (mean_of((samples - samples.mean(axis=0)) ** 2) / (1 - 1 / len(samples))).sqrt()


def exponents_of(y: Estimates, *factors: ArrayLike) -> tuple[Estimates, Array]:
    """Fit y = C·x₁^a₁·x₂^a₂… to independent estimates. Returns the exponents and the fitted values.

    The fit is on the log scale, with every design point counting the same. The intervals carry the estimates' own
    errors, so they describe the best power law through the true values, whether or not those lie on one.
    """
    design = np.column_stack([np.ones(len(y.value)), *(np.log(x) for x in factors)])
    logs = y.log()
    solver = np.linalg.pinv(design)
    fitted = np.exp(design @ solver @ logs.value)
    return Estimates.stack([logs.combine(weights) for weights in solver[1:]]), fitted
