"""Find where a run leaves its predicted curve.

A prediction's errors are mostly an offset that the whole run shares. So the residuals are whitened first, and then
searched for the shapes that faults have. That finds faults which are far smaller than the band. The thresholds here
are fitted, so that fewer than 5% of the calibration's sound runs are called wrong.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.ndimage import median_filter

from itercast.logs.fitting import Fit, span_of
from itercast.logs.rates import Blocks
from itercast.logs.runs import JITTER_PER_SECOND_DIFFERENCE, Run
from itercast.logs.uncertainty import error_covariance
from itercast.support.checks import Array
from itercast.validate.verdict import Departure

_DEVIATIONS_OF_LEVEL = 4
_DEVIATIONS_OF_JUMP = 6
_SMALLEST_JUMP = 0.04  # of the run's span
_EVIDENCE_FOR_DECAY = 3  # This is a log-likelihood ratio, like the next.
_EVIDENCE_FOR_WHOLE_RUN = 20
_SHARE_OF_EFFECT = 0.65  # The residuals must show this share of what the wrong learning rates would do.


class _Finding(NamedTuple):
    evidence: float  # The log-likelihood ratio of the fault against none.
    departure: Departure


def find_departure(fit: Fit, run: Run) -> Departure | None:
    """Return the fault that best explains the run's residuals, or None if the run follows its prediction."""
    residuals = _Residuals(fit, run)
    findings = [*residuals.jumps(), *residuals.wrong_rates(), *residuals.wrong_level()]
    return max(findings, key=lambda finding: finding.evidence).departure if findings else None


class _Residuals:
    """The differences between a run's losses and their prediction."""

    def __init__(self, fit: Fit, run: Run) -> None:
        self.fit = fit
        self.run = run
        self.predicted = fit.losses(run.blocks)[run.places]
        self.values = run.losses - self.predicted
        covariance = error_covariance(fit, run.blocks, run.places) + np.diag(_local_jitter(self.values) ** 2)
        self.deviations = np.sqrt(np.diag(covariance))
        self._cholesky = np.linalg.cholesky(covariance)
        self.whitened = self.whiten(self.values)

    def whiten(self, values: Array) -> Array:
        return np.asarray(solve_triangular(self._cholesky, values, lower=True))

    def jumps(self) -> list[_Finding]:
        """Look for a step at which the loss jumps, and stays there for at least three points."""
        count = len(self.values)
        starts = np.arange(2, count - 2)
        shapes = self.whiten(np.arange(count)[:, None] >= starts)
        norms = np.linalg.norm(shapes, axis=0)
        scores = self.whitened @ shapes / norms
        sizes = scores / norms
        is_jump = (np.abs(scores) > _DEVIATIONS_OF_JUMP) & (np.abs(sizes) > _SMALLEST_JUMP * span_of(self.run.losses))
        findings = []
        for start, score, size in zip(starts[is_jump], scores[is_jump], sizes[is_jump], strict=True):
            step = round(self.run.steps[start])
            message = f"The loss jumps {'up' if size > 0 else 'down'} by {abs(size):.2g} at step {step:,}, and stays."
            findings.append(_Finding(score**2 / 2, Departure("loss", step, float(size), message)))
        return findings

    def wrong_rates(self) -> list[_Finding]:
        """Look for signs that the learning rate was twice or half what the log states, in the decay or throughout."""
        edges, rates = self.run.blocks
        decay_start = np.flatnonzero(rates >= 0.98 * rates.max())[-1] + 1
        findings = []
        for first_block, evidence_needed in ((decay_start, _EVIDENCE_FOR_DECAY), (0, _EVIDENCE_FOR_WHOLE_RUN)):
            for factor, words in ((2, "twice"), (0.5, "half")):
                other_rates = np.where(np.arange(len(rates)) < first_block, rates, factor * rates)
                effect = self.whiten(self.fit.losses(Blocks(edges, other_rates))[self.run.places] - self.predicted)
                shown, expected = self.whitened @ effect, effect @ effect
                evidence = shown - expected / 2
                if evidence > evidence_needed and shown > _SHARE_OF_EFFECT * expected:
                    step = round(edges[first_block])
                    message = f"From step {step:,}, the loss moves as if the learning rate were {words} what is stated."
                    findings.append(_Finding(evidence, Departure("loss", step, self._largest_from(step), message)))
        return findings

    def wrong_level(self) -> list[_Finding]:
        """Look for a step from which the loss stays far outside the band until the end."""
        scores = self.values / self.deviations
        side = np.sign(scores[-1])
        is_inside = side * scores <= _DEVIATIONS_OF_LEVEL
        if is_inside[-2:].any():
            return []
        first = np.flatnonzero(is_inside)[-1] + 1 if is_inside.any() else 0
        step = round(self.run.steps[first])
        message = (
            f"From step {step:,}, the loss stays more than {_DEVIATIONS_OF_LEVEL} standard deviations "
            f"{'above' if side > 0 else 'below'} its prediction."
        )
        offset = self.whiten(np.ones(len(scores)))
        evidence = (self.whitened @ offset) ** 2 / (offset @ offset) / 2
        return [_Finding(evidence, Departure("loss", step, self._largest_from(step), message))]

    def _largest_from(self, step: int) -> float:
        """Return the residual of the largest size from this step on."""
        return float(max(self.values[self.run.steps >= step - 1], key=abs, default=0))


def _local_jitter(values: Array) -> Array:
    """Return the jitter around each value. It is larger where the learning rate is."""
    differences = np.pad(np.abs(np.diff(values, 2)), 1, mode="edge")
    return np.asarray(JITTER_PER_SECOND_DIFFERENCE * median_filter(differences, 15, mode="reflect"))
