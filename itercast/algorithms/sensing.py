"""What the matrix-sensing methods share."""

from typing import NamedTuple

from itercast.model.checks import Array


class Batch(NamedTuple):
    """m samples: X is (…, m, d), Z is (…, m, d̃) and y is (…, m)."""

    X: Array
    Z: Array
    y: Array


def times(matrix: Array, vector: Array) -> Array:
    """Mv, for each trial."""
    return (matrix @ vector[..., None])[..., 0]
