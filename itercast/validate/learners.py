"""Compare the eigenvector learners on one stream, by their regret and their time."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from itercast.algorithms.eigen.history import DENSE_UP_TO
from itercast.algorithms.eigen.learners import LEARNERS
from itercast.predictions.regret import mmwu_bound
from itercast.results import Panel, Result, Series
from itercast.simulate.games import play_game, require_room
from itercast.simulate.streams import Stream
from itercast.support.checks import Array, checked_int, choose, number
from itercast.support.seeds import Rng, as_seed, subseed

UNTESTED = (
    "No verdict is passed on the bounds for total time (d^ω/ε² for MMWU, d^1.5·nnz/ε^3.5 for FTPL, nnz/ε^2.5 for "
    "FTCL) or for MMWU's and FTPL's rounds: they are upper bounds with unknown constants."
)
_MMWU_BY_DEFAULT = DENSE_UP_TO // 10


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Standings(Result):
    """The outcome of `compare_learners`."""

    games: dict[str, xr.Dataset]  # These are what `play_game` returned, by learner.
    vectors: dict[str, Array]  # These are each learner's last play, and "best" in hindsight.

    def details(self) -> dict[str, Any]:
        return {"vectors": self.vectors}

    def frame(self, names: list[str] | None = None) -> pd.DataFrame:
        """Return the vectors as a table, with a row for each coordinate."""
        return pd.DataFrame({"coordinate": names or range(len(self.vectors["best"])), **self.vectors})


def compare_learners(
    stream: Stream,
    rounds: int | None = None,
    *,
    learners: Iterable[str] | None = None,
    epsilon: float = 0.05,
    rng: Rng = None,
) -> Standings:
    """Play each learner, at its defaults, against the same stream.

    stream: the rewards.
    rounds: by default all of the data, or 2,000.
    learners: of "mmwu", "ftcl", "sketch", "ftpl", "oja" and "leader". By default all, without MMWU above d = 300.
    epsilon: the average regret to time. A learner has got there once it stays there.
    rng: a seed or a NumPy generator. By default a fresh seed, which the result records.

    Returns a result with a row for each learner.

    >>> from itercast.simulate.streams import Spiked
    >>> len(compare_learners(Spiked(8), 50, learners=["oja", "mmwu"], rng=0).table)
    2
    """
    seed = as_seed(rng)
    epsilon = number("epsilon", epsilon, 1e-12, 1)
    d = stream.d
    T = checked_int("rounds", (stream.length or 2000) if rounds is None else rounds, 1, stream.length or 10**8)
    require_room(stream, T)
    names = list(learners or (name for name in LEARNERS if name != "mmwu" or d <= _MMWU_BY_DEFAULT))
    kinds = {name: choose("learner", name.lower(), LEARNERS) for name in names}
    players = {name: kind(d, T, rng=subseed(seed, name)) for name, kind in kinds.items()}
    for kind in kinds.values():  # This warms up, so that loading compiled code is not timed.
        play_game(kind(d, 2, rng=0), stream, min(T, 2), rng=0, checks=1)
    games = {name: play_game(players.pop(name), stream, T, rng=subseed(seed, "stream")) for name in kinds}

    bound = float(mmwu_bound(d, T))
    best = games[names[0]]["best"].values
    best = best * np.sign(best[np.argmax(np.abs(best))])
    vectors = {
        name: game["last_play"].values * math.copysign(1, game["last_play"].values @ best)
        for name, game in games.items()
    }
    table = [_table_row(kinds[name].title, game, bound, epsilon) for name, game in games.items()]
    ranking = ", ".join(
        f"{row['regret']:,.4g} for {row['learner']} ({row['share captured']:.0%})"
        for row in sorted(table, key=lambda row: row["regret"])
    )
    notes = [
        "In brackets is the share of the top eigenvalue that the last play captures. Regret counts the expected gain "
        "of each round, in one run. MMWU, FTCL, FTPL and the sketch guard against the worst case, so on benign data "
        "they lose to following the leader.",
        f"“Seconds to ε” is the time until the average regret falls to {epsilon:g} for good. {UNTESTED}",
    ]
    if not learners and "mmwu" not in names:
        notes.append(f"MMWU was left out, being slow above d = {_MMWU_BY_DEFAULT}. Name it to include it.")
    return Standings(
        title="Online eigenvector learning",
        summary=f"After {T:,} rounds of {stream}, the regret is {ranking}. MMWU's bound √(T ln d / 2) is {bound:.1f}.",
        notes=notes,
        table=table,
        figures=_panels({kinds[name].title: game for name, game in games.items()}, d, epsilon),
        games=games,
        vectors={"best": best, **vectors},
        settings={"stream": stream.name, "d": d, "rounds": T, "epsilon": epsilon, "seed": seed},
    )


def _table_row(title: str, game: xr.Dataset, bound: float, epsilon: float) -> dict[str, Any]:
    """Return a learner's row of the table."""
    rounds, regret, seconds = (game[name].values for name in ("round", "regret", "seconds"))
    stays_below_epsilon = np.logical_and.accumulate((regret <= epsilon * rounds)[::-1])[::-1]
    return {
        "learner": title,
        "regret": float(regret[-1]),
        "share captured": float(game["share"][-1]),
        "over MMWU's bound": float(regret[-1] / bound),
        "ms a round": float(1000 * seconds[-1] / rounds[-1]),
        "seconds to ε": float(seconds[stays_below_epsilon][0]) if stays_below_epsilon.any() else None,
        "last overlap with the best": float((game["last_play"].values @ game["best"].values) ** 2),
    }


def _panels(games: dict[str, xr.Dataset], d: int, epsilon: float) -> list[Panel]:
    """Return the figures of regret against rounds, and of average regret against time."""
    t = next(iter(games.values()))["round"].values
    each = list(enumerate(games.items()))
    bound = Series("guide", "MMWU's bound", t, mmwu_bound(d, t[-1], t), group=-1)
    regrets = [Series("line", title, t, game["regret"].values, group=i) for i, (title, game) in each]
    timed = [
        Series("line", title, game["seconds"].values, game["regret"].values / t, group=i) for i, (title, game) in each
    ]
    span = [f(np.concatenate([series.x for series in timed])) for f in (np.min, np.max)]
    goal = Series("guide", "ε", span, [epsilon] * 2, group=-1)
    return [
        Panel("regret", "round", "regret", [*regrets, bound]),
        Panel("average regret against time", "seconds", "regret / rounds", [*timed, goal], "xy"),
    ]
