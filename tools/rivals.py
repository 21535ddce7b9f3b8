"""The usual ways to train a linear head in PyTorch or scikit-learn, for `tools.compare_training` to measure against."""

import time
import warnings
from functools import partial

import numpy as np
import optuna
import torch
from prodigyopt import Prodigy
from schedulefree import AdamWScheduleFree
from sklearn.linear_model import HuberRegressor, LogisticRegressionCV, RidgeCV
from sklearn.model_selection import GridSearchCV
from torch import nn
from torch.optim.lr_scheduler import CosineAnnealingLR, LambdaLR
from torch.utils.data import DataLoader, TensorDataset

LOSSES = {
    "squared": nn.MSELoss(),
    "huber": nn.HuberLoss(),
    "logistic": nn.BCEWithLogitsLoss(),
    "softmax": nn.CrossEntropyLoss(),
}
FRESH_SEEDS = range(1000, 1020)
_SHAPES = {
    "constant": lambda progress: 1.0,
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + np.cos(np.pi * progress)) / 2,
    "warmup_stable_decay": lambda progress: min(1.0, 5 * (1 - progress)),
}


def train(head, make_optimizer, seed, with_loader=True, from_zero=True):
    """Train in an ordinary loop, and return the validation loss.

    `make_optimizer(parameters)` returns the optimizer and its scheduler, which may be None. Without the loader, the
    batches are sliced from a permutation, which has the same law and is quicker.
    """
    torch.manual_seed(seed)
    inputs, targets = torch.tensor(head.X), _targets(head, head.y)
    model = nn.Linear(inputs.shape[1], head.outputs, bias=False)
    if from_zero:
        nn.init.zeros_(model.weight)
    optimizer, scheduler = make_optimizer(model.parameters())
    loss = LOSSES[head.job.loss]
    loader = DataLoader(TensorDataset(inputs, targets), batch_size=head.job.m, shuffle=True)
    for _ in range(head.job.epochs):
        for batch, labels in loader if with_loader else _sliced(inputs, targets, head.job.m):
            optimizer.zero_grad()
            loss(model(batch), labels).backward()
            optimizer.step()
            if scheduler:
                scheduler.step()
    if isinstance(optimizer, AdamWScheduleFree):
        optimizer.eval()
    with torch.no_grad():
        return _validation_loss(head, model(torch.tensor(head.X_valid)))


def optuna_search(head):
    """Give Optuna 30 runs of AdamW over the rate, the decay and the schedule's shape, and run its choice afresh."""

    def objective(trial):
        rate = trial.suggest_float("rate", 1e-4, 1, log=True)
        decay = trial.suggest_float("decay", 1e-4, 100, log=True)
        shape = trial.suggest_categorical("shape", list(_SHAPES))
        return np.fmin(train(head, partial(_adamw, head.steps, rate, decay, shape), trial.number), 1e30)

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    began = time.process_time()
    study.optimize(objective, n_trials=30)
    seconds = time.process_time() - began
    chosen = partial(_adamw, head.steps, *(study.best_params[name] for name in ("rate", "decay", "shape")))
    began = time.process_time()
    losses = [train(head, chosen, seed, with_loader=False) for seed in FRESH_SEEDS]
    without_loader = 30 * (time.process_time() - began) / len(losses)
    return {"losses": losses, "seconds": seconds, "seconds without loader": without_loader, **study.best_params}


def prodigy(head):
    """Run Prodigy with its defaults and a cosine schedule."""

    def make(parameters):
        optimizer = Prodigy(parameters, lr=1.0)
        return optimizer, CosineAnnealingLR(optimizer, head.steps)

    return _single_runs(head, make)


def schedule_free(head):
    """Run schedule-free AdamW with its defaults."""

    def make(parameters):
        optimizer = AdamWScheduleFree(parameters)
        optimizer.train()
        return optimizer, None

    return _single_runs(head, make)


def scikit_learn(head):
    """Solve the penalised problem, with its penalty chosen by cross-validation on the training rows."""
    model = {
        "squared": RidgeCV(np.logspace(-4, 4, 17)),
        "huber": GridSearchCV(HuberRegressor(), {"alpha": np.logspace(-2, 4, 7)}),
    }.get(head.job.loss, LogisticRegressionCV(cv=3, scoring="neg_log_loss"))
    began = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        model.fit(head.X[:, :-1], head.y)
    seconds = time.process_time() - began
    output = getattr(model, "decision_function", model.predict)(head.X_valid[:, :-1])
    output = torch.tensor(output, dtype=torch.float32).reshape(len(output), -1)
    return {"losses": [_validation_loss(head, output)], "seconds": seconds}


RIVALS = {"Optuna": optuna_search, "Prodigy": prodigy, "schedule-free": schedule_free, "scikit-learn": scikit_learn}


def _adamw(steps, rate, decay, shape, parameters):
    optimizer = torch.optim.AdamW(parameters, rate, weight_decay=decay)
    return optimizer, LambdaLR(optimizer, lambda step: _SHAPES[shape](step / steps))


def _single_runs(head, make_optimizer):
    began = time.process_time()
    losses = [train(head, make_optimizer, seed) for seed in FRESH_SEEDS[:3]]
    return {"losses": losses, "seconds": (time.process_time() - began) / len(losses)}


def _sliced(inputs, targets, m):
    return ((inputs[rows], targets[rows]) for rows in torch.randperm(len(inputs)).split(m))


def _targets(head, y):
    return torch.tensor(y) if head.job.loss == "softmax" else torch.tensor(y, dtype=torch.float32).reshape(len(y), -1)


def _validation_loss(head, output):
    return LOSSES[head.job.loss](output, _targets(head, head.y_valid)).item()
