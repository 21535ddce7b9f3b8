"""Measure the theories of other models on random settings: `python -m tools.calibrate_models`."""

import argparse
from collections import Counter
from itertools import product

import numpy as np

from itercast import SGD, IndexModel, Problem, ProxLinear, RandomStart, State
from itercast.predictions import escape_steps, predict
from itercast.simulate import simulate
from itercast.tune import tune
from itercast.validate import compare

MODELS = {
    "linear regression": lambda d, **more: IndexModel(d, "identity", **more),
    "logistic regression": lambda d, sigma, **more: IndexModel(d, "identity", "logistic", **more),
    "phase retrieval": lambda d, **more: IndexModel(d, "square", **more),
    "phase retrieval, Huber": lambda d, **more: IndexModel(d, "square", "huber", **more),
    "phase retrieval, absolute, outliers": lambda d, **more: IndexModel(d, "square", "absolute", outliers=0.1, **more),
    "tanh": lambda d, **more: IndexModel(d, "tanh", **more),
    "relu": lambda d, **more: IndexModel(d, "relu", **more),
    "two erf units": lambda d, **more: IndexModel(d, "erf", units=2, **more),
    "rank two": lambda d, **more: Problem(d, rank=2, **more),
    "u + sin(2u)/3": lambda d, **more: IndexModel(d, "u + sin(2*u)/3", **more),
}
SPECTRA = {
    "1/j": lambda d: 1.0,
    "1/√j": lambda d: 0.5,
    "spikes": lambda d: np.r_[np.full(5, d / 20), np.ones(d - 5)],
    "geometric": lambda d: 0.92 ** np.arange(d),
}


def random_setting(make, kind, seed, **more):
    """With d from 200 to 600, under half the safe limit, and one to four e-foldings."""
    rng = np.random.default_rng(seed)
    for attempt in range(100):  # a noisy model needs shorter steps to fall so far
        d, m = int(rng.integers(200, 600)), int(rng.choice([16, 32, 64]))
        problem = make(d, sigma=rng.choice([0, 0.05, 0.1]), **{name: value(d) for name, value in more.items()})
        least = max(each.of(m).least_lam(problem) for each in (kind, ProxLinear))
        method = kind(m, least * rng.uniform(2, 5) * 1.5 ** (attempt % 9))
        start, wanted = State.from_overlap(rng.uniform(0.5, 0.8)), rng.uniform(1, max(4 - attempt / 2, 1.2))
        for longest in (200, 1500):
            fall = -np.log(predict(problem, method, start, longest).sq_error.values)
            if (fall - fall[0]).max() > wanted:
                return problem, method, start, int(np.argmax(fall - fall[0] > wanted))
            if fall[-1] - fall[-50] < 0.01 or (fall - fall[0]).max() * 1500 / longest < wanted:
                break
    raise ValueError("no setting falls far enough")


def gap_and_coverage(setting, seed):
    """The largest |mean of the runs / prediction − 1|, and the share of runs in the 90% band, midway and at the end."""
    kept = np.unique(np.linspace(1, setting[-1], 9).astype(int))
    theory = predict(*setting, band=0.9).isel(step=kept)
    runs = simulate(*setting, trials=1000, keep=kept, rng=seed).sq_error
    inside = ((theory.sq_error_low <= runs) & (runs <= theory.sq_error_high)).mean("trial").values
    return float(np.abs(runs.mean("trial") / theory.sq_error - 1).max()), inside[[len(kept) // 2, -1]]


def verdicts(make, kind, seeds, **more):
    right, wrong, gaps = Counter(), Counter(), []
    for seed in seeds:
        problem, method, start, steps = setting = random_setting(make, kind, seed, **more)
        verdict = compare(*setting, rng=seed, max_trials=1024)
        right[verdict.status.value] += 1
        gaps.append(float(np.abs(verdict.runs.sq_error.mean("trial") / verdict.theory.sq_error - 1).max()))
        slipped = predict(problem, method.scheduled(method.lam * (1.2 if seed % 2 else 0.8)), start, steps)
        wrong[compare(*setting, theory=slipped, runs=verdict.runs).status.value] += 1
    return f"right {dict(right)}, λ 20% off {dict(wrong)}, largest gap {max(gaps):.1%}"


def flat(seeds, names):
    for name, kind in product(names, (ProxLinear, SGD)):
        print(f"{name}, {kind.title}:", verdicts(MODELS[name], kind, seeds), flush=True)


def power_law(seeds, names):
    for name, kind in product(names, (ProxLinear, SGD)):
        print(
            f"1/j, {name}, {kind.title}:", verdicts(MODELS[name], kind, seeds[:3], spectrum=SPECTRA["1/j"]), flush=True
        )


def spectra(seeds, names):
    for (name, spectrum), kind in product(SPECTRA.items(), (ProxLinear, SGD)):
        settings = [random_setting(Problem, kind, seed, spectrum=spectrum) for seed in seeds[:5]]
        gaps, shares = zip(*(gap_and_coverage(each, seeds[0] + 1) for each in settings), strict=True)
        print(
            f"rank one, {name}, {kind.title}: gap {max(gaps):.1%}, bands {np.min(shares):.1%} to {np.max(shares):.1%}"
        )


def escapes(seeds, names):
    cases = [
        (Problem(100, 0.1), ProxLinear(16, 12), 400),
        (Problem(400, 0.5), ProxLinear(100, 4), 300),
        (Problem(200, 0.1, 500), SGD(32, 70), 1500),
        (IndexModel(100, "square", sigma=0.1), ProxLinear(32, 30), 400),
        (IndexModel(1000, "square"), SGD(64, 600), 2000),
    ]
    for problem, method, steps in cases:
        runs = simulate(problem, method, RandomStart(), steps, trials=1000, rng=seeds[0] + 1).sq_error
        theory = predict(problem, method, RandomStart(), steps, band=0.9)
        times = np.quantile((np.minimum.accumulate(runs.values, axis=1) > 0.5).sum(axis=1), [0.05, 0.5, 0.95])
        inside = ((theory.sq_error_low <= runs) & (runs <= theory.sq_error_high)).mean("trial")
        verdict = compare(problem, method, RandomStart(), steps, runs=runs.to_dataset())
        ratios = escape_steps(problem, method, steps) / times
        print(
            f"{problem}, {method}: times {ratios.round(3)}, {verdict.status},",
            f"bands {inside.min():.1%} to {inside.max():.1%}",
            flush=True,
        )


def plans(seeds, names):
    for name, kind, spectrum in product(names, (ProxLinear, SGD), (None, 1.0)):
        plan = tune(
            MODELS[name](200, sigma=0.1, spectrum=spectrum), State.from_overlap(0.7), m=32, steps=300, method=kind
        )
        runs = simulate(*plan, trials=200, keep=[300], rng=seeds[0])
        ratio = runs.sq_error.mean() / plan.sq_error
        print(f"{name}, {kind.title}, {spectrum or 'flat'}: {ratio:.2f}, {runs.diverged.sum():d} diverged", flush=True)


def main():
    parts = {each.__name__: each for each in (flat, power_law, spectra, escapes, plans)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--models", nargs="*", default=list(MODELS))
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--seed", type=int, default=int(np.random.default_rng().integers(10**9)))
    options = parser.parse_args()
    print("first seed:", options.seed)
    for part in options.parts:
        parts[part](range(options.seed, options.seed + options.count), options.models)


if __name__ == "__main__":
    main()
