"""Index models: regression, classification, phase retrieval and committee machines."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np

from itercast.model import SQ_ERROR, Quantity
from itercast.model.fields import opt_in, optional
from itercast.model.losses import CompiledLoss, Loss, loss_from
from itercast.model.problem import Rng, Start
from itercast.problems.data_sets import sampling_in_words
from itercast.problems.designs import Design
from itercast.problems.gaussian import MOST_COLUMNS, Curvature, GaussianProblem
from itercast.problems.links import Link
from itercast.problems.outputs import CompiledModel
from itercast.problems.spectrum import Spectrum, size_of
from itercast.problems.starts import MAX_SCALE, Vectors, ZeroStart
from itercast.support.checks import Array, checked_int, number

_OVERLAPS = (
    Quantity("alpha", "α", "linear", ("alpha", "beta")),
    Quantity("beta", "β", "square", ("alpha", "beta")),
)


@dataclass(frozen=True, eq=False, repr=False)
class IndexModel(GaussianProblem):
    """The model y = Σₐ link(⟨x, w★ₐ⟩) + σε, with normal x and ε. For the logistic loss, y is the log-odds of a label.

    d: the number of features. It may be left out if the spectrum shows it.
    link: "identity", "square", "erf", "tanh", "relu", or a formula in one symbol, as text or a SymPy expression.
    loss: "squared", "huber" (with a threshold of 1), "absolute" or "logistic". A `Loss` of your own has no theory.
    sigma: the standard deviation σ of the noise.
    spectrum: the covariance of x, as eigenvalues, a matrix or a `PowerLaw`. By default x is standard normal.
    units: the number of true weight vectors. Each ⟨x, w★ₐ⟩ has unit variance, unless `Vectors` gives the truth.
    iterate_units: the number of weight vectors that are learned, which by default is the same.
    outliers: the share of samples whose noise has the scale below, or whose label is a coin's toss.
    outlier_scale: the standard deviation of an outlier's noise.
    design: the law of the rows, as for `simulate`.
    n: the size of a data set, which each trial draws once and then reuses. By default every sample is fresh.
    shuffle: go through the n samples in shuffled epochs, and not with replacement. Then m = n is a full batch.
    drop_last: leave out the short last batch of each shuffled epoch.

    >>> print(IndexModel(200, link="square", loss="absolute", outliers=0.1))
    link square, absolute loss, d = 200, σ = 0, 10% outliers
    """

    d: int = None  # type: ignore[assignment]
    link: Any = "identity"  # Whatever is given, this holds a `Link` once the problem is built.
    loss: str | Loss = "squared"
    sigma: float = 0.0
    spectrum: Any = None  # Likewise, this holds a `Spectrum` or None.
    units: int = 1
    iterate_units: int | None = optional(None)
    outliers: float = optional(0.0)
    outlier_scale: float = optional(10.0)
    design: Design = optional(Design())
    n: int | None = opt_in(None)
    shuffle: bool = opt_in(False)
    drop_last: bool = opt_in(False)

    name = "index"
    title = "an index model"

    def __post_init__(self) -> None:
        self._remember_as_given("d", "iterate_units")
        loss = loss_from(self.loss)
        self._set(
            d=checked_int("d", size_of(self.spectrum) if self.d is None else self.d, 3),
            link=self.link if isinstance(self.link, Link) else Link(self.link),
            loss=loss.name if isinstance(loss, CompiledLoss) else loss,
            sigma=number("sigma", self.sigma, 0, MAX_SCALE),
            outliers=number("outliers", self.outliers, 0, 0.99),
            outlier_scale=number("outlier_scale", self.outlier_scale, 0, MAX_SCALE),
        )
        if self.spectrum is not None:
            self._set(spectrum=Spectrum.of("spectrum", self.spectrum, self.d))
        self._set(n=self.sampling.rows)
        most = min(MOST_COLUMNS, self.d // 2)
        self._set(units=checked_int("units", self.units, 1, most))
        if self.iterate_units is not None:
            width = checked_int("iterate_units", self.iterate_units, 1, most)
            self._set(iterate_units=None if width == self.units else width)

    @cached_property
    def spectra(self) -> tuple[Spectrum, ...]:
        return (self.spectrum or Spectrum(self.d),)

    @property
    def widths(self) -> tuple[int, int]:
        return self.units, self.iterate_units or self.units

    @property
    def degree(self) -> int | None:
        return self.link.degree  # type: ignore[no-any-return]

    @property
    def has_kinks(self) -> bool:
        return bool(self.link.has_kinks)

    def detail(self, norm: float) -> int:
        return self.link.detail(norm)  # type: ignore[no-any-return]

    @property
    def quantities(self) -> tuple[Quantity, ...]:
        overlaps = _OVERLAPS if self.widths == (1, 1) else self.overlap_quantities("unit")
        return *overlaps, *self.data_set_quantities, SQ_ERROR

    @property
    def noise(self) -> float:
        """The size of the noise as the loss weighs it. A label is as noisy as a log-odds with a variance of about 5."""
        if self.loss == "logistic":
            return math.sqrt(5 + self.sigma**2)
        outlier_noise = self.outlier_scale if self.loss == "squared" else min(self.outlier_scale, 1)
        return math.sqrt((1 - self.outliers) * self.sigma**2 + self.outliers * outlier_noise**2)

    @property
    def measures_slowly(self) -> bool:
        return True

    @property
    def compiled(self) -> CompiledModel:
        loss = self.loss_function
        assert isinstance(loss, CompiledLoss)
        return CompiledModel(self.link.code, loss.shape, self.sigma, self.outliers, self.outlier_scale)

    @cached_property
    def curvature(self) -> Curvature:
        spectrum = self.spectra[0]
        width = self.widths[1]
        loss_curvature = 0.25 if self.loss == "logistic" else 1.0
        mean = self.link.mean(lambda u, value, slope: slope**2)
        along = self.link.mean(lambda u, value, slope: (u * slope) ** 2)
        fourth = self.link.mean(lambda u, value, slope: slope**4)
        noise_gain = spectrum.trace * (fourth / mean + (width - 1) * mean)
        return Curvature(
            loss_curvature * mean, loss_curvature * width * spectrum.top * max(mean, along), loss_curvature * noise_gain
        )

    @cached_property
    def has_saddle(self) -> bool:
        """Whether the link's mean slope is zero, so that a start with no overlap is not drawn towards the truth."""
        return abs(self.link.mean(lambda u, value, slope: slope)) < 1e-6 * self.curvature.mean**0.5  # type: ignore[no-any-return]

    @cached_property
    def is_even(self) -> bool:
        return bool(self.link.has_parity(sign=1))

    @cached_property
    def is_odd(self) -> bool:
        return bool(self.link.has_parity(sign=-1))

    def checked_start(self, start: Start) -> Start:
        """Return the start. The usual one is zero if a single unit can learn from there, and else an overlap of 0.9."""
        if start is None and self.widths == (1, 1) and not self.has_saddle and self._has_slope_at_zero:
            return ZeroStart()
        return start if isinstance(start, ZeroStart) else super().checked_start(start)

    @property
    def _has_slope_at_zero(self) -> bool:
        return bool(self.link.apply(np.zeros(1))[1][0] ** 2 > 1e-12 * self.curvature.mean)

    def for_start(self, start: Start) -> "IndexModel":
        """Return the problem with as many units as a start that is given in full has."""
        if isinstance(start, Vectors) and (start.truth[0].shape[1], start.iterate[0].shape[1]) != self.widths:
            return self.with_settings(units=start.truth[0].shape[1], iterate_units=start.iterate[0].shape[1])
        return self

    def outputs_of(self, u: Sequence[Array]) -> tuple[Array, Sequence[Array]]:
        values, slopes = self.link.apply(u[0])
        return values.sum(axis=-2), [slopes]

    def observed(self, signal: Array, rng: Rng) -> Array:
        from scipy.special import expit, ndtr  # This is slow to import.

        noise, for_outlier, for_label = np.moveaxis(rng.standard_normal((3, signal.shape[-1])), -2, 0)
        is_outlier = for_outlier < (NormalDist().inv_cdf(self.outliers) if self.outliers else -np.inf)
        if self.loss != "logistic":
            return signal + np.where(is_outlier, self.outlier_scale, self.sigma) * noise  # type: ignore[no-any-return]
        return np.where(ndtr(for_label) < np.where(is_outlier, 0.5, expit(signal + self.sigma * noise)), 1.0, -1.0)

    def quantities_at(self, coordinates: Sequence[Array]) -> Mapping[str, Array]:
        (R,) = coordinates
        overlaps = {"alpha": R[..., 0, 1], "beta": R[..., 1, 1]} if self.widths == (1, 1) else self.overlaps_at([R])
        return overlaps | {"sq_error": self.link.sq_errors(R, self.units)}

    def __str__(self) -> str:
        parts = [f"link {self.link}", f"{self.loss_function.name} loss", f"d = {self.d:,}", f"σ = {self.sigma:g}"]
        if not self.is_flat:
            parts.append(f"spectrum {self.spectra[0]}")
        if self.widths != (1, 1):
            parts.append(f"{self.units} unit(s)" + (f" fitted with {self.iterate_units}" if self.iterate_units else ""))
        if self.outliers:
            parts.append(f"{100 * self.outliers:g}% outliers")
        return ", ".join(parts + sampling_in_words(self.sampling))
