"""Measure how often verdicts are right, on fresh seeds: `python -m tools.calibrate`. The tests run a small version."""

import argparse
from collections import Counter
from functools import partial

import numpy as np
import xarray as xr

from itercast import Problem, ProxLinear, State
from itercast.model.landscape import landscape_of
from itercast.predictions import predict
from itercast.problems.geometry import moved
from itercast.problems.starts import COORDINATES, sq_error
from itercast.simulate import simulate
from itercast.validate import claims, compare, verify
from itercast.validate.claiming import Claim

SETTING = Problem(400, 0.1), ProxLinear(32, 50), State(0.9, 0.5, 1.2, 0.3), 400


def plain_recursion(problem, method, start, steps, slip=""):
    """The recursion as docs/mathematics.md states it, in NumPy, with room for one slip."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    g2, gt2, weight = nodes[:, None] ** 2, nodes[None, :] ** 2, np.outer(weights, weights) / (2 * np.pi)
    m, lam = method.m * (1e12 if slip == "batch" else 1), method.lam
    n, nt, noise = problem.d - 2, problem.d_tilde - 2, problem.sigma if slip == "sigma" else problem.sigma**2
    path, V, Vt = [start.coordinates], 1, 1
    for _ in range(steps):
        a, b, at, bt = path[-1]
        L, Lt = np.hypot(a, b), np.hypot(at, bt)
        c, s, ct, st = a / L, b / L, at / Lt, bt / Lt
        for _ in range(6):
            tau, taut = n / (m * (lam + V)), nt / (m * (lam + Vt))
            D = 1 + taut * L**2 * g2 + tau * Lt**2 * gt2

            def M(i, j, k, D=D):
                return np.sum(weight * g2**i * gt2**j / D**k)

            V, Vt = Lt**2 * M(0, 1, 1), L**2 * M(1, 0, 1)
        V, Vt = (Vt, V) if slip == "swap" else (V, Vt)
        e, Q = c * ct - L * Lt, M(1, 1, 1)
        H = lam + Q * (L**2 + Lt**2)
        k = np.square(
            [e * lam / H, s * ct * lam / (lam + V), c * st * lam / (lam + Vt), np.sqrt((s * st) ** 2 + noise)]
        )
        scale = np.array([m * tau**2 * Lt**2 / n, m * taut**2 * L**2 / nt])
        source = np.array(
            [[M(1, 2, 2), M(0, 2, 2), M(1, 1, 2), M(0, 1, 2)], [M(2, 1, 2), M(1, 1, 2), M(2, 0, 2), M(1, 0, 2)]]
        )
        coupling = source[:, 1:3] * [Lt**2, L**2]
        eta2 = np.linalg.solve(np.eye(2) - scale[:, None] * coupling, scale * (source @ k)) * (slip != "eta")
        mu = moved(a, b, Lt * Q * e / H, V * s * ct / (Lt * (lam + V)), eta2[0])
        path.append((*mu, *moved(at, bt, L * Q * e / H, Vt * c * st / (L * (lam + Vt)), eta2[1])))
    columns = np.transpose(path)
    return xr.Dataset(
        {name: ("step", x) for name, x in zip([*COORDINATES, "sq_error"], [*columns, sq_error(*columns)], strict=True)}
    )


def scaled_lam(factor):
    return lambda problem, method, *rest: predict(problem, ProxLinear(method.m, factor * method.lam), *rest)


WRONG_CURVES = {
    "λ 10% too high": scaled_lam(1.1),
    "λ 10% too low": scaled_lam(0.9),
    "λ 3% too high": scaled_lam(1.03),
    "λ 3% too low": scaled_lam(0.97),
    "η dropped": partial(plain_recursion, slip="eta"),
    "σ for σ²": partial(plain_recursion, slip="sigma"),
    "the infinite-batch update": partial(plain_recursion, slip="batch"),
    "V and Ṽ swapped": partial(plain_recursion, slip="swap"),
}
WRONG_EXPONENTS = {"fluctuations ∝ 1/m": (-1, -1, 1), "fluctuations free of the error": (-1, -0.5, 0)}


def wrong_fluctuations(name, seed):
    scale, d = claims()["fluctuation-scale"], int(np.random.default_rng(seed).integers(130, 500))
    return Claim(name, name, name, partial(scale.look, claimed=WRONG_EXPONENTS[name], d=d), scale.first_trials).check(
        seed
    )


def random_setting(rng, least_d, most_batch, least_batch=0.0):
    """A setting in the proven range, with an overlap of 0.5 or more, long enough for up to twelve e-foldings."""

    def log_uniform(low, high):
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    d = int(log_uniform(least_d, 5 * least_d))
    problem = Problem(d, rng.choice([0, log_uniform(0.01, 1)]), rng.choice([d, int(log_uniform(least_d, 5 * least_d))]))
    smaller = min(problem.d, problem.d_tilde)
    m = round(log_uniform(max(1, least_batch * smaller), most_batch * smaller))
    lam = landscape_of(problem).least_proximal_lam(m) * log_uniform(1, 20)
    sides = [(log_uniform(0.8, 1.25), rng.uniform(0, np.pi / 3)) for _ in range(2)]
    start = State(*(norm * f(angle) for norm, angle in sides for f in (np.cos, np.sin)))
    steps = int(np.ceil(rng.uniform(0.3, 1) * (6 * lam + 30 * problem.d_max / m)))
    return problem, ProxLinear(m, lam), start, steps


def falling_setting(seed, name=""):
    """A random setting in which the error falls by a factor of e or more. NumPy's recursion gets a short one."""
    rng, plain = np.random.default_rng(seed), isinstance(WRONG_CURVES.get(name), partial)
    while True:
        problem, _, start, _ = setting = random_setting(rng, 100, 1, 0.05 if plain else 0)
        if predict(*setting).sq_error.min() < start.sq_error / np.e and (problem.sigma or name != "σ for σ²"):
            return setting


def verdict_on(name, seed):
    """Of the wrong curve of this name, or with no name of the right one."""
    setting = falling_setting(seed, name)
    return compare(*setting, theory=WRONG_CURVES[name](*setting) if name else None, rng=seed)


def coverage(seed, least_batch=0.0, most_batch=0.25):
    """The 90% band's share of 4,000 runs at 100 samples, midway and at the end. At σ = 0, that is at 1e-6."""
    problem, method, start, steps = random_setting(np.random.default_rng(seed), 200, most_batch, least_batch)
    if problem.sigma == 0:
        steps = int(np.argmax(predict(problem, method, start, 20 * steps).sq_error.values < 1e-6))
    kept = sorted({-(-100 // method.m), steps // 2, steps})
    theory = predict(problem, method, start, steps, band=0.9).sel(step=kept)
    errors = simulate(problem, method, start, steps, trials=4000, keep=kept, rng=seed).sq_error
    return ((theory.sq_error_low <= errors) & (errors <= theory.sq_error_high)).mean("trial").values


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["right", "wrong", "bands", "claims"])
    parser.add_argument("--seed", type=int, default=int(np.random.default_rng().integers(10**9)))
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + 1000)
    print("first seed:", options.seed)

    def tally(name, check, count):
        verdicts = {seed: check(seed).status.value for seed in seeds[:count]}
        counts = Counter(verdicts.values())
        rare = {seed: status for seed, status in verdicts.items() if counts[status] < 10}
        print(f"{name}:", dict(counts), rare, flush=True)

    if "right" in options.parts:
        tally("the right theory", partial(verdict_on, ""), 1000)
    if "wrong" in options.parts:
        for name, curve in WRONG_CURVES.items():
            tally(name, partial(verdict_on, name), 100 if isinstance(curve, partial) else 500)
        for name in WRONG_EXPONENTS:
            tally(name, partial(wrong_fluctuations, name), 100)
    if "bands" in options.parts:
        for low, high, count in ((0, 0.25, 24), (0.25, 0.5, 6), (0.5, 1, 6), (1, 1, 6)):
            shares = np.concatenate([coverage(seed, low, high) for seed in seeds[:count]])
            print(
                f"90% band, m/d from {low} to {high}, {count} settings: {shares.min():.1%} to {shares.max():.1%}",
                flush=True,
            )
    if "claims" in options.parts:
        verdicts = [verdict for seed in seeds[:10] for verdict in verify(rng=seed)]
        print(
            "claims:", dict(Counter(each.status.value for each in verdicts)), *(each for each in verdicts if not each)
        )


if __name__ == "__main__":
    main()
