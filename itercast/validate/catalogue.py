"""The catalogue of claims. One `@claim` puts a claim on the command line, in the report and in pytest."""

import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import import_module
from inspect import cleandoc
from typing import TypeAlias

from itercast.model.checks import choose, probability
from itercast.model.parallel import worker_count
from itercast.model.seeds import Rng, as_seed, subseed
from itercast.progress import track
from itercast.validate.decision import ERROR_RATE, decide, stages
from itercast.validate.evidence import Evidence
from itercast.validate.lab import Lab
from itercast.validate.verdict import Verdict

Look: TypeAlias = Callable[[Lab, int], Evidence]
_FILES = "tracking", "fluctuations", "convergence"  # these come first, in this order
_defined: dict[str, "Claim"] = {}


@dataclass(frozen=True)
class Claim:
    name: str
    title: str
    statement: str
    look: Look
    first_trials: int

    def check(
        self, seed: int, error_rate: float = ERROR_RATE, thorough: bool = False, workers: int | None = None
    ) -> Verdict:
        lab = Lab(subseed(seed, self.name), workers, thorough)
        first = self.first_trials * (4 if thorough else 1)
        verdict = decide(self.title, partial(self.look, lab), stages(first, 16 * first), error_rate, seed)
        engines = {"engine": ", ".join(sorted(lab.engines))} if lab.engines else {}
        settings = {"claim": self.name, "thorough": thorough, **engines, **verdict.settings}
        return replace(verdict, notes=[f"Claim: {self.statement}", *verdict.notes], settings=settings)


def claim(title: str, trials: int) -> Callable[[Look], Look]:
    """Define a claim. The function's name names it and its docstring states it.

    The function takes a lab and a number of trials, and returns the evidence. It is called with `trials`, and then with
    twice as many, up to four times, until the verdict is decided.
    """

    def define(look: Look) -> Look:
        name = look.__name__.replace("_", "-")
        _defined[name] = Claim(name, title, " ".join(cleandoc(look.__doc__ or "").split()), look, trials)
        return look

    return define


@cache
def claims() -> dict[str, Claim]:
    """Every claim, by name."""
    package = import_module("itercast.validate.definitions")
    files = dict.fromkeys([*_FILES, *(module.name for module in pkgutil.iter_modules(package.__path__))])
    modules = [import_module(f"{package.__name__}.{file}").__name__ for file in files]
    return {name: each for module in modules for name, each in _defined.items() if each.look.__module__ == module}


def verify(
    names: Iterable[str] | str | None = None,
    *,
    rng: Rng = None,
    thorough: bool = False,
    error_rate: float = ERROR_RATE,
    workers: int | None = None,
) -> list[Verdict]:
    """Check the named claims, or all. `error_rate` covers them together.

    thorough: use wider designs, long runs at large d, and four times the trials.
    """
    wanted = dict.fromkeys([names] if isinstance(names, str) else names or claims())
    chosen = [choose("claim", name, claims()) for name in wanted]
    seed, share, workers = as_seed(rng), probability("error_rate", error_rate) / len(chosen), worker_count(workers)
    return [each.check(seed, share, thorough, workers) for each in track(chosen, len(chosen), "Checking claims")]
