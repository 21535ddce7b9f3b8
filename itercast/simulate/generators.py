"""Random numbers for a problem that takes many trials at once. Each trial has a stream of its own."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from itercast.compiled import kernel
from itercast.compiled.draws import fill_normal, open_stream
from itercast.compiled.lanes import WIDTH, aligned, as_rows
from itercast.simulate.sampler import Trials
from itercast.support.checks import Array


class Generators:
    """The random numbers of a block of trials. With `with_axis`, each array has a first axis of trials."""

    def __init__(self, trials: Trials, block: range, with_axis: bool) -> None:
        self._trials = trials
        self._block = block
        self._axis = (len(block),) if with_axis else ()
        self.streams = aligned(len(block), 4)
        _open_streams(self.streams, trials.key, trials.first + block.start)

    def standard_normal(self, shape: int | tuple[int, ...]) -> Array:
        """Return standard normals of this shape for each trial."""
        shape = shape if isinstance(shape, tuple) else (shape,)
        size = math.prod(shape)
        memory = aligned(len(self.streams), math.ceil(size / WIDTH))
        _fill(self.streams, memory)
        return memory.reshape(len(memory), -1)[:, :size].reshape(*self._axis, *shape)

    def each(self, draw: Callable[[np.random.Generator], Array]) -> Array:
        """Call `draw` on each trial's own NumPy generator, and stack the results."""
        arrays = np.array([draw(generator) for generator in self.generators])
        return arrays.reshape(*self._axis, *arrays.shape[1:])

    @cached_property
    def generators(self) -> list[np.random.Generator]:
        return [self._trials.generator(trial) for trial in self._block]


@kernel
def _open_streams(streams: Array, key: Array, first: int) -> None:
    """Seed the stream of each trial, whose numbers begin at `first`."""
    for trial in range(len(streams)):
        open_stream(as_rows(streams)[trial], key, first + trial)


@kernel
def _fill(streams: Array, out: Array) -> None:
    """Fill each trial's row of `out` with standard normals from its stream."""
    for trial in range(len(streams)):
        fill_normal(as_rows(streams)[trial], as_rows(out)[trial])
