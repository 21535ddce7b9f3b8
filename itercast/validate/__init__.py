"""Predictions against runs: statistics, verdicts, the catalogue of claims and the pytest helpers."""

from itercast.validate.asserts import assert_agrees, assert_claim
from itercast.validate.catalogue import claims, verify
from itercast.validate.comparison import Comparison, compare
from itercast.validate.stored import check_runs
from itercast.validate.theory import check_theory
from itercast.validate.verdict import Status, Verdict, overall

__all__ = [
    "Comparison",
    "Status",
    "Verdict",
    "assert_agrees",
    "assert_claim",
    "check_runs",
    "check_theory",
    "claims",
    "compare",
    "overall",
    "verify",
]
