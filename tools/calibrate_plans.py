"""Measure how often runs bear out a plan: `python -m tools.calibrate_plans`. The tests run a small version."""

import argparse
import time
from collections import Counter
from dataclasses import dataclass

import numpy as np

from itercast import SGD, AltMin, Problem, ProxLinear, State
from itercast.simulate import simulate
from itercast.tune import tune


@dataclass
class Request:
    problem: Problem
    start: State
    options: dict


def random_request(rng, most_d=200):
    """Any method and goal, from norms of 1e-6 to 1e3 with any signs. A third of the starts have norms near 1."""

    def log_uniform(low, high):
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    d = int(log_uniform(10, most_d))
    problem = Problem(d, log_uniform(0.01, 1))
    norm = log_uniform(0.5, 2) if rng.random() < 1 / 3 else log_uniform(1e-6, 1e3)
    norms = norm, norm if rng.random() < 0.8 else log_uniform(1e-6, 1e3)
    angles = rng.uniform(0, np.pi / 2, 2)
    if rng.random() < 0.3:  # exactly opposite signs, from which the recursion never leaves its saddle
        angles[1] = np.pi - angles[rng.integers(2)]
    start = State(*(size * f(angle) for size, angle in zip(norms, angles, strict=True) for f in (np.cos, np.sin)))
    method = [ProxLinear, ProxLinear, SGD, AltMin][rng.integers(4)]
    options = {
        "method": method,
        "m": int(log_uniform(2, d) if method.has_schedule else d * log_uniform(2, 6)),
        "schedule": ["free", "free", "simple", "constant", "greedy"][rng.integers(5)],
    }
    budget = {"samples": int(d * log_uniform(30, 300))}
    target = {"target": problem.sigma**2 * log_uniform(0.05, 1) / (1 + problem.sigma**2)}
    likely = target | {"probability": [0.6, 0.8, 0.9, 0.95, 0.99][rng.integers(5)]}
    return Request(
        problem, start, options | [budget, target, likely, budget | target, budget | likely][rng.integers(5)]
    )


def final_errors(setting, trials, seed):
    return simulate(*setting, trials=trials, rng=seed, keep=[setting[3]])["sq_error"].values[:, 0]


def some_constant_does(request, seed):
    """Whether runs meet the goal at some step, for a constant λ in the proven range and up to 3,000d samples."""
    problem, start, options = request.problem, request.start, request.options
    if "target" not in options:
        return True
    kind, m = options["method"], options["m"]
    steps = max(options.get("samples", 3000 * problem.d) // (m * kind.batches), 1)
    for factor in np.geomspace(1, 1e4 * max(*start.norms, 1) ** 2, 14) if kind.has_schedule else [1]:
        method = kind.of(m).scheduled(factor * kind.of(m).least_lam(problem))
        for trials, slack in ((8, 0.3), (400, 0)):
            keep = np.unique(np.linspace(1, steps, 100).astype(int))
            errors = simulate(problem, method, start, steps, trials=trials, rng=seed, keep=keep)["sq_error"]
            if (errors <= options["target"]).mean("trial").max() < options.get("probability", 0.5) - slack:
                break
        else:
            return True
    return False


def outcome(request, seed):
    """A word for what became of the request, and the details."""
    options = request.options
    try:
        plan = tune(request.problem, request.start, **options)
    except ValueError as error:
        return "WRONGLY REFUSED" if some_constant_does(request, seed) else "refused", str(error)
    errors = final_errors(tuple(plan), 2000 if "probability" in options else 400, seed)
    ratio, reached = np.median(errors) / plan.sq_error, np.mean(errors <= options.get("target", np.inf))
    details = f"median over promise {ratio:.2f}, reached by {reached:.3f}, {plan.samples:,} samples"
    if not 0.5 <= ratio <= 2 or reached < options.get("probability", 0) - 0.03:
        return "FALSE", details
    return "borne out, from pilot runs" if plan.pilots else "borne out, from the recursion", details


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=int(np.random.default_rng().integers(10**9)))
    options = parser.parse_args()
    tally = Counter()
    for seed in range(options.seed, options.seed + options.count):
        request, began = random_request(np.random.default_rng(seed)), time.perf_counter()
        word, details = outcome(request, seed)
        tally[word] += 1
        print(f"{seed}: {word} in {time.perf_counter() - began:.1f} s: {details}. {request}", flush=True)
    print(dict(tally))


if __name__ == "__main__":
    main()
