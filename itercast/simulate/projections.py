"""The exact sampler of SGD and prox-linear on fresh normal features."""

import numpy as np

from itercast.algorithms import SGD, ProxLinear
from itercast.chains import Chain
from itercast.compiled.lanes import WIDTH
from itercast.model import Setting
from itercast.problems import IndexModel, Problem
from itercast.problems.gaussian import GaussianProblem
from itercast.problems.geometry import has_four_dimensional_state
from itercast.simulate.sampler import Sampler, Trials, Work, sampler_for
from itercast.support.checks import Array, require_memory


@sampler_for(Problem, SGD, ProxLinear)
@sampler_for(IndexModel, SGD, ProxLinear)
class ProjectionSampler(Sampler[GaussianProblem, SGD | ProxLinear]):
    """Draws runs with any spectrum, rank, link and built-in loss. With a flat spectrum, its cost is free of d."""

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._chain = Chain(setting, ratio=1)

    @classmethod
    def covers(cls, setting: Setting) -> bool:
        return Chain.covers(setting) and not has_four_dimensional_state(setting)

    def seconds(self) -> float:
        return self._chain.seconds()

    def numbers(self) -> float:
        return self._chain.numbers()

    def prepare(self, trials: Trials, workers: int) -> tuple[Work, int]:
        kept = np.union1d(trials.kept, [self.steps])
        records = 6.0 * WIDTH * len(kept) * len(self.problem.spectra) * sum(self.problem.widths) ** 2
        what = f"the reduced engine at m = {self.method.m:,} and d = {self.problem.dimension:,}"
        require_memory(workers * (self.numbers() + records), what, "lower m or d, or keep fewer steps")

        def work(part: range, stop: Array) -> None:
            for first in part[::WIDTH]:
                these = slice(first, min(first + WIDTH, part.stop))
                values = self._chain.run(trials.key, (trials.first + first) // WIDTH, kept, stop)
                trials.out[:, these] = values[:, : these.stop - first, : len(trials.kept)]
                trials.peak[these] = values[-1, : these.stop - first].max(axis=-1)

        return work, WIDTH
