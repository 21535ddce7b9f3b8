from functools import partial
from itertools import islice, product

import numpy as np
import pandas as pd
import pytest

from benchmarks.least_squares import alternating_cg, converged, planted
from itercast.data import read_samples
from itercast.fit import fit


@pytest.mark.parametrize("noise", [0.01, 0.1, 1])
def bench_isotropic(race, note, noise):
    """The baseline gets what no user has: the best of twelve settings, and a free stop at the error of the fit."""
    X, Z, y, truth = planted(np.random.default_rng(0), 10**5, 1000, 1000, noise)
    result = fit(X, Z, y, rng=0)
    reached = np.sum((np.outer(result.mu, result.nu) - truth) ** 2)

    def needed(settings):
        for count, (mu, nu, passes) in enumerate(islice(alternating_cg(X, Z, y, *settings), 16), 1):
            if np.sum((np.outer(mu, nu) - truth) ** 2) <= reached:
                return passes, count, settings
        return np.inf, 0, settings

    passes, count, settings = min(map(needed, product((1, 2, 4), (1, 2, 3, 5))))
    baseline = "alternating CG, tuned by an oracle"
    race(
        f"`fit`, d = 1,000, N = 10⁵, σ = {noise}",
        partial(fit, X, Z, y, rng=0),
        baseline,
        lambda: list(islice(alternating_cg(X, Z, y, *settings), count)),
    )
    note(f"Passes over the data at σ = {noise}: `fit`, and alternating CG", f"{result.passes:.1f} and {passes:.0f}")


@pytest.mark.parametrize(("rows", "d"), [(2000, 12), (30_000, 150), (10**6, 5)])
def bench_correlated(race, rows, d):
    X, Z, y, _ = planted(np.random.default_rng(0), rows, d, d, 0.1, correlated=True)

    def direct():
        return converged(X, Z, y, np.linalg.svd((X.T * y) @ Z)[2][0])

    race(
        f"`fit`, correlated, d = {d}, N = {rows:,}",
        partial(fit, X, Z, y, rng=0),
        "alternating `lstsq`",
        direct,
        rounds=3,
    )


def bench_reading(race, one_core, tmp_path):
    X, Z, y, _ = planted(np.random.default_rng(0), 50_000, 20, 20, 0.1)
    pd.concat([pd.DataFrame(X).add_prefix("x"), pd.DataFrame(Z).add_prefix("z")], axis=1).assign(y=y).to_csv(
        file := tmp_path / "a.csv"
    )
    race(
        "`read_samples`, a 40 MB CSV",
        partial(read_samples, file),
        "`pandas.read_csv`",
        lambda: pd.read_csv(file).to_numpy(),
    )
