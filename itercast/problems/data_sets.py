"""A data set of n samples, which each trial of a problem with normal features draws for itself and then reuses."""

from typing import NamedTuple

import numpy as np

from itercast.model import Quantity
from itercast.model.problem import Samples
from itercast.model.sampling import Sampling
from itercast.support.checks import Array, checked_int

TRAIN_LOSS = Quantity("train_loss", "training loss")


class DataSet(NamedTuple):
    """A trial's truth, with the samples that were drawn from it. Arrays may have a first axis of trials."""

    truth: list[Array]
    samples: Samples

    def rows(self, numbers: Array) -> Samples:
        """Return the samples with these numbers, which have a first axis of trials if the samples do."""
        index = (numbers,) if numbers.ndim == 1 else (np.arange(len(numbers))[:, None], numbers)
        return tuple(each[index] for each in self.samples)


def checked_sampling(n: int | None, shuffle: bool, drop_last: bool) -> Sampling:
    """Check a problem's three settings for reusing samples."""
    for name, value in (("shuffle", shuffle), ("drop_last", drop_last)):
        if not isinstance(value, bool | np.bool_):
            raise ValueError(f"{name} must be True or False, got {value!r}")
    if shuffle and n is None:
        raise ValueError("shuffle=True needs n, the size of the data set. Without n, every sample is fresh")
    return Sampling(None if n is None else checked_int("n", n, 1), bool(shuffle), bool(drop_last))


def sampling_in_words(sampling: Sampling) -> list[str]:
    """Return the parts of a problem's description that say how its samples are reused."""
    if sampling.rows is None:
        return []
    order = " in shuffled epochs" if sampling.shuffle else " with replacement"
    return [f"n = {sampling.rows:,}{order}" + (" without the short last batch" if sampling.drop_last else "")]
