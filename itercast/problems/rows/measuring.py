"""The quantities of a model on a user's rows, for many iterates at once."""

import numpy as np

from itercast.model.losses import Softmax
from itercast.model.problem import SQ_ERROR, Quantity
from itercast.problems.rows.table import Rows, Table
from itercast.problems.rows.targets import Targets
from itercast.support.checks import Array

TRAIN_LOSS = Quantity("train_loss", "training loss")
VALIDATION_LOSS = Quantity("validation_loss", "validation loss")
VALIDATION_ACCURACY = Quantity("validation_accuracy", "validation accuracy", "linear", maximise=True)
_OUTPUTS = 2**16  # This many outputs stay in the processor's cache while their losses are computed.
_FEWEST_ROWS = 256


def measured(table: Table, theta: Array, with_sq_error: bool) -> dict[str, Array]:
    """Return the quantities by name. θ may have any leading axes, and each quantity has those."""
    flat = theta.reshape(-1, theta.shape[-1])
    if len(table.training.sides) > 1:
        values = _of_bilinear_model(table, flat)
    elif with_sq_error:
        moments = table.moments()
        sq_error = (flat @ moments.basis - moments.solution) ** 2 @ moments.h
        values = {SQ_ERROR.name: sq_error, TRAIN_LOSS.name: sq_error + table.least_loss}
    else:
        values = {TRAIN_LOSS.name: mean_scores(table.training, table.targets, flat, with_accuracy=False)[0]}
    if table.validation:
        scores = mean_scores(table.validation, table.targets, flat, table.targets.is_classification)
        values |= dict(zip((VALIDATION_LOSS.name, VALIDATION_ACCURACY.name), scores, strict=False))
    return {name: value.reshape(theta.shape[:-1])[()] for name, value in values.items()}


def mean_scores(rows: Rows, targets: Targets, thetas: Array, with_accuracy: bool) -> Array:
    """Return a linear model's mean loss at each θ, on PyTorch's scale, and in a second row its accuracy if wanted."""
    (X,), y, weights = rows
    matrices = thetas.astype(X.dtype, copy=False).reshape(len(thetas), targets.outputs, -1)
    totals = np.zeros((1 + with_accuracy, len(thetas)))
    for some in _parts(len(thetas), max(_OUTPUTS // (_FEWEST_ROWS * targets.outputs), 1)):
        stacked = matrices[some].reshape(-1, X.shape[1])
        for part in _parts(len(X), max(_OUTPUTS // len(stacked), _FEWEST_ROWS)):
            # The rows stay next to each other in memory, since NumPy is slow along a short axis such as the classes.
            outputs = (stacked @ X[part].T).reshape(len(matrices[some]), targets.outputs, -1)
            scores = _scores(targets, outputs[:, 0] if y.ndim == 1 else outputs.mT, y[part], with_accuracy)
            for total, score in zip(totals, scores, strict=True):
                by_row = score if y.ndim == 1 else score.sum(axis=-1)
                total[some] += (by_row if weights is None else by_row * weights[part]).sum(axis=-1, dtype=float)
    totals[0] *= targets.reported_scale
    totals[1:] = np.where(np.isfinite(totals[0]), totals[1:] / len(targets.names), np.nan)
    return totals / len(X)


def _scores(targets: Targets, outputs: Array, y: Array, with_accuracy: bool) -> list[Array]:
    """Return each sample's loss and, if it is wanted, whether its label is predicted."""
    losses = targets.loss.value(outputs, y)
    if not with_accuracy:
        return [losses]
    predicted = outputs.argmax(axis=-1, keepdims=True) if isinstance(targets.loss, Softmax) else outputs > 0
    return [losses, predicted == np.maximum(y, 0)]


def _of_bilinear_model(table: Table, thetas: Array) -> dict[str, Array]:
    """Return the mean squared differences of the model's output from the solution's, and from y."""
    X, Z = table.training.sides
    references = {SQ_ERROR.name: table.fitted, TRAIN_LOSS.name: table.y}
    values = {name: np.empty(len(thetas)) for name in references}
    for some in _parts(len(thetas), max(16 * _OUTPUTS // len(X), 1)):
        outputs = (thetas[some, : X.shape[1]] @ X.T) * (thetas[some, X.shape[1] :] @ Z.T)
        for name, reference in references.items():
            misfit = outputs - reference
            values[name][some] = np.vecdot(misfit, misfit) / len(X)
    return values


def _parts(count: int, size: int) -> list[slice]:
    return [slice(first, first + size) for first in range(0, count, size)]
