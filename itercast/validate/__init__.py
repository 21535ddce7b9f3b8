"""Predictions against runs: statistics, verdicts, the catalogue of claims and the pytest helpers."""

from itercast.validate.asserts import assert_agrees, assert_claim
from itercast.validate.catalogue import claims, verify
from itercast.validate.claiming import claim
from itercast.validate.comparison import Comparison, compare
from itercast.validate.evidence import Evidence, Finding
from itercast.validate.lab import Lab
from itercast.validate.statistics import deviation_of, mean_of
from itercast.validate.stored import check_runs
from itercast.validate.theory import check_theory
from itercast.validate.verdict import Status, Verdict, overall

__all__ = [
    "Comparison",
    "Evidence",
    "Finding",
    "Lab",
    "Status",
    "Verdict",
    "assert_agrees",
    "assert_claim",
    "check_runs",
    "check_theory",
    "claim",
    "claims",
    "compare",
    "deviation_of",
    "mean_of",
    "overall",
    "verify",
]
