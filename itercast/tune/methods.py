"""Several methods side by side, each tuned for the same number of samples."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from itercast.model import AbstractProblem, Method, Quantity, Setting
from itercast.model.fields import has_default_value, setting_fields
from itercast.model.landscape import landscape_of
from itercast.model.problem import Start
from itercast.model.setting import start_in_words
from itercast.predictions.curves import predict
from itercast.predictions.theory import has_theory
from itercast.progress import track
from itercast.results import Panel, Result, Series
from itercast.results.curves import spaced_steps
from itercast.simulate.runs import simulate
from itercast.support.checks import Array, checked_int
from itercast.support.seeds import Rng, as_seed, subseed
from itercast.tune.alternatives import methods_from
from itercast.tune.plan import Plan
from itercast.tune.planner import tune
from itercast.tune.rate_scan import RateScan, scan_rates

GivenMethod: TypeAlias = type[Method] | Method | str
_USUAL_METHODS = "prox_linear", "sgd", "alt_min"
_MARKS = 16  # A curve that has a theory shows its runs as about so many marks.


class _Entrant(NamedTuple):
    """One method's tuned plan, with what its runs did."""

    label: str
    plan: Plan
    steps: Array  # The runs are recorded at these steps,
    medians: Array  # and these are the medians of the objective there.
    scan: RateScan | None


def compare_methods(
    problem: AbstractProblem,
    start: Start = None,
    *,
    m: int,
    samples: int,
    methods: Sequence[GivenMethod] | Mapping[str, GivenMethod] | None = None,
    objective: str | None = None,
    trials: int = 32,
    rng: Rng = None,
) -> Result:
    """Tune each of several methods for the same number of samples, and scan constant learning rates for each.

    A method that cannot use batches of m gets the batch size that suits it best. A constant learning rate counts as
    converging if it takes the objective at least halfway from its start to the method's tuned value.

    problem, start: as for `predict`.
    m: the batch size.
    samples: the budget of each method.
    methods: a list of methods, each given as for `tune`, or a dictionary of them by label. They need no theory. By
        default they are those of prox-linear, SGD and alternating minimisation that have a theory for this problem.
    objective: as for `tune`.
    trials: the number of runs that check each method.
    rng: a seed or a NumPy generator. By default a fresh seed, which the result records.

    Returns a result with a table and two figures.

    >>> from itercast import Problem
    >>> [row["method"] for row in compare_methods(Problem(30, 0.1), m=16, samples=2000, rng=0).table]
    ['prox-linear', 'SGD', 'alternating minimisation']
    """
    start = problem.checked_start(start)
    problem = problem.for_start(start).recording(objective, start)
    quantity = next(each for each in problem.quantities if each.name == (objective or problem.objective.name))
    m, samples, trials = checked_int("m", m, 1), checked_int("samples", samples, 1), checked_int("trials", trials, 1)
    seed = as_seed(rng)
    by_label = _by_label(_usual_methods(problem, start, m) if methods is None else methods)

    contenders = []
    notes = [f"Problem: {problem}, {start_in_words(start)}."]
    for label, method in track(by_label.items(), len(by_label), "Comparing methods"):
        least, greatest = method.batch_range(problem)
        size = m if least <= m <= greatest or (method.has_schedule and m > greatest) else None
        if samples < (size or least) * method.batches:
            notes.append(f"There are too few samples for one step of {label}.")
            continue
        plan = tune(problem, start, m=size, samples=samples, method=method, objective=quantity.name)
        contenders.append(_evaluate_method(label, plan, trials, subseed(seed, label)))
    if not contenders:
        raise ValueError(f"{samples:,} samples are too few for one step with m = {m:,}: raise samples, or lower m")

    ranked = sorted(contenders, key=lambda each: each.plan.expected, reverse=quantity.maximise)
    ranking = ", ".join(f"{each.plan.expected:.3g} for {each.label}" for each in ranked)
    notes += [note for each in contenders if each.scan for note in each.scan.notes(each.label)]
    notes.append(f"Lines are predictions where a method has a theory, and marks are medians of up to {trials:,} runs.")
    return Result(
        title="The methods at equal samples",
        summary=f"From {samples:,} samples, the tuned {quantity.label} is {ranking}.",
        notes=notes,
        figures=_panels(contenders, quantity, m, samples),
        table=[_row(each) for each in contenders],
        settings={"m": m, "samples": samples, "objective": quantity.name, "trials": trials, "seed": seed},
    )


def _usual_methods(problem: AbstractProblem, start: Start, m: int) -> Sequence[GivenMethod]:
    """Return the usual methods that have a theory here. If none has, return SGD and the problem's own usual method."""
    usual = [methods_from(name, {})[0].resized(m) for name in _USUAL_METHODS]
    with_theory = [method for method in usual if has_theory(Setting(problem, method, start, 1))]
    return with_theory or list(dict.fromkeys([landscape_of(problem).usual_method, "sgd"]))


def _by_label(given: Sequence[GivenMethod] | Mapping[str, GivenMethod]) -> dict[str, Method]:
    """Build the methods. One that has no label is named by its title and by the settings that are not defaults."""
    if isinstance(given, str) or not isinstance(given, Sequence | Mapping) or not given:
        raise ValueError(f'methods must be a list of one or more methods, such as ["sgd", "adam"], got {given!r}')
    if isinstance(given, Mapping):
        return {str(label): methods_from(method, {})[0] for label, method in given.items()}
    by_label: dict[str, Method] = {}
    for method in (methods_from(each, {})[0] for each in given):
        own_fields = [each for each in setting_fields(method) if each.name not in ("m", "lam", "learning_rate")]
        changed = [each.name for each in own_fields if not has_default_value(method, each)]
        label = ", ".join([method.title, *(f"{name.replace('_', ' ')} = {getattr(method, name)}" for name in changed)])
        if label in by_label:
            raise ValueError(f"methods lists {label} twice. Its batch size and its learning rate are chosen for it")
        by_label[label] = method
    return by_label


def _evaluate_method(label: str, plan: Plan, trials: int, seed: int) -> _Entrant:
    """Run a tuned plan, and scan constant learning rates for its method."""
    steps = spaced_steps(plan.steps, 200)
    runs = simulate(*plan, trials=trials, rng=seed, keep=steps)
    scan = scan_rates(plan, trials, seed) if plan.method.has_schedule else None
    return _Entrant(label, plan, steps, np.median(runs[plan.objective], axis=0), scan)


def _row(contender: _Entrant) -> dict[str, object]:
    label, plan, _, medians, scan = contender
    row = {"method": label, "m": plan.method.m, "steps": plan.steps, "predicted": plan.expected}
    predicted, observed = scan.converging_rates() if scan else ("no rate", "no rate")
    return row | {"median run": medians[-1], "converges at rates": predicted, "in the runs": observed}


def _panels(contenders: Sequence[_Entrant], quantity: Quantity, m: int, samples: int) -> list[Panel]:
    """Draw the tuned curves against the samples used, and the final value against a constant learning rate."""
    curves: list[Series] = []
    scans: list[Series] = []
    for group, (label, plan, steps, medians, scan) in enumerate(contenders):
        used = np.array([Setting(*plan)._replace(steps=int(step)).samples for step in steps])
        if has_theory(Setting(*plan)):
            marks = slice(None, None, 1 + len(steps) // _MARKS)
            curves.append(Series("line", label, used, predict(*plan)[quantity.name].values[steps], group=group))
            curves.append(Series("points", "", used[marks], medians[marks], group=group))
        else:
            curves.append(Series("points", label, used, medians, group=group))
        if scan:
            scans += scan.series(label, group)
    problem = contenders[0].plan.problem
    if quantity == problem.objective and problem.least_error(1):
        drawn = np.geomspace(samples / 100, samples)
        curves.append(Series("guide", "Cramér–Rao limit", drawn, problem.least_error(drawn), group=-1))
    is_linear = quantity.scale == "linear"
    panels = [Panel("each method, tuned", "samples", quantity.label, curves, "" if is_linear else "y")]
    if scans:
        title = f"a constant learning rate at m = {m:,}"
        panels.append(Panel(title, "learning rate", f"final {quantity.label}", scans, "x" if is_linear else "xy"))
    return panels
