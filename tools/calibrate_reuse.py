"""Check the theory of reused samples against runs, on random settings: `python -m tools.calibrate_reuse`.

Each setting gets a verdict from `compare`. Some are judged again with a theory whose learning rate or n is wrong, by
enough to move the curve by twice the margin. With `--tune`, plans are set against a grid of runs instead.
"""

import argparse
import math
from collections import Counter
from itertools import product

import numpy as np

from itercast import SGD, IndexModel, Problem, ProxLinear, State
from itercast.model import Setting, checked_setting
from itercast.predictions import predict
from itercast.predictions.theory import theory_of
from itercast.schedules import constant, cosine, linear
from itercast.simulate.runs import final_values
from itercast.tune import tune
from itercast.validate import compare

MODELS = {
    "linear": lambda d, sigma, **more: IndexModel(d, sigma=sigma, **more),
    "tanh": lambda d, sigma, **more: IndexModel(d, "tanh", sigma=sigma, **more),
    "square": lambda d, sigma, **more: IndexModel(d, "square", sigma=sigma, **more),
    "relu": lambda d, sigma, **more: IndexModel(d, "relu", sigma=sigma, **more),
    "logistic": lambda d, sigma, **more: IndexModel(d, loss="logistic", **more),
    "sensing": Problem,
    "Huber": lambda d, sigma, **more: IndexModel(d, "erf", "huber", sigma, outliers=0.05, outlier_scale=3, **more),
    "absolute": lambda d, sigma, **more: IndexModel(d, loss="absolute", sigma=sigma + 0.2, **more),
    "formula": lambda d, sigma, **more: IndexModel(d, "u + sin(2*u)/3", sigma=sigma, **more),
}
SHARES = np.array([3, 3, 2, 3, 3, 4, 1, 1, 1]) / 21
JUDGED = "sq_error", "train_loss"


def log_uniform(rng, low, high):
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def random_setting(seed, sizes=(200, 600)):
    """Return a setting with d from 200 to 600, n from d/2 to 10d, and a learning rate in the safe range."""
    rng = np.random.default_rng(seed)
    make = MODELS[rng.choice(list(MODELS), p=SHARES)]
    d = round(log_uniform(rng, *sizes))
    n = round(d * log_uniform(rng, 0.5, 10))
    order = rng.choice(["replacement", "shuffled", "drop_last", "full"], p=[0.35, 0.25, 0.15, 0.25])
    spectrum = rng.choice([0, 0.5, 1], p=[0.6, 0.15, 0.25]) or None
    sigma = rng.choice([0, 0.1, 0.3, 0.5])
    problem = make(d, sigma, spectrum=spectrum, n=n, shuffle=order != "replacement", drop_last=order == "drop_last")

    m = n if order == "full" else int(rng.choice([2, 4, 8, 16, 32, 64], p=[0.05, 0.05, 0.2, 0.3, 0.2, 0.2]))
    steps = int(rng.integers(20, 80)) if order == "full" else math.ceil(log_uniform(rng, 2, 20) * n / m)
    settings = {"weight_decay": rng.choice([0, 0, 0.02, 0.1])}
    kind = SGD if rng.random() < 0.55 else ProxLinear
    if kind is SGD:
        settings["momentum"] = rng.choice([0, 0, 0.5, 0.9])
    rate = log_uniform(rng, 0.1, 1) / kind.of(m, **settings).least_lam(problem)
    schedule = cosine(rate, warmup=0.1) if rng.random() < 0.3 else rate
    start = State.from_overlap(rng.uniform(0.5, 0.9)) if problem.has_saddle or rng.random() < 0.4 else None
    return checked_setting(problem, kind(m, learning_rate=schedule, **settings), start, steps)


def judged_margins(setting, step):
    """Return the declared margins of the test error and the training loss, over (quantity, step)."""
    names = [quantity.name for quantity in setting.problem.quantities]
    margins = theory_of(setting).margins(step, np.zeros(len(step)))
    return np.broadcast_to(margins, (len(names), len(step)))[[names.index(name) for name in JUDGED]]


def is_gentle(setting):
    """Return whether the spectrum is flat, every batch has 8 samples, and the rate is within a quarter of the limit."""
    problem, method, _, steps = setting
    is_slow = method.learning_rates(steps).max() * method.least_lam(problem) <= 0.25
    return problem.is_flat and problem.sampling.epoch(method.m).min() >= 8 and is_slow


def wrong_theory(setting, right, seed):
    """Return a prediction with the rate or n wrong by enough to move a curve by twice its margin, if there is one."""
    problem, method, start, steps = setting
    step = right.step.values
    margins = judged_margins(setting, step)
    floor = theory_of(setting).rounding_floor
    for factor in 1.25, 1.6, 2.5:
        if seed % 2:
            wrong = Setting(
                problem, method.with_settings(learning_rate=method.learning_rates(steps) / factor), start, steps
            )
        else:
            n = round(problem.n * factor)
            wrong = Setting(
                problem.with_settings(n=n), method.resized(n if method.m == problem.n else method.m), start, steps
            )
        curves = predict(*wrong)
        moves = [np.log((curves[name].values[step] + floor) / (right[name].values + floor)) for name in JUDGED]
        if (np.abs(moves) >= 2 * margins).any():
            return curves
    return None


def check_verdicts(seeds, trials, every):
    right, wrong = Counter(), Counter()
    widest = {True: [], False: []}
    for seed in seeds:
        setting = random_setting(seed)
        verdict = compare(*setting, rng=seed, max_trials=trials, workers=1)
        right[verdict.status.value] += 1
        margins = judged_margins(setting, verdict.theory.step.values)
        margin = round(math.expm1(margins.max()), 6)
        widest[is_gentle(setting)].append(margin)
        last = [float(verdict.runs[name][:, -1].mean() / verdict.theory[name][-1]) for name in JUDGED]
        line = f"{seed} {verdict.status.value}, margin {margin:.1%}, last ratios {last[0]:.3f} {last[1]:.3f}"
        if seed % every < 2 and (curves := wrong_theory(setting, verdict.theory, seed)) is not None:
            status = compare(*setting, theory=curves, rng=seed, max_trials=trials, workers=1).status.value
            wrong[status] += 1
            line += f", wrong {'rate' if seed % 2 else 'n'}: {status}"
        print(f"{line}: {setting}", flush=True)
    print(f"right theory: {dict(right)}\nwrong theory: {dict(wrong)}")
    for gentle, allowed in (True, 0.05), (False, 0.15):
        within = np.count_nonzero(np.array(widest[gentle]) <= allowed)
        print(f"margins of {allowed:.0%} or less: {within} of {len(widest[gentle])} {'gentle' if gentle else 'other'}")


def check_plans(seeds, trials):
    """Print each plan's mean test error over the best of a 27-point grid, all on the same fresh data sets."""
    for seed in seeds:
        problem, method, start, steps = random_setting(seed, (200, 300))
        kind, m = type(method), method.m
        scale = problem.curvature.mean * problem.noise**2 * problem.d / problem.n + 0.01
        decays = [0.0, 0.3 * scale, scale]
        plan = tune(problem, start, m=m, steps=steps, method=kind, search={"weight_decay": decays})
        grid = [
            kind(m, learning_rate=shape(share / kind.of(m, weight_decay=decay).least_lam(problem)), weight_decay=decay)
            for shape, share, decay in product((constant, linear, cosine), (0.08, 0.25, 0.8), decays)
        ]
        errors = final_values(checked_setting(problem, grid[0], start, steps), grid, trials, seed)[:, -1]
        best = np.nanmin(errors.mean(axis=1))
        planned = final_values(checked_setting(*plan), [plan.method], trials, seed)[0, -1].mean()
        print(
            f"{seed} plan / best of grid {planned / best:.3f}, runs / promise {planned / plan.expected:.3f}, "
            f"{plan.steps} of {steps} steps, from {plan.evidence}: {problem}, {plan.method}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=int(np.random.default_rng().integers(10**9)))
    parser.add_argument("--trials", type=int, default=512, help="the most trials for one verdict")
    parser.add_argument("--every", type=int, default=2, help="try a wrong theory on two of every so many settings")
    parser.add_argument("--tune", action="store_true", help="check plans, and not verdicts")
    options = parser.parse_args()
    print("first seed:", options.seed)
    seeds = range(options.seed, options.seed + options.count)
    if options.tune:
        check_plans(seeds, min(options.trials, 32))
    else:
        check_verdicts(seeds, options.trials, options.every)


if __name__ == "__main__":
    main()
