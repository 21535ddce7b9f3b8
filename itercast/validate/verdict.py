"""The answer to a check."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from enum import StrEnum

from itercast.results import Result


class Status(StrEnum):
    """The three outcomes of a check."""

    AGREES = "agrees"
    DISAGREES = "disagrees"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class Departure:
    """Where the runs leave the theory: the quantity, the first step, and the largest gap in that quantity."""

    quantity: str
    step: int | None
    size: float
    message: str


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Verdict(Result):
    """The outcome of a check. It is true only if it agrees, so that `assert verdict` does the safe thing.

    status: "agrees", "disagrees" or "inconclusive".
    trials: the number of runs behind it.
    judged: the names of the quantities that were tested. The verdict says nothing of any other.
    departure: for a disagreement, where it starts.
    trials_needed: about how many trials would decide an inconclusive verdict, if more of them can.
    """

    status: Status
    trials: int
    judged: tuple[str, ...] = ()
    departure: Departure | None = None
    trials_needed: int | None = None

    def __bool__(self) -> bool:
        return self.status == Status.AGREES

    def headline(self) -> dict[str, object]:
        facts = {"verdict": self.status.value, "trials": self.trials, "seed": self.settings.get("seed")}
        if self.judged:
            facts["judged"] = ", ".join(self.judged)
        if self.departure:
            facts |= {"departs in": self.departure.quantity, "at step": self.departure.step}
        return facts | ({"trials needed": self.trials_needed} if self.trials_needed else {})

    def details(self) -> dict[str, object]:
        return {
            "trials": self.trials,
            "judged": self.judged,
            "departure": self.departure and asdict(self.departure),
            "trials_needed": self.trials_needed,
        }


def overall(statuses: Iterable[str | None]) -> Status:
    """Sum up several verdicts by the worst of them.

    statuses: the verdicts' statuses.

    Returns "disagrees" if any does, or else "inconclusive" if any is, or else "agrees".

    >>> print(overall(["agrees", "inconclusive"]))
    inconclusive
    """
    seen = set(statuses)
    return next((status for status in (Status.DISAGREES, Status.INCONCLUSIVE) if status in seen), Status.AGREES)
