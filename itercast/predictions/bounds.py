"""What no method can beat."""

from typing import Any

from itercast.model import Problem


def cramer_rao(problem: Problem, samples: Any) -> Any:
    """The least squared error of an unbiased estimator from this many samples."""
    return problem.sigma**2 * (problem.d + problem.d_tilde - 1) / samples
