"""Read users' files into checked arrays, and write files either whole or not at all."""

from itercast.data.curves import read_curves
from itercast.data.reading import Samples, read_rows, read_samples

__all__ = ["Samples", "read_curves", "read_rows", "read_samples"]
