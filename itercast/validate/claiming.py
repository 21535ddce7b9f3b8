"""Define claims, which are statements that runs can test. `@claim` adds one to `verify` and to its report."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from inspect import cleandoc
from typing import TypeAlias

from itercast.support.checks import checked_int
from itercast.support.seeds import subseed
from itercast.validate.decision import ERROR_RATE, decide, stages
from itercast.validate.evidence import Evidence
from itercast.validate.lab import Lab
from itercast.validate.verdict import Verdict

Look: TypeAlias = Callable[[Lab, int], Evidence]
DEFINED: dict[str, "Claim"] = {}


@dataclass(frozen=True)
class Claim:
    """A statement, with the function `look` that gathers the evidence for it from a number of trials."""

    name: str
    title: str
    statement: str
    look: Look
    first_trials: int
    family: str = ""
    is_slow: bool = False

    @property
    def is_built_in(self) -> bool:
        return self.look.__module__.startswith("itercast.")

    def check(
        self, seed: int, error_rate: float = ERROR_RATE, thorough: bool = False, workers: int | None = None
    ) -> Verdict:
        """Return the verdict on the claim. Its trials double up to four times, until that is decided."""
        lab = Lab(subseed(seed, self.name), workers, thorough)
        first = self.first_trials * (4 if thorough else 1)
        verdict = decide(self.title, partial(self.look, lab), stages(first, 16 * first), error_rate, seed)
        engines = {"engine": ", ".join(sorted(lab.engines))} if lab.engines else {}
        settings = {"claim": self.name, "family": self.family, "thorough": thorough, **engines, **verdict.settings}
        return replace(verdict, notes=[f"Claim: {self.statement}", *verdict.notes], settings=settings)


def claim(title: str, trials: int, family: str = "Your own claims", slow: bool = False) -> Callable[[Look], Look]:
    """Define a claim, as a decorator. The function's name names it, and its docstring states it.

    The function takes a `Lab` and a number of trials, and returns the `Evidence`.

    title: the claim in plain words.
    trials: to begin with. They double up to four times, until the verdict is decided.
    family: its heading in the report.
    slow: check it only by name, or with `thorough`.

    Returns the decorator. docs/extending.md has a whole example.

    >>> define = claim("A hundred steps halve the error", trials=64)
    """

    def define(look: Look) -> Look:
        name = look.__name__.replace("_", "-")
        statement = " ".join(cleandoc(look.__doc__ or title).split())
        DEFINED[name] = Claim(name, title, statement, look, checked_int("trials", trials, 4), family, slow)
        return look

    return define
