"""Measure the theory of Adam, signSGD, clipping and averaging: `python -m tools.calibrate_adaptive`."""

import argparse
from collections import Counter, defaultdict
from itertools import product

import numpy as np

from itercast import SGD, Adam, IndexModel, Problem, RandomStart, SignSGD, State
from itercast.model import checked_setting
from itercast.predictions import predict
from itercast.predictions.theory import has_theory, theory_of
from itercast.schedules import constant, cosine, linear, warmup_stable_decay
from itercast.simulate import simulate
from itercast.tune import tune
from itercast.validate import compare

MODELS = {
    "sensing": Problem,
    "linear": lambda d, **more: IndexModel(d, "identity", **more),
    "logistic": lambda d, sigma, **more: IndexModel(d, "identity", "logistic", **more),
    "tanh": lambda d, **more: IndexModel(d, "tanh", **more),
    "relu": lambda d, **more: IndexModel(d, "relu", **more),
    "square": lambda d, **more: IndexModel(d, "square", **more),
    "huber": lambda d, **more: IndexModel(d, "identity", "huber", outliers=0.1, **more),
    "absolute": lambda d, **more: IndexModel(d, "square", "absolute", outliers=0.1, **more),
}
_MODEL_WEIGHTS = np.array([4, 2, 1, 1, 1, 1, 1, 1]) / 12
_LONGEST = 1500


def _adam(rng, norm):
    betas = float(rng.choice([0.0, 0.9, 0.9, 0.95])), float(rng.choice([0.95, 0.99, 0.999]))
    return Adam, {"betas": betas}


METHODS = {
    "Adam": _adam,
    "AdamW, clipped": lambda rng, norm: (Adam, _adam(rng, norm)[1] | {"clip": norm, "weight_decay": 0.1}),
    "Adam, averaged": lambda rng, norm: (Adam, {"average": 0.9}),
    "signSGD": lambda rng, norm: (SignSGD, {}),
    "signSGD, momentum": lambda rng, norm: (SignSGD, {"momentum": float(rng.choice([0.5, 0.9]))}),
    "SGD, clipped": lambda rng, norm: (SGD, {"clip": norm, "momentum": float(rng.choice([0, 0.9]))}),
    "SGD, averaged": lambda rng, norm: (SGD, {"average": float(rng.choice([0.9, 0.99]))}),
}
_METHOD_WEIGHTS = np.array([4, 1, 1, 2, 1, 2, 1]) / 12


def random_setting(seed):
    """Draw a setting with d from 200 to 600 whose error falls by half an e-folding to six, and name its kind."""
    rng = np.random.default_rng(seed)
    model = str(rng.choice(list(MODELS), p=_MODEL_WEIGHTS))
    name = str(rng.choice(list(METHODS), p=_METHOD_WEIGHTS))
    spectrum = rng.choice([None, None, 0.5, 1.0])
    while True:
        d, m = int(rng.integers(200, 601)), int(rng.choice([1, 2, 4, 8, 8, 16, 32, 32, 64, 128]))
        problem = MODELS[model](d, sigma=rng.choice([0, 0.05, 0.1, 0.3]), spectrum=spectrum)
        other_starts = [] if problem.has_saddle else [None, RandomStart()]
        start = rng.choice([State.from_overlap(rng.uniform(0.5, 0.9)), *other_starts])
        kind, settings = METHODS[name](rng, np.sqrt(d / m) * 10 ** rng.uniform(-1, 0))
        first_step = checked_setting(problem, kind(m, 1.0, **settings), start, 1)
        if not has_theory(first_step):
            continue
        limit = theory_of(first_step).largest_useful_rate
        rate = limit * 10 ** rng.uniform(-1.7, -0.3)
        fall = -np.log(predict(problem, kind(m, learning_rate=rate, **settings), start, _LONGEST).sq_error.values)
        fall -= fall[0]
        wanted = min(rng.uniform(1, 6), fall.max() - 0.05)
        if wanted > 0.5:
            break
    steps = int(np.clip(np.argmax(fall > wanted) * (2 if wanted > fall.max() - 0.1 else 1), 20, _LONGEST))
    schedule = rng.choice([constant(rate), constant(rate), cosine(rate, 0.05), warmup_stable_decay(rate, 0.05)])
    return checked_setting(problem, kind(m, learning_rate=schedule, **settings), start, steps), model, name


def with_wrong_rate(setting):
    """Return the curves for the least of some wrong learning rates that moves the error by twice the margin."""
    problem, method, start, steps = setting
    right = predict(*setting).sq_error.values
    descent = np.cumsum(np.fmax(-np.diff(np.log(right), prepend=np.log(right[0])), 0))
    margins = theory_of(setting).margins(np.arange(steps + 1), descent)
    for factor in 0.85 ** np.arange(1, 16):
        wrong = predict(
            problem, method.with_settings(learning_rate=factor * method.learning_rates(steps)), start, steps
        )
        if np.any(np.abs(np.log(wrong.sq_error.values / right)) > 2 * margins):
            return wrong, margins.max()
    return None, margins.max()


def verdicts(seeds):
    """Judge the theory, and the same theory with a wrong learning rate, on random settings."""
    right, wrong = Counter(), Counter()
    gaps, margins = defaultdict(list), defaultdict(list)
    for seed in seeds:
        setting, model, name = random_setting(seed)
        verdict = compare(*setting, rng=seed, max_trials=512)
        right[verdict.status.value] += 1
        if verdict.status != "agrees":
            print(f"seed {seed}, {model}, {name}: {verdict.summary}", flush=True)
        curves, margin = with_wrong_rate(setting)
        if curves is not None:
            wrong[compare(*setting, theory=curves, runs=verdict.runs).status.value] += 1
        share = setting.method.learning_rates(setting.steps).max() / theory_of(setting).largest_useful_rate
        is_usual = setting.problem.is_flat and setting.method.m >= 8 and share <= 1 / 4
        region = "flat, m ≥ 8, a quarter of the limit" if is_usual else "elsewhere"
        gaps[region].append(float(np.abs(verdict.runs.sq_error.mean("trial") / verdict.theory.sq_error - 1).max()))
        margins[region].append(margin)
        if right.total() % 50 == 0 or seed == seeds[-1]:
            print(f"right {dict(right)}, wrong rate {dict(wrong)}")
            for region, own in margins.items():
                print(
                    f"  {region}: {len(own)} settings, largest gap {np.median(gaps[region]):.1%} in the median and "
                    f"{max(gaps[region]):.1%} at most, margin over 5% in {sum(each > 0.0501 for each in own)} and "
                    f"{max(own):.1%} at most",
                    flush=True,
                )


def plans(seeds):
    """Set tuned plans against the best of a grid of nine peak rates and three shapes, all judged by fresh runs."""
    cases = [
        (IndexModel(200, sigma=0.3, spectrum=1), Adam(32, 1.0)),
        (Problem(200, 0.1), Adam(32, 1.0)),
        (IndexModel(200, "tanh", sigma=0.1), SignSGD(32, 1.0)),
        (IndexModel(200, "square", sigma=0.1), SGD(32, 1.0, clip=2.0)),
        (IndexModel(200, loss="logistic", spectrum=0.5), Adam(32, 1.0, average=0.9)),
    ]
    steps = 400
    for problem, method in cases:
        plan = tune(problem, m=method.m, steps=steps, method=method)
        peak = plan.method.learning_rates(steps).max()
        shapes = constant, lambda rate: cosine(rate, 0.05), linear
        grid = [shape(peak * 2.0**power) for shape, power in product(shapes, np.arange(-3, 1.5, 0.5))]
        runs = simulate(*plan, trials=32, rng=seeds[0], keep=[steps], learning_rate=grid)
        best = grid[int(runs.sq_error.median("trial").values.argmin())]
        tuned, rival = (
            float(simulate(problem, each, None, steps, trials=256, rng=seeds[0] + 1, keep=[steps]).sq_error.median())
            for each in (plan.method, method.with_settings(learning_rate=best))
        )
        print(f"{problem}, {method.title}: plan/grid {tuned / rival:.3f}, runs/promise {tuned / plan.expected:.3f}")


def main():
    parts = {each.__name__: each for each in (verdicts, plans)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=int(np.random.default_rng().integers(10**9)))
    options = parser.parse_args()
    print("first seed:", options.seed)
    for part in options.parts:
        parts[part](range(options.seed, options.seed + options.count))


if __name__ == "__main__":
    main()
