"""The Markov chain of SGD or prox-linear on a problem with normal features, laid out for the compiled steps."""

import math
import threading
from typing import NamedTuple

import numpy as np

from itercast.algorithms import SGD, ProxLinear
from itercast.chains import steps
from itercast.chains.steps import BATCH_ROWS, DualWorkspace, Layout, Run, Workspace
from itercast.compiled.draws import Key
from itercast.compiled.lanes import WIDTH, aligned
from itercast.model import Setting
from itercast.model.entries import stacked_quantities
from itercast.model.losses import SQUARED, CompiledLoss
from itercast.problems import RandomStart
from itercast.problems.designs import Design
from itercast.problems.gaussian import GaussianProblem, StartMoments, roots_of
from itercast.problems.spectrum import Spectrum
from itercast.support.checks import Array, UnconvergedError, fits_in_memory

_SMALL_GROUP = 16  # A group with up to so many eigenvalues has its coordinates listed singly.


class _Memory(NamedTuple):
    """The arguments of `run_trials` that one thread keeps from call to call."""

    layout: Layout
    work: Workspace
    flat: tuple[Array, Array, Array]
    least_squares: Array | None
    dual: DualWorkspace | None


class Chain:
    """Draws runs of a setting without forming their data matrices.

    Eigenvalues within `ratio` of each other are treated as equal, so at a ratio of 1 the runs have the exact law.
    """

    def __init__(self, setting: Setting, ratio: float) -> None:
        assert isinstance(setting.problem, GaussianProblem)
        assert isinstance(setting.method, SGD | ProxLinear)
        self._setting = setting
        self._problem = setting.problem
        self._method = setting.method
        self._ratio = ratio
        self._truths, self._width = self._problem.widths
        self._momentum = self._method.momentum if isinstance(self._method, SGD) else 0.0
        self._columns = self._truths + self._width * (2 if self._momentum else 1)
        self._is_proximal = isinstance(self._method, ProxLinear)
        self._is_dual = self._is_proximal and self._problem.loss_function != SQUARED
        self._local = threading.local()

    @staticmethod
    def covers(setting: Setting) -> bool:
        """Return whether the setting has normal features and a built-in loss."""
        is_normal = getattr(setting.problem, "design", None) == Design()
        return is_normal and isinstance(setting.problem.loss_function, CompiledLoss)

    def seconds(self) -> float:
        """Return a rough cost of one step of one trial."""
        m = self._method.m
        products = self._products()
        revealed = self._columns + min(products * self._width, m)
        passes = self._columns**2 + (1 + products) * self._width * (6 + 3 * revealed)
        length = sum(m + self._long_size(spectrum, revealed / 2) for spectrum in self._problem.spectra)
        for_links = 0 if self._problem.degree else (10 * m + 300) * self._width**2
        for_dual = 5 * m * m if self._is_dual else 0
        return float(1e-9 * (100 + 5 * m + for_links + 0.07 * passes * length + for_dual))

    def numbers(self, room: int | None = None) -> float:
        """Return how many numbers one thread holds, with room for so many revealed vectors or else the usual many."""
        room = room or self._usual_room()
        spectra = self._problem.spectra
        length = max(self._long_size(spectrum, room) for spectrum in spectra) + self._method.m
        for_start = sum(20.0 * self._columns * spectrum.d for spectrum in spectra if not spectrum.is_flat)
        return for_start + WIDTH * len(spectra) * (2.0 * room + 2 * self._columns + BATCH_ROWS + 4) * length

    def run(self, key: Key, group: int, kept: Array, stop: Array) -> Array:
        """Run eight trials, and return their stacked quantities over (row, trial, kept step).

        The kept steps must include the last.
        """
        size = self._truths + self._width
        triangles = aligned(len(kept), len(self._problem.spectra), size, size)
        run = self._run_arguments(kept)
        if not hasattr(self._local, "memory"):
            self._local.memory = self._memory(self._usual_room())
        while True:
            memory: _Memory = self._local.memory
            status = steps.run_trials(run, *memory, key, group, triangles, stop)
            room = 2 * len(memory.work.weights)
            if status != steps.OUT_OF_ROOM or not fits_in_memory(self.numbers(room)):
                break
            self._local.memory = self._memory(room)
        if status not in (steps.FINISHED, steps.STOPPED):
            raise UnconvergedError(
                f"the reduced engine's solver did not converge for {self._method} at {self._problem}: the system is "
                "nearly singular, so use the dense engine"
            )
        with np.errstate(all="ignore"):  # An overflow is a result here.
            values = self._problem.quantities_at(list(triangles.transpose(1, 4, 0, 2, 3)))
        return stacked_quantities(self._problem, values, "the problem")

    def _products(self) -> float:
        """Return roughly how many products with JJᵀ one step takes."""
        m = self._method.m
        if not self._is_proximal:
            return 0
        if self._is_dual:
            return m
        curvature = self._problem.curvature
        ridge = self._setting.schedule.min(initial=1e18) * m
        trace = curvature.mean * sum(spectrum.trace for spectrum in self._problem.spectra)
        range_of_eigenvalues = curvature.top * m + 2 * math.sqrt(curvature.top * m * trace)
        least_eigenvalue = ridge + trace * max(1 - m / self._problem.effective_size, 0) ** 2
        return 2 + 4 * math.sqrt(range_of_eigenvalues / least_eigenvalue)

    def _usual_room(self) -> int:
        """Return how many revealed vectors to make room for at first, on each side of a data matrix."""
        by_solver = min(self._method.m + 1, max(6 * self._products() * self._width, 48)) if self._is_proximal else 0
        return int(self._columns + 3 * self._width + by_solver + 1)

    def _long_size(self, spectrum: Spectrum, levels: float) -> float:
        """Return how many coordinates a long vector with so many levels has."""
        counts = spectrum.groups(self._ratio).counts
        return float(np.where(counts <= _SMALL_GROUP + self._columns, counts, levels).sum())

    def _run_arguments(self, kept: Array) -> Run:
        """Return the problem and the method as the kernel takes them."""
        spectra = self._problem.spectra
        return Run(
            model=self._problem.compiled,
            truths=self._truths,
            width=self._width,
            momentum=self._momentum,
            weight_decay=self._method.weight_decay,
            has_random_start=isinstance(self._setting.start, RandomStart),
            traces=(spectra[0].trace, spectra[-1].trace),
            lam=self._setting.schedule.copy(),
            kept=kept,
        )

    def _layout(self, room: int) -> Layout:
        """Lay out the long vectors of every side."""
        starts = self._problem.start_moments(self._setting.start, self._ratio)
        eigenvalues, sizes, group_counts, start = zip(*(self._side_layout(each, room) for each in starts), strict=True)
        return Layout(_stacked(eigenvalues), np.array(sizes), _stacked(group_counts), _stacked(start))

    def _side_layout(self, moments: StartMoments, room: int) -> Layout:
        """Lay out the long vectors of one side, and place in them a start that has these moments."""
        values, counts, _ = moments.groups
        roots = roots_of(moments.covariances)  # Its axes are the group, the column and the coordinate in the group.
        roots[:, self._truths :] += moments.coefficients.T @ roots[:, : self._truths]
        size = roots.shape[1]
        is_small = counts <= _SMALL_GROUP + self._columns
        group = np.repeat(np.flatnonzero(is_small), counts[is_small].astype(int))
        place = np.arange(len(group)) - np.searchsorted(group, group)
        singles = np.where((place < size)[:, None], roots[group, :, place.clip(max=size - 1)], 0)
        levels = roots[~is_small].transpose(2, 0, 1).reshape(-1, size)
        large_groups = np.count_nonzero(~is_small)
        start = np.zeros((self._columns, len(singles) + self._columns * large_groups))
        start[:size, : len(singles) + len(levels)] = np.vstack([singles, levels]).T
        eigenvalues = np.concatenate([values[group], np.tile(values[~is_small], room + self._columns)])
        return Layout(eigenvalues, np.array([len(singles), large_groups]), counts[~is_small], start)

    def _memory(self, room: int) -> _Memory:
        """Allocate one thread's memory, with room for so many revealed vectors."""
        layout = self._layout(room)
        sides, length = layout.eigenvalues.shape
        m = self._method.m
        work = Workspace(
            stream=aligned(4),
            columns=aligned(sides, self._columns, length),
            long_vectors=aligned(sides, 2, room, length),
            short_vectors=aligned(sides, 2, room, m),
            lengths=np.zeros((sides, 2, room, 2), np.int64),
            counters=np.zeros((sides, 3), np.int64),
            weights=aligned(room),
            scratch=aligned(self._columns, length),
            projections=aligned(sides, self._truths + self._width, m),
            gradients=aligned(sides, max(self._truths, self._width), m),
            batch=aligned(BATCH_ROWS, m),
        )
        flat = _joined_lanes(work.projections), _joined_lanes(work.gradients), _joined_lanes(work.batch)
        if self._is_dual:
            return _Memory(layout, work, flat, None, DualWorkspace(aligned(m + 1, m), np.empty((m + 3, m))))
        return _Memory(layout, work, flat, aligned(4, m) if self._is_proximal else None, None)


def _joined_lanes(array: Array) -> Array:
    """View an array with its axes of samples and of lanes as one."""
    return array.reshape(*array.shape[:-2], -1)


def _stacked(arrays: tuple[Array, ...]) -> Array:
    """Stack arrays whose last axes differ in length, with zeros after the shorter ones."""
    out = np.zeros((len(arrays), *arrays[0].shape[:-1], max(each.shape[-1] for each in arrays)))
    for row, array in zip(out, arrays, strict=True):
        row[..., : array.shape[-1]] = array
    return out
