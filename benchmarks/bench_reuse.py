"""A data set that is reused: the sampler beside a NumPy loop, and the time that its theory takes."""

import re
import time

import numpy as np
import pytest
from scipy.linalg.lapack import dposv

from itercast import SGD, IndexModel, Problem, ProxLinear, State
from itercast.predictions import predict
from itercast.simulate import simulate

START = State.from_overlap(0.7)
D, N = 300, 1600
MODELS = {"tanh": IndexModel(D, "tanh", sigma=0.3, n=N, shuffle=True), "sensing": Problem(D, 0.3, n=N, shuffle=True)}
RUNS = {
    "SGD, 20 epochs": (SGD(16, 200), 2000),
    "SGD, full batch": (SGD(N, 8), 100),
    "prox-linear, 20 epochs": (ProxLinear(16, 60), 2000),
    "prox-linear, full batch": (ProxLinear(N, 2), 100),
}


def numpy_run(problem, method, steps, every):
    """Make one run in shuffled epochs, and record the training loss and the overlaps after `every` so many steps."""
    rng = np.random.Generator(np.random.SFC64(0))
    sides, m = len(problem.spectra), method.m
    truth = rng.standard_normal((sides, D, 1)) / np.sqrt(D)
    W = 0.7 * truth + 0.7 * rng.standard_normal(truth.shape) / np.sqrt(D)
    X = rng.standard_normal((sides, N, D))

    def model(u):
        if sides == 2:
            return (u[0] * u[1]).ravel(), u[::-1]
        value = np.tanh(u)
        return value.ravel(), 1 - value**2

    y = model(X @ truth)[0] + 0.3 * rng.standard_normal(N)
    records = []
    for t in range(steps):
        if t % (N // m) == 0:
            batches = rng.permutation(N).reshape(-1, m) if m < N else [slice(None)]
        rows = batches[t % (N // m)]
        batch = X[:, rows]
        output, slopes = model(batch @ W)
        residuals = y[rows] - output
        if t % every == 0:
            loss = np.mean((residuals if m == N else y - model(X @ W)[0]) ** 2)
            records.append((loss, W.mT @ W, W.mT @ truth))
        if isinstance(method, SGD):
            W += batch.mT @ (slopes * (residuals[:, None] / (method.lam * m)))
            continue
        J = np.hstack(list(slopes * batch))
        gram = J @ J.T if m < J.shape[1] else J.T @ J
        gram.flat[:: len(gram) + 1] += method.lam * m
        solved = dposv(gram.T, residuals if m < J.shape[1] else residuals @ J, overwrite_a=True)[1]
        W += (solved @ J if m < J.shape[1] else solved).reshape(W.shape)
    return records


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize("model", MODELS)
def test_simulation(race, model, run):
    problem, (method, steps) = MODELS[model], RUNS[run]
    every = steps // 20
    race(
        f"A run on reused samples: {model}, {run}",
        lambda: simulate(problem, method, START, steps, trials=4, keep=range(0, steps + 1, every), workers=1, rng=0),
        "a NumPy loop",
        lambda: numpy_run(problem, method, steps, every),
        per=(4, 1),
        rounds=2,
    )


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize("model", MODELS)
def test_theory(note, model, run):
    problem, (method, steps) = MODELS[model], RUNS[run]
    predict(problem, method, START, 2)
    began = time.process_time()
    theory = predict(problem, method, START, steps, workers=1)
    seconds = time.process_time() - began
    error = re.search(r"standard error of at most ([\d.]+%)", theory.notes)[1]
    note(f"The theory of reused samples: {model}, {run}", f"{seconds:.1f} s, with a standard error of {error}")
