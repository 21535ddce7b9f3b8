"""Assertions for pytest. They are plain functions, so installing itercast adds nothing to pytest's start."""

from typing import Any

from itercast.validate.catalogue import verify
from itercast.validate.comparison import compare
from itercast.validate.verdict import Verdict


def assert_agrees(*args: Any, **options: Any) -> Verdict:
    """Raise AssertionError unless a verdict agrees. An inconclusive one fails too.

    args, options: the verdict, or else the arguments of `compare`.

    Returns the verdict.

    >>> from itercast import Problem, ProxLinear, State
    >>> verdict = assert_agrees(Problem(200, 0.1), ProxLinear(32, 10), State.from_overlap(0.9), 20, rng=0)
    """
    __tracebackhide__ = True
    given = len(args) == 1 and isinstance(args[0], Verdict) and not options
    verdict: Verdict = args[0] if given else compare(*args, **options)
    if not verdict:
        seed = verdict.settings["seed"]
        repeat = "" if seed is None else f"Repeat it with rng={seed}. "
        raise AssertionError(f"{verdict}\n{repeat}Draw it with itercast.reports.write_report.")
    return verdict


def assert_claim(name: str, **options: Any) -> Verdict:
    """Check a claim, and raise AssertionError unless its verdict agrees.

    name: the name of the claim.
    options: those of `verify`.

    Returns the verdict.

    >>> verdict = assert_claim("speed-up", rng=0)
    """
    __tracebackhide__ = True
    return assert_agrees(*verify(name, **options))
