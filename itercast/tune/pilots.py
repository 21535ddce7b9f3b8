"""Find a plan where the recursion's own cannot be trusted.

Each schedule is judged by the recursion if its predicted scatter is small, and otherwise by pilot runs of the exact
sampler. A pattern search moves among them, and the winner's promise comes from many more runs on a fresh seed.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from itercast.model import Method
from itercast.model.landscape import landscape_of
from itercast.progress import track
from itercast.simulate.runs import seconds_per_trial
from itercast.tune.forecast import CLOSE, ROUNDING, Forecast, predicted, simulated
from itercast.tune.goal import MOST_STEPS, Goal, Option
from itercast.tune.schedules import Schedule
from itercast.tune.shapes import Shape

# Time is counted by formula, on one core, so that a plan is the same on every machine.
_SEARCH_SECONDS = 25.0
_PILOT_SECONDS = 1.0  # for one schedule in the search
_CHECK_SECONDS = 10.0  # for the runs behind a promise
_PILOTS = 24
_FEWEST_PILOTS = 8
_FEWEST_CHECKS = 100
_MOST_RUNS = 0.7  # of the pilots must reach a target, lest the search favour a plan that strands half its runs
_WORTH = 0.03  # the least relative gain for which the search goes on
_SEARCH_SEED = 1
_CHECK_SEED = 2


@dataclass
class PilotSearch:
    goal: Goal
    sizes: list[int]
    affordable: Callable[[int], float]  # the steps that the budget allows, for a batch size
    cost: Callable[[Option], float]  # what a target should take least of
    _spent: float = 0.0
    _tried: dict[Shape, Option] = field(default_factory=dict)

    def improve(self, proposed: Option) -> Option:
        """The recursion's proposal if runs bear it out, or else the best that is found, which may miss the target."""
        schedule = Schedule(proposed.method.schedule(proposed.steps), proposed.formula)
        if np.ptp(schedule.lam) == 0:
            schedule = schedule._replace(lam=schedule.lam[:1])
        checked = self._checked(proposed.method.m, schedule, proposed.steps, shorten=False)
        if self._bears_out(checked, proposed):
            return checked._replace(
                errors=proposed.errors, worst=checked.worst if self.goal.probability else proposed.worst
            )
        horizon = self._first_horizon(proposed)
        found = self._reach(proposed.method.m, horizon) if self.goal.target else self._spend(proposed.method.m)
        return min([*found, checked], key=self._rank)

    def _bears_out(self, checked: Option, proposed: Option) -> bool:
        gaps = np.log(np.maximum(checked.errors, ROUNDING)) - np.log(np.maximum(proposed.errors, ROUNDING))
        met = not self.goal.target or (checked if self.goal.probability else proposed).worst <= self.goal.target
        holds_up = checked.firm and math.isfinite(checked.typical)
        return bool(np.abs(gaps).max() <= CLOSE and met and holds_up and not self.goal.is_stuck(proposed))

    def _first_horizon(self, proposed: Option) -> float:
        """Samples enough for an ordinary start to reach the target."""
        problem = self.goal.problem
        limit = problem.least_error(1) / self.goal.target if self.goal.target else 0
        fewest = 20 * proposed.method.m if self.goal.method.has_schedule else 200 * proposed.method.m
        return max(3 * limit + 200 * problem.dimension * (1 + problem.noise**2), fewest)

    def _spend(self, m: int) -> Iterator[Option]:
        """The best few within the budget, until one is firm."""
        horizon = self.affordable(m) * m * self.goal.method.batches
        self._search(self._grid(m, horizon), math.inf, _PILOTS)
        for shape in sorted(self._tried, key=lambda shape: self._rank(self._tried[shape]))[:4]:
            yield (checked := self._check(shape, math.inf))
            if checked.firm and math.isfinite(checked.typical):
                return

    def _reach(self, m: int, horizon: float) -> Iterator[Option]:
        """Lengthen the runs until some schedule gets to the target. Add pilots while more runs do not bear that out."""
        assert self.goal.target is not None
        most = max(min(self.affordable(size), MOST_STEPS) * size for size in self.sizes) * self.goal.method.batches
        trials = _PILOTS
        shapes = self._grid(m, min(horizon, most))
        while trials < 1000:
            best = self._search(shapes, horizon, trials)
            option = self._tried[best]
            if max(option.errors) <= self.goal.target:
                option = self._check(best, min(horizon, 3 * option.samples + 10 * best.m))
            yield option
            if (self._reaches(option) and option.firm) or self._spent > _SEARCH_SECONDS:
                return
            if self._reaches(self._tried[best]) or (horizon >= most and max(option.errors) < 1.5 * self.goal.target):
                trials *= 4
                shapes = [best]
            elif horizon < most and self.goal.method.has_schedule:  # without λ to slow it, a method has settled by now
                horizon *= 4
                shapes = [best, *self._grid(best.m, min(horizon, most))]
            else:
                return

    def _grid(self, m: int, horizon: float) -> list[Shape]:
        """Where a search starts: constants up to one that leaves the start where it is, and then other shapes."""
        if not self.goal.method.has_schedule:
            return [Shape(size) for size in self.sizes]
        difficulty = landscape_of(self.goal.problem).assess(self.goal.scenarios[0].start)
        highest = 30 * max(difficulty.size, 1) * max(horizon / self.goal.problem.dimension, 1)
        levels = [0.5, 1, 2, *np.geomspace(4, highest, 2 + int(math.log(highest, 10))).tolist()]
        shapes = [Shape(m, level) for level in levels]
        if self.goal.schedule != "constant":
            shapes += [Shape(m, level, turn=share * horizon) for level in (1, 4) for share in (0.15, 0.5)]
        if self.goal.schedule in ("free", "greedy") and difficulty.size > 4:
            levels = np.geomspace(1, difficulty.size**0.8, 3).tolist()
            shapes += [Shape(m, level, share * horizon, horizon / 5) for level in levels for share in (0.2, 0.7)]
        return shapes

    def _search(self, shapes: list[Shape], horizon: float, trials: int) -> Shape:
        """A pattern search from the best of these shapes. All are judged on the same random numbers."""
        self._tried = {}

        def rank(shape: Shape) -> tuple[float, ...]:
            if shape not in self._tried:
                self._tried[shape] = self._try(shape, horizon, trials)
            return self._rank(self._tried[shape])

        for shape in track(shapes, len(shapes), "Planning from pilot runs"):
            if self._spent < _SEARCH_SECONDS or not self._tried:
                rank(shape)
                horizon = min(horizon, self._longest_useful())
        best = min(self._tried, key=rank)
        for factor in (2.0, 2**0.5):
            for _ in range(8):
                before = best
                for change in self._changes(factor, self._tried[best].samples):
                    if self._spent < _SEARCH_SECONDS:
                        best = min(best, change(best), key=rank)
                        horizon = min(horizon, self._longest_useful())
                if self._score(self._tried[best]) >= (1 - _WORTH) * self._score(self._tried[before]):
                    break
        return best

    def _changes(self, factor: float, samples: int) -> Iterator[Callable[[Shape], Shape]]:
        def resized(shape: Shape, by: int) -> Shape:
            index = np.clip(self.sizes.index(shape.m) + by, 0, len(self.sizes) - 1)
            return shape._replace(m=self.sizes[index])

        def scaled(shape: Shape, name: str, by: float) -> Shape:
            value = min(shape.turn, samples) if name == "turn" else getattr(shape, name)
            if name == "slope" and shape.turn >= samples:
                return shape
            change: dict[str, Any] = {name: float(f"{value * by:.3g}")}
            return shape._replace(**change)

        names = ["level"] if self.goal.schedule == "constant" else ["level", "turn", "lead", "slope"]
        for sign in (1, -1):
            yield lambda shape, sign=sign: resized(shape, sign * round(factor**2 - 1))  # type: ignore[misc]
            for name in names if self.goal.method.has_schedule else []:
                yield lambda shape, name=name, sign=sign: scaled(shape, name, factor**sign)  # type: ignore[misc]

    def _longest_useful(self) -> float:
        """In samples: a run far longer than one that reached the target will not be the cheapest."""
        reached = [option for option in self._tried.values() if self._reaches(option)]
        return 2 * min(reached, key=self._rank).samples if reached else math.inf

    def _reaches(self, option: Option) -> bool:
        return self.goal.target is not None and option.worst <= self.goal.target

    def _rank(self, option: Option) -> tuple[float, ...]:
        """Lowest is best."""
        if self.goal.target and not self._reaches(option):
            return 2, self._score(option), option.typical
        return not (option.firm and math.isfinite(option.worst)), self._score(option), option.worst

    def _score(self, option: Option) -> float:
        if not self.goal.target:
            return option.typical
        return self.cost(option) if self._reaches(option) else option.worst

    def _steps(self, m: int, horizon: float) -> int:
        return int(max(min(self.affordable(m), horizon / (m * self.goal.method.batches), MOST_STEPS), 1))

    def _try(self, shape: Shape, horizon: float, trials: int) -> Option:
        steps = self._steps(shape.m, horizon)
        schedule = shape.schedule(self.goal, steps)
        method = schedule.given_to(self.goal.method.resized(shape.m))
        trials = self._trials(method, steps, trials, _PILOT_SECONDS * trials / _PILOTS, _FEWEST_PILOTS)
        forecasts = self._forecasts(method, steps, trials, _SEARCH_SEED, max(self.goal.probability or 0, _MOST_RUNS))
        return self._option(shape.m, schedule, forecasts, shorten=True)._replace(firm=True)  # too few runs to tell

    def _check(self, shape: Shape, horizon: float) -> Option:
        steps = self._steps(shape.m, horizon)
        return self._checked(shape.m, shape.schedule(self.goal, steps), steps, shorten=True)

    def _checked(self, m: int, schedule: Schedule, steps: int, shorten: bool) -> Option:
        method = schedule.given_to(self.goal.method.resized(m))
        probability = self.goal.probability
        for wanted in (200, int(max(2000, 4 / (1 - probability))) if probability else 1000):
            trials = self._trials(method, steps, wanted, _CHECK_SECONDS, _FEWEST_CHECKS)
            forecasts = self._forecasts(method, steps, trials, _CHECK_SEED, probability)
            option = self._option(m, schedule, forecasts, shorten)
            if option.pilots is None or trials < wanted or self._is_plain(option):
                break
        return option

    def _is_plain(self, option: Option) -> bool:
        """Whether a few runs are enough: they clearly miss the target, or only their median is asked and they agree."""
        assert option.pilots is not None
        if self.goal.probability:
            return bool(np.mean(option.pilots <= self.goal.target) < self.goal.probability - 0.1)
        low, high = np.quantile(np.maximum(option.pilots, ROUNDING), [0.25, 0.75], method="nearest")
        return bool(high < 3 * low)

    def _trials(self, method: Method, steps: int, wanted: int, seconds: float, fewest: int) -> int:
        """As many as are wanted and fit in the time, or none if too few do."""
        trials = min(wanted, int(seconds / sum(self._seconds(method, steps))))
        return trials if trials >= fewest else 0

    def _seconds(self, method: Method, steps: int) -> list[float]:
        return [seconds_per_trial(each.setting(method, steps)) for each in self.goal.scenarios]

    def _forecasts(self, method: Method, steps: int, trials: int, seed: int, share: float | None) -> list[Forecast]:
        forecasts = []
        for scenario, seconds in zip(self.goal.scenarios, self._seconds(method, steps), strict=True):
            setting = scenario.setting(method, steps)
            forecast = predicted(setting, self.goal.probability)
            self._spent += 6e-7 * steps + 1e-5 * min(steps, 2000)
            if trials and not forecast.complete:
                forecast = simulated(setting, share, trials, seed)
                self._spent += trials * seconds
            forecasts.append(forecast)
        return forecasts

    def _option(self, m: int, schedule: Schedule, forecasts: list[Forecast], shorten: bool) -> Option:
        """With `shorten`, it stops at the first step that reaches the target, with a firm median if there is one."""
        bound = np.max([each.bound for each in forecasts], axis=0)
        firm = np.all([each.firm for each in forecasts], axis=0)
        step = forecasts[0].step
        end = -1
        if shorten and self.goal.target:
            reached = (bound <= self.goal.target) & (step > 0)
            choices = np.flatnonzero(reached & firm).tolist() or np.flatnonzero(reached).tolist()
            end = choices[0] if choices else -1
        steps = int(step[end])
        runs = forecasts[0].runs
        units = [scenario.unit for scenario in self.goal.scenarios]
        return Option(
            method=schedule._replace(lam=schedule.lam[:steps]).given_to(self.goal.method.resized(m)),
            steps=steps,
            formula=schedule.formula,
            errors=tuple(float(each.median[end]) for each in forecasts),
            worst=float(bound[end]),
            typical=max(float(each.typical[end]) / unit for each, unit in zip(forecasts, units, strict=True)),
            trusted=True,
            firm=bool(firm[end]),
            pilots=None if runs is None else runs[:, end].copy(),
        )
