"""The log of one training run."""

from dataclasses import dataclass

from itercast.logs.rates import RateCurve
from itercast.support.checks import Array


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """The losses and the learning rates of one training run. `read_logs` makes it."""

    name: str
    steps: Array  # The steps at which a finite loss was logged, in rising order.
    losses: Array
    rates: RateCurve
    loss_name: str = "loss"
    is_validation: bool = False
    diverged_at: int | None = None  # The step from which the loss is no longer a finite number.
    notes: tuple[str, ...] = ()  # Sentences that say which columns were read, and what was assumed.

    def __repr__(self) -> str:
        ending = "" if self.diverged_at is None else f", diverged at step {self.diverged_at:,}"
        return (
            f"<Log {self.name!r}: {len(self.steps):,} values of {self.loss_name!r} over {self.rates.length:,} steps, "
            f"peak learning rate {self.rates.peak:.3g}{ending}>"
        )
