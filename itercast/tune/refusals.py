"""Why there is no plan, in the user's terms."""

from itercast.model.landscape import landscape_of
from itercast.tune.forecast import cause_of_scatter
from itercast.tune.goal import MOST_STEPS, Goal, Option


def no_plan(goal: Goal) -> str:
    problem, start, _ = goal.scenarios[0]
    return (
        f"no plan was found: {cause_of_scatter(problem, start)}. For each schedule that was tried, the runs diverge or "
        "the recursion cannot be trusted and pilot runs would take too long. Give another start, or a smaller budget"
    )


def out_of_reach(goal: Goal, best: Option, target: float) -> str:
    problem = max((each.problem for each in goal.scenarios), key=lambda each: each.noise)
    limit = problem.least_error(best.samples)
    chance = f" with probability {goal.probability:g}" if goal.probability else ""
    message = (
        f"a squared error of {target:g} is out of reach: the best plan found gets to {best.worst:.3g}{chance}, with "
        f"{best.samples:,} samples in {best.steps:,} steps of m = {best.method.m:,}."
    )
    if target < limit:
        return (
            f"{message} The Cramér–Rao limit for so many samples is {limit:.3g}, and the target needs at least "
            f"{problem.least_error(1) / target:.3g}."
        )
    if not goal.method.has_schedule:
        return f"{message} The error of {goal.method.title} settles at a level that only a larger m lowers."
    if best.steps == MOST_STEPS:
        message += f" Plans are limited to {MOST_STEPS:,} steps, so raise m."
    if flaw := landscape_of(problem).assess(goal.scenarios[0].start).flaw:
        message += f" What holds it back is that {flaw}."
    if goal.is_stuck(best) and best.pilots is None and flaw:
        message += " Pilot runs found no bolder schedule, or would take too long to check one."
    return message
