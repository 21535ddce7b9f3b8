"""Spectra, real rows and other models, each beside the plainest NumPy that does the same."""

from functools import partial

import numpy as np
import optuna
import pytest
from scipy.linalg.lapack import dposv
from scipy.special import erf
from sklearn.linear_model import SGDRegressor

from benchmarks.conftest import seconds
from itercast import SGD, DataProblem, IndexModel, PowerLaw, Problem, ProxLinear, State
from itercast.model.landscape import landscape_of
from itercast.predictions import predict
from itercast.simulate import simulate
from itercast.tune import tune
from tools import calibrate_rows, tables

START = State.from_overlap(0.8)
LINKS = {
    "identity": lambda u: (u, np.ones_like(u)),
    "square": lambda u: (u * u, 2 * u),
    "tanh": lambda u: (value := np.tanh(u), 1 - value**2),
    "erf": lambda u: (erf(u), 2 / np.sqrt(np.pi) * np.exp(-u * u)),
    "relu": lambda u: (np.maximum(u, 0), 1.0 * (u > 0)),
}
MODELS = {name: partial(IndexModel, link=name, sigma=0.1) for name in LINKS} | {
    "two erf units": partial(IndexModel, link="erf", sigma=0.1, units=2),
    "rank two": partial(Problem, sigma=0.1, rank=2),
}


def numpy_run(problem, method, steps):
    """One run with the squared loss, on NumPy's fastest generator."""
    rng, m, k, d = np.random.Generator(np.random.SFC64(0)), method.m, problem.widths[0], problem.d
    roots, views = problem.spectra[0].roots, len(problem.spectra)
    truth = rng.standard_normal((views, d, k)) / np.sqrt(d)
    W = 0.8 * truth + 0.6 * rng.standard_normal(truth.shape) / np.sqrt(d)

    def model(u):
        value, slope = (u[0] * u[1], u[::-1]) if views == 2 else LINKS[problem.link.name](u)
        return value.reshape(m, k).sum(axis=1), slope

    for _ in range(steps):
        X = rng.standard_normal((views, m, d))
        if not problem.is_flat:
            X *= roots
        output, slope = model(X @ W)
        v = (model(X @ truth)[0] + 0.1 * rng.standard_normal(m) - output) / (method.lam * m)
        if isinstance(method, ProxLinear):
            K = sum((rows @ rows.T) * (phi @ phi.T) for rows, phi in zip(X, slope, strict=True)) / (method.lam * m)
            v = dposv(K + np.eye(m), v)[1]
        W += X.mT @ (slope * v[:, None])


def numpy_recursion(d, m, lam, sigma, steps):
    """The rank-one recursion on 1/j, with both sides as rows, and three sweeps for V from its last value."""
    s = PowerLaw(1).eigenvalues(d)
    t2, n = s / s.sum(), 1 - 2 / d
    a, b, V = np.tile(0.8 * t2, (2, 1)), np.tile(t2, (2, 1)), np.ones(2)
    nodes, weights = np.polynomial.hermite_e.hermegauss(24)
    g2, weight = (
        np.array(np.meshgrid(nodes**2, nodes**2)).reshape(2, -1),
        np.outer(weights, weights).ravel() / 2 / np.pi,
    )
    for _ in range(steps):
        L = np.sqrt(b.sum(axis=1))
        c, Lt = a.sum(axis=1) / L, L[::-1]
        sine = np.sqrt(1 - c**2)
        for _ in range(3):
            r = s / (lam + s * V[:, None])
            w = weight / (1 + (n * r.sum(axis=1) / m * Lt**2) @ g2)
            V = Lt**2 * (g2 @ w)
        Q, w2, star = g2.prod(axis=0) @ w, w * w / weight, V * c[::-1] / Lt
        ra, rb = (r * a).sum(axis=1), (r * b).sum(axis=1)
        base, slope = np.array([star * (ra - c * rb / L) / L, rb * Lt * Q / L**2]) / (1 - V * rb / L**2)
        k0 = (c.prod() - L.prod() - Lt @ base) / (1 + Lt @ slope)
        du = base + slope * k0
        f, g = r * ((Lt * Q * k0 + V * du - star * c) / L)[:, None], r * star[:, None]
        dw = ((f * a + g * t2).sum(axis=1) - c * du) / sine
        rest = (f * f * b + 2 * f * g * a + g * g * t2).sum(axis=1) - du**2 - dw**2
        M = Lt[:, None] ** 2 * (g2 * w2) @ g2.T
        left = (sine * c[::-1] - Lt * dw) ** 2 + rest * Lt**2
        source = Lt**2 * ((g2 * w2) @ (k0**2 * g2.prod(axis=0) + sine.prod() ** 2 + sigma**2)) + M @ left
        Z = np.linalg.solve(np.eye(2) - M * (Lt**2 * n * (r * r).sum(axis=1) / m), source)
        b = (1 + f) ** 2 * b + 2 * (1 + f) * g * a + g * g * t2 + n * r * r * Z[:, None] / m
        a = (1 + f) * a + g * t2
    return b.sum(axis=1).prod() - 2 * a.sum(axis=1).prod() + 1


def safe(kind, problem, m):
    return kind.of(m).scheduled(2 * max(landscape_of(problem).rule_of_thumb_lam(m), kind.of(m).least_lam(problem)))


def race_sampler(race, what, problem, method, trials, their_steps=200):
    ours = partial(simulate, problem, method, START, 100, trials=trials, rng=0, workers=1)
    race(what, ours, "NumPy loop", partial(numpy_run, problem, method, their_steps), (100 * trials, their_steps), 3)


@pytest.mark.parametrize(
    ("d", "method"), [(200, SGD(32, 150)), (200, ProxLinear(32, 10)), (2000, ProxLinear(64, 50))], ids=str
)
def bench_a_spectrum(race, d, method):
    race_sampler(
        race, f"`simulate`, 1/j, d = {d:,}, {method}", Problem(d, 0.1, spectrum=1), method, 64 if d < 1000 else 16
    )


def bench_predicting_on_a_spectrum(race):
    def call(d):
        return partial(predict, Problem(d, 0.1, spectrum=1), ProxLinear(32, max(d / 20, 10)), START, 1000)

    theirs = partial(numpy_recursion, 200, 32, 10, 0.1, 1000)
    assert theirs() == pytest.approx(float(call(200)().sq_error[-1]), rel=0.01)
    race("`predict`, 1/j, d = 200", call(200), "the same in NumPy", theirs, (1000, 1000))
    race("`predict`, 1/j, d = 10⁶", call(10**6), "d = 10³", call(1000), (1000, 1000))


@pytest.mark.parametrize("kind", [SGD, ProxLinear])
@pytest.mark.parametrize("name", MODELS)
def bench_a_flat_model(race, name, kind):
    problem = MODELS[name](200)
    method = safe(kind, problem, 32)
    race_sampler(race, f"`simulate`, {name}, {kind.title}", problem, method, 256)
    steps = 1000 if problem.widths == (1, 1) else 100
    ours, theirs = partial(predict, problem, method, START, steps), partial(numpy_run, problem, method, 200)
    race(f"`predict`, {name}, {kind.title}", ours, "one NumPy run", theirs, (steps, 200), 3)


@pytest.mark.parametrize("kind", [SGD, ProxLinear])
def bench_large_d_and_other_losses(race, note, kind):
    def call(d):
        problem = MODELS["square"](d)
        return partial(simulate, problem, safe(kind, problem, 32), START, 100, trials=256, rng=0, workers=1)

    race(f"`simulate`, square, {kind.title}, d = 10⁶", call(10**6), "d = 200", call(200), (25_600, 25_600))
    for loss in ("huber", "absolute", "logistic"):
        problem = IndexModel(200, "identity" if loss == "logistic" else "square", loss, 0.1)
        time = min(seconds(partial(predict, problem, safe(kind, problem, 32), START, 100)) for _ in range(2))
        note(f"`predict`, one unit, {loss} loss, {kind.title}", f"{time * 1e4:,.0f} µs a step")


@pytest.mark.parametrize("kind", [SGD, ProxLinear])
@pytest.mark.parametrize("name", ["phase retrieval", "logistic regression"])
def bench_tuning_a_model(race, note, name, kind):
    problem = IndexModel(1000, "square", sigma=0.1) if name == "phase retrieval" else IndexModel(1000, loss="logistic")
    usual, bend = safe(kind, problem, 64).lam / 2, problem.curvature.mean

    def schedule(trial):
        first, slope = trial.suggest_float("first", 0.2, 20, log=True), trial.suggest_float("slope", 0.1, 10, log=True)
        return usual * first + bend * slope * np.maximum(np.arange(1000) - trial.suggest_int("after", 0, 1000), 0)

    def final(lam, **options):
        runs = simulate(problem, kind(64, lam), START, 1000, keep=[1000], workers=1, **options)
        return min(float(runs.sq_error.mean()), 1e300)

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    search = partial(study.optimize, lambda x: np.log(final(schedule(x), trials=1, engine="dense", rng=x.number)), 50)
    plans = []
    what = f"{name}, {kind.title}"
    race(
        f"`tune`, {what}",
        lambda: plans.append(tune(problem, START, m=64, steps=1000, method=kind)),
        "Optuna, 50 dense runs",
        search,
        rounds=1,
    )
    ours, theirs = (final(lam, trials=200, rng=1) for lam in (plans[0].method.lam, schedule(study.best_trial)))
    note(f"The plan's error over Optuna's, {what}", f"{ours / theirs:.2f}")


@pytest.mark.parametrize("name", ["randhie", "diabetes", "digits", "ames"])
def bench_rows(race, name):
    X, y = tables.table(name)
    problem = calibrate_rows.problem_of(name, standardise=True)
    (A, _), rate = problem.table.samples, landscape_of(problem).stability_limit(1, 0) / 4
    options = {"penalty": None, "fit_intercept": False, "learning_rate": "constant", "eta0": rate, "tol": None}
    epochs = 10**6 // len(y)
    steps = epochs * len(y)
    ours = partial(simulate, problem, SGD(1, 1 / rate), None, steps, trials=1, keep=[steps], rng=0)
    race(
        f"`simulate`, {name}, m = 1",
        ours,
        "`SGDRegressor`",
        lambda: SGDRegressor(max_iter=epochs, **options).fit(A, y),
        (steps, steps),
        3,
    )

    def plan():
        return tune(DataProblem(X, y, intercept=True, standardise=True), m=16, samples=10**6, method=SGD)

    grid = partial(calibrate_rows.best_of_grid, problem, 0, 10**6 // 16, workers=1)
    race(f"`tune`, {name}, 10⁶ samples", plan, "a 27-point grid, 12 runs each", grid, rounds=1)
