"""A table of cells, in words."""

import pandas as pd

AXES = {
    "method": "method", "design": "design", "d": "d", "d_tilde": "d̃", "sigma": "σ", "m": "m", "schedule": "λ",
    "steps": "steps", "start_alpha": "α₀", "start_beta": "β₀", "start_alpha_tilde": "α̃₀", "start_beta_tilde": "β̃₀",
}  # fmt: skip
_VERBS = {"disagrees": "disagree", "failed": "failed", "inconclusive": "inconclusive", "agrees": "agree"}
URGENCY = {status: rank for rank, status in enumerate(_VERBS)}


def tally(cells: pd.DataFrame) -> str:
    counts = cells["status"].value_counts()
    parts = (f"{counts[status]:,} {verb}" for status, verb in _VERBS.items() if status in counts)
    return f"Of {len(cells):,} cells: {', '.join(parts)}."


def varied(cells: pd.DataFrame) -> list[str]:
    """The settings that tell the cells apart, without those that follow from earlier ones."""
    names: list[str] = []
    distinct = 1
    for name in AXES:
        if (count := len(cells[[*names, name]].drop_duplicates())) > distinct:
            names, distinct = [*names, name], count
    return names or ["d"]


def label(cells: pd.DataFrame, i: int, names: list[str]) -> str:
    def words(name: str) -> str:
        value = cells.at[i, name]
        text = value if isinstance(value, str) else f"{value:.7g}"
        return text if name in ("method", "design") else f"{AXES[name]} = {text}"

    return ", ".join(map(words, names))
