"""Engines hold θ in the eigenbasis of the features' covariance, but a method such as Adam acts on given coordinates."""

from dataclasses import dataclass, field

import numpy as np

from itercast.algorithms.compiled_chain import ADAM, SIGN, compiled_chain
from itercast.algorithms.gradient_method import GradientMethod
from itercast.algorithms.transforms import TransformState
from itercast.model import AbstractProblem, Method
from itercast.model.pairs import defining_class
from itercast.problems.gaussian import GaussianProblem
from itercast.support.checks import Array


@dataclass(frozen=True, eq=False, repr=False)
class _InGivenCoordinates(GradientMethod):
    """A method whose `init` and `update` see θ and the gradient in the coordinates of the user's covariance matrix."""

    inner: GradientMethod = field(kw_only=True)
    problem: GaussianProblem = field(kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(vectorised=self.inner.vectorised)

    def init(self, theta: Array) -> TransformState:
        return self.inner.init(self._rotated(theta, to_eigenbasis=False))

    def update(self, gradient: Array, state: TransformState, theta: Array, t: int) -> tuple[Array, TransformState]:
        gradient, theta = (self._rotated(each, to_eigenbasis=False) for each in (gradient, theta))
        direction, state = self.inner.update(gradient, state, theta, t)
        return self._rotated(direction, to_eigenbasis=True), state

    def _rotated(self, vector: Array, to_eigenbasis: bool) -> Array:
        parts = []
        for spectrum, matrix in zip(self.problem.spectra, self.problem.matrices(vector), strict=True):
            if spectrum.eigenvectors is not None:
                matrix = matrix @ (spectrum.eigenvectors if to_eigenbasis else spectrum.eigenvectors.T)
            parts.append(matrix.reshape(*vector.shape[:-1], -1))
        return np.concatenate(parts, axis=-1)


def needs_only_gradients(method: Method) -> bool:
    """Return whether this is a gradient method whose step asks a batch for nothing but its gradient at θ."""
    return defining_class(type(method), "step") is GradientMethod


def in_given_coordinates(problem: AbstractProblem, method: Method) -> Method:
    """Return a method for θ in the eigenbasis that takes the steps which this one takes in the user's coordinates."""
    if not (isinstance(problem, GaussianProblem) and isinstance(method, GradientMethod)):
        return method
    if all(spectrum.eigenvectors is None for spectrum in problem.spectra) or not needs_only_gradients(method):
        return method
    chain = compiled_chain(method)
    commutes_with_rotations = chain is not None and not {SIGN, ADAM} & set(chain.codes)
    if commutes_with_rotations or (chain is not None and all(spectrum.is_diagonal for spectrum in problem.spectra)):
        return method
    settings = {"learning_rate": method.learning_rate, "clip": method.clip, "average": method.average}
    return _InGivenCoordinates(method.m, inner=method, problem=problem, **settings)
