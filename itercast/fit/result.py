"""The answer to `fit`."""

import math
from dataclasses import dataclass, replace
from itertools import repeat
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from itercast.data.arrays import real_array, require_finite
from itercast.data.places import TABLES, format_of
from itercast.data.writing import replacing, write_csv
from itercast.fit.rows import Names, Rows, in_order
from itercast.fit.run import Run
from itercast.model import ProxLinear, State
from itercast.model.checks import Array
from itercast.model.curves import spaced_steps
from itercast.model.results import Panel, Result, Series
from itercast.predictions.recursion import trajectory


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Fit(Result):
    """Everything is in the data's own units. Only the product μνᵀ is determined, not the scale or sign of each."""

    mu: Array
    nu: Array
    sigma: float
    signal: float  # the RMS of ⟨x, μ⟩⟨z, ν⟩
    predicted_error: float | None  # the mean squared error of `predict` against noiseless y. None if there are concerns
    concerns: list[str]  # why the theory does not describe this data
    rows: int
    passes: float  # rows read, over rows
    names: Names
    state: State  # the predicted one, for a signal of norm 1

    def predict(self, X: ArrayLike, Z: ArrayLike) -> Array:
        """y for new rows. The columns of data frames are matched by name."""
        X, Z = in_order("X", X, self.names[0]), in_order("Z", Z, self.names[1])
        left, right = real_array("X", np.atleast_2d(X), 2), real_array("Z", np.atleast_2d(Z), 2)
        if (left.shape[1], right.shape[1], len(left)) != (len(self.mu), len(self.nu), len(right)):
            raise ValueError(
                f"X and Z must be N×{len(self.mu)} and N×{len(self.nu)}, got {left.shape} and {right.shape}"
            )
        with np.errstate(invalid="ignore"):
            y: Array = (left @ self.mu) * (right @ self.nu)
        if not np.isfinite(y).all():  # a value that is not finite spreads, so search the rows only now
            require_finite("X", left)
            require_finite("Z", right)
        return y

    def save(self, path: str | PathLike[str]) -> None:
        """Write the coefficients: as the arrays mu, nu and sigma if the name ends in .npz, or else as CSV."""
        if format_of(Path(path), [*TABLES, ".npz"]) == ".npz":
            with replacing(Path(path)) as draft, draft.open("wb") as file:
                np.savez(file, mu=self.mu, nu=self.nu, sigma=self.sigma)
        else:
            write_csv(pd.DataFrame(self.table), Path(path))

    def details(self) -> dict[str, Any]:
        names = "mu", "nu", "sigma", "signal", "predicted_error", "concerns", "rows", "passes"
        return {name: getattr(self, name) for name in names}

    def at(self, run: Run, sigma: float, state: State, rows: int, concerns: list[str]) -> "Fit":
        """This fit, moved on to where a run stands now."""
        return replace(self, **_headline(run, sigma, state, rows, self.names, concerns))


def describe(
    run: Run,
    start: State,
    sigma: float,
    rows: Rows,
    held: int,
    names: Names,
    concerns: list[str],
    settings: dict[str, Any],
) -> Fit:
    signal, problem = run.signal, run.units.problem(sigma / run.signal)
    lams = np.clip(np.concatenate(run.lams) / signal, 1e-15, 1e18)
    path = trajectory(problem, ProxLinear(run.m, lams), start, len(lams))
    steps, losses = (np.array(part) for part in zip(*run.checks, strict=True))
    expected = sigma**2 + signal**2 * path[4]

    # A run's log error wanders by √(F/d) in a descent of F e-foldings, and the held-out loss has noise of its own.
    descent, d = np.log(expected[0] / (expected[steps] + 1e-24)).clip(0), problem.d_min
    wander = np.exp(0.1 * descent + 8 * np.sqrt((1 + descent) / d))
    share = 1 - sigma**2 / (expected[steps] + 1e-24)  # of the loss, that is error
    allowed = 0.2 + np.log1p(share * (wander - 1)) + 12 / math.sqrt(held)
    if (np.abs(np.log((losses + 1e-24) / (expected[steps] + 1e-24))) > allowed).any():
        concerns = [*concerns, "the held-out loss does not follow the predicted curve"]

    shown, unit = spaced_steps(len(lams), 400), run.units.y**2
    curve = [
        Series("guide", "predicted: σ² + error", shown * run.m, unit * expected[shown], group=-1),
        Series("points", f"on {held:,} held-out rows", steps * run.m, unit * losses),
        Series("line", "σ²", shown[[0, -1]] * run.m, [unit * sigma**2] * 2, group=2),
    ]
    headline = _headline(run, sigma, State(*path[:4, -1]), rows.count, names, concerns)
    coefficients = [
        Series("points", label, np.arange(len(headline[key])), headline[key], group=i)
        for i, (label, key) in enumerate([("μ", "mu"), ("ν", "nu")])
    ]
    whitened = [frame.rotation is not None for frame in (run.units.x, run.units.z)]
    figures = [
        Panel("held-out loss", "rows used", "mean squared residual", curve, "y"),
        Panel("the schedule", "rows used", "λ", [Series("line", "", shown[1:] * run.m, lams[shown[1:] - 1])], "y"),
        Panel("coefficients", "column", "value", coefficients),
    ]
    return Fit(
        title="The fit",
        **headline,
        passes=rows.read / rows.count,
        names=names,
        figures=figures,
        notes=[frame.note for frame in (run.units.x, run.units.z) if frame.note],
        settings=settings | {"m": run.m, "steps": len(lams), "whitened": whitened},
    )


def _headline(run: Run, sigma: float, state: State, rows: int, names: Names, concerns: list[str]) -> dict[str, Any]:
    units = run.units
    mu, nu = units.x.restore(run.mu) * math.sqrt(units.y), units.z.restore(run.nu) * math.sqrt(units.y)
    sign = math.copysign(1, mu[np.argmax(np.abs(mu / units.x.scale))])
    mu, nu, sigma, signal = sign * mu, sign * nu, sigma * units.y, run.signal * units.y
    error = state.sq_error * signal**2
    outlook = (
        f"The theory does not describe this data, so no error is predicted: {'; '.join(concerns)}."
        if concerns
        else f"The predicted mean squared error is {error:.3g}: in RMS, {state.sq_error**0.5:.2%} of the signal."
    )
    cells = [*zip(repeat("mu"), names[0], mu.tolist()), *zip(repeat("nu"), names[1], nu.tolist())]
    return {
        "summary": f"From {rows:,} rows: a signal of size {signal:.3g}, in noise of σ = {sigma:.3g}. {outlook}",
        "table": [{"vector": vector, "column": name, "coefficient": x} for vector, name, x in cells],
        "mu": mu,
        "nu": nu,
        "sigma": sigma,
        "signal": signal,
        "predicted_error": None if concerns else error,
        "concerns": concerns,
        "rows": rows,
        "state": state,
    }
