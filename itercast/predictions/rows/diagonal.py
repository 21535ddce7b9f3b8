"""A quick final error, for the search for a schedule: only each direction's own variance is carried.

Directions of like eigenvalue share their fourth moments. What depends on λ is tabulated against ln λ.
"""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from itercast.compiled import kernel
from itercast.compiled.loops import dot
from itercast.model import Setting
from itercast.predictions.rows.blocks import Direction, between, moved_mean, plus, repeated
from itercast.predictions.schedule_objective import ScheduleObjective
from itercast.problems.rows.moments import RowMoments
from itercast.support.checks import Array

_BINS = 32
_BLOCKS = 64
_LEVELS = 12  # of λ for prox-linear, a factor of e apart. At the last, it is SGD


class Tables(NamedTuple):
    """The first axis is the level of λ. A row's weight D is as in the whole recursion."""

    V: Array  # E[a²/D], for each direction
    g: Array  # E[ar/D]
    N: Array  # E[a²r²/D²]
    F: Array  # E[bb′/D²], where b sums a² over a bin
    least_log: float  # of λ at the first level


class Job(NamedTuple):
    tables: Tables
    bins: Array  # each direction's
    shares: Array  # of its bin's eigenvalues
    h: Array
    solution: Array
    first: Array  # the error
    counts: Array  # of steps in each block
    m: float
    kappa: float  # 0 for SGD
    momentum: float
    decay: float
    work: Array


class DiagonalObjective(ScheduleObjective):
    def __init__(
        self, setting: Setting, moments: RowMoments, first: Array, is_proximal: bool, blocks: int = _BLOCKS
    ) -> None:
        super().__init__(setting)
        self._moments = moments
        self._first = first
        self._is_proximal = is_proximal
        steps = setting.steps
        ends = np.geomspace(1, max(steps / 8, 1), blocks // 3)
        edges = np.unique(np.concatenate([ends, steps - ends, np.linspace(0, steps, blocks // 2)]).round().astype(int))
        self._counts = np.diff(edges)
        self._times = edges[:-1] + self._counts // 2

    @property
    def times(self) -> Array:
        return self._times  # type: ignore[no-any-return]

    def final_value(self, lam: Array) -> float:
        error = _final_error(self._job, lam)
        return error if error < math.inf else math.inf

    @cached_property
    def _job(self) -> Job:
        moments = self._moments
        method = self.setting.method
        h = moments.h
        levels = np.log(h[0] / h) / max(math.log(h[0] / h[-1]), 1e-9) * (_BINS - 1e-6)
        bins = np.unique(levels.astype(int), return_inverse=True)[1]
        shares = h / np.bincount(bins, h)[bins]
        kappa = 1 - 1 / method.m if self._is_proximal else 0.0
        settings: Any = method
        return Job(
            tables=self._tables(bins, shares, kappa),
            bins=bins,
            shares=shares,
            h=h,
            solution=moments.solution,
            first=self._first,
            counts=self._counts,
            m=float(method.m),
            kappa=kappa,
            momentum=getattr(method, "momentum", 0.0),
            decay=settings.weight_decay,
            work=np.empty((8, len(h))),
        )

    def _tables(self, bins: Array, shares: Array, kappa: float) -> Tables:
        moments = self._moments
        method = self.setting.method
        kept, row_shares = moments.importance_sample
        rows, residual = moments.rows[kept], moments.residual[kept]
        b = np.add.reduceat(rows**2, np.flatnonzero(np.diff(bins, prepend=-1)), axis=1)
        least = method.least_lam(self.setting.problem)
        V = moments.h
        entries: list[tuple[Array, ...]] = []
        for level in reversed(range(_LEVELS if self._is_proximal else 1)):
            weights = np.ones(len(b))
            for _ in range(4 if self._is_proximal and entries else 0):
                R = 1 / (least * math.exp(level) + kappa * V)
                weights = 1 / (1 + b @ np.bincount(bins, shares * R) / method.m)
                V = moments.h * ((row_shares * weights) @ b / (row_shares @ b))[bins]
            g = (row_shares * (weights - 1) * residual) @ rows  # Over all the rows, E[ar] is exactly 0.
            squared = row_shares * weights**2
            entries.append((V, g, shares * ((squared * residual**2) @ b)[bins], (b.T * squared) @ b))
        V, g, N, F = (np.array(column[::-1]) for column in zip(*entries, strict=True))
        return Tables(V, g, N, F, math.log(least))


@kernel
def _final_error(job: Job, lam: Array) -> float:
    V, g, N, F, least_log = job.tables
    e, p = job.work[0], job.work[1]  # the means
    ee, ep, pp = job.work[2], job.work[3], job.work[4]  # and the covariances
    met, sums, fourth = job.work[5], job.work[6], job.work[7]
    bins = F.shape[1]
    for j in range(len(e)):
        e[j] = job.first[j]
        p[j] = ee[j] = ep[j] = pp[j] = 0.0
    for block in range(len(lam)):
        place = min(max(math.log(lam[block] + job.decay) - least_log, 0.0), len(V) - 1)
        low, high = int(place), min(int(place) + 1, len(V) - 1)
        up = place - low
        for i in range(bins):
            sums[i] = 0.0
        for j in range(len(e)):
            kept = lam[block] / (lam[block] + job.kappa * V[low, j])
            met[j] = kept**2 * (e[j] ** 2 + ee[j])
            sums[job.bins[j]] += job.shares[j] * met[j]
        for i in range(bins):
            fourth[i] = dot(F[low, i], sums, bins)
            if up:
                fourth[i] += up * (dot(F[high, i], sums, bins) - fourth[i])
        for j in range(len(e)):
            own = V[low, j] + up * (V[high, j] - V[low, j])
            noise = N[low, j] + up * (N[high, j] - N[low, j]) + job.shares[j] * fourth[job.bins[j]] - own**2 * met[j]
            drive = job.decay * job.solution[j] - g[low, j] - up * (g[high, j] - g[low, j])
            direction = Direction(
                1 / (lam[block] + job.kappa * own + (job.decay if len(V) > 1 else 0.0)), own + job.decay
            )
            steps = repeated(direction, direction, job.momentum, job.counts[block])
            e[j], p[j] = moved_mean(steps, e[j], p[j], drive)
            moved = between(steps.left, (ee[j], ep[j], ep[j], pp[j]), steps.left)
            ee[j], ep[j], _, pp[j] = plus(moved, max(noise, 0.0) / job.m, steps.gain)
    error = 0.0
    for j in range(len(e)):
        error += job.h[j] * (e[j] ** 2 + ee[j])
    return error
