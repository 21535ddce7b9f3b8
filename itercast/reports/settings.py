"""Sort what a user asks to plot into settings, each with its runs and its prediction."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import xarray as xr

from itercast.model.method import KINDS
from itercast.problems.designs import Design
from itercast.results.curves import names_in, split_arrays
from itercast.results.panels import XAxis, thinned

if TYPE_CHECKING:
    from itercast.studies import StudyResults

Plottable: TypeAlias = "xr.Dataset | StudyResults | Sequence[Plottable]"

X_LABELS = {"step": "step", "samples": "samples", "samples_over_d": "samples / d", "epochs": "epochs"}
MOST_SETTINGS = 200
_GAUSSIAN = repr(Design())
_NOT_GRID_AXES = "step", "trial", "statistic"


@dataclass(frozen=True)
class PlottedSetting:
    """One setting's curves. Its runs are kept as their summary."""

    key: str  # This is the same for runs and a prediction of the same setting.
    values: dict[str, Any]
    runs: xr.Dataset | None = None
    theory: xr.Dataset | None = None

    @property
    def datasets(self) -> list[xr.Dataset]:
        return [data for data in (self.runs, self.theory) if data is not None]

    def holding(self, quantity: str) -> "PlottedSetting":
        """Return the setting without any runs or prediction that lack this quantity."""
        runs, theory = (data if data is not None and quantity in data else None for data in (self.runs, self.theory))
        return replace(self, runs=runs, theory=theory)

    def can_join(self, other: "PlottedSetting") -> bool:
        """Return whether the two are the same setting, and one has the runs and the other the prediction."""
        has_twice = (self.runs is not None and other.runs is not None) or (
            self.theory is not None and other.theory is not None
        )
        return self.key == other.key and not has_twice

    def joined(self, other: "PlottedSetting") -> "PlottedSetting":
        """Return the setting with the curves of both."""
        runs = other.runs if self.runs is None else self.runs
        theory = other.theory if self.theory is None else self.theory
        return PlottedSetting(self.key, self.values | other.values, runs, theory)

    def x_axis(self, x: str) -> XAxis:
        """Return the horizontal axis that `x` names, with how far one step moves along it."""
        method = KINDS.get(self.values.get("method", ""))
        samples = self.values.get("m", 1) * (method.batches if method else 1)
        d = self.values.get("d") or self.values.get("columns") or 1
        rows = self.values.get("n") or self.values.get("rows", 0)
        if x == "epochs" and not rows:
            raise ValueError('x="epochs" needs a finite data set, and this problem draws fresh samples')
        if x == "epochs" and self.values.get("shuffle"):
            batches = rows // samples if self.values.get("drop_last") else math.ceil(rows / samples)
            return XAxis(X_LABELS[x], 1 / batches)
        per_step = {"step": 1, "samples": samples, "samples_over_d": samples / d, "epochs": samples / (rows or 1)}
        return XAxis(X_LABELS[x], per_step[x])


def settings_in(plottable: Plottable) -> list[PlottedSetting]:
    """Return the settings in the order of their first appearance, with runs and predictions paired up."""
    settings: list[PlottedSetting] = []
    for new in _unpaired(plottable):
        partner = next((i for i, setting in enumerate(settings) if setting.can_join(new)), None)
        if partner is None:
            settings.append(new)
        else:
            settings[partner] = settings[partner].joined(new)
        if len(settings) > MOST_SETTINGS:
            raise ValueError(f"a figure takes 1 to {MOST_SETTINGS} settings, and this has more: select some")
    if not settings:
        raise ValueError(f"a figure takes 1 to {MOST_SETTINGS} settings, got none")
    return settings


def _unpaired(plottable: Plottable) -> Iterator[PlottedSetting]:
    """Yield a setting for each cell of each Dataset or study."""
    if isinstance(plottable, Sequence) and not isinstance(plottable, str):
        for each in plottable:
            yield from _unpaired(each)
    elif isinstance(plottable, xr.Dataset) and names_in(plottable):
        yield from _cells_of_dataset(plottable)
    elif hasattr(plottable, "runs_and_theory"):  # A test of its class would load HDF5, which is slow.
        yield from _cells_of_study(plottable)  # type: ignore[arg-type]
    else:
        raise ValueError(
            f"plot takes curves from predict or simulate, a study's results, or a result, got {type(plottable)}"
        )


def _cells_of_dataset(data: xr.Dataset) -> Iterator[PlottedSetting]:
    """Yield each cell of a grid. The axes that the user has already selected from name it too."""
    stored = json.loads(data.attrs.get("settings", "{}"))
    method = dict(stored.get("method", {}))
    problem = dict(stored.get("problem", {}))
    kinds = {"method": method.pop("name", None), "problem": problem.pop("name", None)}
    shared = kinds | problem | method | {"start": stored.get("start")}
    data = split_arrays(data)
    axes = [str(name) for name in data[names_in(data)[0]].dims if name not in _NOT_GRID_AXES]
    for index in product(*(range(data.sizes[name]) for name in axes)):
        cell = data.isel(dict(zip(axes, index, strict=True)))
        own = {str(name): x.item() for name, x in cell.coords.items() if not x.ndim and name not in _NOT_GRID_AXES}
        has_own_rate = own.keys() & {"lam", "learning_rate"}
        inherited = {name: x for name, x in shared.items() if not (has_own_rate and name in ("lam", "learning_rate"))}
        values = _with_both_rates({"method": kinds["method"]} | own | inherited | own)
        key = json.dumps(values, sort_keys=True, default=str)
        # Runs whose samples were drawn in another way still pair with the prediction, so these are not in the key.
        if "shuffle" in stored:
            values["shuffle"] = stored["shuffle"]
        if stored.get("design", _GAUSSIAN) != _GAUSSIAN:
            values["design"] = stored["design"].removesuffix("()")
        curves = thinned(cell)
        is_runs = "statistic" in curves.dims
        yield PlottedSetting(key, values, runs=curves if is_runs else None, theory=None if is_runs else curves)


def _cells_of_study(results: "StudyResults") -> Iterator[PlottedSetting]:
    for i in results.cells.index[results.cells["status"] != "failed"]:
        runs, theory = results.runs_and_theory(i)
        yield PlottedSetting(f"{results.path} {i}", results.values_of(i), runs, theory if len(theory) else None)


def _with_both_rates(values: dict[str, Any]) -> dict[str, Any]:
    """Add the learning rate where λ is given, or the reverse, so that a legend can show either."""
    for given, other in ("lam", "learning_rate"), ("learning_rate", "lam"):
        if given in values and (inverse := _inverse(values[given])) is not None:
            return values | {given: _rounded(values[given]), other: inverse}
    return values


def _inverse(rate: object) -> object:
    """Return 1/rate for a number, a list or the outline of a long list. Otherwise return None."""
    if isinstance(rate, dict) and "first" in rate:
        swapped = {"first": "first", "last": "last", "least": "greatest", "greatest": "least"}
        return rate | {name: _inverse(rate[source]) for name, source in swapped.items()}
    if isinstance(rate, list):
        return [_inverse(each) for each in rate]
    if isinstance(rate, int | float):
        return _rounded(1 / rate) if rate else np.inf
    return None


def _rounded(rate: object) -> object:
    """Round a number to 12 digits, so that it is the same whether it was given or came from its inverse."""
    return float(f"{rate:.12g}") if isinstance(rate, int | float) else rate
