"""Choose the blocks and the number of draws for a setting, and work out what a solution will cost."""

import math
from typing import NamedTuple

import numpy as np

from itercast.model.sampling import Sampling
from itercast.predictions.reuse.blocks import Blocks
from itercast.predictions.reuse.cohorts import ROW
from itercast.predictions.reuse.visits import Visits, full_batch_visits, shuffled_visits, visits_with_replacement
from itercast.support.checks import Array

_FEWEST_DRAWS = 2**13
_FEWEST_STEIN_DRAWS = 2**15  # Stein's identity is noisier, and its noise adds a bias of about slots·n/(draws·d).
_MOST_DRAWS = 2**17
_SECONDS_PER_SOLUTION = 0.2  # The draws are doubled as long as they cost less than this.
_FEWEST_COHORTS_PER_BLOCK = 4
_PROXIMAL_ITERATIONS = 5  # A prox-linear step takes about so many.


class Workload(NamedTuple):
    """What the cost of a solution depends on."""

    blocks: Blocks
    sampling: Sampling
    m: int
    sides: int
    groups: int  # This is the number of groups of eigenvalues, over all sides.
    is_proximal: bool
    uses_stein: bool
    is_linear: bool

    @property
    def rows(self) -> int:
        """The size of the data set."""
        assert self.sampling.rows is not None
        return self.sampling.rows

    @property
    def is_full_batch(self) -> bool:
        """Whether every step uses every sample once."""
        return self.sampling.shuffle and self.m >= self.rows

    @property
    def is_exact(self) -> bool:
        """Whether whitened draws give the means exactly, as they do when every draw follows one linear recursion."""
        return self.is_linear and self.is_full_batch

    @property
    def epochs(self) -> float:
        """How often each sample is used, on average."""
        return float(self.blocks.samples.sum() / self.rows)

    @property
    def visits(self) -> float:
        """The mean number of blocks that use a sample, among the samples that are used at all."""
        shares = self.blocks.samples / self.rows
        if self.sampling.shuffle:
            return max(float(np.minimum(shares, 1).sum()), 1.0)
        return float(np.expm1(-shares).sum() / math.expm1(-self.epochs))

    @property
    def slots(self) -> float:
        """The number of steps that a cohort must have room for."""
        most_visits = self.visits + (0 if self.sampling.shuffle else 4 * math.sqrt(self.visits))
        return min(most_visits * (1 + self.is_proximal), len(self.blocks.rates)) + 2


class Design(NamedTuple):
    """The draws of one solution, which form so many cohorts."""

    workload: Workload
    cohorts: int

    @classmethod
    def of(cls, workload: Workload) -> "Design":
        """Return the design with the most draws that is still quick, or else with the fewest that will do."""
        members = ROW // workload.sides
        if workload.is_exact:
            return cls(workload, _power_of_two(1.25 * workload.slots / members))
        fewest = (_FEWEST_STEIN_DRAWS if workload.uses_stein else _FEWEST_DRAWS) / members
        for_every_block = _FEWEST_COHORTS_PER_BLOCK * len(workload.blocks.rates) / workload.visits
        design = cls(workload, _power_of_two(max(fewest, for_every_block)))
        allowed = max(_SECONDS_PER_SOLUTION, 2 * design._weight_seconds)
        while design.draws < _MOST_DRAWS and 2 * design._sample_seconds < allowed:
            design = design._replace(cohorts=2 * design.cohorts)
        return design

    @property
    def draws(self) -> int:
        """The number of draws of the sample process."""
        return self.cohorts * ROW // self.workload.sides

    @property
    def seconds(self) -> float:
        """A rough cost of one solution on one core. It is a formula, so that results never depend on a clock."""
        return self._sample_seconds + self._weight_seconds

    @property
    def extrapolated_seconds(self) -> float:
        """The same, with the coarser solution that merged blocks need."""
        return self.seconds * (1.5 if self.workload.blocks.lengths.max(initial=0) > 1 else 1)

    @property
    def numbers(self) -> float:
        """Roughly how many floating-point numbers a solution holds."""
        workload = self.workload
        factors = 1 if workload.is_full_batch else self.cohorts
        per_side = self.draws * workload.slots * 9 + factors * workload.slots**2 + 3 * self._steps**2
        return workload.sides * per_side + self.cohorts * (3 * self._steps + 4 * workload.epochs)

    def visits(self, samples: Array, rng: np.random.Generator) -> Visits:
        """Draw the blocks in which each cohort is used, for blocks of so many samples."""
        workload = self.workload
        if workload.is_full_batch:
            return full_batch_visits(samples, workload.rows, self.cohorts)
        if not workload.sampling.shuffle:
            return visits_with_replacement(samples, workload.rows, self.cohorts, rng)
        per_epoch = int(workload.sampling.epoch(workload.m).sum())
        return shuffled_visits(samples, workload.rows, per_epoch, self.cohorts, rng)

    @property
    def _steps(self) -> int:
        return len(self.workload.blocks.rates)

    @property
    def _iterations(self) -> int:
        return _PROXIMAL_ITERATIONS if self.workload.is_proximal else 1

    @property
    def _sample_seconds(self) -> float:
        workload = self.workload
        visits, slots, sides = workload.visits, workload.slots, workload.sides
        backward_pass = 0 if workload.uses_stein else sides**2 * (0.006 * visits * slots + 0.4 * visits)
        per_visit = 15 * sides + 0.3 * sides * slots + backward_pass
        measured = np.count_nonzero(workload.blocks.measured_edges)
        per_step = 4 + sides * (1 + 0.2 * slots)
        return 2e-9 * self.draws * (self._iterations * visits * per_visit + measured * per_step + 30 * sides * slots)

    @property
    def _weight_seconds(self) -> float:
        per_step = 2.5e-4 + self._steps * self.workload.groups * (2e-8 + 7e-11 * self._steps)
        return self._iterations * self._steps * per_step


def _power_of_two(least: float) -> int:
    """Return the smallest power of two that is at least this. Sobol points are balanced in such numbers."""
    return 1 << max(math.ceil(math.log2(least)), 0)
