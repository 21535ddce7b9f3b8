"""Runs of several gradient methods on a linear model. The methods step together, on the same batches."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from itercast.algorithms.compiled_chain import CompiledChain, compiled_chain
from itercast.algorithms.gradient_method import GradientMethod
from itercast.model.losses import LOSSES, SQUARED, CompiledLoss, Loss, Softmax
from itercast.model.sampling import RowOrder
from itercast.simulate.rows import gradient_steps
from itercast.support.checks import Array

PICKS = 2**17  # The rows of this many samples are drawn at a time, and an interrupt is noticed between draws.
_RECORDED = 2**20  # The iterates that wait to be measured hold at most about this many numbers.


class LinearModel(NamedTuple):
    """The rows that a linear model is trained on, and its loss."""

    X: Array
    y: Array  # This is a vector for one output. Otherwise it has a second axis, as the loss takes it.
    weights: Array | None
    loss: Loss


class Runs(Protocol):
    """Runs that are under way: one for each trial and each method."""

    def advance(self, picks: Array, sizes: Array, first_step: int, is_recorded: Array) -> Array:
        """Take a step for each batch size, on the rows that `picks` lists end to end for each trial.

        Return the iterates after the recorded steps, over (step, trial, method, coefficient).
        """


def compiled_chains(loss: Loss, methods: Sequence[GradientMethod]) -> list[CompiledChain] | None:
    """Return the methods as compiled code takes them, or None if the loss or a part of a method is a user's own."""
    is_built_in = type(loss) is Softmax or type(loss) in map(type, LOSSES.values())
    chains = [chain for chain in map(compiled_chain, methods) if chain]
    return chains if is_built_in and len(chains) == len(methods) else None


def recorded_iterates(
    model: LinearModel,
    methods: Sequence[GradientMethod],
    theta: Array,
    orders: Sequence[RowOrder],
    recorded: Array,
    stop: Array,
) -> Iterator[Array]:
    """Run each method from θ on each trial's order of rows, up to the last of `recorded`, unless stop[0] gets set.

    Yield the iterates after the steps in `recorded`, a few at a time, over (step, trial, method, coefficient).
    """
    steps = int(recorded[-1])
    runs: Runs
    if chains := compiled_chains(model.loss, methods):
        runs = CompiledRuns(model, chains, [method.learning_rates(steps) for method in methods], theta, len(orders))
    else:
        runs = NumpyRuns(model, [method.for_steps(steps) for method in methods], theta, len(orders))
    if recorded[0] == 0:
        yield np.broadcast_to(theta, (1, len(orders), len(methods), len(theta)))
    most_steps = max(PICKS // methods[0].m // len(orders), 1)
    most_marks = max(_RECORDED // (len(orders) * len(methods) * len(theta)), 1)
    done = 0
    while done < steps and not stop[0]:
        coming = recorded[np.searchsorted(recorded, done, side="right") :][:most_marks]
        end = min(done + most_steps, int(coming[-1]))
        is_recorded = np.zeros(end - done, bool)
        is_recorded[coming[coming <= end] - done - 1] = True
        picks, sizes = zip(*(order.take(end - done) for order in orders), strict=True)
        iterates = runs.advance(np.array(picks), sizes[0], done, is_recorded)
        if len(iterates):
            yield iterates
        done = end


class CompiledRuns:
    """Runs of built-in transforms with a built-in loss, in one compiled loop."""

    def __init__(
        self, model: LinearModel, chains: Sequence[CompiledChain], rates: Sequence[Array], theta: Array, trials: int
    ) -> None:
        X = model.X
        weights = np.empty(0, X.dtype) if model.weights is None else model.weights
        shape = model.loss.shape if isinstance(model.loss, CompiledLoss) else SQUARED.shape
        self._rows = gradient_steps.Rows(X, model.y.reshape(len(X), -1), weights, shape, type(model.loss) is Softmax)
        self._outputs = len(chains) * len(theta) // X.shape[1]
        self._rates = rates
        self._trials = [_stacked(chains, theta.astype(X.dtype)) for _ in range(trials)]

    def advance(self, picks: Array, sizes: Array, first_step: int, is_recorded: Array) -> Array:
        rates = np.array([each[first_step : first_step + len(sizes)] for each in self._rates])
        batches = self._batch(sizes.max()), self._batch(sizes.min())
        shape = len(picks), int(is_recorded.sum()), *self._trials[0].theta.shape
        iterates = np.empty(shape, self._rows.X.dtype)
        for methods, own_picks, own_iterates in zip(self._trials, picks, iterates, strict=True):
            gradient_steps.take_steps(
                self._rows, methods, batches, own_picks, sizes, rates, first_step, is_recorded, own_iterates
            )
        return iterates.swapaxes(0, 1)

    def _batch(self, m: int) -> gradient_steps.Batch:
        X, y, *_ = self._rows
        shapes = (y.shape[1], m), m, (self._outputs, m), m
        return gradient_steps.Batch(*(np.empty(shape, X.dtype) for shape in shapes))


class NumpyRuns:
    """Runs of a user's own loss or update. The gradients of all the methods still come from two matrix products.

    A method that is not vectorised can have only one trial here.
    """

    def __init__(self, model: LinearModel, methods: Sequence[GradientMethod], theta: Array, trials: int) -> None:
        self._model = model
        self._methods = methods
        self._shape = (trials, len(theta)) if methods[0].vectorised else theta.shape
        self._carried = [method.begin(np.broadcast_to(theta, self._shape).copy()) for method in methods]
        self._thetas = np.empty((trials, len(methods), len(theta)), model.X.dtype)

    def advance(self, picks: Array, sizes: Array, first_step: int, is_recorded: Array) -> Array:
        iterates = np.empty((int(is_recorded.sum()), *self._thetas.shape))
        records = iter(iterates)
        for t, rows in enumerate(np.split(picks, np.cumsum(sizes[:-1]), axis=1)):
            gradients = self._gradients(rows)
            for c, method in enumerate(self._methods):
                gradient = gradients[:, c].reshape(self._shape)
                self._carried[c] = method.descend(self._carried[c], gradient, first_step + t)
            if is_recorded[t]:
                record = next(records)
                for c, method in enumerate(self._methods):
                    record[:, c] = method.iterate(self._carried[c])
        return iterates

    def _gradients(self, rows: Array) -> Array:
        """Return the gradient of each trial's batch at each method's θ, over (trial, method, coefficient)."""
        X, y, weights, loss = self._model
        for c, carried in enumerate(self._carried):
            self._thetas[:, c] = carried.theta
        trials, methods, _ = self._thetas.shape
        m = rows.shape[1]
        batch = X[rows]
        outputs = (self._thetas.reshape(trials, -1, X.shape[1]) @ batch.mT).reshape(trials, methods, -1, m)
        targets = y[rows][:, None]
        slopes = loss.gradient(outputs[:, :, 0], targets) if y.ndim == 1 else loss.gradient(outputs.mT, targets).mT
        shares = 1 / m if weights is None else weights[rows][:, None] / m
        gradients: Array = (slopes.reshape(trials, -1, m) * shares) @ batch
        return gradients.reshape(self._thetas.shape)


def _stacked(chains: Sequence[CompiledChain], theta: Array) -> gradient_steps.Methods:
    """Return the methods before their first step, as the compiled loop takes them."""
    lengths = np.array([len(chain.codes) for chain in chains])
    codes = np.zeros((len(chains), lengths.max()), np.int64)
    settings = np.zeros((*codes.shape, chains[0].settings.shape[1]))
    for c, chain in enumerate(chains):
        codes[c, : lengths[c]] = chain.codes
        settings[c, : lengths[c]] = chain.settings
    thetas = np.tile(theta, (len(chains), 1))
    return gradient_steps.Methods(
        codes,
        lengths,
        settings,
        averaging=np.array([chain.average for chain in chains]),
        state=np.zeros((len(chains), max(chain.state_vectors for chain in chains), len(theta)), theta.dtype),
        theta=thetas,
        average=thetas.copy(),
        gradient=np.empty_like(thetas),
    )
