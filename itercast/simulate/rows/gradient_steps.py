"""Compiled steps of several gradient methods on a linear model, all on the same batches.

Each method has its own weight matrix, with one row for each output. Stacked, they give all the outputs on a batch in
one matrix product, and all the gradients in another. The arithmetic has the precision of the table.
"""

from typing import NamedTuple

import numpy as np

from itercast.algorithms.compiled_chain import CompiledChain, descend
from itercast.compiled import inline, inner, kernel
from itercast.compiled.elementary import exp, sigmoid
from itercast.compiled.products import combine_rows, multiply_by_rows
from itercast.model.losses import LossShape
from itercast.support.checks import Array


class Rows(NamedTuple):
    """The training rows and their loss."""

    X: Array
    y: Array  # This has a column for each output, or one column of class numbers for the softmax loss.
    weights: Array  # This is empty if the rows count alike.
    loss: LossShape
    is_softmax: bool


class Methods(NamedTuple):
    """The methods' compiled chains, and their state. Each array has a first axis of methods."""

    codes: Array
    lengths: Array  # This is the number of transforms in each chain.
    settings: Array
    averaging: Array
    state: Array
    theta: Array
    average: Array
    gradient: Array


class Batch(NamedTuple):
    """Memory for the batches of one size. The samples lie along the last axis."""

    y: Array
    weights: Array  # These sum to 1 on average.
    outputs: Array  # This has a row for each output of each method. The loss's derivatives then overwrite it.
    scratch: Array


@kernel
def take_steps(
    rows: Rows,
    methods: Methods,
    batches: tuple[Batch, Batch],
    picks: Array,
    sizes: Array,
    rates: Array,
    first_step: int,
    is_recorded: Array,
    iterates: Array,
) -> None:
    """Take one step for each batch size in `sizes`, on the rows that `picks` lists end to end.

    `batches` has memory for a full batch and for an epoch's last one. `rates` has a row for each method. After each
    step that `is_recorded`, the methods' iterates go into the next row of `iterates`.
    """
    shape = len(batches[0].outputs), rows.X.shape[1]
    matrices = methods.theta.reshape(shape)
    gradients = methods.gradient.reshape(shape)
    taken = 0
    recorded = 0
    for t in range(len(sizes)):
        batch = batches[0] if sizes[t] == len(batches[0].weights) else batches[1]
        _compute_gradients(rows, picks[taken : taken + sizes[t]], batch, matrices, gradients, len(methods.theta))
        taken += sizes[t]
        for c in range(len(methods.theta)):
            codes = methods.codes[c, : methods.lengths[c]]
            chain = CompiledChain(codes, methods.settings[c], methods.averaging[c], methods.state.shape[1])
            theta = methods.theta[c]
            descend(
                chain, methods.gradient[c], theta, methods.average[c], methods.state[c], rates[c, t], first_step + t
            )
            if is_recorded[t]:
                _copy(methods.average[c] if chain.average else theta, iterates[recorded, c])
        recorded += is_recorded[t]


@inline
def _compute_gradients(rows: Rows, picks: Array, batch: Batch, matrices: Array, gradients: Array, count: int) -> None:
    """Fill `gradients` with the gradient of the batch's mean loss at each of `count` stacked weight matrices."""
    m = len(picks)
    for i in range(m):
        batch.weights[i] = (rows.weights[picks[i]] if len(rows.weights) else 1.0) * (1 / m)
        for k in range(len(batch.y)):
            batch.y[k, i] = rows.y[picks[i], k]
    multiply_by_rows(matrices, rows.X, picks, batch.outputs)
    if rows.is_softmax:
        _softmax_slopes(batch, len(matrices) // count)
    else:
        _separate_slopes(batch, rows.loss)
    combine_rows(gradients, rows.X, picks, batch.outputs)


@inline
def _separate_slopes(batch: Batch, loss: LossShape) -> None:
    """Replace each output by the mean loss's derivative in it, for a loss that treats each output alone."""
    for k in range(len(batch.outputs)):
        outputs = batch.outputs[k]
        y = batch.y[k % len(batch.y)]
        if loss.logistic:
            for i in range(len(y)):
                outputs[i] = (sigmoid(outputs[i]) - (y[i] > 0)) * batch.weights[i]
        elif loss.softness:
            cap = outputs.dtype.type(loss.cap)
            for i in range(len(y)):
                outputs[i] = np.minimum(np.maximum(outputs[i] - y[i], -cap), cap) * batch.weights[i]
        else:
            for i in range(len(y)):
                outputs[i] = np.sign(outputs[i] - y[i]) * batch.weights[i]


@inner
def _softmax_slopes(batch: Batch, classes: int) -> None:
    """Replace each output by the mean softmax loss's derivative in it: the class's probability less its indicator."""
    outputs = batch.outputs
    m = outputs.shape[1]
    largest = totals = batch.scratch
    for first in range(0, len(outputs), classes):
        _copy(outputs[first], largest)
        for k in range(first + 1, first + classes):
            for i in range(m):
                largest[i] = max(largest[i], outputs[k, i])
        for k in range(first, first + classes):
            for i in range(m):
                outputs[k, i] -= largest[i]
    flat = outputs.reshape(outputs.size)
    for i in range(len(flat)):
        flat[i] = exp(flat[i])
    for first in range(0, len(outputs), classes):
        _copy(outputs[first], totals)
        for k in range(first + 1, first + classes):
            for i in range(m):
                totals[i] += outputs[k, i]
        for i in range(m):
            totals[i] = batch.weights[i] / totals[i]
        for k in range(first, first + classes):
            for i in range(m):
                outputs[k, i] *= totals[i]
        for i in range(m):
            outputs[first + int(batch.y[0, i]), i] -= batch.weights[i]


@inline
def _copy(source: Array, target: Array) -> None:
    for j in range(len(source)):
        target[j] = source[j]
