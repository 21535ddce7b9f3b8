"""The base of every result that is put in words: a verdict, a plan or a fit."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from itercast.results.figures import Panel
from itercast.support.checks import require_memory


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Result:
    """A summary in words, with the data of its figures and its table. It prints, and shows in notebooks and reports."""

    title: str
    summary: str
    status: str | None = None
    notes: Sequence[str] = ()
    figures: Sequence[Panel] = ()
    table: Sequence[Mapping[str, Any]] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)

    @property
    def panels(self) -> Sequence[Panel]:
        """The figures. A result whose figures are costly overrides this, to compute them on first use."""
        return self.figures

    def to_dict(self) -> dict[str, Any]:
        """Return everything but the figures, ready for `json.dumps`."""
        names = "title", "status", "summary", "notes", "table", "settings"
        return dict(plain({**{name: getattr(self, name) for name in names}, **self.details()}))

    def details(self) -> Mapping[str, object]:
        """Return what a subclass adds to `to_dict`."""
        return {}

    def headline(self) -> Mapping[str, object]:
        """Return the few numbers that a notebook shows in a table."""
        return {}

    def _repr_html_(self) -> str | None:
        """Return the HTML that a notebook shows: the summary, a small table and the first figure."""
        from itercast.results.html import template  # It loads matplotlib, which is slow.

        return template("itercast.results", "fragment.html").render(result=self)

    def __repr__(self) -> str:
        heading = f"{self.title}: {self.status}" if self.status else self.title
        return "\n".join([heading, self.summary, *self.notes])


def require_room_for_json(numbers: float) -> None:
    """Refuse to write too many numbers as JSON. Each takes about twelve doubles, as a Python float and then as text."""
    require_memory(12.0 * numbers, f"{numbers:,.0f} numbers as JSON", "ask for fewer, or write CSV")


def plain(value: object) -> Any:
    """Return the same data in JSON's types. JSON has no infinity or NaN, so they become null."""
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
