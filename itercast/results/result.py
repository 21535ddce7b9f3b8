"""What every result carries: a sentence, and the data of its figures and table. `reports` draws them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from itercast.support.checks import require_memory

SeriesKind: TypeAlias = Literal["line", "theory", "guide", "points", "band", "edges", "map"]


@dataclass(frozen=True)
class Series:
    """One thing drawn. Series of the same `group` share a colour; a negative group is grey or black.

    A "line", a "guide" (dashed) and a "theory" (dashed by its group) use y.
    "points" use y, with `low` and `high` as error bars if given. A "band" fills
    between `low` and `high`, and "edges" outline the same. A "map" colours `values` over x and y.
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
    """One pair of axes. `log` names those on a log scale."""

    title: str
    xlabel: str
    ylabel: str
    series: Sequence[Series]
    log: Literal["", "x", "y", "xy"] = ""

    def __repr__(self) -> str:
        return f"Panel({self.title!r})"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Result:
    title: str
    summary: str
    status: str | None = None
    notes: Sequence[str] = ()
    figures: Sequence[Panel] = ()
    table: Sequence[Mapping[str, Any]] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)

    @property
    def panels(self) -> Sequence[Panel]:
        """A result whose figures are costly computes them here, on first use."""
        return self.figures

    def to_dict(self) -> dict[str, Any]:
        """Everything but the figures, ready for `json.dumps`."""
        names = "title", "status", "summary", "notes", "table", "settings"
        return plain({name: getattr(self, name) for name in names} | self.details())  # type: ignore[no-any-return]

    def details(self) -> dict[str, Any]:
        return {}

    def headline(self) -> Mapping[str, Any]:
        """The few numbers that a notebook shows."""
        return {}

    def _repr_html_(self) -> str | None:
        """For notebooks. Drawing lies in a layer above this one, which is loaded only now."""
        from itercast.reports.page import fragment

        return fragment(self)

    def __repr__(self) -> str:
        heading = f"{self.title}: {self.status}" if self.status else self.title
        return "\n".join([heading, self.summary, *self.notes])


def require_room_for_json(numbers: float) -> None:
    """A number takes about twelve doubles on its way to JSON, as a Python float in a list and then as text."""
    require_memory(12.0 * numbers, f"{numbers:,.0f} numbers as JSON", "ask for fewer, or write CSV")


def plain(value: Any) -> Any:
    """The same data in JSON's types. JSON has no infinity or NaN, so they become null."""
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        require_room_for_json(value.size)
        return np.where(np.isfinite(value), value, np.array(None)).tolist()
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
