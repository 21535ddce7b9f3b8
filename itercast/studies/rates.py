"""The ways in which a study can give a cell's learning rate."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from itercast.model import Method
from itercast.model.fields import outline_in_words
from itercast.model.rates import Rates
from itercast.schedules import Schedule
from itercast.support.checks import number, one_of
from itercast.tune.schedules import SCHEDULES, Ramp

LEARNING_RATE_PREFIX = "learning rate "  # A stored schedule's text begins so, unless it describes λ.


class CellRate(NamedTuple):
    """A cell's learning rate, as the study gives it.

    lam: λ, as a number, a list with one for each step, or the fields of a `Ramp`.
    learning_rate: a number, a list with one for each step, a `Schedule`, or a function of the step.
    tuned: the kind of schedule that `tune` is to find.
    usual: the method's rule of thumb.
    none: the method has no learning rate.
    """

    form: Literal["lam", "learning_rate", "tuned", "usual", "none"]
    value: Any = None

    @classmethod
    def from_learning_rate(cls, given: Any) -> "CellRate":
        """Check a value of the key `learning_rate`."""
        rate = Rates.from_learning_rate(given).learning_rate
        return cls("learning_rate", rate.tolist() if isinstance(rate, np.ndarray) else rate)

    @classmethod
    def from_schedule(cls, given: Any) -> "CellRate":
        """Check a value of the key `schedule`."""
        if isinstance(given, dict):
            fields = {one_of("key", key, Ramp._fields): number(key, item, 0, 1e12) for key, item in given.items()}
            first = number("first", fields.get("first"), 1e-15, 1e12)
            return cls("lam", {"first": first, "slope": 1.0, "after": 0.0} | fields)
        if isinstance(given, list | np.ndarray):
            return cls("lam", np.asarray(Rates.from_lam(given).lam).tolist())
        if isinstance(given, Schedule) or "(" in str(given):
            return cls.from_learning_rate(given)
        return cls("tuned", one_of("schedule", str(given).lower(), SCHEDULES))

    def for_steps(self, steps: int) -> "CellRate":
        """Replace a function of the step by its values, which can be compared and sent to other processes."""
        return self._replace(value=[float(self.value(t)) for t in range(steps)]) if callable(self.value) else self

    def given_to(self, method: Method, steps: int) -> Method:
        """Return the method with this rate, if that is given as λ or as a learning rate."""
        if self.form == "learning_rate":
            return method.with_settings(learning_rate=self.value)
        return method.scheduled(Ramp(**self.value).at(np.arange(steps)) if isinstance(self.value, dict) else self.value)

    def columns(self) -> dict[str, float | str]:
        """Return the rate as a study's table holds it: in words, and as two numbers if it is constant."""
        constant = self.value if isinstance(self.value, float) else math.nan
        inverse = 1 / constant if constant else math.inf
        lam, learning_rate = (constant, inverse) if self.form == "lam" else (inverse, constant)
        return {"lam": lam, "learning_rate": learning_rate, "schedule": str(self)}

    def __str__(self) -> str:
        if self.form in ("usual", "none"):
            return self.form
        if isinstance(self.value, dict):
            return str(Ramp(**self.value))
        words = f"{self.value:.4g}" if isinstance(self.value, float) else outline_in_words(self.value) or self.value
        return f"{LEARNING_RATE_PREFIX if self.form == 'learning_rate' else ''}{words}"
