import numpy as np
import pandas as pd
import pytest

from itercast.logs import example_logs, fit_logs
from itercast.schedules import cosine, linear, warmup_stable_decay

CURVATURES = np.arange(1, 401) ** -1.5


def quadratic_log(rates, seed=0, stated=None, every=None):
    """Return a log of the exact mean loss of SGD on a noisy quadratic, with a little jitter.

    It shares no code with the package's recursion, and has another spectrum. `stated` are the rates that it claims.
    """
    errors = np.ones_like(CURVATURES)
    losses = [errors @ CURVATURES]
    for rate in rates:
        errors = (1 - rate * CURVATURES) ** 2 * errors + 0.05 * rate**2 * CURVATURES
        losses.append(errors @ CURVATURES)
    steps = np.arange(0, len(rates) + 1, every or len(rates) // 50)
    jitter = 3e-4 * np.random.default_rng(seed).standard_normal(len(steps))
    logged_rates = np.append(rates if stated is None else stated, 0)[steps]
    return pd.DataFrame({"step": steps, "lr": logged_rates, "val_loss": 2 + np.array(losses)[steps] + jitter})


@pytest.fixture(scope="session")
def train():
    return quadratic_log


@pytest.fixture(scope="session")
def short_runs():
    schedules = {"wsd": warmup_stable_decay(0.2, 20), "cosine": cosine(0.4, 20), "linear": linear(0.8, 20)}
    return {name: quadratic_log(each.rates(1000), seed) for seed, (name, each) in enumerate(schedules.items())}


@pytest.fixture(scope="session")
def model(short_runs):
    return fit_logs(short_runs, weight_decay=0)


@pytest.fixture(scope="session")
def network_model():
    return fit_logs(example_logs(), weight_decay=0.1)
