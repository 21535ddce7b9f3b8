"""The JSON form of a fitted model. It holds the fit and the thinned logs, so it opens without the original files."""

from dataclasses import asdict
from typing import Any

import numpy as np

from itercast.data.migrations import migrated
from itercast.logs.constants import Constants, Prior
from itercast.logs.fitting import Fit, Units
from itercast.logs.rates import Blocks
from itercast.logs.recursion import Parameters
from itercast.logs.runs import Run
from itercast.results.result import plain
from itercast.support.checks import Array

KIND = "itercast model of training logs"
FORMAT = 1


def to_stored(fields: dict[str, Any]) -> dict[str, Any]:
    """Turn a model's fields into JSON's types."""
    runs = [asdict(run) for run in fields["runs"]]
    return dict(plain({"kind": KIND, "format": FORMAT, **fields, "runs": runs, "fit": asdict(fields["fit"])}))


def from_stored(stored: dict[str, Any]) -> dict[str, Any]:
    """Turn what `to_stored` gave back into a model's fields."""
    if stored.pop("kind", None) != KIND:
        raise ValueError("it is not a model that LogModel.to_json or --save-model wrote")
    fields = migrated(stored, stored.pop("format"), {}, "it")
    if not fields["runs"]:
        raise ValueError("it holds no runs")
    return fields | {"runs": [_run(**run) for run in fields["runs"]], "fit": _fit(**fields["fit"])}


def _run(name: str, steps: Any, losses: Any, blocks: Any, peak: float, warmup: int) -> Run:
    edges, rates = map(_numbers, blocks)
    if len(edges) != len(rates) + 1 or not 0 < len(steps) == len(losses):
        raise ValueError(f"the arrays of the run {name} differ in length")
    return Run(name, _numbers(steps), _numbers(losses), Blocks(edges, rates), float(peak), int(warmup))


def _fit(units: Any, parameters: Any, directions: Any, misfit: float, jitter: float, constants: dict[str, Any]) -> Fit:
    count = len(Parameters._fields)
    priors = Parameters(*(Prior(*prior) for prior in constants.pop("priors")))
    return Fit(
        Units(*_numbers(units).tolist()),
        _numbers(parameters).reshape(count),
        _numbers(directions).reshape(-1, count),
        float(misfit),
        float(jitter),
        Constants(priors, **constants),
    )


def _numbers(values: Any) -> Array:
    array = np.array(values, dtype=float)
    if not np.isfinite(array).all():
        raise ValueError("it holds a value that is not a finite number")
    return array
