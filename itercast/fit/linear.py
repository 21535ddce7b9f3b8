"""A trained linear model, as `itercast train` saves it: a regression with one or more outputs, or a classifier."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from itercast.data.arrays import require_finite
from itercast.data.encoding import Columns
from itercast.data.frames import TableLike, as_rows
from itercast.support.checks import Array


@dataclass(frozen=True, eq=False)
class LinearCoefficients:
    """The model whose outputs are x @ weights + intercepts, in the units of the user's columns.

    weights: a row for each column of `x`, and a column for each output.
    outputs: the name of each output. For a classifier, that is the class whose score it is.
    loss: the name of the loss that it was trained with.
    reference: for a logistic model of two classes, the class that its one output gives the log-odds against.
    """

    x: Columns
    weights: Array
    intercepts: Array
    outputs: Sequence[str] = ("y",)
    loss: str = "squared"
    reference: str | None = None

    @property
    def sides(self) -> list[Columns]:
        return [self.x]

    @property
    def classes(self) -> Array | None:
        """Return a classifier's labels, as whole numbers if they all are, or None for any other model."""
        if self.loss != "softmax" and self.reference is None:
            return None
        labels = [*self.outputs] if self.reference is None else [self.reference, *self.outputs]
        are_whole = all(label.removeprefix("-").isdecimal() and str(int(label)) == label for label in labels)
        return np.array([*map(int, labels)]) if are_whole else np.array(labels, object)

    def predict(self, X: TableLike) -> Array:
        """Predict y for new rows: numbers, the likeliest class, or 0 or 1 for each of several logistic outputs."""
        return self._decide(self.scores(X))

    def predict_proba(self, X: TableLike) -> Array:
        """Return the probability of each of the `classes`, or that each of several logistic outputs is 1."""
        if not self._has_probabilities:
            raise ValueError(f"a model trained with the {self.loss} loss gives no probabilities")
        return self._probabilities(self.scores(X))

    def scores(self, X: TableLike) -> Array:
        """Return the linear outputs, with a column for each. The columns of a data frame are matched by name."""
        rows = self.x.encode(as_rows(X))
        if rows.shape[1] != len(self.weights):
            raise ValueError(f"X must have {len(self.weights):,} columns, got {rows.shape[1]:,}")
        with np.errstate(invalid="ignore"):
            scores: Array = rows @ self.weights + self.intercepts
        if not np.isfinite(scores).all():  # A value that is not finite spreads, so the rows are searched only now.
            require_finite("X", rows)
        return scores

    def prediction_table(self, X: TableLike) -> pd.DataFrame:
        """Return a row of predictions for each row of X, with a classifier's probabilities beside them."""
        scores = self.scores(X)
        predicted = self._decide(scores)
        names = ["predicted"] if predicted.ndim == 1 else [f"predicted {name}" for name in self.outputs]
        table = pd.DataFrame(predicted, columns=names)
        if not self._has_probabilities:
            return table
        labels = self.outputs if self.classes is None else self.classes
        return table.join(pd.DataFrame(self._probabilities(scores), columns=[f"P({label})" for label in labels]))

    @property
    def _has_probabilities(self) -> bool:
        return self.loss in ("logistic", "softmax")

    def _probabilities(self, scores: Array) -> Array:
        if self.loss == "softmax":
            return np.asarray(softmax(scores, axis=1))
        return np.asarray(expit(scores if self.reference is None else np.hstack([-scores, scores])))

    def _decide(self, scores: Array) -> Array:
        if (classes := self.classes) is not None:
            return np.asarray(classes[np.argmax(self._probabilities(scores), axis=1)])
        values = (scores > 0).astype(int) if self._has_probabilities else scores
        return values[:, 0] if len(self.outputs) == 1 else values
