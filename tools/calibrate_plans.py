"""Measure how often fresh runs bear out a plan: `python -m tools.calibrate_plans`. The tests run a small version.

Requests are drawn over every kind of problem, method and goal. With `--save`, the outcomes are written as JSON lines,
and with `--against` they are compared with those that another version of itercast saved for the same seeds.
"""

import argparse
import json
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn import datasets
from statsmodels import datasets as statistical

from itercast import SGD, AbstractProblem, AltMin, DataProblem, IndexModel, Problem, ProxLinear, State
from itercast.simulate import simulate
from itercast.tune import tune

LARGEST_RATIO = 1.5
TABLES = {
    "diabetes": lambda: datasets.load_diabetes(return_X_y=True, scaled=False),
    "wine": lambda: _first_column_from_the_rest(datasets.load_wine().data),
    "cancer": lambda: _first_column_from_the_rest(datasets.load_breast_cancer().data),
    "fair": lambda: _arrays(statistical.fair.load_pandas()),
    "randhie": lambda: _arrays(statistical.randhie.load_pandas()),
}


@dataclass
class Request:
    problem: AbstractProblem
    start: State | None
    options: dict


class Outcome(NamedTuple):
    word: str
    details: str
    cost: float = np.nan  # This is the runs' final error for a budget, and the samples for a target.


def log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def random_goal(rng, samples, target):
    budget = {"samples": int(samples)}
    likely = {"target": target, "probability": pick(rng, 0.6, 0.8, 0.9, 0.95, 0.99)}
    return pick(rng, budget, budget, budget, {"target": target}, likely, budget | {"target": target}, budget | likely)


def rank_one_request(rng):
    """Any method. Half the starts have norms near 1, and the rest have norms from 1e-6 to 1e3 with any signs."""
    d = int(log_uniform(rng, 10, 120))
    problem = Problem(d, log_uniform(rng, 0.01, 1))
    norm = log_uniform(rng, 0.5, 2) if rng.random() < 0.5 else log_uniform(rng, 1e-6, 1e3)
    norms = norm, norm if rng.random() < 0.8 else log_uniform(rng, 1e-6, 1e3)
    angles = rng.uniform(0, np.pi / 2, 2)
    if rng.random() < 0.2:  # These are exactly opposite signs, from which the recursion never leaves its saddle.
        angles[1] = np.pi - angles[rng.integers(2)]
    start = State(*(size * f(angle) for size, angle in zip(norms, angles, strict=True) for f in (np.cos, np.sin)))
    method = pick(rng, ProxLinear, ProxLinear, SGD, AltMin)
    options = {
        "method": method,
        "m": int(log_uniform(rng, 2, d) if method.has_schedule else d * log_uniform(rng, 2, 6)),
        "schedule": pick(rng, "free", "free", "simple", "constant", "greedy"),
    }
    target = problem.sigma**2 * log_uniform(rng, 0.05, 1) / (1 + problem.sigma**2)
    return Request(problem, start, options | random_goal(rng, d * log_uniform(rng, 30, 300), target))


def model_request(rng):
    """An index model, or matrix sensing with a spectrum or a higher rank."""
    d = int(log_uniform(rng, 20, 100))
    sigma = log_uniform(rng, 0.03, 0.5)
    problem = pick(
        rng,
        IndexModel(d, sigma=sigma),
        IndexModel(d, sigma=sigma, spectrum=1),
        IndexModel(d, "square", sigma=sigma),
        IndexModel(d, "tanh", sigma=sigma),
        IndexModel(d, "relu", sigma=sigma),
        IndexModel(d, loss="huber", sigma=sigma, outliers=0.1),
        IndexModel(d, loss="logistic"),
        Problem(d, sigma, spectrum=1),
        Problem(d, sigma, rank=2),
    )
    options = {"method": pick(rng, SGD, SGD, ProxLinear), "m": int(log_uniform(rng, 8, d))}
    options["schedule"] = pick(rng, "free", "free", "simple", "constant")
    if options["method"] is SGD and rng.random() < 0.25:
        options["momentum"] = 0.8
    target = problem.noise**2 * log_uniform(rng, 0.03, 0.3)
    start = State.from_overlap(rng.uniform(0.5, 0.95))
    return Request(problem, start, options | random_goal(rng, d * log_uniform(rng, 30, 150), target))


def table_request(rng):
    """A real table, or normal rows with little or much noise. Half of them are gone through in shuffled epochs."""
    name = pick(rng, "normal", "normal", *TABLES)
    if name == "normal":
        X = rng.normal(size=(int(log_uniform(rng, 200, 3000)), int(log_uniform(rng, 4, 40))))
        y = X @ rng.normal(size=X.shape[1]) + log_uniform(rng, 0.01, 3) * rng.normal(size=len(X))
    else:
        X, y = TABLES[name]()
    problem = DataProblem(X, y, intercept=True, standardise=True, shuffle=bool(rng.random() < 0.5))
    options = {"method": pick(rng, SGD, SGD, SGD, ProxLinear), "m": int(log_uniform(rng, 1, 100))}
    options["schedule"] = pick(rng, "free", "free", "free", "simple", "constant")
    if options["method"] is SGD and rng.random() < 0.25:
        options["momentum"] = 0.8
    target = float(np.var(y)) * log_uniform(rng, 3e-3, 3e-2)
    return Request(problem, None, options | random_goal(rng, log_uniform(rng, 1000, 10_000), target))


def random_request(rng):
    return pick(rng, rank_one_request, model_request, table_request)(rng)


def final_errors(setting, trials, seed):
    return simulate(*setting, trials=trials, rng=seed, keep=[setting[3]])["sq_error"].values[:, 0]


def outcome(request, seed):
    """Tune the request, run the plan on fresh seeds, and say whether the runs bear it out."""
    options = request.options
    try:
        plan = tune(request.problem, request.start, **options)
    except ValueError as error:
        return Outcome("refused", str(error))
    errors = final_errors(tuple(plan), 2000 if "probability" in options else 400, seed)
    measured = np.mean(errors) if isinstance(request.problem, DataProblem) else np.median(errors)
    ratio = max(measured, 1e-25) / max(plan.sq_error, 1e-25)
    reached = np.mean(errors <= options.get("target", np.inf))
    details = f"runs over promise {ratio:.2f}, reached by {reached:.3f}, {plan.samples:,} samples"
    cost = plan.samples if "target" in options else float(measured)
    if not 1 / LARGEST_RATIO <= ratio <= LARGEST_RATIO or reached < options.get("probability", 0) - 0.03:
        return Outcome("FALSE", details, cost)
    return Outcome("borne out, from pilot runs" if plan.pilots else "borne out, from the theory", details, cost)


def comparison(ours, theirs):
    """Set our outcomes against another version's, on the requests that it met."""
    met = [seed for seed in ours if seed in theirs and theirs[seed].word.startswith("borne out")]
    refused = [seed for seed in met if ours[seed].word == "refused"]
    ratios = [ours[seed].cost / theirs[seed].cost for seed in met if seed not in refused]
    low, median, high = np.quantile(ratios, [0.1, 0.5, 0.9])
    return (
        f"Of the {len(met)} requests that the other version met, these are now refused: {refused}. The error, or the "
        f"samples to a target, is {median:.3f} times its own in the median, and 80% lie from {low:.3f} to {high:.3f}."
    )


def _first_column_from_the_rest(table):
    return table[:, 1:], table[:, 0]


def _arrays(dataset):
    return dataset.exog.to_numpy(float), dataset.endog.to_numpy(float)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=int(np.random.default_rng().integers(10**9)))
    parser.add_argument("--save", type=Path)
    parser.add_argument("--against", type=Path)
    options = parser.parse_args()
    outcomes = {}
    for seed in range(options.seed, options.seed + options.count):
        request, began = random_request(np.random.default_rng(seed)), time.process_time()
        word, details, cost = outcomes[seed] = outcome(request, seed)
        print(
            f"{seed}: {word} in {time.process_time() - began:.1f} s, cost {cost:.4g}: {details}. {request}", flush=True
        )
        if options.save:
            options.save.write_text("\n".join(json.dumps([key, *each]) for key, each in outcomes.items()))
    print(dict(Counter(each.word for each in outcomes.values())))
    if options.against:
        rows = map(json.loads, options.against.read_text().splitlines())
        print(comparison(outcomes, {seed: Outcome(*fields) for seed, *fields in rows}))


if __name__ == "__main__":
    main()
