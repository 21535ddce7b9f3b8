"""The data of a figure, which a result carries without drawing it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from numpy.typing import ArrayLike

SeriesKind: TypeAlias = Literal["line", "theory", "guide", "points", "band", "edges", "map"]
LogAxes: TypeAlias = Literal["", "x", "y", "xy"]


@dataclass(frozen=True)
class Series:
    """One thing that is drawn. Series of the same `group` share a colour, and a negative group is grey or black.

    The kinds are:

    line, guide, theory: y against x. A guide is dashed, and a theory has the dashes of its group.
    points: markers at y, with `low` and `high` as error bars if they are given.
    band, edges: the area between `low` and `high`, filled or outlined.
    map: `values` as colours over x and y.
    """

    kind: SeriesKind
    label: str
    x: ArrayLike
    y: ArrayLike | None = None
    low: ArrayLike | None = None
    high: ArrayLike | None = None
    values: ArrayLike | None = None
    group: int = 0


@dataclass(frozen=True)
class Panel:
    """One pair of axes with what is drawn on them. `log` names the axes that have a log scale."""

    title: str
    xlabel: str
    ylabel: str
    series: Sequence[Series]
    log: LogAxes = ""

    def __repr__(self) -> str:
        return f"Panel({self.title!r})"
