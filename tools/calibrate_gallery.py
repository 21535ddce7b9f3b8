"""Measure `check_theory` on fresh seeds, on the gallery's theories and on runs that scatter widely at every size.

Run it as `python -m tools.calibrate_gallery`.
"""

import argparse
import time
from collections import Counter
from functools import partial

import numpy as np

from examples import gallery
from itercast.validate import check_theory

# For each theory, the ranges of its parameters: away from its threshold, and then across it or from a small start.
RANGES = {
    gallery.lasso_amp: (
        {"ratio": (0.6, 1.0), "density": (0.1, 0.25), "noise": (0.15, 0.4)},
        {"ratio": (0.3, 0.6), "density": (0.1, 0.25), "noise": (0.001, 0.05)},
    ),
    gallery.spiked_amp: ({"theta": (1.5, 2.2), "start": (0.25, 0.6)}, {"theta": (0.8, 1.6), "start": (1e-4, 0.1)}),
    gallery.spiked_wigner: ({"theta": (1.6, 4)}, {"theta": (0.8, 1.3)}),
    gallery.spiked_covariance: ({"theta": (2, 5), "aspect": (0.2, 0.8)}, {"theta": (0.55, 1), "aspect": (0.5, 0.5)}),
    gallery.ridge_regression: ({"aspect": (0.4, 2), "ridge": (0.1, 1)}, {"aspect": (0.9, 1.1), "ridge": (1e-5, 0.01)}),
    gallery.double_descent: ({"aspect": (1.4, 4)}, {"aspect": (1.01, 1.15)}),
    gallery.online_sgd: ({"rate": (0.2, 1.3), "noise": (0.1, 1)}, {"rate": (1.8, 2.3), "noise": (0.1, 1)}),
    gallery.streaming_pca: (
        {"theta": (1, 3), "rate": (0.2, 0.8), "start": (0.2, 0.6)},
        {"theta": (1, 3), "rate": (1, 4), "start": (1e-4, 0.05)},
    ),
    gallery.giant_component: ({"degree": (1.6, 4)}, {"degree": (0.9, 1.25)}),
}


def verdict_on(entry, kind, seed):
    """`kind` is "away", "threshold", or "slip" for a last quantity that is 5% off, away from thresholds."""
    rng = np.random.default_rng(seed)
    ranges = RANGES[entry][kind == "threshold"]
    parameters = {name: float(np.exp(rng.uniform(*np.log(ends)))) for name, ends in ranges.items()}
    arguments = entry(**parameters)
    right, factor = arguments["theory"], rng.choice([0.95, 1.05])

    def slipped(d):
        curve = np.array(right(d), float).reshape(len(right(d)), -1)
        curve[1 if len(curve) > 1 else 0 :, -1] *= factor
        return curve

    return check_theory(**arguments | {"theory": slipped if kind == "slip" else right}, rng=rng)


def wide_scatter_verdict(is_wrong, seed):
    """Runs scatter by 50% to 100% at every size. The wrong theory is 10% off at the last third of the steps."""
    rng = np.random.default_rng(seed)
    scatter = rng.choice([1, rng.uniform(0.5, 1)])
    curve = np.geomspace(1, 0.05, 30)
    factor = np.where(np.arange(30) >= 20, rng.choice([0.9, 1.1]) if is_wrong else 1, 1)
    log_deviation = np.sqrt(np.log1p(scatter**2))
    steps_drawn = rng.choice([1, 30])  # A run is either off by one factor throughout, or by a new one at each step.
    laws = [
        lambda rng, shape: rng.normal(1, scatter, shape),
        lambda rng, shape: rng.gamma(scatter**-2, scatter**2, shape),
        lambda rng, shape: rng.lognormal(-(log_deviation**2) / 2, log_deviation, shape),
    ]
    law = laws[rng.integers(3)]
    return check_theory(
        lambda d: curve * factor, lambda d, rng, count: curve * law(rng, (count, steps_drawn)), batch=4096, rng=rng
    )


def report(name, verdict_for, seeds, false_status):
    """Print the counts of the verdicts, with the seeds of any false ones, and return the counts."""
    began = time.process_time()
    statuses = {seed: verdict_for(seed).status.value for seed in seeds}
    false = [seed for seed, status in statuses.items() if status == false_status]
    counts = Counter(statuses.values())
    print(f"{name}: {dict(counts)}, false at {false}, {time.process_time() - began:.0f} s", flush=True)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", type=int, nargs=3, default=[56, 56, 23], help="for each theory and kind")
    parser.add_argument("--wide", type=int, default=100, help="checks of each kind on widely scattered runs")
    parser.add_argument("--only", nargs="*", help="names of the gallery's theories")
    parser.add_argument("--seed", type=int, default=int(np.random.default_rng().integers(10**9)))
    options = parser.parse_args()
    print("first seed:", options.seed)
    seeds = range(options.seed, options.seed + options.wide)
    report("wide scatter, exact", partial(wide_scatter_verdict, False), seeds, "disagrees")
    report("wide scatter, 10% off", partial(wide_scatter_verdict, True), seeds, "agrees")
    entries = [entry for entry in RANGES if options.only is None or entry.__name__ in options.only]
    for kind, count in zip(("away", "threshold", "slip"), options.counts, strict=True):
        seeds = range(options.seed, options.seed + count)
        false_status = "agrees" if kind == "slip" else "disagrees"
        pooled = Counter()
        for entry in entries if count else []:
            pooled += report(f"{kind}, {entry.__name__}", partial(verdict_on, entry, kind), seeds, false_status)
        print(f"{kind}, pooled:", dict(pooled), flush=True)


if __name__ == "__main__":
    main()
