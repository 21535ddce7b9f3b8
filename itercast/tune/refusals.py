"""Why there is no plan, in the user's terms."""

import math

from itercast.tune.budget import MOST_STEPS
from itercast.tune.goal import Goal
from itercast.tune.options import Option

_NEAR_MISS = math.log(2)  # A plan is still given if its theory meets the target and its runs miss by less than this.


def require_acceptable(goal: Goal, best: Option) -> None:
    """Raise ValueError, with the cause, if the best option diverges or misses the target."""
    if not math.isfinite(best.bound):
        flaw = goal.start_assessment.flaw
        raise ValueError(
            f"no plan was found: the runs diverge for each schedule that was tried{f', and {flaw}' if flaw else ''}. "
            "Give another start, or a larger batch size"
        )
    if goal.target is not None and goal.shortfall(best.bound) > 0 and not _is_near_miss(goal, best):
        raise ValueError(" ".join([_best_reached(goal, best), *_causes(goal, best)]))


def _is_near_miss(goal: Goal, best: Option) -> bool:
    theory_gets_there = all(goal.shortfall(each.predicted) <= 0 for each in best.forecasts)
    return theory_gets_there and not goal.probability and goal.shortfall(best.bound) < _NEAR_MISS


def _best_reached(goal: Goal, best: Option) -> str:
    chance = f" with probability {goal.probability:g}" if goal.probability else ""
    return (
        f"a {goal.quantity.label} of {goal.target:g} is out of reach: the best plan found gets to {best.bound:.3g}"
        f"{chance}, with {best.samples:,} samples in {best.steps:,} steps of m = {best.method.m:,}."
    )


def _causes(goal: Goal, best: Option) -> list[str]:
    """Return sentences that say what keeps the target out of reach."""
    assert goal.target is not None
    noisiest = max((scenario.problem for scenario in goal.scenarios), key=lambda problem: problem.noise)
    limit = noisiest.least_error(best.samples) if goal.quantity == goal.problem.objective else 0
    if 0 < goal.target < limit:
        needed = noisiest.least_error(1) / goal.target
        return [f"The Cramér–Rao limit for so many samples is {limit:.3g}, and the target needs at least {needed:.3g}."]
    if not best.method.has_schedule:
        return [f"The error of {best.method.title} settles at a level that only a larger m lowers."]
    causes = [f"Plans are limited to {MOST_STEPS:,} steps, so raise m."] if best.steps == MOST_STEPS else []
    flaw = goal.start_assessment.flaw
    return [*causes, f"What holds it back is that {flaw}."] if flaw else causes
