"""The answer to a check."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

from itercast.results import Result


class Status(StrEnum):
    AGREES = "agrees"
    DISAGREES = "disagrees"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class Departure:
    """Where a disagreement starts, in which quantity, and its largest size there."""

    quantity: str
    step: int | None
    size: float
    message: str


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Verdict(Result):
    """True only if it agrees, so `assert verdict` does the safe thing."""

    status: Status
    trials: int
    departure: Departure | None = None
    trials_needed: int | None = None  # about how many would decide an inconclusive verdict, where more trials can

    def __bool__(self) -> bool:
        return self.status == Status.AGREES

    def headline(self) -> dict[str, Any]:
        facts = {"verdict": self.status.value, "trials": self.trials, "seed": self.settings.get("seed")}
        if self.departure:
            facts |= {"departs in": self.departure.quantity, "at step": self.departure.step}
        return facts | ({"trials needed": self.trials_needed} if self.trials_needed else {})

    def details(self) -> dict[str, Any]:
        departure = self.departure and asdict(self.departure)
        return {"trials": self.trials, "departure": departure, "trials_needed": self.trials_needed}


def overall(statuses: Iterable[str | None]) -> Status:
    """Sum up several verdicts.

    statuses: theirs.

    Returns the worst.

    >>> print(overall(["agrees", "inconclusive"]))
    inconclusive
    """
    seen = set(statuses)
    return next((status for status in (Status.DISAGREES, Status.INCONCLUSIVE) if status in seen), Status.AGREES)
