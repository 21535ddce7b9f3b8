"""Judge runs that exist already."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import NamedTuple, TypeAlias

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from itercast.data.arrays import real_array
from itercast.model import Setting
from itercast.results.curves import array_name, spaced_steps, split_arrays
from itercast.support.checks import Array, checked_int, probability
from itercast.validate.axes import Axis, checked_positions, resampled
from itercast.validate.decision import ERROR_RATE, decide
from itercast.validate.lab import MOST_STEPS, Runs, scalar_quantities
from itercast.validate.limits import Budget, LimitTest
from itercast.validate.samples import Sample
from itercast.validate.theory import MARGIN, TITLE, checked_sizes, hypothesis_of
from itercast.validate.user_trials import checked_curve
from itercast.validate.verdict import Verdict

Stored: TypeAlias = xr.Dataset | ArrayLike
AxisChoice: TypeAlias = str | Callable[[int], ArrayLike] | None

_FEWEST_RUNS = 3


class _Curves(NamedTuple):
    """A theory or some runs at one size, as plain arrays."""

    values: Array  # Its axes are the step and the quantity, after a first axis of trials for runs.
    positions: Array | None  # These are the places of the steps on the axis, if they are known.


def check_runs(
    theory: Stored | Callable[[int], Stored],
    runs: Mapping[int, Stored],
    *,
    names: Sequence[str] | None = None,
    axis: AxisChoice = None,
    exponent: float | None = None,
    margin: float = MARGIN,
    error_rate: float = ERROR_RATE,
    title: str = TITLE,
) -> Verdict:
    """Test that the mean of runs that you already have tends to a theory as d grows, as `check_theory` does.

    theory: an array of shape (steps + 1, quantities) or a Dataset, or a function of d that gives one.
    runs: for each size d, an array of shape (trials, steps + 1, quantities), or a Dataset with a variable for each
        quantity over `trial` and one more dimension. The sizes may have different numbers of trials.
    names: of the quantities. For Datasets they pick the variables, which by default are all that the theory has too.
    axis: where the steps grow with d, the name of a Dataset's coordinate, or a function of d as for `check_theory`.
    exponent, margin, error_rate, title: as for `check_theory`.

    Returns a `Verdict`.

    >>> rng = np.random.default_rng(0)
    >>> runs = {d: rng.normal(2, 1 / d, (50, 1, 1)) for d in (100, 200, 400)}
    >>> print(check_runs([[1.0]], runs).status)
    disagrees
    """
    if not isinstance(runs, Mapping):
        raise ValueError(
            f"runs must map each size to its runs, as in {{100: runs_100, 200: runs_200}}, got {type(runs)}"
        )
    dims = checked_sizes(runs)
    theories = [_with_scalar_quantities(theory(d) if callable(theory) else theory) for d in dims]
    runs = {d: _with_scalar_quantities(runs[d]) for d in dims}
    notes = _notes_on_unmatched(theories[0], runs[dims[0]]) if names is None else []
    names = _shared_names(theories[0], runs[dims[0]]) if names is None else [*map(str, np.ravel(names))]
    stored = [_curves(runs[d], names, axis, d, f"the runs at size {d}", of_runs=True) for d in dims]
    expected = [
        _curves(each, names, axis, d, "the theory", of_runs=False) for d, each in zip(dims, theories, strict=True)
    ]
    for d, own, predicted in zip(dims, stored, expected, strict=True):
        if own.values.shape[2] != predicted.values.shape[1]:
            raise ValueError(
                f"the runs at size {d} have {own.values.shape[2]} quantities, and the theory has "
                f"{predicted.values.shape[1]}"
            )

    positions = _positions(dims, stored, expected)
    common = _common_axis(axis, positions)
    if common.points[-1] < 0.9 * max(min(own[-1], predicted[-1]) for own, predicted in positions):
        notes.append(f"Nothing past {common.label(-1)} is judged, since the runs at some size stop there.")
    samples = []
    curves = []
    for own, predicted, (at, theory_at) in zip(stored, expected, positions, strict=True):
        samples.append(Sample())
        samples[-1].add(resampled(own.values, at, common.points))
        curves.append(resampled(predicted.values, theory_at, common.points))
    hypothesis = hypothesis_of(dims, curves, common, names, margin, exponent)
    counts = [max(sample.count for sample in samples)]
    error_rate = probability("error_rate", error_rate)
    verdict = decide(title, lambda _: LimitTest(hypothesis, samples, Budget()).evidence(), counts, error_rate, None)
    return replace(verdict, notes=[*verdict.notes, *notes])


def _with_scalar_quantities(given: Stored) -> Stored:
    """Split any array quantities of a Dataset into their entries."""
    return split_arrays(given) if isinstance(given, xr.Dataset) else given


def _common_axis(axis: AxisChoice, positions: list[tuple[Array, Array]]) -> Axis:
    """Return the points at which the runs and the theory can be compared at every size."""
    every = [*(own for own, _ in positions), *(predicted for _, predicted in positions)]
    if axis is None and all((each == each.round()).all() for each in every):
        common = Axis.of_shared_steps(every)
    else:
        common = Axis.shared_by(axis if isinstance(axis, str) else "time", every)
    if len(common.points) < min(*map(len, every), 2):
        shared = f"only {common.label(0)}" if len(common.points) else "no step"
        raise ValueError(f"the theory and the runs at all the sizes share {shared}: give them at the same steps")
    return common


def _notes_on_unmatched(theory: Stored, runs: Stored) -> list[str]:
    """Say which of the theory's quantities the runs lack, or raise ValueError if one of them seems to be misspelt."""
    if not isinstance(theory, xr.Dataset) or not isinstance(runs, xr.Dataset):
        return []
    only_in_theory = [str(name) for name in theory if theory[name].ndim and name not in runs]
    only_in_runs = [str(name) for name in runs if runs[name].ndim > 1 and name not in theory]
    for name in only_in_theory:
        if meant := get_close_matches(name, only_in_runs, 1, 0.75):
            raise ValueError(f"the theory has {name!r} and the runs have {meant[0]!r}: spell them alike, or give names")
    return (
        [f"The runs do not hold the theory's {', '.join(only_in_theory)}, so that is not judged."]
        if only_in_theory
        else []
    )


def settings_note(given: Stored | None, setting: Setting) -> list[str]:
    """Return a note if runs from `simulate` record another problem or method than this setting's."""
    stored = json.loads(given.attrs.get("settings", "{}")) if isinstance(given, xr.Dataset) else {}
    own = json.loads(setting.key)
    differing = [f"{part} {stored[part]}" for part in ("problem", "method") if stored.get(part, own[part]) != own[part]]
    return [f"These runs were made with other settings: {' and '.join(differing)}."] if differing else []


def stored_runs(given: Stored, setting: Setting) -> Runs:
    """Check a user's runs of a setting, and return them at the steps that `compare` judges."""
    problem = setting.problem
    objective = problem.objective
    given = _with_scalar_quantities(given)
    held = [*map(str, given)] if isinstance(given, xr.Dataset) else [objective.name]
    if objective.name not in held:
        raise ValueError(f"runs must hold {objective.name}, but they hold {held}")
    with_norms = (each for each in problem.quantities if set(each.norm) <= set(map(array_name, held)))
    quantities = scalar_quantities(with_norms, held)
    names = [each.name for each in quantities]
    values, positions = _curves(given, names, None, problem.dimension, "runs", of_runs=True, may_diverge=True)
    if values.shape[2] != len(names):
        raise ValueError(f"runs must be {objective.label}s of shape (trials, steps + 1), got shape {values.shape}")
    if positions is None and values.shape[1] != setting.steps + 1:
        raise ValueError(f"runs have {values.shape[1]:,} steps, but 0 to {setting.steps:,} makes {setting.steps + 1:,}")
    step = np.arange(values.shape[1]) if positions is None else positions
    step = np.array([checked_int("each step of the runs", each, 0, setting.steps) for each in step.tolist()])
    first = problem.at_start(setting.start)[objective.name]
    if step[0] == 0 and not problem.is_random(setting.start) and not np.allclose(values[:, 0, -1], first, rtol=1e-3):
        raise ValueError(f"runs must begin at the start's {objective.label}, {first:.6g}, got {values[0, 0, -1]:.6g}")
    diverged = values[..., -1].max(axis=1) > setting.divergence_level
    kept = spaced_steps(len(step) - 1, MOST_STEPS)
    return Runs(step[kept], values[:, kept].transpose(2, 0, 1), diverged, quantities)


def _shared_names(theory: Stored, runs: Stored) -> list[str] | None:
    """Return the quantities that the Datasets among the two both hold, or None if both are plain arrays."""
    lists = [
        [str(name) for name in data if data[name].ndim == ndim]
        for data, ndim in ((theory, 1), (runs, 2))
        if isinstance(data, xr.Dataset)
    ]
    if lists and not (shared := [name for name in lists[0] if name in lists[-1]]):
        raise ValueError(f"the theory and the runs share no quantity over steps: they have {lists[0]} and {lists[-1]}")
    return shared if lists else None


def _curves(
    given: Stored,
    names: Sequence[str] | None,
    axis: AxisChoice,
    d: int,
    what: str,
    of_runs: bool,
    may_diverge: bool = False,
) -> _Curves:
    """Check a theory or some runs at size d. With `may_diverge`, a run may be NaN where its objective is infinite."""
    positions: ArrayLike | None = None
    if isinstance(given, xr.Dataset):
        given, positions = _from_dataset(given, names or [], axis, what, of_runs)
    elif isinstance(axis, str):
        raise ValueError(f"{what} must be a Dataset or a table, to have an axis named {axis!r}")
    if not of_runs:
        values = checked_curve(given, what)
    else:
        values = real_array(what, np.atleast_3d(np.reshape(given, (-1, 1)) if np.ndim(given) == 1 else given), 3)
        if len(values) < _FEWEST_RUNS:
            raise ValueError(f"{what} must be {_FEWEST_RUNS} or more, got {len(values)}")
        if (gaps := np.isnan(values) & ~(may_diverge & np.isinf(values[..., -1:]))).any():
            trial, step, quantity = np.argwhere(gaps)[0]
            raise ValueError(f"{what} hold NaN in trial {trial} at step {step}, in quantity {quantity}")
    if callable(axis) and (of_runs or positions is None):
        positions = axis(d)
    checked = None if positions is None else checked_positions(f"the axis of {what}", positions, values.shape[-2])
    return _Curves(values.astype(float, copy=False), checked)


def _from_dataset(data: xr.Dataset, names: Sequence[str], axis: AxisChoice, what: str, of_runs: bool) -> _Curves:
    """Take the named variables from a Dataset, with the coordinate that they lie along if it has one."""
    wanted = [*names, *([axis] if isinstance(axis, str) else [])]
    if missing := [name for name in wanted if name not in data.variables]:
        raise ValueError(f"{what} must hold {missing[0]!r}, but there are only {[*map(str, data.variables)]}")
    values = data[list(names)].to_dataarray("quantity")
    along = [name for name in values.dims if name not in ("trial", "quantity")]
    if len(along) != 1 or ("trial" in values.dims) != of_runs:
        shape = "trial and one more dimension" if of_runs else "one dimension"
        raise ValueError(f"{what} must lie over {shape}, got {values.dims[1:]}")
    coordinate = axis if isinstance(axis, str) else along[0]
    positions = data[coordinate].values if coordinate in data.variables else None
    return _Curves(values.transpose(..., along[0], "quantity").values, positions)


def _positions(dims: list[int], stored: list[_Curves], expected: list[_Curves]) -> list[tuple[Array, Array]]:
    """Return the positions of the runs and of the theory at each size. Missing ones are the other's, or steps."""
    pairs = []
    for d, own, predicted in zip(dims, stored, expected, strict=True):
        steps = own.values.shape[1]
        theory_steps = len(predicted.values)
        if (own.positions is None or predicted.positions is None) and steps != theory_steps:
            raise ValueError(f"the runs at size {d} have {steps:,} steps, and the theory has {theory_steps:,}")
        known = [each for each in (own.positions, predicted.positions) if each is not None] or [np.arange(steps)]
        pairs.append((known[0], known[-1]))
    if stored[0].positions is None and len({len(own) for own, _ in pairs}) > 1:
        raise ValueError("the number of steps varies with the size: give an axis, such as lambda d: steps(d) / d")
    return pairs
