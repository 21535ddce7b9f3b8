"""Check a user's arrays without copying them."""

import numpy as np

from itercast.data.frames import as_pandas
from itercast.support.checks import Array


def real_array(name: str, values: object, ndim: int) -> Array:
    """Return `values` as an array of real numbers with this many axes. A single column passes as a vector."""
    if np.ma.isMaskedArray(values) and (masked := np.argwhere(np.ma.getmaskarray(values))).size:
        raise ValueError(f"{name} has masked entries, the first at {masked[0].tolist()}")
    array = np.asarray(as_pandas(values))
    if array.dtype.kind == "O" and array.ndim:
        try:
            array = array.astype(float)
        except (TypeError, ValueError):
            place, cell = next((i, x) for i, x in np.ndenumerate(array) if not _converts(x))
            raise ValueError(f"{name}{list(place)} is {cell!r}, which is not a number") from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be a dense array of real numbers, got {type(values).__name__} of {array.dtype}")
    array = array[:, 0] if ndim == 1 and array.shape[1:] == (1,) else array
    if array.ndim != ndim or not array.size:
        raise ValueError(f"{name} must be a non-empty {'vector' if ndim == 1 else 'matrix'}, got shape {array.shape}")
    return array


def require_finite(name: str, block: Array, rows: Array | None = None) -> None:
    """Refuse a NaN or an infinity by its place. `rows` numbers the block's rows, if it was cut from a larger array."""
    if not np.isfinite(block).all():
        place = np.argwhere(~np.isfinite(block))[0]
        value = block[tuple(place)]
        column = f", column {place[1]}" if block.ndim > 1 else ""
        raise ValueError(
            f"{name} holds {value} at row {place[0] if rows is None else rows[place[0]]}{column} (counting from 0)"
        )


def _converts(cell: object) -> bool:
    """Return whether NumPy can turn this cell into one float."""
    try:
        return not np.array(cell, float).ndim
    except (TypeError, ValueError):
        return False
