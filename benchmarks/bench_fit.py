from functools import partial
from itertools import islice, product

import numpy as np
import pandas as pd
import pytest

from benchmarks.conftest import seconds
from benchmarks.least_squares import alternating, alternating_cg, converged, planted
from benchmarks.loops import numpy_stream
from itercast.data import read_samples
from itercast.fit import StreamingFit, fit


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


def direct(X, Z, y):
    return converged(X, Z, y, np.linalg.svd((X.T * y) @ Z)[2][0])


@pytest.mark.parametrize(("rows", "d"), [(2000, 12), (20_000, 8), (10**5, 20), (30_000, 150), (10**6, 5)])
def bench_correlated(race, rows, d):
    X, Z, y, _ = planted(np.random.default_rng(0), rows, d, d, 0.1, correlated=True)
    race(
        f"`fit`, correlated, d = {d}, N = {rows:,}",
        partial(fit, X, Z, y, rng=0),
        "alternating `lstsq`",
        partial(direct, X, Z, y),
        rounds=3,
    )


def bench_rank_four(race, note):
    """Each baseline gets its best settings, and a free stop within 5% of the error that it converges to."""
    rng = np.random.default_rng(0)
    X, Z = rng.standard_normal((2, 200_000, 200))
    U, V = (np.linalg.qr(rng.standard_normal((200, 4))).Q for _ in range(2))
    truth = U * [1, 0.7, 0.5, 0.3] @ V.T
    y = np.einsum("ij,ij->i", X @ truth, Z) + 0.1 * rng.standard_normal(len(X))

    def errors(cg_steps, sweeps):
        return np.array([np.sum((each - truth) ** 2) for each in islice(alternating(X, Z, y, 4, cg_steps), sweeps)])

    tried = {cg_steps: errors(cg_steps, 12) for cg_steps in (None, 1, 2, 3)}
    least = min(each[-1] for each in tried.values())
    needed = {
        cg_steps: 1 + np.argmax(each < 1.05 * least) for cg_steps, each in tried.items() if each[-1] < 1.05 * least
    }
    best = min(needed.keys() - {None}, key=lambda cg_steps: cg_steps * needed[cg_steps])
    what, ours = "`fit`, rank 4, d = 200, N = 200,000", partial(fit, X, Z, y, rank=4, rng=0)
    note(f"{what}: its error over that of least squares", f"{np.sum((ours().matrix - truth) ** 2) / least:.3f}")
    direct_time = seconds(partial(errors, None, needed[None]))
    note(f"{what}: alternating least squares by Cholesky's method", f"{direct_time:.1f} s")
    race(what, ours, "alternating CG, tuned by an oracle", partial(errors, best, needed[best]), rounds=3)


def bench_data_frames(race):
    X, Z, y, _ = planted(np.random.default_rng(0), 50_000, 60, 60, 0.1, correlated=True)
    frames = pd.DataFrame(X), pd.DataFrame(Z)
    X, Z = (frame.to_numpy() for frame in frames)
    race(
        "`fit`, data frames, d = 60, N = 50,000",
        partial(fit, *frames, y, rng=0),
        "alternating `lstsq`",
        partial(direct, X, Z, y),
        rounds=3,
    )


@pytest.mark.parametrize(("rows", "d", "size"), [(10**5, 20, 100), (20_000, 20, 1), (200_000, 300, 256)])
def bench_stream(race, rows, d, size):
    data = planted(np.random.default_rng(0), rows, d, d, 0.1)[:3]

    def ours():
        stream = StreamingFit(rng=0)
        for first in range(0, rows, size):
            stream.update(*(part[first : first + size] for part in data))
        return stream.result()

    what = f"`StreamingFit`, d = {d}, N = {rows:,}, {size} at a time"
    race(what, ours, "NumPy loop, given its λ", partial(numpy_stream, *data, min(size, 32)), rounds=3)


def bench_new_rows(race):
    X, Z, y, _ = planted(np.random.default_rng(0), 10**5, 100, 100, 0.1)
    result = fit(X, Z, y, rng=0)
    race(
        "`Fit.predict`, d = 100, N = 10⁵",
        partial(result.predict, X, Z),
        "the two products",
        lambda: (X @ result.mu) * (Z @ result.nu),
    )


@pytest.mark.parametrize(("rows", "d"), [(50_000, 20), (2000, 500), (200, 3)])
def bench_reading(race, tmp_path, rows, d):
    """Both may use every core."""
    (X, Z, y, _), file = planted(np.random.default_rng(0), rows, d, d, 0.1), tmp_path / "data.csv"
    pd.concat([pd.DataFrame(X).add_prefix("x"), pd.DataFrame(Z).add_prefix("z")], axis=1).assign(y=y).to_csv(file)

    def plain():
        table = pd.read_csv(file)
        return [table.filter(regex=f"^{name}").to_numpy() for name in "xzy"]

    what = f"`read_samples`, a CSV of {rows:,} × {2 * d + 1:,}"
    race(what, partial(read_samples, file), "`pandas.read_csv`", plain, rounds=9)
