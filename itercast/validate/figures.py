"""Build the figures that most claims need."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from itercast.results import Panel, Series
from itercast.validate.evidence import Finding
from itercast.validate.statistics import Estimates


def points(x: ArrayLike, y: Estimates, labels: Sequence[str] | str = "measured") -> list[Series]:
    """Return estimates as points with their 95% intervals, in one series for each distinct label."""
    each = np.broadcast_to(np.array(labels), len(y.value))
    return [
        Series("points", label, np.asarray(x)[each == label], **y[each == label].error_bars(), group=group)
        for group, label in enumerate(dict.fromkeys(each.tolist()))
    ]


def range_panel(
    title: str,
    xlabel: str,
    ylabel: str,
    x: ArrayLike,
    finding: Finding,
    labels: Sequence[str] | str = "measured",
    log: Literal["", "x", "y", "xy"] = "x",
) -> Panel:
    """Return the figure of a finding's estimates beside the range that they should lie in."""
    order = np.argsort(x)
    along = np.asarray(x)[order]
    (low, high) = (limit[order] for limit in finding.limits())
    if np.isfinite(low).all() and np.isfinite(high).all():
        allowed = Series("band", "allowed", along, low=low, high=high, group=-1)
    else:
        allowed = Series("guide", "bound", along, np.where(np.isfinite(low), low, high), group=-1)
    return Panel(title, xlabel, ylabel, [allowed, *points(x, finding.estimates, labels)], log)


def power_law(
    x: ArrayLike, y: Estimates, exponent: Estimates, fitted: ArrayLike, label: str = "measured", group: int = 0
) -> list[Series]:
    """Return estimates as points, and a fitted power law as a line whose exponent the label gives."""
    slope = f"slope {float(exponent.value[0]):.2f}".replace("-", "−")
    return [
        Series("points", f"{label}, {slope}", x, **y.error_bars(), group=group),
        Series("guide", "", x, fitted, group=group),
    ]
