"""Random trials. Nothing here knows the predictions."""

from itercast.problems.designs import Correlated, Design, Rademacher, StudentT
from itercast.simulate import projections  # noqa: F401
from itercast.simulate.gradients import sampler as _gradients  # noqa: F401
from itercast.simulate.rank_one import reduced  # noqa: F401 (each family registers its samplers)
from itercast.simulate.reuse import sampler as _reuse  # noqa: F401
from itercast.simulate.rows import one_run  # noqa: F401
from itercast.simulate.runs import simulate
from itercast.simulate.sampler import Sampler, sampler_for
from itercast.support.checks import UnconvergedError

__all__ = [
    "Correlated", "Design", "Rademacher", "Sampler", "StudentT", "UnconvergedError", "sampler_for",
    "simulate",
]  # fmt: skip
