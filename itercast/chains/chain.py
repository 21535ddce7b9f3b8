"""A setting, laid out for the compiled steps."""

import math
import threading
from functools import cached_property
from statistics import NormalDist
from typing import Any, cast

import numpy as np

from itercast.algorithms import ProxLinear
from itercast.chains.steps import SLOTS, Job, Memory, Plan, Space, run
from itercast.compiled.lanes import WIDTH, aligned
from itercast.model import Setting
from itercast.model.losses import CompiledLoss
from itercast.problems import RandomStart
from itercast.problems.designs import Design
from itercast.problems.gaussian import StartMoments, roots_of
from itercast.support.checks import Array, UnconvergedError

_SMALL_GROUP = 16  # eigenvalues, up to which a group's coordinates are listed outright


class Chain:
    def __init__(self, setting: Setting, ratio: float) -> None:
        """Eigenvalues within this ratio count as equal, so at 1 the law is exact."""
        self.setting = setting
        self.problem = cast(Any, setting.problem)
        self.method = cast(Any, setting.method)
        self._ratio = ratio
        self._truths: int = self.problem.widths[0]
        self._width: int = self.problem.widths[1]
        self._momentum = getattr(self.method, "momentum", 0.0)
        self._columns = self._truths + self._width * (2 if self._momentum else 1)
        self._is_proximal = isinstance(self.method, ProxLinear)
        self._is_dual = self._is_proximal and self.problem.loss_function.shape.cap < math.inf
        self._local = threading.local()

    @staticmethod
    def covers(setting: Setting) -> bool:
        is_normal = getattr(setting.problem, "design", None) == Design()
        return is_normal and isinstance(setting.problem.loss_function, CompiledLoss)

    def seconds(self) -> float:
        """A rough cost of one step of one trial."""
        m = self.method.m
        products = self._products()
        reveals = self._columns + min(products * self._width, m)
        passes = self._columns**2 + (1 + products) * self._width * (6 + 3 * reveals)
        sizes = sum(m + self._size(view, reveals / 2) for view in self.problem.spectra)
        links = 0 if self.problem.degree else (10 * m + 300) * self._width**2
        return float(1e-9 * (100 + 5 * m + links + 0.07 * passes * sizes + (5 * m * m if self._is_dual else 0)))

    def numbers(self) -> float:
        room = self._room()
        views = self.problem.spectra
        longest = max(self._size(view, room) for view in views)
        listed = sum(20.0 * self._columns * view.d for view in views if not view.is_flat)
        return listed + WIDTH * len(views) * (2.0 * room + 2 * self._columns + SLOTS) * (longest + self.method.m)  # type: ignore[no-any-return]

    def run(self, key: Array, group: int, kept: Array, stop: Array) -> Array:
        """The quantities of eight trials, over (quantity, trial, kept step). The steps must include the last."""
        if not hasattr(self._local, "memory"):
            self._local.memory = self._memory()
        size = self._truths + self._width
        out = aligned(len(kept), len(self.problem.spectra), size, size)
        job = Job(self._space, self._plan._replace(kept=kept), self._local.memory)
        if not run(job, key, group, out, stop) and not stop[0]:
            raise UnconvergedError(
                f"the reduced engine's solver did not converge for {self.method} at {self.problem}: the system is "
                "nearly singular, so use the dense engine"
            )
        with np.errstate(all="ignore"):  # an overflow is a result here
            values = self.problem.quantities_at(out.transpose(1, 4, 0, 2, 3))
        stacked = np.array([values[quantity.name] for quantity in self.problem.quantities])
        stacked[-1] = np.fmin(stacked[-1], np.inf)
        return stacked

    def _products(self) -> float:
        """Roughly how many a step takes with its K."""
        if not self._is_proximal:
            return 0
        if self._is_dual:
            return float(self.method.m)
        m = self.method.m
        lam = self.setting.schedule.min(initial=1e18)
        traces = [self.problem.curvature.mean * view.trace for view in self.problem.spectra]
        top = self.problem.curvature.top * m + 2 * math.sqrt(self.problem.curvature.top * m * sum(traces))
        return 2 + 4 * math.sqrt(top / (lam * m + sum(traces) * max(1 - m / self.problem.effective_size, 0) ** 2))

    def _room(self) -> int:
        """For the vectors that are known on each side of G."""
        reveals = min(self.method.m + 1, max(6 * self._products() * self._width, 48)) if self._is_proximal else 0
        return int(self._columns + 3 * self._width + reveals + 1)

    def _size(self, view: Any, levels: float) -> float:
        counts = view.groups(self._ratio).counts
        return float(np.where(counts <= _SMALL_GROUP + self._columns, counts, levels).sum())

    @cached_property
    def _plan(self) -> Plan:
        outliers = self.problem.compiled.outliers
        return Plan(
            output=self.problem.compiled,
            truths=self._truths,
            width=self._width,
            is_proximal=self._is_proximal,
            momentum=self._momentum,
            decay=self.method.weight_decay,
            is_random=isinstance(self.setting.start, RandomStart),
            outlier_level=NormalDist().inv_cdf(outliers) if outliers else -math.inf,
            lam=self.setting.schedule.copy(),
            kept=np.empty(0, np.int64),
        )

    @cached_property
    def _space(self) -> Space:
        layouts = [self._layout(frame) for frame in self.problem.start_moments(self.setting.start, self._ratio)]
        values, outright, counts, start = zip(*layouts, strict=True)
        return Space(
            values=_padded(values),
            outright=np.array(outright),
            groups=np.array([len(each) for each in counts]),
            counts=_padded(counts),
            traces=np.array([view.trace for view in self.problem.spectra]),
            start=_padded(start),
        )

    def _layout(self, frame: StartMoments) -> tuple[Array, int, Array, Array]:
        """Each coordinate's eigenvalue, how many are outright, the other groups' counts, and the start's columns."""
        values, counts, _ = frame.groups
        roots = roots_of(frame.covariances)  # (group, column, coordinate in the group)
        roots[:, self._truths :] += frame.coefficients.T @ roots[:, : self._truths]
        size = roots.shape[1]
        is_small = counts <= _SMALL_GROUP + self._columns
        group = np.repeat(np.flatnonzero(is_small), counts[is_small].astype(int))
        place = np.arange(len(group)) - np.searchsorted(group, group)
        listed = np.where((place < size)[:, None], roots[group, :, place.clip(max=size - 1)], 0)
        levels = roots[~is_small].transpose(2, 0, 1).reshape(-1, size)
        start = np.zeros((self._columns, len(group) + self._columns * np.count_nonzero(~is_small)))
        start[:size, : len(listed) + len(levels)] = np.vstack([listed, levels]).T
        eigenvalues = np.concatenate([values[group], np.tile(values[~is_small], self._room() + self._columns)])
        return eigenvalues, len(group), counts[~is_small], start

    def _memory(self) -> Memory:
        views, length = self._space.values.shape
        m = self.method.m
        room = self._room()
        size = self._truths + self._width
        u = aligned(views, size, m)
        slopes = aligned(views, max(self._truths, self._width), m)
        batch = aligned(SLOTS, m)
        side = m if self._is_dual else 0
        return Memory(
            stream=aligned(4),
            columns=aligned(views, self._columns, length),
            long=aligned(views, 2, room, length),
            short=aligned(views, 2, room, m),
            scratch=aligned(self._columns, length),
            weights=aligned(room),
            u=u,
            slopes=slopes,
            batch=batch,
            K=aligned(side, side),
            u_flat=u.reshape(views, size, -1),
            slopes_flat=slopes.reshape(views, -1, m * WIDTH),
            batch_flat=batch.reshape(SLOTS, -1),
            one_trial=np.empty((side + 3, side)),
            sizes=np.zeros((views, 2, room, 2), np.int64),
            tally=np.zeros((views, 3), np.int64),
        )


def _padded(arrays: tuple[Array, ...]) -> Array:
    """Stacked, with zeros after the shorter ones."""
    out = np.zeros((len(arrays), *arrays[0].shape[:-1], max(each.shape[-1] for each in arrays)))
    for row, array in zip(out, arrays, strict=True):
        row[..., : array.shape[-1]] = array
    return out
