"""Choose the constants of the fit to training logs: `python -m tools.calibrate_log_constants FOLDER`.

It tries constants at random within wide ranges, and fits a quadratic to the logarithm of each set's error. It then
takes the constants at which those quadratics are least: for all the sets, and for all but each family of sets. The
errors that it prints are measured on other choices of runs than those that the search used.
"""

import argparse
from dataclasses import replace
from math import log
from pathlib import Path

import numpy as np
from scipy.stats import qmc

from itercast.logs.constants import CONSTANTS
from itercast.logs.fitting import fit_runs
from itercast.logs.screening import screen
from tools.log_sets import FAMILIES, SETS, choices, mean_error

# A prior's mean is varied evenly over its range, and every other constant on a logarithmic scale.
RANGES = {
    "log_bias_power.mean": (log(0.48), log(0.72)),
    "log_bias_power.deviation": (0.06, 0.4),
    "progress_power.mean": (0.9, 1.1),
    "progress_power.deviation": (0.04, 0.25),
    "log_saturation.mean": (-4.5, -1.5),
    "noise_power.mean": (0.7, 0.95),
    "noise_power.deviation": (0.03, 0.2),
    "noise_decline.mean": (-0.1, 0.1),
    "noise_decline.deviation": (0.07, 0.4),
    "spectrum_power.mean": (0.05, 0.17),
    "spectrum_power.deviation": (0.015, 0.1),
    "log_norm_growth.mean": (0.5, 2.5),
    "log_norm_growth.deviation": (0.6, 2.5),
    "norm_power.mean": (0.7, 1.3),
    "norm_power.deviation": (0.08, 0.5),
    "least_error": (0.003, 0.015),
    "early_error": (0.015, 0.08),
    "correlation_length": (0.1, 0.8),
    "run_offset": (0.002, 0.015),
    "tempering": (1.5, 6),
}
WEIGHTS = {"luo": 3, "schaipp": 3, "small": 1}  # The large language models count most, for each set of a family.
RIDGE = 0.01  # A small penalty keeps a constant that hardly matters near the middle of its range.


def values_at(point):
    """Return the constants, to two digits, at a point whose coordinates run from -1 to 1."""
    values = {}
    for (name, (low, high)), share in zip(RANGES.items(), ((point + 1) / 2).tolist(), strict=True):
        is_mean = name.endswith(".mean")
        values[name] = round(low + share * (high - low), 2) if is_mean else float(f"{low * (high / low) ** share:.2g}")
    return values


def constants_with(values):
    constants = CONSTANTS
    for name, value in values.items():
        parameter, _, field = name.partition(".")
        if field:
            prior = getattr(constants.priors, parameter)._replace(**{field: value})
            constants = replace(constants, priors=constants.priors._replace(**{parameter: prior}))
        else:
            constants = replace(constants, **{name: value})
    return constants


def errors_of(constants, cases):
    """Return an error for each set and each choice of runs."""
    return np.array(
        [
            [mean_error(each, fit_runs(runs, each.weight_decay, constants), judged) for runs, judged in chosen]
            for each, chosen in zip(SETS, cases, strict=True)
        ]
    )


def cases_in(folder, count, seed):
    return [[(screen(fitted).runs, judged) for fitted, judged in choices(each, folder, count, seed)] for each in SETS]


def best_point(points, log_errors, families):
    """Return the point at which a quadratic without cross terms, fitted to these families' errors, is least."""
    weights = [WEIGHTS[each.family] * (each.family in families) for each in SETS]
    design = np.column_stack([points, points**2, np.ones(len(points))])
    slopes, curvatures = np.linalg.lstsq(design, np.average(log_errors, axis=1, weights=weights))[0][:-1].reshape(2, -1)
    return np.clip(-slopes / (2 * (np.maximum(curvatures, 0) + RIDGE)), -1, 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tries", type=int, default=160)
    parser.add_argument("--keep", type=Path, help="A .npy file for the errors of the tries, to be used again.")
    options = parser.parse_args()
    points = 2 * qmc.LatinHypercube(len(RANGES), rng=0).random(options.tries) - 1
    if options.keep and options.keep.exists():
        errors = np.load(options.keep)
    else:
        searched = cases_in(options.folder, 9, seed=1)
        errors = np.array([errors_of(constants_with(values_at(point)), searched) for point in points])
        if options.keep:
            np.save(options.keep, errors)
    measured = cases_in(options.folder, 12, seed=0)
    for left_out in (None, *FAMILIES):
        values = values_at(best_point(points, np.log(errors.mean(axis=2)), {*FAMILIES} - {left_out}))
        print(f"Chosen without {left_out}:" if left_out else "Chosen on all the sets:", values)
        for each, row in zip(SETS, errors_of(constants_with(values), measured), strict=True):
            if left_out in (None, each.family):
                print(f"  {each.file}: {row[0]:.4f} on the named runs, {row[1:].mean():.4f} on 12 random choices")


if __name__ == "__main__":
    main()
